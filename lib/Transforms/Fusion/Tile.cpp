//===- Tile.cpp - Gives each fusion a schedule ----------------------------===//

#include "lib/Analysis/StructuralEquality.h"
#include "lib/Kernels/Family.h"
#include "lib/Kernels/Tuning.h"
#include "lib/Transforms/Passes.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_TILEPASS
#include "lib/Transforms/Passes.h.inc"

/// The best candidate that matches one of `preferences`, or null.
static ScheduleAttr firstMatch(ArrayRef<ScheduleAttr> candidates,
                               ArrayRef<ScheduleAttr> preferences) {
  for (ScheduleAttr candidate : candidates)
    for (ScheduleAttr preference : preferences)
      if (matchesSchedule(candidate, preference))
        return candidate;
  return {};
}

namespace {
class Tiler {
public:
  explicit Tiler(const Device &target) : target(target) {}

  llvm::Error configure(MLIRContext *context, StringRef schedules,
                        StringRef tuningPath);
  LogicalResult tile(FusionOp fusion);

private:
  ScheduleAttr tunedSchedule(FusionOp fusion,
                             ArrayRef<ScheduleAttr> candidates);

  const Device &target;
  Schedules preferences;
  TuningFile tuning;
  FusionNumbering kinds;
  DenseMap<unsigned, Schedules> knownCandidates;
};
} // namespace

llvm::Error Tiler::configure(MLIRContext *context, StringRef schedules,
                             StringRef tuningPath) {
  SmallVector<StringRef> entries;
  schedules.split(entries, ';', /*MaxSplit=*/-1, /*KeepEmpty=*/false);
  for (StringRef entry : entries)
    if (auto error =
            parseSchedule(context, entry).moveInto(preferences.emplace_back()))
      return error;
  return tuningPath.empty() ? llvm::Error::success()
                            : TuningFile::read(tuningPath).moveInto(tuning);
}

ScheduleAttr Tiler::tunedSchedule(FusionOp fusion,
                                  ArrayRef<ScheduleAttr> candidates) {
  StringRef text = tuning.lookup(target, fusion);
  if (text.empty())
    return {};
  std::optional<ScheduleAttr> tuned =
      llvm::expectedToOptional(parseSchedule(fusion.getContext(), text));
  ScheduleAttr match = tuned ? firstMatch(candidates, *tuned) : ScheduleAttr();
  if (!match)
    emitWarning(fusion.getLoc(), "the tuned schedule '")
        << text
        << "' doesn't fit, so the default is used; --tune measures it anew";
  return match;
}

LogicalResult Tiler::tile(FusionOp fusion) {
  auto [entry, isNew] = knownCandidates.try_emplace(kinds.numberOf(fusion));
  Schedules &candidates = entry->second;
  if (isNew)
    candidates = candidateSchedules(fusion, target);
  if (candidates.empty())
    return fusion.emitError("no kernel for ")
           << target.name << " can compute this";
  if (ScheduleAttr given = fusion.getScheduleAttr()) {
    if (llvm::is_contained(candidates, given))
      return success();
    return fusion.emitError()
           << given << " is not a schedule for this fusion on " << target.name
           << "; one is " << candidates.front();
  }
  ScheduleAttr chosen = firstMatch(candidates, preferences);
  if (!chosen)
    chosen = tunedSchedule(fusion, candidates);
  fusion.setScheduleAttr(chosen ? chosen : candidates.front());
  return success();
}

namespace {
struct TilePass : impl::TilePassBase<TilePass> {
  using TilePassBase::TilePassBase;

  void runOnOperation() override {
    const Device *device = findDevice(getOperation(), target);
    if (!device)
      return signalPassFailure();
    Tiler tiler(*device);
    if (llvm::Error error = tiler.configure(&getContext(), schedule, tuning)) {
      emitError(UnknownLoc::get(&getContext()),
                llvm::toString(std::move(error)));
      return signalPassFailure();
    }
    for (FusionOp fusion : getOperation().getOps<FusionOp>())
      if (failed(tiler.tile(fusion)))
        return signalPassFailure();
  }
};
} // namespace

} // namespace atlas
