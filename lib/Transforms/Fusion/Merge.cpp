//===- Merge.cpp - Several fusions as the stages of one -------------------===//

#include "lib/Transforms/Fusion/Merge.h"

#include "lib/Analysis/Aliasing.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace atlas {

bool reads(Operation *consumer, FusionOp producer) {
  return llvm::any_of(consumer->getOperands(), [&](Value input) {
    return input.getDefiningOp() == producer;
  });
}

SmallVector<FusionOp> fusionsNear(FusionOp fusion, size_t count, bool after) {
  SmallVector<FusionOp> near;
  for (Operation *op = fusion; op && near.size() < count;)
    if (auto other = dyn_cast_if_present<FusionOp>(
            op = after ? op->getNextNode() : op->getPrevNode()))
      near.push_back(other);
  return near;
}

bool Merge::isIndependent() const {
  return members.size() == 2 && !reads(members[1], members[0]);
}

SmallVector<Value> Merge::storedResults() const {
  auto isOutside = [&](Operation *user) {
    return !llvm::is_contained(members, user);
  };
  SmallVector<Value> stored;
  for (FusionOp member : llvm::drop_begin(members, copiesFirst ? 1 : 0))
    for (Value result : member.getResults())
      if (result.use_empty() || llvm::any_of(result.getUsers(), isOutside))
        stored.push_back(result);
  return stored;
}

bool isReadBefore(FusionOp first, FusionOp second) {
  return llvm::any_of(first->getUsers(), [&](Operation *user) {
    return user->isBeforeInBlock(second);
  });
}

StringRef Merge::findObstacle() const {
  for (auto [position, later] : llvm::enumerate(members))
    for (FusionOp earlier : ArrayRef(members).take_front(position))
      if (areLinkedByTiedResult(earlier, later))
        return "one reads what the other updates in place";
  if (!findDependents(*this))
    return "a launch between them reads one and feeds the other";
  if (isIndependent() && isReadBefore(members[0], members[1]))
    return "a launch between them would have to wait for both";
  return "";
}

/// Copies the stages of `member`, whose arguments `copies` already maps, and
/// maps its results.
static void copyStages(OpBuilder &b, FusionOp member, IRMapping &copies) {
  if (member.hasStageOps()) {
    for (StageOp stage : member.getOps<StageOp>())
      cast<StageOp>(b.clone(*stage, copies)).removeScopeAttr();
    for (auto [result, yielded] :
         llvm::zip_equal(member.getResults(), member.getYielded()))
      copies.map(result, copies.lookup(yielded));
    return;
  }
  auto stage = StageOp::create(b, member.getLoc(), member.getResultTypes(),
                               /*scope=*/nullptr, member.getMaps());
  OpBuilder inside = OpBuilder::atBlockEnd(&stage.getRegion().emplaceBlock());
  for (Operation &op : *member.getBody())
    inside.clone(op, copies);
  copies.map(member.getResults(), stage.getResults());
}

OwningOpRef<FusionOp> Merge::build() const {
  SmallVector<Value> stored = storedResults();
  OpBuilder b(stored.front().getContext());
  Location location = b.getFusedLoc(llvm::map_to_vector(
      members, [](FusionOp member) { return member.getLoc(); }));
  auto merged = FusionOp::create(b, location, ValueRange(stored).getTypes(),
                                 ValueRange(), ArrayRef<NamedAttribute>());
  Block &body = merged.getRegion().emplaceBlock();
  b.setInsertionPointToEnd(&body);

  IRMapping copies;
  for (FusionOp member : members) {
    for (auto [input, argument] : llvm::zip_equal(
             member.getInputs(), member.getBody()->getArguments())) {
      if (!copies.contains(input)) {
        merged.getInputsMutable().append(input);
        copies.map(input, body.addArgument(input.getType(), input.getLoc()));
      }
      copies.map(argument, copies.lookup(input));
    }
    copyStages(b, member, copies);
  }
  YieldOp::create(b, location, llvm::map_to_vector(stored, [&](Value result) {
                    return copies.lookup(result);
                  }));
  return merged;
}

std::optional<SmallVector<Operation *>> findDependents(const Merge &merge) {
  SmallVector<Operation *> dependents;
  if (merge.copiesFirst)
    return dependents;
  auto readsFrom = [](Operation &op, const auto &producers) {
    return llvm::any_of(op.getOperands(), [&](Value input) {
      return llvm::is_contained(producers, input.getDefiningOp());
    });
  };
  Operation *first = merge.members.front(), *last = merge.members.back();
  for (Operation &op :
       llvm::make_range(first->getIterator(), std::next(last->getIterator()))) {
    bool isLate = readsFrom(op, dependents);
    if (llvm::is_contained(merge.members, &op)) {
      if (isLate)
        return std::nullopt;
    } else if (isLate || readsFrom(op, merge.members)) {
      dependents.push_back(&op);
    }
  }
  return dependents;
}

} // namespace atlas
