//===- Operands.cpp - What fusion may leave to an anchor's kernel ---------===//

#include "lib/Kernels/CUDA/Common/Attention.h"
#include "lib/Kernels/CUDA/QuantizedGemv/Schedule.h"
#include "lib/Kernels/CUDA/Wgmma/TmaLayout.h"
#include "lib/Kernels/FamilyRegistry.h"

using namespace mlir;

namespace atlas {

bool absorbsComputation(OpOperand &operand, const Device &target) {
  if (isa<AttentionOp>(operand.getOwner()) && !target.isCpu())
    return attentionAbsorbsComputation(operand);
  if (widensInKernel(operand, target))
    return true;
  std::optional<Contraction> c = Contraction::of(operand.getOwner());
  return c && !target.isCpu() && isa<MatmulOp>(c->op()) &&
         operand.getOperandNumber() == 0 && c->isGemv();
}

/// Whether a large contraction on tensor cores would read this operand in small
/// pieces, where it could read a dense copy in whole ones.
static bool gainsFromCopy(OpOperand &operand, const Device &target) {
  constexpr int64_t minProducts = 1 << 27, accessBytes = 16;
  std::optional<Contraction> c = Contraction::of(operand.getOwner());
  if (!c || !suitsTensorCores(*c, target) || c->isGemv() ||
      (c->tiles(1, 1) * c->depth()).upperBound() < minProducts)
    return false;
  Side side = operand.getOperandNumber() == 0 ? Side::A : Side::B;
  VectorAccess access = c->access(side);
  int64_t whole = accessBytes / c->elementBytes();
  // Only narrow types are transposed on their way to the tensor cores.
  bool isTransposedTf32 =
      side == Side::A && access.axis != Axis::K && !is16BitFloat(c->element());
  return (access.width < whole || isTransposedTf32) &&
         shapeOf(operand.get()).back().isMultipleOf(whole);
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
    return attentionReadsInPlace(operand);
  // Such as weights that were packed in panels.
  if (target.isCpu() && stripViews(operand.get()).getDefiningOp<ConstantOp>())
    return true;
  return isStrided(operand) && !gainsFromCopy(operand, target);
}

} // namespace atlas
