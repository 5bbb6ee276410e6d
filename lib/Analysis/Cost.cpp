//===- Cost.cpp - The work that ops and fusions need ----------------------===//

#include "lib/Analysis/Cost.h"

using namespace mlir;

namespace atlas {

int64_t elementCost(Operation *op) {
  if (auto cost = dyn_cast<CostOpInterface>(op))
    return cost.getElementCost();
  return isView(op) || op->getNumOperands() == 0 ? 0 : 1;
}

int64_t readsPerElement(Operation *op) {
  auto cost = dyn_cast<CostOpInterface>(op);
  return cost ? cost.getReadsPerElement() : 1;
}

Expr contractionFlops(Operation *op) {
  Expr flops = 0;
  op->walk([&](CostOpInterface cost) { flops += cost.getFlops(); });
  return flops;
}

static Expr bytesRead(BlockArgument argument) {
  Expr whole = elementCount(argument), read = 0;
  for (OpOperand &use : argument.getUses()) {
    auto cost = dyn_cast<CostOpInterface>(use.getOwner());
    Expr part = cost ? cost.getElementsRead(use.getOperandNumber()) : whole;
    if (part == whole)
      return byteCount(argument);
    read += part;
  }
  return min(read * byteWidth(elementTypeOf(argument)), byteCount(argument));
}

Expr trafficBytes(Stage stage) {
  Expr bytes = 0;
  for (Value input : inputsOf(stage))
    if (auto argument = dyn_cast<BlockArgument>(input))
      bytes += bytesRead(argument);
  for (Value result : stage->getResults())
    if (isa<FusionOp>(*stage) ||
        llvm::is_contained(fusionOf(stage).getYielded(), result))
      bytes += byteCount(result);
  return bytes;
}

} // namespace atlas
