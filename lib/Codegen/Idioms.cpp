//===- Idioms.cpp - Runs of ops that have a well-known name ---------------===//

#include "lib/Codegen/Idioms.h"

#include "lib/Dialect/Constants.h"

#include <functional>

using namespace mlir;

namespace atlas {

bool isTransparent(Operation *op) {
  return isView(op) || isa_and_present<CastOp, MaterializeOp>(op);
}

/// The operand of a transparent op, or what a stage yields as its result; null
/// for any other value.
static Value stepBack(Value value) {
  Operation *op = value.getDefiningOp();
  if (auto stage = dyn_cast_if_present<StageOp>(op))
    return stage.getYielded()[cast<OpResult>(value).getResultNumber()];
  return isTransparent(op) ? op->getOperand(0) : Value();
}

static Value sourceOf(Value value) {
  while (Value earlier = stepBack(value))
    value = earlier;
  return value;
}

//===----------------------------------------------------------------------===//
// Patterns
//===----------------------------------------------------------------------===//

namespace {
struct Bindings {
  /// What every `x` in the pattern stands for.
  Value x;
  SmallVector<Operation *> ops;
};

/// Adds to the bindings if it matches, and else leaves them as they were.
using Pattern = std::function<bool(Value, Bindings &)>;
} // namespace

static bool any(Value, Bindings &) { return true; }

static bool x(Value value, Bindings &bindings) {
  if (!bindings.x)
    bindings.x = sourceOf(value);
  return bindings.x == sourceOf(value);
}

static bool scalar(Value value, Bindings &) {
  Value source = sourceOf(value);
  return matchSplat(source) || source.getDefiningOp<SizeOp>();
}

static bool broadcast(Value value, Bindings &) {
  while (value && !value.getDefiningOp<BroadcastOp>())
    value = stepBack(value);
  return value != nullptr;
}

/// A float: clamping an index at 0 is no ReLU.
static Pattern number(double wanted) {
  return [=](Value value, Bindings &) {
    return isa<FloatType>(elementTypeOf(value)) &&
           matchScalar(sourceOf(value)) == wanted;
  };
}

static Pattern either(const Pattern &first, const Pattern &second) {
  return [=](Value value, Bindings &bindings) {
    return first(value, bindings) || second(value, bindings);
  };
}

/// An `Op`, of the given kind if it has kinds, with such operands.
template <typename Op, auto... Kind>
static Pattern op(const std::vector<Pattern> &operands) {
  return [=](Value value, Bindings &bindings) {
    auto found = sourceOf(value).template getDefiningOp<Op>();
    if (!found || ((found.getKind() != Kind) || ...) ||
        found->getNumOperands() != operands.size())
      return false;
    Bindings extended = bindings;
    for (auto [pattern, operand] : llvm::zip(operands, found->getOperands()))
      if (!pattern(operand, extended))
        return false;
    extended.ops.push_back(found);
    bindings = std::move(extended);
    return true;
  };
}

template <UnaryKind Kind>
static Pattern unary(const Pattern &input) {
  return op<UnaryOp, Kind>({input});
}

template <BinaryKind Kind>
static Pattern commuting(const Pattern &a, const Pattern &b) {
  return either(op<BinaryOp, Kind>({a, b}), op<BinaryOp, Kind>({b, a}));
}

static Pattern add(const Pattern &a, const Pattern &b) {
  return commuting<BinaryKind::Add>(a, b);
}

static Pattern mul(const Pattern &a, const Pattern &b) {
  return commuting<BinaryKind::Mul>(a, b);
}

static Pattern sub(const Pattern &a, const Pattern &b) {
  return op<BinaryOp, BinaryKind::Sub>({a, b});
}

/// Also as a product with the reciprocal.
static Pattern divide(const Pattern &a, const Pattern &b) {
  auto quotient = op<BinaryOp, BinaryKind::Div>;
  return either(quotient({a, b}), mul(a, quotient({number(1), b})));
}

//===----------------------------------------------------------------------===//
// The idioms
//===----------------------------------------------------------------------===//

static Pattern square(const Pattern &input) {
  return op<BinaryOp, BinaryKind::Mul>({input, input});
}

static Pattern sum(const Pattern &input) {
  return op<ReduceOp, ReduceKind::Sum>({input});
}

static Pattern mean(const Pattern &input) {
  return either(divide(sum(input), scalar), mul(sum(input), scalar));
}

static Pattern clip(const Pattern &input, const Pattern &low,
                    const Pattern &high) {
  return commuting<BinaryKind::Min>(commuting<BinaryKind::Max>(input, low),
                                    high);
}

/// `input`, with or without a scale, and with or without a shift after that.
static Pattern affine(const Pattern &input) {
  Pattern scaled = mul(input, broadcast);
  return either(add(scaled, broadcast), either(scaled, input));
}

/// `input` over its root mean square.
static Pattern normalized(const Pattern &input) {
  Pattern variance = add(mean(square(input)), scalar);
  return affine(either(mul(input, unary<UnaryKind::Rsqrt>(variance)),
                       divide(input, unary<UnaryKind::Sqrt>(variance))));
}

/// An idiom comes before any that is a part of it.
static std::vector<std::pair<StringRef, Pattern>> allIdioms() {
  using enum UnaryKind;
  Pattern shifted = sub(x, op<ReduceOp, ReduceKind::Max>({x}));
  Pattern weights = unary<Exp>(shifted);
  Pattern l2Norm = unary<Sqrt>(sum(square(x)));
  Pattern centered = sub(any, broadcast);
  Pattern standardized = mul(centered, broadcast);
  Pattern half = mul(x, number(0.5));
  Pattern cubic = either(mul(x, add(mul(square(x), scalar), scalar)),
                         mul(add(x, mul(mul(square(x), x), scalar)), scalar));
  Pattern hardSigmoid = clip(add(mul(x, scalar), scalar), number(0), number(1));
  Pattern isNegative = op<CompareOp, CompareKind::Lt>({x, number(0)});
  Pattern product = mul(any, any);
  Pattern rotated = op<ConcatOp>({unary<Neg>(any), any});
  Pattern gate = unary<Sigmoid>(any);
  Pattern cell = add(mul(gate, any), mul(gate, unary<Tanh>(any)));
  Pattern tap = mul(op<GatherOp>({any, any}), broadcast);
  Pattern contraction = [](Value value, Bindings &) {
    return isAnchor(sourceOf(value).getDefiningOp());
  };
  return {
      {"softmax", divide(weights, sum(weights))},
      {"log_softmax", sub(shifted, unary<Log>(sum(weights)))},
      {"layer_norm", normalized(sub(x, mean(x)))},
      {"rms_norm", normalized(x)},
      {"l2_normalize",
       divide(x, either(commuting<BinaryKind::Max>(l2Norm, scalar), l2Norm))},
      {"l2_norm", l2Norm},
      // The parts of a normalisation that takes several launches.
      {"sum_squares", sum(either(square(centered), square(x)))},
      {"rstd", unary<Rsqrt>(add(mean(any), scalar))},
      {"normalize", affine(either(add(standardized, scalar), standardized))},
      {"mean", mean(any)},
      {"avg_pool", divide(op<PoolOp, ReduceKind::Sum>({any}), any)},
      {"rope", add(product, mul(rotated, any))},
      {"rope", op<ConcatOp>({sub(product, product), add(product, product)})},
      {"lstm_cell", either(mul(gate, unary<Tanh>(cell)), cell)},
      {"interpolate", add(tap, tap)},
      {"gelu", add(mul(half, unary<Tanh>(cubic)), half)},
      {"gelu", mul(half, add(unary<Tanh>(cubic), number(1)))},
      {"silu", mul(x, unary<Sigmoid>(x))},
      {"hard_swish", mul(x, hardSigmoid)},
      {"hard_sigmoid", hardSigmoid},
      {"relu6", clip(any, number(0), number(6))},
      {"clip", clip(any, scalar, scalar)},
      {"relu", commuting<BinaryKind::Max>(any, number(0))},
      {"leaky_relu", op<SelectOp>({isNegative, mul(x, any), x})},
      {"bias", add(contraction, broadcast)},
      {"scale_shift", add(mul(any, broadcast), broadcast)},
      {"scale", mul(any, scalar)}};
}

std::optional<Idiom> matchIdiom(Value value) {
  static const auto idioms = allIdioms();
  for (const auto &[name, pattern] : idioms)
    if (Bindings bindings; pattern(value, bindings))
      return Idiom{name, std::move(bindings.ops)};
  return std::nullopt;
}

} // namespace atlas
