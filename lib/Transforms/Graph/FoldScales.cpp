//===- FoldScales.cpp - Moves a batch norm into a convolution's filter ----===//
//
//   (conv(x, w) + b) * s + t   ->   conv(x, w * s) + (b * s + t)
//
// where b, s and t are weights with an element for each channel. The products
// of weights are left for the folding that follows.
//
//===----------------------------------------------------------------------===//

#include "lib/Transforms/Rewriting.h"

#include "lib/Analysis/Indexing.h"
#include "lib/Analysis/Preparation.h"
#include "lib/Transforms/Graph/Conditions.h"

#include <cmath>

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_FOLDSCALESPASS
#include "lib/Transforms/Passes.h.inc"

// f16, which any model may yet be narrowed to, holds a channel's scaled weights
// with all their precision if the largest is in this range.
constexpr double leastPeak = 0x1p-12, mostPeak = 0x1p15;
/// A large shift cancels most of the product, and lays its new roundings bare.
constexpr double largestNarrowShift = 8;

namespace {
/// An addition or a multiplication by one element for each channel.
struct Step {
  bool isSum;
  /// A constant or a parameter, whose first elements are the channels'; or
  /// unless it `varies`, whose first is every channel's.
  Value source;
  bool varies;
};

/// A value that is a convolution's result, after some such steps.
struct Affine {
  ConvOp conv;
  Value value;
  /// Which of the convolution's axes each of the value's is.
  Permutation order;
  SmallVector<Step> steps;

  int64_t channels() { return shapeOf(conv.getFilter())[0].upperBound(); }
  int64_t channelAxis() const { return sortingOrder(order).back(); }
  double largestShift() {
    return is16BitFloat(elementTypeOf(conv.getFilter())) ? largestNarrowShift
                                                         : mostPeak;
  }
  /// Moves on to `user`'s result, if that is such a value too.
  bool follow(Operation *user);
};

/// What the steps come to: vectors of f64, which precede the convolution.
struct Coefficients {
  Value scales, shifts;
};
} // namespace

//===----------------------------------------------------------------------===//
// Matching
//===----------------------------------------------------------------------===//

bool Affine::follow(Operation *user) {
  if (auto transpose = dyn_cast<TransposeOp>(user)) {
    order = permute(order, transpose.getPermutation());
  } else if (auto binary = dyn_cast<BinaryOp>(user)) {
    bool isSum = binary.getKind() == BinaryKind::Add;
    Value operand = binary.getOperand(binary.getLhs() == value ? 1 : 0);
    if (!isRunInvariant(operand) ||
        (!isSum && binary.getKind() != BinaryKind::Mul))
      return false;
    Index index = identityIndex(shapeOf(operand));
    Access access = resolveViews(operand, index);
    bool varies = access.offset() != 0;
    if (varies && access.offset() != index[channelAxis()])
      return false;
    steps.push_back({isSum, access.tensor, varies});
  } else if (auto cast = dyn_cast<CastOp>(user); !cast || !cast.getRelaxed()) {
    return false;
  }
  value = user->getResult(0);
  return true;
}

/// The last such value that has `conv`'s type, and is all that needs `conv`.
static Affine followUsers(ConvOp conv) {
  Affine last{conv, conv, llvm::to_vector<4>(llvm::seq(rankOf(conv))), {}};
  for (Affine next = last;
       next.value.hasOneUse() && next.follow(*next.value.user_begin());)
    if (elementTypeOf(next.value) == elementTypeOf(conv))
      last = next;
  return last;
}

/// The constant or the parameter behind a filter, if it holds each channel's
/// weights together and serves nothing else.
static Operation *matchWeights(Value filter) {
  if (auto transpose = filter.getDefiningOp<TransposeOp>();
      transpose && transpose.getPermutation()[0] == 0 && filter.hasOneUse())
    filter = transpose.getInput();
  Operation *op = filter.getDefiningOp();
  return filter.hasOneUse() && isa_and_present<ConstantOp, ParameterOp>(op)
             ? op
             : nullptr;
}

//===----------------------------------------------------------------------===//
// Constants
//===----------------------------------------------------------------------===//

static bool staysInRange(ConstantOp weights, ArrayRef<double> scales) {
  ConstantData data(weights);
  // Without its sign, a float orders as its bits do.
  int64_t mask = llvm::maxIntN(8 * byteWidth(elementTypeOf(weights)));
  int64_t each = data.size() / std::ssize(scales), first = 0;
  for (double scale : scales) {
    std::pair<int64_t, int64_t> peak;
    for (int64_t offset : llvm::seq(first, first + each))
      peak = std::max(peak, {data.asInteger(offset) & mask, offset});
    double largest = std::abs(data.asDouble(peak.second) * scale);
    if (!(largest >= leastPeak && largest <= mostPeak))
      return false;
    first += each;
  }
  return true;
}

/// None if folding would gain nothing, or lose precision.
static std::optional<Coefficients> evaluateSteps(Affine &affine,
                                                 ConstantOp weights) {
  std::vector<double> scales(affine.channels(), 1), shifts(affine.channels());
  for (const Step &step : affine.steps) {
    ConstantData data(step.source.getDefiningOp<ConstantOp>());
    for (auto [channel, scale, shift] : llvm::enumerate(scales, shifts)) {
      double x = data.asDouble(step.varies ? channel : 0);
      scale *= step.isSum ? 1 : x;
      shift = step.isSum ? shift + x : shift * x;
    }
  }
  auto isModest = [&](double shift) {
    return std::abs(shift) <= affine.largestShift();
  };
  if (llvm::all_of(scales, [](double scale) { return scale == 1; }) ||
      !llvm::all_of(shifts, isModest) || !staysInRange(weights, scales))
    return std::nullopt;
  TensorBuilder b(affine.conv);
  auto list = [&](ArrayRef<double> elements) {
    return b.constant(
        makeElements(tensorType({std::ssize(elements)}, b.getF64Type()),
                     {reinterpret_cast<const char *>(elements.data()),
                      elements.size() * sizeof(double)}));
  };
  return Coefficients{list(scales), list(shifts)};
}

//===----------------------------------------------------------------------===//
// Parameters
//===----------------------------------------------------------------------===//

static Coefficients buildSteps(Affine &affine) {
  TensorBuilder b(affine.conv);
  Type f64 = b.getF64Type();
  Shape channels{affine.channels()};
  Value scales = b.broadcast(b.scalar(f64, 1), channels, {});
  Value shifts = b.broadcast(b.scalar(f64, 0), channels, {});
  for (const Step &step : affine.steps) {
    // The original may come after the convolution.
    Value x = b.clone(*step.source.getDefiningOp())->getResult(0);
    x = b.sliceAxis(b.reshape(x, {elementCount(x)}), 0, 0,
                    step.varies ? channels.front() : Expr(1));
    x = b.cast(x, f64);
    scales = step.isSum ? scales : b.mul(scales, x);
    shifts = step.isSum ? b.add(shifts, x) : b.mul(shifts, x);
  }
  return {scales, shifts};
}

/// What evaluateSteps tests, as a condition. A channel of zeros loses nothing,
/// so a swap may bring one.
static Value buildRangeTest(Affine &affine, Value weights,
                            const Coefficients &coefficients) {
  TensorBuilder b(affine.conv);
  Type f64 = b.getF64Type();
  auto is = [&](Value x, CompareKind kind, double limit) {
    return b.compare(kind, x, b.scalar(f64, limit));
  };
  auto abs = [&](Value x) { return b.unary(UnaryKind::Abs, x); };
  auto both = [&](Value x, Value y) { return b.binary(BinaryKind::And, x, y); };
  Value rows =
      b.reshape(weights, {affine.channels(),
                          floorDiv(elementCount(weights), affine.channels())});
  Value peaks = b.mul(b.cast(b.reduce(ReduceKind::Max, abs(rows), {1}), f64),
                      abs(coefficients.scales));
  Value keepsDigits =
      b.binary(BinaryKind::Or, is(peaks, CompareKind::Ge, leastPeak),
               is(peaks, CompareKind::Eq, 0));
  Value isModest = both(
      is(peaks, CompareKind::Le, mostPeak),
      is(abs(coefficients.shifts), CompareKind::Le, affine.largestShift()));
  return b.reduce(ReduceKind::Min, both(keepsDigits, isModest), {0});
}

//===----------------------------------------------------------------------===//
// The pass
//===----------------------------------------------------------------------===//

static void fold(Affine &affine, const Coefficients &coefficients) {
  ConvOp conv = affine.conv;
  TensorBuilder b(conv);
  auto spread = [&](Value list, Value model, int64_t axis) {
    return b.broadcast(b.cast(list, elementTypeOf(model)), shapeOf(model),
                       {axis});
  };
  Type stored = elementTypeOf(conv.getFilter());
  Value wide =
      b.cast(conv.getFilter(), is16BitFloat(stored) ? b.getF32Type() : stored);
  conv.getFilterMutable().assign(
      b.cast(b.mul(wide, spread(coefficients.scales, wide, 0)), stored));

  b = TensorBuilder(affine.value.getDefiningOp());
  Value result = b.transpose(conv, affine.order);
  affine.value.replaceAllUsesWith(
      b.add(result, spread(coefficients.shifts, result, affine.channelAxis())));
}

static LogicalResult foldScales(func::FuncOp function) {
  SmallVector<std::pair<Affine, Coefficients>, 0> parametric;
  SmallVector<Value> conditions;
  for (ConvOp conv : llvm::to_vector(function.getOps<ConvOp>())) {
    Value filter = conv.getFilter();
    Operation *weights = matchWeights(filter);
    if (!weights || !isa<FloatType>(elementTypeOf(filter)) ||
        elementCount(filter) == 0)
      continue;
    Affine affine = followUsers(conv);
    if (llvm::all_of(affine.steps, std::mem_fn(&Step::isSum)))
      continue;
    auto isKnown = [](const Step &step) { return hasKnownValue(step.source); };
    if (isa<ParameterOp>(weights) || !llvm::all_of(affine.steps, isKnown)) {
      parametric.emplace_back(affine, buildSteps(affine));
      conditions.push_back(buildRangeTest(affine, weights->getResult(0),
                                          parametric.back().second));
    } else if (auto known = evaluateSteps(affine, cast<ConstantOp>(weights))) {
      fold(affine, *known);
    }
  }

  FailureOr<SmallVector<Verdict>> verdicts = judgeFirstValues(conditions);
  if (failed(verdicts))
    return failure();
  for (auto [found, condition, verdict] :
       llvm::zip_equal(parametric, conditions, *verdicts)) {
    // Trained weights often fail, and then a model with no first values could
    // never take them. Wide ones need the range only if they are narrowed.
    bool isNarrow = is16BitFloat(elementTypeOf(found.first.conv.getFilter()));
    if (verdict == Verdict::Fails || (verdict == Verdict::Unknown && isNarrow))
      continue;
    Preparation::of(function.getContext())
        .require(condition,
                 "the scales and shifts that were folded into its filter take "
                 "a channel out of the range of 16-bit floats; compile the "
                 "model with these weights",
                 isNarrow ? "" : "fp16");
    fold(found.first, found.second);
  }
  eraseUnusedOps(function);
  return success();
}

namespace {
struct FoldScalesPass : impl::FoldScalesPassBase<FoldScalesPass> {
  void runOnOperation() override {
    if (failed(foldScales(getOperation())))
      signalPassFailure();
  }
};
} // namespace

} // namespace atlas
