//===- MergeStages.cpp - Gives several fusions one launch -----------------===//
//
// Greedy, as in XLA's priority fusion: a queue holds every proposal that is
// estimated to save time, and the best is taken first. Those that have lost a
// member meanwhile are dropped, and the merged fusion is proposed to its
// neighbours.
//
//===----------------------------------------------------------------------===//

#include "lib/Transforms/Fusion/MergeJudge.h"
#include "lib/Transforms/Rewriting.h"
#include "llvm/ADT/MapVector.h"

#include <queue>

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_MERGESTAGESPASS
#include "lib/Transforms/Passes.h.inc"

namespace {

/// One merge, or one for each consumer of a producer that is copied.
using Proposal = SmallVector<Merge, 1>;

/// The greatest is taken first.
struct Priority {
  /// Independent launches overlap in part anyway, so they save less than their
  /// estimates say. They merge last.
  bool isDependent;
  double saving;
  /// The proposal's position. Of equal savings the earlier is taken, so that
  /// the result is reproducible.
  size_t number;

  bool operator<(const Priority &other) const {
    return std::tie(isDependent, saving, other.number) <
           std::tie(other.isDependent, other.saving, number);
  }
};

class Merger {
public:
  explicit Merger(MergeJudge &judge) : judge(judge) {}

  void run(func::FuncOp function);

private:
  bool mayMerge(ArrayRef<FusionOp> members);
  void propose(Proposal merges);
  void proposePairs(FusionOp fusion, bool after);
  void proposeRuns(FusionOp first);
  void proposeCopies(FusionOp producer);
  void attempt(const Proposal &proposal);
  void replace(const Merge &merge, FusionOp merged);
  void retire(FusionOp fusion);

  MergeJudge &judge;
  std::vector<Proposal> proposals;
  std::priority_queue<Priority> queue;
  /// The members of merges that were made. They stay allocated, so that no new
  /// fusion gets the address of one that the queue still names.
  Block retired;
};

} // namespace

static bool isSettled(FusionOp fusion) {
  return fusion.getScheduleAttr() || fusion.getPrelude();
}

bool Merger::mayMerge(ArrayRef<FusionOp> members) {
  return judge.mergers(members).any() && llvm::none_of(members, isSettled);
}

void Merger::propose(Proposal merges) {
  double saving = judge.saving(merges).value_or(0);
  if (saving <= 0)
    return;
  queue.push({!merges.front().isIndependent(), saving, proposals.size()});
  proposals.push_back(std::move(merges));
}

void Merger::proposePairs(FusionOp fusion, bool after) {
  // Each independent pair costs a search over schedules.
  constexpr size_t maxIndependent = 3;
  size_t independent = 0;
  for (FusionOp other : fusionsNear(fusion, MergeJudge::window, after)) {
    Merge pair{{after ? fusion : other, after ? other : fusion}};
    bool isIndependent = pair.isIndependent();
    if (isIndependent && (independent == maxIndependent ||
                          isReadBefore(pair.members[0], pair.members[1])))
      continue;
    if (mayMerge(pair.members)) {
      independent += isIndependent;
      propose({pair});
    }
  }
}

void Merger::proposeRuns(FusionOp first) {
  Merge run{{first}};
  Mergers mergers = judge.mergers(first);
  for (FusionOp next :
       fusionsNear(first, MergeJudge::maxStages - 1, /*after=*/true)) {
    mergers &= judge.mergers(next);
    if (mergers.admitted.none() || isSettled(first) || isSettled(next) ||
        llvm::none_of(llvm::reverse(run.members),
                      [&](FusionOp member) { return reads(next, member); }))
      return;
    run.members.push_back(next);
    if (run.members.size() > 2 && mergers.any())
      propose({run});
  }
}

void Merger::proposeCopies(FusionOp producer) {
  llvm::SmallSetVector<Operation *, 4> consumers(llvm::from_range,
                                                 producer->getUsers());
  if (consumers.empty() || consumers.size() > MergeJudge::window)
    return;
  Proposal merges;
  for (Operation *user : consumers) {
    auto consumer = dyn_cast<FusionOp>(user);
    if (!consumer || !mayMerge({producer, consumer}))
      return;
    merges.push_back({{producer, consumer}, /*copiesFirst=*/true});
  }
  propose(std::move(merges));
}

void Merger::retire(FusionOp fusion) {
  judge.forget(fusion);
  fusion->dropAllReferences();
  fusion->moveBefore(&retired, retired.end());
}

void Merger::replace(const Merge &merge, FusionOp merged) {
  SmallVector<Operation *> dependents =
      findDependents(merge).value_or(SmallVector<Operation *>());
  OpBuilder(merge.members.back()).insert(merged);
  for (Operation *dependent : dependents)
    dependent->moveBefore(merge.members.back());
  for (auto [from, to] :
       llvm::zip_equal(merge.storedResults(), merged.getResults()))
    from.replaceAllUsesWith(to);
  for (FusionOp member : llvm::drop_begin(merge.members, merge.copiesFirst))
    retire(member);
}

void Merger::attempt(const Proposal &proposal) {
  for (const Merge &merge : proposal)
    for (FusionOp member : merge.members)
      if (member->getBlock() == &retired)
        return;
  // Other merges may have moved the members, or changed their readers.
  for (const Merge &merge : proposal)
    if (!llvm::is_sorted(
            merge.members,
            [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); }) ||
        !merge.findObstacle().empty())
      return;
  if (judge.saving(proposal) <= 0)
    return;

  // A family may look at the values of constants, which the judge's memory
  // doesn't tell apart. So each fusion is matched for itself.
  SmallVector<OwningOpRef<FusionOp>, 1> built;
  for (const Merge &merge : proposal) {
    FusionOp merged = *built.emplace_back(merge.build());
    std::optional<Candidate> kernel = judge.kernelFor(merged);
    if (!kernel)
      return;
    for (StageOp stage : merged.getOps<StageOp>())
      if (llvm::any_of(stage.getResults(), isEdge))
        stage.setScope(kernel->scope);
  }

  SmallVector<FusionOp, 1> made;
  for (auto [merge, merged] : llvm::zip_equal(proposal, built))
    replace(merge, made.emplace_back(merged.release()));
  if (const Merge &merge = proposal.front(); merge.copiesFirst)
    retire(merge.members.front());
  for (FusionOp merged : made) {
    proposePairs(merged, /*after=*/false);
    proposePairs(merged, /*after=*/true);
    proposeCopies(merged);
    for (Value input : merged.getInputs())
      if (auto producer = input.getDefiningOp<FusionOp>())
        proposeCopies(producer);
  }
}

void Merger::run(func::FuncOp function) {
  for (FusionOp fusion : function.getOps<FusionOp>())
    if (judge.mergers(fusion).admitted.any()) {
      proposePairs(fusion, /*after=*/false);
      proposeRuns(fusion);
      proposeCopies(fusion);
    }
  while (!queue.empty()) {
    Proposal best = std::move(proposals[queue.top().number]);
    queue.pop();
    attempt(best);
  }
}

/// Has each family store the constants of its fusions in the layout it reads.
static void packConstants(func::FuncOp function, const MergeJudge &judge,
                          const Device &device) {
  FusionNumbering numbering;
  DenseMap<unsigned, const KernelFamily *> familyOf;
  llvm::MapVector<const KernelFamily *, SmallVector<FusionOp>> work;
  for (FusionOp fusion : function.getOps<FusionOp>()) {
    if (!fusion.hasStageOps())
      continue;
    auto [entry, isNew] = familyOf.try_emplace(numbering.numberOf(fusion));
    if (isNew)
      if (std::optional<Candidate> kernel = judge.kernelFor(fusion))
        entry->second = kernel->family;
    if (entry->second)
      work[entry->second].push_back(fusion);
  }
  for (auto &[family, fusions] : work)
    family->packConstants(fusions, device);
  eraseUnusedOps(function);
}

namespace {
struct MergeStagesPass : impl::MergeStagesPassBase<MergeStagesPass> {
  using MergeStagesPassBase::MergeStagesPassBase;

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    const Device *device = findDevice(function, target);
    if (!device)
      return signalPassFailure();
    llvm::Expected<Preferences> preferences =
        Preferences::parse(&getContext(), schedule);
    if (!preferences) {
      emitError(UnknownLoc::get(&getContext()),
                llvm::toString(preferences.takeError()));
      return signalPassFailure();
    }
    MergeJudge judge(FamilyRegistry::of(function), *device, *preferences);
    Merger(judge).run(function);
    if (remarks)
      for (FusionOp later : function.getOps<FusionOp>())
        for (FusionOp earlier : earlierNeighbours(later))
          emitRemark(later.getLoc(), "not merged with ")
              << (reads(later, earlier) ? "a producer: "
                                        : "the launch before: ")
              << judge.explain(earlier, later);
    packConstants(function, judge, *device);
  }
};
} // namespace

} // namespace atlas
