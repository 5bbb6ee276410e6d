//===- Operands.cpp - What fusion may leave to an anchor's kernel ---------===//

#include "atlas/Analysis/Indexing.h"
#include "atlas/Analysis/Schedule/Family.h"

using namespace mlir;

namespace atlas {

bool absorbsComputation(OpOperand &operand, const Target &target) {
  return false;
}

/// Whether every axis has a stride, and one of the last `dense` has stride 1.
static bool isStrided(Value value, size_t dense) {
  Index index = identityIndex(shapeOf(value));
  Expr offset = resolveViews(value, index).offset();
  auto hasStride = [&](const Expr &axis) {
    return offset.strideOf(axis).has_value();
  };
  auto isDense = [&](const Expr &axis) {
    return axis.isConstant() || offset.strideOf(axis) == Expr(1);
  };
  return llvm::all_of(index, hasStride) &&
         llvm::any_of(ArrayRef(index).take_back(dense), isDense);
}

bool readsInPlace(OpOperand &operand, const Target &target) {
  return isStrided(operand.get(), isa<MatmulOp>(operand.getOwner()) ? 2 : 1);
}

} // namespace atlas
