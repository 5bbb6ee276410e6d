//===- Resize.cpp - Resampling --------------------------------------------===//
//
// Resizing is separable, so each axis is done in turn, as gathers whose indices
// and weights are computed from an iota. That fuses, and holds for any size.
//
// Output position i samples the input at (slope * i + offset) / divisor. This
// is kept in integers, since a rounding error would pick the wrong neighbour.
// But a scale such as 0.59 is itself rounded. The length and the nearest
// neighbours that follow from it are those of f32 arithmetic, as in ONNX
// Runtime.
//
//===----------------------------------------------------------------------===//

#include "lib/Import/Operators/Operators.h"

#include <numeric>

namespace atlas::importer {
namespace {
struct Ratio {
  Expr numerator, denominator;
};

/// What happens to one axis.
struct Resampling {
  int64_t axis;
  Expr input, output;
  Ratio scale;
  /// The scale as the model stores it, where that only rounds to the ratio.
  std::optional<double> roundedScale;
  /// The scale, where only the run knows it.
  std::optional<Tensor> givenScale;
  /// The part of the input that tf_crop_and_resize keeps, as fractions of it.
  double start = 0, end = 1;
};

/// Where each output position samples the input.
struct Coordinates {
  Expr slope, offset, divisor;
};
} // namespace

static Ratio reduced(const Expr &numerator, const Expr &denominator) {
  if (std::optional<Expr> whole = exactDiv(numerator, denominator))
    return {*whole, 1};
  if (!numerator.isConstant() || !denominator.isConstant() || denominator == 0)
    return {numerator, denominator};
  int64_t common =
      std::gcd(numerator.constantTerm(), denominator.constantTerm());
  return {floorDiv(numerator, common), floorDiv(denominator, common)};
}

/// The simplest fraction that rounds to the float `value`: 1/3 for 0.33333334.
static Ratio toRatio(double value) {
  constexpr double limit = 1 << 16;
  require(value == 0 ||
              (std::abs(value) >= 1 / limit && std::abs(value) <= limit),
          "it cannot resize by {0:e}", value);
  // The convergents p / q of its continued fraction.
  double rest = value, p = 1, q = 0, previousP = 0, previousQ = 1;
  do {
    double whole = std::floor(rest);
    previousP = std::exchange(p, whole * p + previousP);
    previousQ = std::exchange(q, whole * q + previousQ);
    rest = 1 / (rest - whole);
  } while (static_cast<float>(p / q) != static_cast<float>(value));
  return {static_cast<int64_t>(p), static_cast<int64_t>(q)};
}

/// An axis that is resized by `scale`, to `floor(input * scale)` in f32.
static Resampling byScale(Graph &graph, int64_t axis, const Expr &input,
                          double scale) {
  Ratio ratio = toRatio(scale);
  Resampling r{axis, input,
               floorDiv(input * ratio.numerator, ratio.denominator), ratio};
  auto p = static_cast<double>(ratio.numerator.constantTerm());
  auto q = static_cast<double>(ratio.denominator.constantTerm());
  if (scale * q == p)
    return r;
  r.roundedScale = scale;
  // Where input * p / q is whole, a product that falls short by a relative
  // 2^-25 at most is rounded up to it. Elsewhere it is 1 / q from a whole
  // number, which two roundings do not cover.
  // An open length is guarded to be so short, where that leaves it ample room.
  auto longest = static_cast<int64_t>((0x1p23 - 1) / p);
  constexpr int64_t ample = 1 << 16;
  if (scale * q >= p * (1 - 0x1p-25) &&
      (input.upperBound() <= longest ||
       (!input.maximum() && !comesFromData(input) && longest >= ample))) {
    checkAtMost(
        graph, input, longest,
        {"was compiled for an axis of at most {1}", /*isAssumed=*/true});
    return r;
  }
  Tensor product = graph.size(input).cast(graph.builder.getF32Type()) * scale;
  r.output = graph.readSize(product.cast(graph.builder.getI64Type()), "length",
                            r.output + floorDiv(r.output, 1 << 22) + 1);
  return r;
}

/// Likewise by a scale that only the run knows.
static Resampling byScale(Graph &graph, int64_t axis, const Expr &input,
                          const Tensor &scale) {
  (scale > 0).assertTrue("its scales must be positive");
  Tensor length = (scale * input).cast(graph.builder.getI64Type());
  Expr output = graph.readSize(length, "length");
  return {axis, input, output, {output, input}, std::nullopt, scale};
}

static llvm::StringRef transformation(const Node &node) {
  if (node.version() < 11)
    return "asymmetric";
  return node.choice("coordinate_transformation_mode",
                     {"half_pixel", "half_pixel_symmetric",
                      "pytorch_half_pixel", "align_corners", "asymmetric",
                      "tf_half_pixel_for_nn", "tf_crop_and_resize"});
}

static bool dividesByScale(const Node &node) {
  return !llvm::is_contained({"align_corners", "tf_crop_and_resize"},
                             transformation(node));
}

static Coordinates cropCoordinates(const Resampling &r) {
  Ratio start = toRatio(r.start), end = toRatio(r.end);
  Expr divisor = start.denominator * end.denominator;
  Expr first = start.numerator * end.denominator * (r.input - 1);
  Expr last = end.numerator * start.denominator * (r.input - 1);
  Expr steps = fixed(r.output, "the size of a crop") - 1;
  if (steps == 0)
    return {0, first + last, divisor * 2};
  return {last - first, first * steps, divisor * steps};
}

static Coordinates coordinatesOf(const Node &node, const Resampling &r) {
  llvm::StringRef mode = transformation(node);
  auto [p, q] = r.scale;
  if (mode == "tf_crop_and_resize")
    return cropCoordinates(r);
  if (mode == "asymmetric")
    return {q, 0, p};
  if (mode == "align_corners")
    return {r.input - 1, 0, max(r.output - 1, 1)};
  Expr offset = q - p;
  if (mode == "tf_half_pixel_for_nn")
    offset = q;
  else if (mode == "half_pixel_symmetric")
    offset += r.input * p - r.output * q;
  else if (mode == "pytorch_half_pixel")
    offset *= min(r.output - 1, 1);
  return {q * 2, offset, p * 2};
}

/// The coordinates times their divisor, in i32 where that has room to spare.
static Tensor numerators(Graph &graph, const Coordinates &c,
                         const Resampling &r) {
  Expr largest = magnitudeBound(c.slope) * r.output + magnitudeBound(c.offset) +
                 magnitudeBound(c.divisor) * r.input;
  constexpr int64_t room32 = int64_t(1) << 28, room64 = int64_t(1) << 60;
  auto magnitude = [](const Expr &e) {
    return static_cast<double>(magnitudeBound(e).hint());
  };
  require(magnitude(c.slope) * magnitude(r.output) + magnitude(c.offset) +
                  magnitude(c.divisor) * magnitude(r.input) <
              room64,
          "its coordinates would overflow");
  checkAtMost(graph, largest, room64, {"would overflow its coordinates"});
  mlir::Type type =
      graph.builder.getIntegerType(largest.upperBound() < room32 ? 32 : 64);
  return graph.iota(r.output).cast(type) * c.slope + c.offset;
}

/// The coordinates in f32, for the transformations that divide by the scale.
static Tensor dividedCoordinates(const Node &node, const Resampling &r,
                                 const Tensor &scale) {
  llvm::StringRef mode = transformation(node);
  Tensor i = node.graph.iota(r.output).cast(scale.element());
  if (mode == "asymmetric")
    return i / scale;
  if (mode == "half_pixel_symmetric") { // ONNX Runtime ends this one in f64.
    mlir::Type f64 = node.graph.builder.getF64Type();
    Tensor input = i.like(r.input);
    Tensor offset = input / 2 * (1.0 - i.like(r.output) / (scale * input));
    return (offset.cast(f64) + (i.cast(f64) + 0.5) / scale.cast(f64) - 0.5)
        .cast(i.element());
  }
  Tensor centre = (i + 0.5) / scale;
  if (mode == "tf_half_pixel_for_nn")
    return centre;
  return mode == "pytorch_half_pixel"
             ? (centre - 0.5).where(i.like(r.output) > 1, 0)
             : centre - 0.5;
}

static Tensor roundToIndex(const Tensor &position, llvm::StringRef mode) {
  Tensor below = position.apply(UnaryKind::Floor), rest = position - below;
  Tensor index = below.cast(position.graph().builder.getI64Type());
  if (mode == "floor")
    return index;
  Tensor roundsUp = mode == "ceil"                ? rest > 0
                    : mode == "round_prefer_ceil" ? rest >= 0.5
                                                  : rest > 0.5;
  return (index + 1).where(roundsUp, index);
}

static llvm::StringRef nearestMode(const Node &node) {
  return node.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil",
                                      "floor", "ceil"});
}

/// The scale as a float, where that may round. ONNX Runtime divides by it, and
/// so a floor may be the neighbour of the exact ratio's. It does break ties as
/// the exact ratio would, in its later releases.
static std::optional<Tensor> inexactScale(Graph &graph, const Resampling &r,
                                          llvm::StringRef mode) {
  mlir::Type f32 = graph.builder.getF32Type();
  if (r.roundedScale)
    return graph.scalar(f32, *r.roundedScale);
  auto [p, q] = r.scale;
  if (mode.starts_with("round") || q == 1 ||
      (p.isConstant() && llvm::isPowerOf2_64(q.asConstant().value_or(0))))
    return std::nullopt;
  return graph.size(p).cast(f32) / graph.size(q).cast(f32);
}

static Tensor nearest(const Node &node, const Tensor &x, const Resampling &r,
                      Coordinates c) {
  llvm::StringRef mode = nearestMode(node);
  if (node.version() < 11)
    mode =
        provablyLess(r.scale.numerator, r.scale.denominator) ? "ceil" : "floor";
  if (std::optional<Tensor> scale = inexactScale(node.graph, r, mode);
      scale && dividesByScale(node)) {
    Tensor position = dividedCoordinates(node, r, *scale);
    return x.gather(roundToIndex(position, mode).atLeast(0).atMost(r.input - 1),
                    r.axis);
  }

  // Every rounding is a floor, after a shift.
  if (mode.starts_with("round"))
    c = {c.slope * 2, c.offset * 2 + c.divisor, c.divisor * 2};
  if (mode == "ceil")
    c.offset += c.divisor - 1;
  else if (mode == "round_prefer_floor")
    c.offset += -1;

  // Plain repetition is a view.
  Expr i = Expr::index(0, r.output), copies = r.scale.numerator;
  if (r.scale.denominator == 1 &&
      floorDiv(c.slope * i + c.offset, c.divisor) == floorDiv(i, copies)) {
    Shape shape = x.shape(), repeated = shape;
    repeated.insert(repeated.begin() + r.axis + 1, 1);
    Tensor single = x.reshape(repeated);
    repeated[r.axis + 1] = copies;
    shape[r.axis] = r.output;
    return single.broadcastTo(repeated).reshape(shape);
  }
  Tensor indices = numerators(node.graph, c, r).atLeast(0) / c.divisor;
  return x.gather(indices.atMost(r.input - 1), r.axis);
}

static Tensor linear(const Tensor &x, const Resampling &r,
                     const Coordinates &c) {
  Tensor position = numerators(x.graph(), c, r).atLeast(0);
  Tensor index = position / c.divisor;
  Tensor low = x.gather(index.atMost(r.input - 1), r.axis).upcast();
  Tensor high = x.gather((index + 1).atMost(r.input - 1), r.axis).upcast();
  Tensor weight = (position % c.divisor).cast(low.element()) / c.divisor;
  weight = weight.along(r.axis, x.rank());
  return (low * (1.0 - weight) + high * weight).contracted();
}

Tensor cubicWeight(const Tensor &d, double a) {
  Tensor inner = (d * (a + 2) - (a + 3)) * d * d + 1;
  Tensor outer = (((d - 5) * d + 8) * d - 4) * a;
  return inner.where(d <= 1, outer.where(d < 2, 0));
}

/// A weighted sum over a window: cubic, or stretched so as not to alias.
static Tensor filtered(const Node &node, const Tensor &x, const Resampling &r,
                       const Coordinates &c, bool isCubic) {
  double squeeze = 1;
  if (node.integer("antialias")) {
    constexpr llvm::StringLiteral what = "with antialiasing, the scale";
    squeeze =
        std::min(static_cast<double>(fixed(r.scale.numerator, what)) /
                     static_cast<double>(fixed(r.scale.denominator, what)),
                 1.0);
  }
  auto radius = static_cast<int64_t>(std::ceil((isCubic ? 2 : 1) / squeeze));
  Tensor position = numerators(node.graph, c, r).along(0, 2);
  Tensor whole = position / c.divisor;
  whole = (whole - 1).where(position % c.divisor < 0, whole);
  Tensor taps =
      whole +
      (node.graph.iota(2 * radius) + (1 - radius)).cast(whole.element());

  Tensor values =
      x.gather(taps.atLeast(0).atMost(r.input - 1), r.axis).upcast();
  Tensor distance = (taps * c.divisor - position)
                        .apply(UnaryKind::Abs)
                        .cast(values.element()) /
                    c.divisor * squeeze;
  Tensor weights = isCubic ? cubicWeight(distance, node.real("cubic_coeff_a"))
                           : (1.0 - distance).atLeast(0);
  if (node.integer("exclude_outside"))
    weights = weights.where((taps >= 0) & (taps < r.input), 0);
  weights = weights / weights.reduce(ReduceKind::Sum, {1});
  Shape aligned = weights.shape();
  aligned.resize(values.rank() - r.axis, 1);
  // A stretched window ends between taps, and a NaN past it must not count.
  if (node.integer("antialias"))
    values = values.where(distance.reshape(aligned) < (isCubic ? 2 : 1), 0);
  return (values * weights.reshape(aligned))
      .reduce(ReduceKind::Sum, {r.axis + 1})
      .squeeze({r.axis + 1});
}

/// Replaces the samples that a crop takes from outside the input.
static Tensor extrapolate(const Node &node, const Tensor &x,
                          const Resampling &r) {
  Coordinates c = cropCoordinates(r);
  Tensor position = numerators(node.graph, c, r).along(r.axis, x.rank());
  return x.where((position >= 0) & (position <= (r.input - 1) * c.divisor),
                 node.real("extrapolation_value"));
}

/// Where each output position samples the input, for a crop from `start` to
/// `end` that only the run knows.
static Tensor cropPositions(const Resampling &r, const Tensor &start,
                            const Tensor &end) {
  Expr last = r.input - 1;
  Tensor i = start.graph().iota(r.output).cast(start.element());
  return (start * last + i * (end - start) * last / max(r.output - 1, 1))
      .where(i.like(r.output) > 1, (start + end) * 0.5 * last);
}

/// Samples one axis at `position`, with its edges repeated.
static Tensor sampleAt(const Node &node, const Tensor &x, const Resampling &r,
                       const Tensor &position, llvm::StringRef mode) {
  auto at = [&](const Tensor &index) {
    return x.gather(index.atLeast(0).atMost(r.input - 1), r.axis);
  };
  if (mode == "nearest")
    return at(roundToIndex(position, nearestMode(node)));
  Tensor below = roundToIndex(position, "floor");
  Tensor fraction = position - position.apply(UnaryKind::Floor);
  int64_t radius = mode == "cubic" ? 2 : 1;
  Tensor sum = x.upcast().like(0), total = sum;
  for (int64_t tap : range(1 - radius, radius + 1)) {
    Tensor index = below + tap,
           distance = (fraction - tap).apply(UnaryKind::Abs);
    Tensor weight = mode == "cubic"
                        ? cubicWeight(distance, node.real("cubic_coeff_a"))
                        : 1.0 - distance;
    if (node.integer("exclude_outside"))
      weight = weight.where((index >= 0) & (index < r.input), 0);
    weight = weight.cast(sum.element()).along(r.axis, x.rank());
    sum = sum + at(index).upcast() * weight;
    total = total + weight;
  }
  return node.integer("exclude_outside") ? sum / total : sum;
}

/// By a scale that only the run knows, and that for most axes is 1.
static Tensor resampleByData(const Node &node, const Tensor &x,
                             const Resampling &r, llvm::StringRef mode) {
  const Tensor &scale = *r.givenScale;
  Tensor position = dividedCoordinates(node, r, scale);
  Tensor same = node.graph.iota(r.output);
  if (mode != "nearest")
    return x.gather(same, r.axis)
        .upcast()
        .where(scale.equals(1), sampleAt(node, x, r, position, mode));
  Tensor index = node.version() < 11
                     ? roundToIndex(position, "ceil")
                           .where(scale < 1, roundToIndex(position, "floor"))
                     : roundToIndex(position, nearestMode(node));
  return x.gather(
      same.where(scale.equals(1), index).atLeast(0).atMost(r.input - 1),
      r.axis);
}

static Tensor resample(const Node &node, const Tensor &x, const Resampling &r,
                       llvm::StringRef mode) {
  if (r.output == 0)
    return x.slice(r.axis, 0, 0);
  require(r.input != 0, "it cannot resize an empty axis");
  checkAtMost(node.graph, min(r.output, 1), r.input,
              {"cannot resize an empty axis"});
  if (r.givenScale && dividesByScale(node))
    return resampleByData(node, x, r, mode);
  Coordinates c = coordinatesOf(node, r);
  c.divisor = max(c.divisor, 1);
  if (r.output == r.input &&
      (r.input == 1 || (c.slope == c.divisor && c.offset == 0)))
    return x;
  bool isFiltered = mode == "cubic" || node.integer("antialias");
  return mode == "nearest" ? nearest(node, x, r, c)
         : isFiltered      ? filtered(node, x, r, c, mode == "cubic")
                           : linear(x, r, c);
}

/// tf_crop_and_resize, by a region or to a size that only the run knows.
static Tensor cropByData(const Node &node, Tensor x,
                         llvm::ArrayRef<Resampling> axes,
                         llvm::StringRef mode) {
  require(!node.integer("antialias"),
          "with antialiasing, the region of interest must be known at compile "
          "time");
  Tensor region = node.input(1).upcast();
  Tensor isInside = node.graph.scalar(node.graph.builder.getI1Type(), 1);
  for (int64_t i : range(0, std::ssize(axes))) {
    const Resampling &r = axes[i];
    require(r.input != 0, "it cannot resize an empty axis");
    Tensor position =
        cropPositions(r, region.at(i), region.at(std::ssize(axes) + i));
    if (r.input != 1 || r.output != 1)
      x = sampleAt(node, x, r, position, mode);
    isInside =
        isInside &
        ((position >= 0) & (position <= r.input - 1)).along(r.axis, x.rank());
  }
  return x.where(isInside, node.real("extrapolation_value"));
}

/// Gives every axis the least or the greatest of their scales.
static void keepAspectRatio(llvm::MutableArrayRef<Resampling> axes,
                            bool least) {
  auto value = [](const Resampling &r) {
    constexpr llvm::StringLiteral what = "to keep the aspect ratio, each size";
    return static_cast<double>(fixed(r.output, what)) /
           static_cast<double>(fixed(r.input, what));
  };
  Ratio scale = (least ? std::ranges::min(axes, {}, value)
                       : std::ranges::max(axes, {}, value))
                    .scale;
  for (Resampling &r : axes) {
    r.scale = scale;
    r.output = floorDiv(r.input * scale.numerator * 2 + scale.denominator,
                        scale.denominator * 2);
  }
}

/// As in ONNX Runtime, only an empty axis can be resized to nothing. Knowing
/// that keeps the sizes of all later layers short.
static Expr readOutputSize(const Tensor &size, const Expr &input) {
  if (std::optional<Shape> known = size.knownSizes())
    return known->front();
  Graph &graph = size.graph();
  int64_t least = input.lowerBound() > 0 ? 1 : 0;
  return graph.read(size, graph.newDimension("size", {least, unbounded, {}}));
}

static llvm::SmallVector<Resampling> readResamplings(const Node &node) {
  Graph &graph = node.graph;
  Tensor x = node.input(0);
  Integers axes =
      node.has("axes") ? x.axes(node.integers("axes")) : range(0, x.rank());
  std::optional<Tensor> given = node.optionalInput(node.version() < 11 ? 1 : 2);
  Tensor scales =
      given ? *given
            : graph.vector(graph.builder.getF32Type(), node.reals("scales"));
  Tensor wanted = node.optionalInput(3).value_or(graph.sizes({}));
  int64_t scaleCount =
      fixed(elementCount(scales.value()), "the number of scales");
  int64_t sizeCount =
      fixed(elementCount(wanted.value()), "the number of sizes");
  require((scaleCount == 0) != (sizeCount == 0) &&
              scaleCount + sizeCount == std::ssize(axes),
          "it needs either a scale or a size for each of {0} axes",
          axes.size());
  llvm::StringRef policy = node.choice(
      "keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  bool keepsRatio = sizeCount > 0 && policy != "stretch";
  // These two work out their scales as they are compiled.
  if (node.integer("antialias") || keepsRatio) {
    scales.asReals("the scales");
    wanted.asShape();
  }
  Shape sizes = llvm::map_to_vector<4>(range(0, sizeCount), [&](int64_t i) {
    return readOutputSize(wanted.at(i), x.extent(axes[i]));
  });
  checkExtents(graph, sizes);

  llvm::SmallVector<Resampling> result;
  for (int64_t i : range(0, std::ssize(axes))) {
    Expr input = x.extent(axes[i]);
    if (sizeCount > 0) {
      result.push_back({axes[i], input, sizes[i], reduced(sizes[i], input)});
    } else if (std::optional<double> scale = scales.knownReal(i)) {
      require(*scale > 0, "its scales must be positive");
      result.push_back(byScale(graph, axes[i], input, *scale));
    } else {
      result.push_back(byScale(graph, axes[i], input, scales.at(i)));
    }
  }
  if (keepsRatio)
    keepAspectRatio(result, policy == "not_larger");
  return result;
}

static Results resize(const Node &node) {
  llvm::StringRef mode =
      node.choice("mode", {"nearest", "linear", "bilinear", "cubic"});
  llvm::SmallVector<Resampling> axes = readResamplings(node);
  bool crops = transformation(node) == "tf_crop_and_resize";
  require(!crops || product(node.input(1).shape()) == 2 * std::ssize(axes),
          "its roi needs {0} numbers", 2 * axes.size());
  bool hasFixedSize = llvm::all_of(
      axes, [](const Resampling &r) { return r.output.isConstant(); });
  std::optional<Reals> region =
      crops && (hasFixedSize || node.integer("antialias"))
          ? node.input(1).knownReals()
          : std::nullopt;
  if (region)
    for (auto [i, r] : llvm::enumerate(axes))
      std::tie(r.start, r.end) =
          std::pair((*region)[i], (*region)[axes.size() + i]);

  Tensor input = node.input(0), x = input;
  bool rounds = !x.isFloat() && mode != "nearest";
  if (rounds)
    x = x.cast(byteWidth(x.element()) < 4
                   ? mlir::Type(node.graph.builder.getF32Type())
                   : node.graph.builder.getF64Type());
  if (crops && !region)
    x = cropByData(node, x, axes, mode);
  else
    for (const Resampling &r : axes)
      x = resample(node, x, r, mode);
  for (const Resampling &r : axes)
    if (region &&
        (std::min(r.start, r.end) < 0 || std::max(r.start, r.end) > 1))
      x = extrapolate(node, x, r);
  return (rounds ? x.apply(UnaryKind::Round) : x).convert(input.element());
}

OperatorTable resizeOperators() {
  return {{"Resize", resize}, {"Upsample", resize}};
}

} // namespace atlas::importer
