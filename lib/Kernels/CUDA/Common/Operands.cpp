//===- Operands.cpp - What fusion may leave to an anchor's kernel ---------===//

#include "lib/Kernels/CUDA/Common/Attention.h"
#include "lib/Kernels/FamilyRegistry.h"

using namespace mlir;

namespace atlas {

bool absorbsComputation(OpOperand &operand, const Device &target) {
  return target.isCpu() && isa<MatmulOp, ConvOp>(operand.getOwner()) &&
         operand.getOperandNumber() == 1 &&
         stripViews(operand.get()).getDefiningOp<DequantizeOp>();
}

bool readsInPlace(OpOperand &operand, const Device &target) {
  if (isa<AttentionOp>(operand.getOwner()))
    return attentionAccess(operand) != OperandAccess::DenseCopy;
  // Such as weights that were packed in panels.
  if (target.isCpu() && stripViews(operand.get()).getDefiningOp<ConstantOp>())
    return true;
  return isStrided(operand);
}

} // namespace atlas
