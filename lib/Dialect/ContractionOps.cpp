//===- ContractionOps.cpp - atlas.matmul and atlas.conv -------------------===//

#include "lib/Dialect/ShapeRules.h"
#include "lib/Dialect/Verifiers.h"

using namespace mlir;

namespace atlas {

static LogicalResult verifyContractionTypes(Operation *op) {
  Type lhs = elementTypeOf(op->getOperand(0));
  Type rhs = elementTypeOf(op->getOperand(1));
  Type result = elementTypeOf(op->getResult(0));
  if (lhs != rhs)
    return op->emitError("the element types differ: ") << lhs << " and " << rhs;
  bool widens = (is16BitFloat(lhs) && result.isF32()) ||
                (lhs.isSignlessInteger(8) && result.isSignlessInteger(32));
  if (lhs.isInteger(1) || (result != lhs && !widens))
    return op->emitError("cannot contract ") << lhs << " into " << result;
  return success();
}

LogicalResult MatmulOp::verify() {
  return failure(failed(verifyContractionTypes(*this)) ||
                 failed(verifyShape(*this, matmulShape(getLhs(), getRhs()))));
}

Expr MatmulOp::getFlops() {
  return elementCount(*this) * shapeOf(getLhs()).back() * 2;
}

/// The filter and the groups have been verified.
static LogicalResult verifyBlocks(ConvOp conv) {
  if (!conv.getBlocks())
    return success();
  Shape filter = shapeOf(conv.getFilter());
  int64_t blocks = conv.getBlocksAttr().getInt();
  Expr outputs = floorDiv(filter.front(), conv.getGroupsAttr().getInt());
  if (blocks < 1 || !outputs.isMultipleOf(blocks) ||
      !filter.back().isMultipleOf(blocks))
    return conv.emitError("a group's filter does not make ")
           << blocks << " blocks";
  return success();
}

static LogicalResult verifySubpixels(ConvOp conv) {
  if (!conv.getSubpixels() && !conv.getFineWindow())
    return success();
  ArrayRef<int64_t> subpixels =
      conv.getSubpixels().value_or(ArrayRef<int64_t>());
  if (failed(verifyLists(
          conv, "the subpixels and the fine window", conv.getStrides().size(),
          1, {subpixels, conv.getFineWindow().value_or(ArrayRef<int64_t>())})))
    return failure();
  if (conv.getBlocks() ||
      !exactDiv(shapeOf(conv.getFilter()).back(), product(Shape(subpixels))))
    return conv.emitError("the filter's channels do not make these subpixels");
  return success();
}

LogicalResult ConvOp::verify() {
  Shape shape = shapeOf(*this);
  if (shape.size() < 3)
    return emitError("the result needs a spatial axis");
  ArrayRef<Expr> spatial = ArrayRef(shape).drop_front().drop_back();
  return failure(
      failed(verifyContractionTypes(*this)) ||
      failed(
          verifyShape(*this, convShape(getInput(), getFilter(),
                                       getGroupsAttr().getInt(), spatial))) ||
      failed(verifyLists(*this, "the strides and dilations", spatial.size(), 1,
                         {getStrides(), getDilations()})) ||
      failed(verifyLists(*this, "the padding", spatial.size(), 0,
                         {getPadding()})) ||
      failed(verifyBlocks(*this)) || failed(verifySubpixels(*this)));
}

Expr ConvOp::getFlops() {
  Shape filter = shapeOf(getFilter());
  return elementCount(*this) * product(ArrayRef(filter).drop_front()) * 2;
}

} // namespace atlas
