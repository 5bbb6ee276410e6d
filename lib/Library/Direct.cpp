//===- Direct.cpp - The kernel operator that takes every pair -------------===//

#include "lib/Library/PointSet.h"

#include <cmath>

namespace atlas::builder {

/// The compiler fuses the two products for up to this many dimensions and
/// columns, if no extent can be zero.
constexpr int64_t maxFused = 256;

/// Past this, the squares of the distances that matter could overflow float32.
constexpr double hugeBandwidth = 1e12;

/// Whether `points` were given in a type wider than `type`, and rounding them
/// to it would show in a result of the type `result`.
static bool needsWiderType(const Problem &problem, const Tensor &points,
                           Type type, Type result) {
  if (beforeCast(points).type() == type)
    return false;
  std::optional<PointSet> known = PointSet::read(points);
  double negligible = result.is16BitFloat() ? 0x1p-10 : 1e-5;
  return known &&
         known->roundingError(type) > negligible * problem.kernel.bandwidth;
}

/// Rounding can take a square below zero. Its magnitude is no further off than
/// it was, and unlike a clamp, costs a GPU no instruction.
static Tensor distancesByProducts(const Tensor &x, const Tensor &y) {
  auto norms = [](const Tensor &points) {
    return (upcast(points) * upcast(points)).sum({1});
  };
  return abs(norms(x).unsqueeze(1) + norms(y) - wideProduct(x, y.mT()) * 2);
}

Tensor distancesByDifferences(const Tensor &x, const Tensor &y) {
  // The compiler recognises a distance by its reduction, which would fold away
  // with only one coordinate.
  if (x.extent(1) == 1)
    return distancesByDifferences(pad(x, 1, 0, 1), pad(y, 1, 0, 1));
  Tensor differences = x.unsqueeze(1) - y;
  return upcast(differences * differences).sum({2});
}

/// The Laplacian's square root would magnify any cancellation.
Distances chooseDistances(const Problem &problem, const Tensor &sources) {
  const Request &request = problem.request;
  if (problem.kernel.kind == RadialKernel::Laplacian)
    return Distances::Differences;
  if (request.has("exact"))
    return request.flag("exact") ? Distances::Differences : Distances::Products;
  if (!sources.type().is16BitFloat())
    return Distances::Differences;

  // The products of 16-bit floats are exact, but their sums, of up to 4 |x|^2,
  // are rounded to float32. An entry must keep the 11 bits of a float16.
  double lossPerNorm = 4 * 0x1p-23 * std::sqrt(problem.dimensions);
  double bandwidth = std::min(problem.kernel.bandwidth, hugeBandwidth);
  double maxSquaredNorm = 0x1p-11 * bandwidth * bandwidth / lossPerNorm;
  for (const Tensor &points : {problem.points, sources})
    if (std::optional<PointSet> known = PointSet::read(points);
        !known || known->maxSquaredNorm() > maxSquaredNorm ||
        needsWiderType(problem, points, points.type(), points.type()))
      return Distances::Differences;
  return Distances::SafeProducts;
}

namespace {
/// Makes K, or a part of it, in the type of the sources.
struct KernelMatrix {
  Tensor operator()(const Tensor &targets, const Tensor &sources) const {
    Tensor entries = kernel.at(distances == Distances::Differences
                                   ? distancesByDifferences(targets, sources)
                                   : distancesByProducts(targets, sources));
    return (gain == 1 ? entries : entries * gain).convert(sources.type());
  }

  RadialKernel kernel;
  Distances distances;
  /// A factor of every entry.
  double gain = 1;
};
} // namespace

/// Stores the matrix for one band of sources at a time.
static Tensor directInBands(const KernelMatrix &matrix, const Tensor &targets,
                            const Tensor &sources, const Tensor &values) {
  constexpr int64_t maxInBand = 1024, maxBands = 1024;
  const Size &count = sources.extent(0);
  int64_t bands =
      std::max<int64_t>(llvm::divideCeilSigned(count.max(), maxInBand), 1);
  require(bands <= maxBands,
          "a matrix that is stored in bands takes up to {0} sources, not {1}",
          maxBands * maxInBand, count.max());
  // Each source travels with its values. Otherwise products with other values
  // would share every band of the matrix, and so keep it whole. Those that fill
  // up the last bands have values of zero.
  Size height = (count + (bands - 1)) / bands;
  Tensor rows = pad(concat({sources, values}, 1), 0, 0, height * bands - count);
  std::optional<Tensor> sum;
  for (int64_t left = bands; left > 0; --left) {
    rows = rows.op("materialize");
    Tensor band = rows.slice(0, 0, height);
    int64_t dimensions = sources.extent(1).max();
    Tensor part = matmul(matrix(targets, band.slice(1, 0, dimensions)),
                         band.slice(1, dimensions, band.extent(1)),
                         {{"type", wideType(values.type())},
                          {"strict", matrix.distances != Distances::Products}});
    sum = sum ? *sum + part : part;
    // The next band moves to the front, so that all run the same kernels.
    rows = concat({rows.slice(0, height, rows.extent(0)), band}, 0);
  }
  return *sum;
}

/// The compiler makes one kernel of each part.
static Tensor directFused(KernelMatrix matrix, const Tensor &targets,
                          const Tensor &sources, const Tensor &values) {
  // float16 would lose the entries below 6e-8, of which there may be enough to
  // count. No entry is above 1.
  if (values.type() == float16 && matrix.distances == Distances::Differences)
    matrix.gain = 0x1p15;
  Tensor entries = matrix(targets, sources);
  Tensors parts;
  for (int64_t first = 0; first < values.extent(1).max(); first += maxFused) {
    Tensor part = values.slice(1, first, first + maxFused);
    parts.push_back(matrix.gain == 1
                        ? matmul(entries, part)
                        : (wideProduct(entries, part) * (1 / matrix.gain))
                              .convert(values.type()));
  }
  return concat(parts, 1);
}

Tensor direct(const Problem &problem, Tensor sources, const Tensor &values,
              Distances distances) {
  Tensor targets = problem.points;
  const Size &columns = values.extent(1);
  bool fuses = problem.dimensions <= maxFused &&
               (columns.max() <= maxFused || columns.isFixed()) &&
               std::min({targets.extent(0).min(), sources.extent(0).min(),
                         columns.min()}) > 0;

  Type type = values.type();
  if (distances == Distances::Differences) {
    // What is stored between kernels is rounded to its type.
    if (!fuses || problem.kernel.bandwidth > hugeBandwidth)
      type = wideType(type);
    for (Tensor *points : {&targets, &sources})
      while (needsWiderType(problem, *points, type, values.type()))
        type = type.is16BitFloat() ? float32 : float64;
  }
  if (type != values.type())
    for (Tensor *points : {&targets, &sources})
      *points =
          (PointSet::read(*points) ? beforeCast(*points) : *points).cast(type);

  KernelMatrix matrix{problem.kernel, distances};
  if (matrix.kernel.bandwidth > hugeBandwidth && !type.is16BitFloat()) {
    double shrink = std::ldexp(1, -std::ilogb(matrix.kernel.bandwidth));
    matrix.kernel.bandwidth *= shrink;
    targets = targets * shrink;
    sources = sources * shrink;
  }
  // The products may round their operands, which loses least near the origin.
  if (distances == Distances::Products && !type.is16BitFloat()) {
    Tensor centre = sources.mean({0});
    targets = targets - centre;
    sources = sources - centre;
  }
  Tensor product =
      fuses && type != float64
          ? directFused(matrix, targets, sources, values.cast(type))
          : directInBands(matrix, targets, sources, values.cast(type));
  return product.convert(values.type());
}

} // namespace atlas::builder
