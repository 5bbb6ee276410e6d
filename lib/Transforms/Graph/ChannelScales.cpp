//===- ChannelScales.cpp - A tensor as scale * x + shift ------------------===//

#include "lib/Transforms/Graph/ChannelScales.h"

#include "lib/Dialect/Constants.h"

using namespace mlir;

namespace atlas {

/// `value`, or what it is a relaxed cast of, unless that cast narrows an x.
static Value stripCast(Value value) {
  auto cast = value.getDefiningOp<CastOp>();
  if (!cast || !cast.getRelaxed())
    return value;
  Value input = cast.getInput();
  bool isSum = value.hasOneUse() && input.hasOneUse() &&
               elementTypeOf(input).isF32() && input.getDefiningOp<BinaryOp>();
  return isSum || is16BitFloat(elementTypeOf(input)) ? input : value;
}

/// A coefficient is a shift with no x.
static std::optional<ChannelScales> asCoefficient(TensorBuilder &b,
                                                  BroadcastOp op) {
  Shape whole = shapeOf(op), shape(whole.size(), 1);
  for (int64_t axis : op.getAxes()) {
    if (axis != 0 && axis + 1 != std::ssize(whole))
      return std::nullopt;
    shape[axis] = whole[axis];
  }
  return ChannelScales{.shift = b.cast(b.reshape(op.getInput(), shape),
                                       b.getF32Type(), /*relaxed=*/true),
                       .isShiftOfWeights = isWeight(stripCast(stripViews(op)))};
}

static std::optional<ChannelScales>
add(TensorBuilder &b, const ChannelScales &lhs, const ChannelScales &rhs) {
  auto sum = [&](Value left, Value right) {
    return left && right ? b.add(left, right) : left ? left : right;
  };
  if (lhs.x && rhs.x && lhs.x != rhs.x)
    return std::nullopt;
  return ChannelScales{lhs.x ? lhs.x : rhs.x,
                       sum(lhs.scale, rhs.scale),
                       sum(lhs.shift, rhs.shift),
                       lhs.isScaleOfWeights && rhs.isScaleOfWeights,
                       lhs.isShiftOfWeights && rhs.isShiftOfWeights,
                       lhs.hasBareTerm || rhs.hasBareTerm};
}

static ChannelScales multiply(TensorBuilder &b, ChannelScales terms,
                              const ChannelScales &coefficient) {
  for (auto [part, isOfWeights] :
       {std::tie(terms.scale, terms.isScaleOfWeights),
        std::tie(terms.shift, terms.isShiftOfWeights)})
    if (part) {
      part = b.mul(part, coefficient.shift);
      isOfWeights &= coefficient.isShiftOfWeights;
    }
  terms.hasBareTerm = false;
  return terms;
}

static std::optional<ChannelScales> analyze(TensorBuilder &b, Value value,
                                            int depth) {
  constexpr int maxDepth = 6;
  value = stripCast(value);
  if (auto broadcast = value.getDefiningOp<BroadcastOp>())
    return asCoefficient(b, broadcast);
  auto op = value.getDefiningOp<BinaryOp>();
  if (!op || !value.hasOneUse() || depth == maxDepth ||
      (op.getKind() != BinaryKind::Add && op.getKind() != BinaryKind::Mul))
    return ChannelScales{.x = value,
                         .scale = b.broadcast(b.scalar(b.getF32Type(), 1),
                                              Shape(rankOf(value), 1), {}),
                         .hasBareTerm = true};
  auto lhs = analyze(b, op.getLhs(), depth + 1);
  auto rhs = lhs ? analyze(b, op.getRhs(), depth + 1) : std::nullopt;
  if (!rhs)
    return std::nullopt;
  if (op.getKind() == BinaryKind::Add)
    return add(b, *lhs, *rhs);
  if (lhs->x && rhs->x)
    return std::nullopt;
  return lhs->x ? multiply(b, *lhs, *rhs) : multiply(b, *rhs, *lhs);
}

std::optional<ChannelScales> ChannelScales::of(TensorBuilder &b, Value value) {
  if (!is16BitFloat(elementTypeOf(value)) && !elementTypeOf(value).isF32())
    return std::nullopt;
  std::optional<ChannelScales> terms = analyze(b, value, 0);
  return terms && terms->x ? terms : std::nullopt;
}

} // namespace atlas
