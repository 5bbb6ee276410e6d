//===- Operands.cpp - What fusion may leave to an anchor's kernel ---------===//

#include "lib/Kernels/CUDA/Common/Attention.h"
#include "lib/Kernels/CUDA/QuantizedGemv/Schedule.h"
#include "lib/Kernels/CUDA/Wgmma/TmaLayout.h"
#include "lib/Kernels/FamilyRegistry.h"

using namespace mlir;

namespace atlas {

bool absorbsComputation(OpOperand &operand, const Device &target) {
  if (widensInKernel(operand, target))
    return true;
  std::optional<Contraction> c = Contraction::of(operand.getOwner());
  return c && !target.isCpu() && isa<MatmulOp>(c->op()) &&
         operand.getOperandNumber() == 0 && c->isGemv();
}

bool readsPieces(OpOperand &operand, const Device &target) {
  if (!target.hasWgmma || !isa<MatmulOp>(operand.getOwner()) ||
      operand.getOperandNumber() != 0 ||
      !operand.get().getDefiningOp<ConcatOp>() || !operand.get().hasOneUse())
    return false;
  std::optional<Contraction> c = Contraction::of(operand.getOwner());
  if (!c || !suitsTensorCores(*c, target) || c->isGemv())
    return false;
  std::optional<CopyLayouts> layouts = CopyLayouts::of(*c);
  return layouts && layouts->a.size() > 1;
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
