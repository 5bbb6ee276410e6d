//===- ReductionOps.cpp - atlas.reduce and atlas.pool ---------------------===//

#include "lib/Dialect/ShapeRules.h"
#include "lib/Dialect/Verifiers.h"

using namespace mlir;

namespace atlas {

static LogicalResult verifyReduction(Operation *op, ReduceKind kind) {
  bool allowed = !elementTypeOf(op->getResult(0)).isInteger(1) ||
                 kind == ReduceKind::Max || kind == ReduceKind::Min;
  return failure(failed(verifyElements(op, op->getOperands())) ||
                 failed(verifyKind(op, allowed, stringifyReduceKind(kind))));
}

LogicalResult ReduceOp::verify() {
  return failure(
      failed(verifyReduction(*this, getKind())) ||
      failed(verifyShape(*this, reducedShape(getInput(), getAxes()))));
}

LogicalResult PoolOp::verify() {
  if (rankOf(getInput()) != rankOf(*this))
    return emitError("the result must have the input's rank");
  size_t rank = rankOf(*this);
  return failure(
      failed(verifyReduction(*this, getKind())) ||
      failed(verifyLists(*this, "the window, strides and dilations", rank, 1,
                         {getWindow(), getStrides(), getDilations()})) ||
      failed(verifyLists(*this, "the padding", rank, 0, {getPadding()})));
}

int64_t PoolOp::getReadsPerElement() {
  return product(Shape(getWindow())).constantTerm();
}

} // namespace atlas
