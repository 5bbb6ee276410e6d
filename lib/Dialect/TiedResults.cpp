//===- TiedResults.cpp - Results that take an operand's buffer ------------===//

#include "lib/Dialect/ShapeRules.h"
#include "lib/Dialect/Verifiers.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace atlas {

LogicalResult AppendOp::verify() {
  if (!isa<func::FuncOp>((*this)->getParentOp()))
    return emitError("must be directly in a function");
  if (failed(verifyElements(*this, getOperands())) ||
      failed(verifyShape(*this, concatenatedShape(getOperands(), 0))))
    return failure();
  if (!byteCount(getInput()).isMultipleOf(alignment))
    return emitError("the input's size must be a multiple of ")
           << alignment << " bytes";
  return success();
}

OpOperand *FusionOp::getTiedOperand(unsigned result) {
  DenseI64ArrayAttr tied = getTiedOperandsAttr();
  return tied && tied[result] >= 0 ? &(*this)->getOpOperand(tied[result])
                                   : nullptr;
}

/// Whether each element of `argument` is read only to compute the same element
/// of `result`. No thread then reads what another has overwritten.
static bool leadsOnlyTo(BlockArgument argument, unsigned result) {
  SetVector<Value> reached;
  reached.insert(argument);
  for (size_t next = 0; next < reached.size(); ++next)
    for (OpOperand &use : reached[next].getUses()) {
      Operation *user = use.getOwner();
      if (isElementwise(user))
        reached.insert(user->getResult(0));
      else if (!isa<YieldOp>(user) || use.getOperandNumber() != result)
        return false;
    }
  return true;
}

static LogicalResult verifyTiedToData(FusionOp fusion, ScatterOp scatter) {
  auto data = dyn_cast<BlockArgument>(scatter.getData());
  if (!data || !data.hasOneUse() ||
      fusion.getTiedOperands() != ArrayRef<int64_t>{data.getArgNumber()})
    return fusion.emitError("a scatter's result must be tied to its data, "
                            "which nothing else in the body may read");
  return success();
}

LogicalResult FusionOp::verifyTiedOperands() {
  if (auto scatter = dyn_cast_if_present<ScatterOp>(kernelOwner(*this)))
    return verifyTiedToData(*this, scatter);
  std::optional<ArrayRef<int64_t>> tied = getTiedOperands();
  if (!tied)
    return success();
  if (tied->size() != getNumResults() || llvm::any_of(*tied, [&](int64_t i) {
        return i < -1 || i >= getNumOperands() ||
               (i >= 0 && llvm::count(*tied, i) > 1);
      }))
    return emitError(
        "each result must be tied to an operand of its own, or -1");
  // Other kernels may compute an element twice, as overlapping tiles do.
  if (llvm::any_of(*getBody(), [](Operation &op) {
        return isAnchor(&op) || ownsKernel(&op) || isa<ReduceOp, Stage>(op);
      }))
    return emitError("only a plain loop can have tied results");
  for (auto [result, operand] : llvm::enumerate(*tied)) {
    if (operand < 0)
      continue;
    if (getOperand(operand).getType() != getResult(result).getType())
      return emitError("a tied result must have its operand's type");
    if (!leadsOnlyTo(getBody()->getArgument(operand), result))
      return emitError(
          "a tied operand may only lead to its own result, through "
          "elementwise ops");
  }
  return success();
}

} // namespace atlas
