//===- GridKernels.cpp - Kernel operators by the FFT ----------------------===//
//
// On a grid, K V is the convolution of V with the kernel's value at each lag.
// Each axis is padded to a power of two that has room for every lag, unless it
// is periodic and such a power already. The kernel is even along each axis, so
// its spectrum is real and even too, and is computed on half of each.
//
//===----------------------------------------------------------------------===//

#include "lib/Library/Kernels.h"

#include <bit>
#include <cmath>
#include <complex>
#include <numbers>

namespace atlas::builder {
namespace {

struct Axis {
  int64_t points;
  double spacing;
  bool isPeriodic;

  /// Of the transform.
  int64_t length() const {
    auto count = static_cast<uint64_t>(points);
    return static_cast<int64_t>(isPeriodic && std::has_single_bit(count)
                                    ? count
                                    : std::bit_ceil(2 * count - 1));
  }
  /// The lags, or the bins, that the others mirror.
  int64_t half() const { return length() / 2 + 1; }
  /// No two points are `points` or more apart.
  double distance(int64_t lag) const {
    if (lag >= points)
      return HUGE_VAL;
    return spacing *
           static_cast<double>(isPeriodic ? std::min(lag, points - lag) : lag);
  }
};

/// The first half of an even, real signal along each axis, row-major.
using HalfTable = std::vector<double>;
using Complex = std::complex<double>;

} // namespace

/// Stockham's transform of radix 2. `turns` are the roots of half a turn.
static void transform(std::vector<Complex> &line,
                      const std::vector<Complex> &turns) {
  size_t half = line.size() / 2;
  std::vector<Complex> next(line.size());
  for (size_t done = 1; done <= half; done *= 2) {
    for (size_t source = 0; source < half; ++source) {
      size_t bin = source & (done - 1), target = 2 * source - bin;
      Complex odd = line[source + half] * turns[bin * (half / done)];
      next[target] = line[source] + odd;
      next[target + done] = line[source] - odd;
    }
    line.swap(next);
  }
}

/// Transforms the axis whose neighbours are `stride` apart. The spectra are
/// real, so one complex transform does two lines.
static void transformAxis(HalfTable &table, const Axis &axis, int64_t stride) {
  int64_t length = axis.length(), half = axis.half();
  int64_t lines = std::ssize(table) / half;
  std::vector<Complex> turns, line(length);
  for (int64_t i : llvm::seq(length / 2))
    turns.push_back(
        std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(i) /
                            static_cast<double>(length)));
  auto start = [&](int64_t number) {
    number = std::min(number, lines - 1);
    return &table[number / stride * stride * half + number % stride];
  };
  for (int64_t number = 0; number < lines; number += 2) {
    double *first = start(number), *second = start(number + 1);
    for (int64_t i = 0; i < length; ++i) {
      int64_t offset = std::min(i, length - i) * stride;
      line[i] = {first[offset], second[offset]};
    }
    transform(line, turns);
    for (int64_t i = 0; i < half; ++i) {
      first[i * stride] = line[i].real();
      second[i * stride] = line[i].imag();
    }
  }
}

/// The kernel, mixed over its bandwidths, at each lag.
static HalfTable tapsOf(const Request &request, llvm::ArrayRef<Axis> axes) {
  std::vector<double> scales{1};
  if (request.has("scales"))
    scales = request.reals("scales");
  std::vector<double> weights(scales.size(),
                              1 / static_cast<double>(scales.size()));
  if (request.has("weights"))
    weights = request.reals("weights");
  require(!scales.empty() && weights.size() == scales.size() &&
              llvm::all_of(scales, [](double scale) { return scale > 0; }),
          "its scales must be positive, with a weight for each");

  HalfTable table{0};
  for (const Axis &axis : axes)
    for (double before : std::exchange(table, {}))
      for (int64_t lag = 0; lag < axis.half(); ++lag)
        table.push_back(before + axis.distance(lag) * axis.distance(lag));
  RadialKernel kernel(request);
  for (double &entry : table) {
    double squared = std::exchange(entry, 0);
    for (size_t i = 0; i < scales.size(); ++i)
      entry += weights[i] * kernel.at(squared / (scales[i] * scales[i]));
  }
  return table;
}

/// The factor for each bin, of which the last axis has only the first `bins`.
/// The rest of those would be conjugates, and so their partners count twice.
static Tensor spectrumOf(const Request &request, llvm::ArrayRef<Axis> axes,
                         int64_t bins) {
  HalfTable table = tapsOf(request, axes);
  int64_t stride = std::ssize(table);
  double scale = 1;
  for (const Axis &axis : axes) {
    transformAxis(table, axis, stride /= axis.half());
    scale /= static_cast<double>(axis.length());
  }

  std::vector<int64_t> rows{0}, shape;
  for (const Axis &axis : axes.drop_back()) {
    shape.push_back(axis.length());
    for (int64_t row : std::exchange(rows, {}))
      for (int64_t bin : llvm::seq(axis.length()))
        rows.push_back(row * axis.half() + std::min(bin, axis.length() - bin));
  }
  int64_t half = axes.back().half();
  std::vector<float> factors(rows.size() * bins);
  for (size_t row = 0; row < rows.size(); ++row)
    for (int64_t bin = 0; bin < half; ++bin)
      factors[row * bins + bin] =
          static_cast<float>(table[rows[row] * half + bin] * scale *
                             (bin == 0 || bin == half - 1 ? 1 : 2));
  shape.insert(shape.end(), {bins, 1, 1});
  return request.graph.constant(shape, factors);
}

std::vector<double> spacingOf(const Request &request) {
  return request.has("spacing") ? request.reals("spacing")
                                : std::vector<double>{1};
}

static std::vector<Axis> readAxes(const Request &request, const Tensor &values,
                                  std::vector<double> spacings) {
  constexpr double maxBins = 1 << 30;
  int64_t rank = values.rank() - 1;
  require(rank >= 1 && std::cmp_less_equal(rank, Grid::maxAxes),
          "the values must have 1 to 3 axes for the grid, and one more");
  if (spacings.size() == 1)
    spacings.resize(rank, spacings[0]);
  require(
      std::ssize(spacings) == rank &&
          llvm::all_of(spacings,
                       [](double s) { return s > 0 && std::isfinite(s); }),
      "its spacing must be one positive number, or one for each of {0} axes",
      rank);
  std::vector<Axis> axes;
  double bins = 1;
  for (int64_t axis : llvm::seq(rank)) {
    axes.push_back({fixed(values.extent(axis), "each extent of the grid"),
                    spacings[axis], request.flag("periodic")});
    bins *= static_cast<double>(axes.back().length());
  }
  require(bins <= maxBins, "the padded grid has over 2^30 points");
  return axes;
}

Tensor convolveOnGrid(const Request &request, const Tensor &values,
                      std::vector<double> spacing) {
  // Rows of whole 32-byte sectors are read fastest.
  constexpr int64_t binsInSector = 4;
  require(values.type() != float64, "the FFT is in float32; cast the values");
  std::vector<Axis> axes = readAxes(request, values, std::move(spacing));
  int64_t last = std::ssize(axes) - 1;
  int64_t bins = std::min<int64_t>(
      llvm::alignTo(axes[last].half(), binsInSector), axes[last].length());

  Tensor x = upcast(values).unsqueeze(-1);
  for (int64_t axis = last; axis >= 0; --axis)
    x = x.op("fft", {{"axis", axis},
                     {"length", axes[axis].length()},
                     {"bins", axis == last ? bins : axes[axis].length()}});
  x = x * spectrumOf(request, axes, bins);
  for (int64_t axis = 0; axis <= last; ++axis)
    x = x.op("fft", {{"axis", axis},
                     {"length", axes[axis].length()},
                     {"bins", axes[axis].points},
                     {"inverse", true},
                     {"real", axis == last}});
  return x.reshape(values.shape()).convert(values.type());
}

} // namespace atlas::builder
