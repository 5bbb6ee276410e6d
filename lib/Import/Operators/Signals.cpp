//===- Signals.cpp - Fourier transforms -----------------------------------===//
//
// Most lengths with small factors go to `atlas.fft`. Other signals are
// [rows, 2, n] here: the real parts, and then the imaginary ones. They are in
// f64, since a bin's error is relative to the largest bin.
//
//===----------------------------------------------------------------------===//

#include "lib/Import/Operators/Operators.h"

#include "lib/Frontend/Fourier.h"
#include "lib/Import/Operators/Rounds.h"

#include <numbers>

namespace atlas::importer {

static Tensor asDouble(const Tensor &x) {
  return x.cast(x.graph().builder.getF64Type());
}

/// cos(2 pi steps / period), for integer steps.
static Tensor cosineOfTurns(const Tensor &steps, const Expr &period) {
  return (asDouble(steps % period) / period * (2 * std::numbers::pi))
      .apply(UnaryKind::Cos);
}

static Tensor multiply(const Tensor &x, const Tensor &y) {
  Tensor a = x.slice(1, 0, 1), b = x.slice(1, 1, 1);
  Tensor c = y.slice(1, 0, 1), d = y.slice(1, 1, 1);
  return concat({a * c - b * d, a * d + b * c}, 1);
}

/// Small factors whose product is `length`; none if it has a large prime one.
static std::optional<Integers> radicesOf(int64_t length) {
  constexpr int64_t maxRadix = 31;
  Integers radices, tried{8, 4};
  tried.append(range(2, maxRadix + 1));
  for (int64_t radix : tried)
    for (; length % radix == 0; length /= radix)
      radices.push_back(radix);
  return length == 1 ? std::optional(radices) : std::nullopt;
}

/// One pass of Stockham's transform, as a reduction. `x` is [rows, 2, done,
/// left]: `done` bins of each of `left` interleaved subsequences. The pass
/// joins each `radix` of those. `sign` is that of the exponent.
static Tensor stockhamPass(const Tensor &x, int64_t radix, int64_t sign) {
  Expr rows = x.extent(0), done = x.extent(2), bins = done * radix,
       left = floorDiv(x.extent(3), radix);
  // The axes: row, new part, new digit of the bin, bin, left, part, digit.
  auto along = [&](const Expr &extent, int64_t axis) {
    return x.graph().iota(extent).along(axis, 7);
  };
  Tensor steps = (along(radix, 2) * done + along(done, 3)) * along(radix, 6);
  // A quarter turn makes the cosine the sine that mixes the two parts.
  Tensor factors = cosineOfTurns(
      steps * (4 * sign) + (along(2, 5) - along(2, 1)) * bins, bins * 4);
  Tensor terms = x.slice(3, 0, left * radix)
                     .reshape({rows, 2, 1, 1, done, radix, left})
                     .transpose({0, 2, 3, 4, 6, 1, 5});
  return (terms * factors)
      .reduce(ReduceKind::Sum, {5, 6})
      .reshape({rows, 2, bins, left});
}

/// The transform of a length that is fixed and has only small factors, or else
/// is a power of two.
static Tensor stockham(const Tensor &signal, int64_t sign) {
  Expr rows = signal.extent(0), n = signal.extent(2);
  Tensor x = signal.unsqueeze(2);
  if (n.isConstant()) {
    Integers radices = *radicesOf(n.constantTerm());
    for (int64_t radix : radices)
      x = stockhamPass(x, radix, sign);
  } else {
    x = iterate(x, roundsToCover(n, 2), [&](const Tensor &before) {
      return stockhamPass(before, 2, sign);
    });
  }
  return x.reshape({rows, 2, x.extent(2) * x.extent(3)}).slice(2, 0, n);
}

/// A power of two that is at least twice `n`.
static Expr convolutionLength(Graph &graph, const Expr &n) {
  constexpr int64_t maxLength = 1 << 28;
  checkAtMost(graph, n, maxLength,
              {"cannot transform {0} points: the limit is {1}"});
  if (unrollsRounds(n))
    return static_cast<int64_t>(llvm::PowerOf2Ceil(2 * n.upperBound()));
  Tensor power =
      graph.size(2).apply(BinaryKind::Shl, roundsToCover(min(n, maxLength), 2));
  return graph.readSize(power, "length", n * 4 + 2);
}

/// Bluestein's transform of any length, as a convolution with a chirp.
static Tensor bluestein(const Tensor &x, int64_t sign) {
  Graph &graph = x.graph();
  Expr n = x.extent(2), size = convolutionLength(graph, n);
  auto chirp = [&](const Tensor &k, int64_t direction) {
    return cosineOfTurns(
               k * k * (2 * direction) - graph.iota(2).along(0, 2) * n, n * 4)
        .unsqueeze(0);
  };
  Tensor factors = chirp(graph.iota(n), sign), lags = graph.iota(size);
  Tensor filter = chirp(lags.atMost(lags.like(size) - lags), -sign);
  Tensor signal =
      multiply(x, factors).pad(0, {0, 0, 0}, {x.extent(0), 2, size});
  Tensor product =
      multiply(stockham(signal.stored(), -1), stockham(filter.stored(), -1));
  return multiply(stockham(product.stored(), 1).slice(2, 0, n), factors) / size;
}

/// Whether `atlas.fft`, which is in f32, can take the transform. A short one is
/// quick enough in f64.
static bool suitsFft(const Tensor &input, const Expr &n) {
  constexpr int64_t shortest = 64;
  int64_t length = n.asConstant().value_or(0);
  return !input.element().isF64() && length >= shortest && isFftLength(length);
}

/// The transform of any length, in f64.
static Tensor fourierInF64(const Tensor &input, bool inverse) {
  Shape shape = input.shape();
  Expr rows = product(Sizes(shape).drop_back(2)), n = input.extent(-2);
  Tensor x = asDouble(input)
                 .reshape({rows, n, shape.back()})
                 .transpose({0, 2, 1})
                 .pad(0, {0, 0, 0}, {rows, 2, n});
  int64_t sign = inverse ? 1 : -1;
  x = n.isConstant() && radicesOf(n.constantTerm()) ? stockham(x, sign)
                                                    : bluestein(x, sign);
  shape.back() = 2;
  return x.transpose({0, 2, 1}).reshape(shape);
}

/// A real signal's first and middle bins are real, and a model may take their
/// angle, where a rounding error would choose between pi and -pi. Exporters
/// spell atan2 so that a zero gives -pi, though PyTorch's gives pi. So does
/// ONNX Runtime, through its error, unless `n` is a power of two. For those
/// lengths a negative bin lies just above the axis here too.
static Tensor withRealEnds(const Tensor &spectrum, const Expr &n) {
  constexpr double hair = 0x1p-60;
  Graph &graph = spectrum.graph();
  Tensor imaginary = spectrum.like(0);
  if (!llvm::isPowerOf2_64(n.asConstant().value_or(0))) {
    Tensor real = spectrum.slice(spectrum.rank() - 1, 0, 1);
    Tensor lowBits = graph.size(n) & graph.size(n - 1);
    imaginary = (real * -hair).where((real < 0) & (lowBits > 0), 0);
  }
  Tensor twice = graph.iota(spectrum.extent(-2)).along(0, 2) * 2;
  return imaginary.where(
      (twice.equals(0) | twice.equals(n)) & graph.iota(2).equals(1), spectrum);
}

/// Transforms the last axis but one of [..., n, 1 or 2], as ONNX lays it out.
/// `isOneSided` leaves out the bins past the middle.
static Tensor fourier(const Tensor &input, bool inverse,
                      bool isOneSided = false) {
  Expr n = input.extent(-2), parts = input.extent(-1);
  require(parts == 1 || parts == 2,
          "its input's last extent must be 1 or 2, not {0}", parts);
  require(n.upperBound() >= 1, "its signal is empty");
  int64_t axis = input.rank() - 2;
  Expr bins = isOneSided ? floorDiv(n, 2) + 1 : n;
  bool isOnChip = suitsFft(input, n);
  Tensor x = isOnChip
                 ? fft(input.upcast(), axis, {n.constantTerm(), bins, inverse})
                 : fourierInF64(input, inverse).slice(axis, 0, bins);
  if (parts == 1)
    x = withRealEnds(x, n);
  if (inverse)
    x = x / n;
  return isOnChip ? x.convert(input.element()) : x.cast(input.element());
}

/// Cuts or extends the signal axis to `length`.
static Tensor resized(const Tensor &x, const Expr &length) {
  Shape shape = x.shape();
  shape.end()[-2] = length;
  checkShape(shape);
  return x.pad(0, Shape(shape.size()), shape);
}

/// The real signal of `length` whose spectrum starts with `half`. The bins that
/// are missing mirror those given, and so double their real contribution.
static Tensor realInverse(const Tensor &half, const Expr &length) {
  Tensor twice = half.graph().iota(length).along(0, 2) * 2;
  Tensor copies = half.like(1)
                      .where(twice.equals(0) | twice.equals(length), 2)
                      .where(twice <= length, 0);
  return fourier(resized(half, length) * copies, true)
      .slice(half.rank() - 1, 0, 1);
}

static Expr sizeInput(const Node &node, size_t index, llvm::StringRef what) {
  Expr size = node.input(index).asScalar().asSizes(what).front();
  require(size.upperBound() >= 1 && !exceedsMaxElements(size),
          "{0} cannot be {1}", what, size);
  return size;
}

static Results dft(const Node &node) {
  Tensor x = node.input(0);
  int64_t given = node.version() < 20 ? node.integer("axis")
                  : node.optionalInput(2)
                      ? node.input(2).asScalar().asIntegers("the axis").front()
                      : -2;
  int64_t axis = x.axis(given), last = x.rank() - 2;
  require(axis <= last,
          "it cannot transform the axis of real and imaginary parts");
  x = x.moveAxis(axis, last);
  bool inverse = node.integer("inverse"), isOneSided = node.integer("onesided");
  Expr length = node.optionalInput(1)   ? sizeInput(node, 1, "the length")
                : inverse && isOneSided ? (x.extent(last) - 1) * 2
                                        : x.extent(last);
  x = inverse && isOneSided ? realInverse(x, length)
                            : fourier(resized(x, length), inverse, isOneSided);
  return x.moveAxis(last, axis);
}

static Results stft(const Node &node) {
  Tensor signal = node.input(0);
  if (signal.rank() == 2)
    signal = signal.unsqueeze(2);
  require(signal.rank() == 3, "its signal must have rank 3, not {0}",
          signal.rank());
  std::optional<Tensor> window = node.optionalInput(2);
  Expr step = max(sizeInput(node, 1, "the frame step"), 1);
  Expr length = node.optionalInput(3) ? sizeInput(node, 3, "the frame length")
                : window              ? window->extent(0)
                                      : signal.extent(1);
  Expr frames = max(floorDiv(signal.extent(1) - length, step) + 1, 0);
  Tensor x = signal.upcast().gather(
      node.graph.iota(frames).along(0, 2) * step + node.graph.iota(length), 1);
  if (window)
    x = x * window->upcast().broadcastTo({length}).along(0, 2);
  return fourier(x, false, node.integer("onesided")).convert(signal.element());
}

/// Triangles whose corners are evenly spaced in mels, and rounded down to bins.
static Results melWeightMatrix(const Node &node) {
  Graph &graph = node.graph;
  Expr bands = sizeInput(node, 0, "the number of mel bins");
  Expr length = sizeInput(node, 1, "the length");
  auto scalar = [&](size_t index) {
    return asDouble(node.input(index).asScalar());
  };
  constexpr double knee = 700;
  Tensor low = (scalar(3) / knee).apply(UnaryKind::Log1p);
  Tensor high = (scalar(4) / knee).apply(UnaryKind::Log1p);
  auto corner = [&](int64_t which) {
    Tensor mels =
        asDouble(graph.iota(bands) + which) * (high - low) / (bands + 2) + low;
    return (mels.apply(UnaryKind::Expm1) * knee * (length + 1) / scalar(2))
        .apply(UnaryKind::Floor);
  };
  Tensor first = corner(0), peak = corner(1), last = corner(2);
  Tensor bin = asDouble(graph.iota(floorDiv(length, 2) + 1)).along(0, 2);
  Tensor rising = (bin - first) / (peak - first).atLeast(1);
  Tensor falling = (last - bin) / (last - peak).atLeast(1);
  return bin.like(1)
      .where(bin.equals(peak), rising.where(bin < peak, falling).atLeast(0))
      .cast(node.elementType("output_datatype"));
}

OperatorTable signalOperators() {
  return {{"DFT", dft}, {"MelWeightMatrix", melWeightMatrix}, {"STFT", stft}};
}

} // namespace atlas::importer
