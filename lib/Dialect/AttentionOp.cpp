//===- AttentionOp.cpp - atlas.attention ----------------------------------===//

#include "lib/Dialect/Ops.h"

#include <cmath>

using namespace mlir;

namespace atlas {

Shape AttentionOp::getScoreShape() {
  Shape shape = shapeOf(getQuery());
  shape.back() = shapeOf(getKey())[shape.size() - 2];
  return shape;
}

Value AttentionOp::getYieldedScore() {
  return getScore().empty() ? Value() : getScore().front().back().getOperand(0);
}

std::optional<Expr> AttentionOp::getCausalOffset() {
  if (SizesAttr diagonal = getDiagonalAttr())
    return diagonal.getValues().front();
  return std::nullopt;
}

/// Twice the number of scores in a matrix that lie up to a diagonal.
static Expr twiceVisible(const Expr &rows, const Expr &keys,
                         const Expr &diagonal) {
  auto twiceTriangle = [](const Expr &side) {
    return max(side, 0) * (max(side, 0) + 1);
  };
  // Row i has `i + last + 1` scores up to `last`, or none, if keys never end.
  auto upTo = [&](const Expr &last) {
    return twiceTriangle(rows + last) - twiceTriangle(last);
  };
  return upTo(diagonal) - upTo(diagonal - keys);
}

Expr AttentionOp::getFlops() {
  // Each score takes a product with a key, and adds one with a value.
  Expr headDimensions = shapeOf(getQuery()).back() + shapeOf(getValue()).back();
  Shape scores = getScoreShape();
  SizesAttr diagonal =
      getDiagonal() ? getDiagonalAttr() : getMaskDiagonalAttr();
  if (!diagonal)
    return product(scores) * headDimensions * 2;
  return product(ArrayRef(scores).drop_back(2)) * headDimensions *
         twiceVisible(scores.end()[-2], scores.back(),
                      diagonal.getValues().front());
}

static LogicalResult verifyShapes(AttentionOp op) {
  Shape query = shapeOf(op.getQuery()), key = shapeOf(op.getKey());
  Shape value = shapeOf(op.getValue());
  size_t rank = query.size();
  if (rank < 2 || key.size() != rank || value.size() != rank ||
      ArrayRef(query).drop_back(2) != ArrayRef(key).drop_back(2) ||
      ArrayRef(key).drop_back() != ArrayRef(value).drop_back() ||
      query.back() != key.back())
    return op.emitError("the query, key and value don't fit: ")
           << toString(query) << ", " << toString(key) << " and "
           << toString(value);
  Shape result = query;
  result.back() = value.back();
  if (shapeOf(op) != result)
    return op.emitError("the result's shape must be ") << toString(result);
  for (Value extra : op.getExtras())
    if (shapeOf(extra) != op.getScoreShape())
      return op.emitError("an extra operand's shape must be ")
             << toString(op.getScoreShape());
  return success();
}

static LogicalResult verifyElements(AttentionOp op) {
  Type element = elementTypeOf(op.getQuery()), result = elementTypeOf(op);
  if (!(is16BitFloat(element) || element.isF32()) ||
      elementTypeOf(op.getKey()) != element ||
      elementTypeOf(op.getValue()) != element)
    return op.emitError("the query, key and value must be all f16, all bf16 "
                        "or all f32");
  if (result != element && !result.isF32())
    return op.emitError("cannot contract ") << element << " into " << result;
  return success();
}

LogicalResult AttentionOp::verify() {
  double scale = getScale().convertToDouble();
  if (!std::isfinite(scale) || scale <= 0)
    return emitError("the scale must be positive and finite");
  if (getZeroUndefined() && !getSoftmax())
    return emitError("'zero_undefined' needs 'softmax'");
  if (getKeyMask() && (!getSoftmax() || getScore().empty()))
    return emitError("'key_mask' needs 'softmax' and a region");
  if (SizesAttr masked = getMaskDiagonalAttr();
      masked &&
      (!getKeyMask() || getDiagonal() || masked.getValues().size() != 1))
    return emitError("'mask_diagonal' must be one size, with 'key_mask' and no "
                     "other diagonal");
  if (getDiagonal() && getDiagonalAttr().getValues().size() != 1)
    return emitError("the diagonal must be one size");
  return failure(failed(verifyShapes(*this)) || failed(verifyElements(*this)));
}

static bool belongsInScore(Operation &op) {
  if (auto constant = dyn_cast<ConstantOp>(op))
    return rankOf(constant) == 0;
  if (auto broadcast = dyn_cast<BroadcastOp>(op))
    return broadcast.getAxes().empty();
  return isElementwise(&op);
}

LogicalResult AttentionOp::verifyRegions() {
  if (getScore().empty()) {
    if (!getExtras().empty())
      return emitError("extra operands need a region");
    return success();
  }
  Block &body = getScore().front();
  SmallVector<Type> arguments = {
      tensorType(getScoreShape(), Float32Type::get(getContext()))};
  llvm::append_range(arguments, getExtras().getTypes());
  if (body.getArgumentTypes() != TypeRange(arguments))
    return emitError("the region must take the f32 scores and the extras");
  auto yield = dyn_cast<YieldOp>(body.back());
  if (!yield || yield.getNumOperands() != 1 ||
      shapeOf(getYieldedScore()) != getScoreShape() ||
      !isa<FloatType>(elementTypeOf(getYieldedScore())))
    return emitError("the region must yield the scores, as floats");
  if (!llvm::all_of(body.without_terminator(), belongsInScore))
    return emitError("the region may hold only elementwise ops and broadcast "
                     "scalars");
  return success();
}

} // namespace atlas
