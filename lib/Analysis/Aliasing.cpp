//===- Aliasing.cpp - Tensors that share a buffer -------------------------===//

#include "lib/Analysis/Aliasing.h"

using namespace mlir;

namespace atlas {

SmallVector<FusionOp, 2> writersOf(Value tensor) {
  SmallVector<FusionOp, 2> writers;
  for (SmallVector<Value> pending{tensor}; !pending.empty();) {
    Operation *op = pending.pop_back_val().getDefiningOp();
    if (auto fusion = dyn_cast_if_present<FusionOp>(op))
      writers.push_back(fusion);
    else if (isa_and_present<AppendOp>(op))
      llvm::append_range(pending, op->getOperands());
  }
  return writers;
}

SmallVector<OpOperand *, 2> tiedOperandsOf(Operation *op) {
  if (isa<AppendOp>(op))
    return {&op->getOpOperand(0), &op->getOpOperand(1)};
  SmallVector<OpOperand *, 2> operands;
  if (auto fusion = dyn_cast<FusionOp>(op))
    for (unsigned result : llvm::seq(fusion.getNumResults()))
      if (OpOperand *tied = fusion.getTiedOperand(result))
        operands.push_back(tied);
  return operands;
}

static bool isTied(OpOperand &use) {
  return llvm::is_contained(tiedOperandsOf(use.getOwner()), &use);
}

bool areLinkedByTiedResult(FusionOp producer, FusionOp consumer) {
  return llvm::any_of(consumer->getOpOperands(), [&](OpOperand &use) {
    return (use.get().getDefiningOp<AppendOp>() || isTied(use)) &&
           llvm::is_contained(writersOf(use.get()), producer);
  });
}

//===----------------------------------------------------------------------===//
// Copies
//===----------------------------------------------------------------------===//

/// Whether `use` is the state that an `atlas.append` grows in place. The
/// runtime leaves room after it, and a run that fails has written only there.
static bool isGrowingState(OpOperand &use) {
  auto append = dyn_cast<AppendOp>(use.getOwner());
  return append && &use == &append.getInputMutable() &&
         llvm::any_of(append->getUses(), [](OpOperand &output) {
           auto exit = dyn_cast<func::ReturnOp>(output.getOwner());
           return exit && exit.getParentOp().getResultAttr(
                              output.getOperandNumber(), growingAxisAttribute);
         });
}

static bool comesBefore(OpOperand &first, OpOperand &second) {
  return first.getOwner() == second.getOwner()
             ? first.getOperandNumber() < second.getOperandNumber()
             : first.getOwner()->isBeforeInBlock(second.getOwner());
}

StringRef reasonToCopy(OpOperand &tied) {
  Operation *taker = tied.getOwner(), *producer = tied.get().getDefiningOp();
  bool overwrites = isa<FusionOp>(taker);
  if (!isa_and_present<FusionOp, AppendOp>(producer))
    return isGrowingState(tied) ? "" : "it is an argument or a constant";
  if (overwrites && isa<AppendOp>(producer))
    return "it holds the operands of an atlas.append";
  for (OpOperand &other : tied.get().getUses()) {
    if (&other == &tied)
      continue;
    if (isa<func::ReturnOp>(other.getOwner()))
      return "it is an output";
    if (comesBefore(other, tied) && isTied(other))
      return "another result is tied to it";
    if (overwrites && !other.getOwner()->isBeforeInBlock(taker))
      return "its old value is still needed";
  }
  return "";
}

LogicalResult verifyNoCopiesNeeded(func::FuncOp function) {
  for (Operation &op : function.getOps())
    for (OpOperand *tied : tiedOperandsOf(&op))
      if (StringRef reason = reasonToCopy(*tied); !reason.empty())
        return op.emitError("cannot take the buffer of operand ")
               << tied->getOperandNumber() << ", since " << reason;
  return success();
}

//===----------------------------------------------------------------------===//
// Buffers
//===----------------------------------------------------------------------===//

Aliases::Aliases(func::FuncOp function) {
  auto put = [&](Value tensor, Value into, const Expr &offset) {
    Place place{ownerOf(into), offsetOf(into) + offset};
    aliases[place.owner].push_back(tensor);
    places[tensor] = std::move(place);
  };
  for (Operation &op : llvm::reverse(function.front())) {
    if (auto append = dyn_cast<AppendOp>(op)) {
      put(append.getInput(), append, 0);
      put(append.getRows(), append, byteCount(append.getInput()));
    } else if (auto fusion = dyn_cast<FusionOp>(op)) {
      for (OpResult result : fusion.getResults())
        if (OpOperand *tied = fusion.getTiedOperand(result.getResultNumber()))
          put(tied->get(), result, 0);
    }
  }
}

Value Aliases::ownerOf(Value tensor) const {
  auto found = places.find(tensor);
  return found == places.end() ? tensor : found->second.owner;
}

Expr Aliases::offsetOf(Value tensor) const {
  return places.lookup(tensor).offset;
}

SmallVector<Operation *> Aliases::launchesUsing(Value owner) const {
  SmallVector<Value, 2> tensors = aliases.lookup(owner);
  tensors.push_back(owner);
  SmallVector<Operation *> launches;
  for (Value tensor : tensors) {
    if (auto writer = tensor.getDefiningOp<FusionOp>())
      launches.push_back(writer);
    llvm::copy_if(tensor.getUsers(), std::back_inserter(launches),
                  llvm::IsaPred<FusionOp>);
  }
  return launches;
}

} // namespace atlas
