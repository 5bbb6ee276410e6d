//===- Tile.cpp - Gives each fusion a schedule ----------------------------===//

#include "lib/Analysis/Indexing.h"
#include "lib/Analysis/StructuralEquality.h"
#include "lib/Kernels/FamilyRegistry.h"
#include "lib/Kernels/Tuning.h"
#include "lib/Transforms/Fusion/Preferences.h"
#include "lib/Transforms/Passes.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_TILEPASS
#include "lib/Transforms/Passes.h.inc"

namespace {
class Tiler {
public:
  explicit Tiler(const Device &device) : device(device) {}

  llvm::Error configure(MLIRContext *context, StringRef schedules,
                        StringRef tuningPath);
  LogicalResult tile(FusionOp fusion);

private:
  /// Fastest first: all of them, or just the first if that will do.
  ArrayRef<Candidate> candidatesOf(FusionOp fusion, bool needsAll);
  const Candidate *findGiven(FusionOp fusion);
  const Candidate *findTuned(FusionOp fusion);

  const Device &device;
  Preferences preferences;
  TuningFile tuning;
  FusionNumbering numbering;
  /// By the fusion's number, and by whether they are all.
  std::map<std::pair<unsigned, bool>, Candidates> known;
};
} // namespace

llvm::Error Tiler::configure(MLIRContext *context, StringRef schedules,
                             StringRef tuningPath) {
  if (auto error = Preferences::parse(context, schedules).moveInto(preferences))
    return error;
  return tuningPath.empty() ? llvm::Error::success()
                            : TuningFile::read(tuningPath).moveInto(tuning);
}

ArrayRef<Candidate> Tiler::candidatesOf(FusionOp fusion, bool needsAll) {
  auto [entry, isNew] =
      known.try_emplace({numbering.numberOf(fusion), needsAll});
  if (isNew)
    entry->second = FamilyRegistry::of(fusion).rank(fusion, device,
                                                    needsAll ? SIZE_MAX : 1);
  return entry->second;
}

/// The candidate for the schedule that the fusion already has, or null.
const Candidate *Tiler::findGiven(FusionOp fusion) {
  ScheduleAttr given = fusion.getScheduleAttr();
  for (const Candidate &candidate : candidatesOf(fusion, /*needsAll=*/true))
    if (matchesSchedule(given, candidate.schedule))
      return &candidate;
  return nullptr;
}

const Candidate *Tiler::findTuned(FusionOp fusion) {
  std::string text(tuning.lookup(device, fusion));
  if (text.empty())
    return nullptr;
  std::optional<Preferences> tuned =
      llvm::expectedToOptional(Preferences::parse(fusion.getContext(), text));
  const Candidate *match =
      tuned ? tuned->pick(candidatesOf(fusion, /*needsAll=*/true)) : nullptr;
  if (!match)
    emitWarning(fusion.getLoc(), "the tuned schedule '")
        << text
        << "' doesn't fit, so the default is used; --tune measures it anew";
  return match;
}

/// Fusion never makes such a stage, but one may be written by hand.
static LogicalResult checkReads(FusionOp fusion) {
  for (Stage stage : stagesOf(fusion))
    if (Operation *op = findReadAtAnotherPoint(stage))
      return op->emitError(
          "its stage reads this value at other points than the "
          "one that computes it; store it, and read it in "
          "another fusion");
  return success();
}

LogicalResult Tiler::tile(FusionOp fusion) {
  size_t kinds = known.size();
  ArrayRef<Candidate> candidates = candidatesOf(fusion, !preferences.empty());
  if (known.size() > kinds && failed(checkReads(fusion)))
    return failure();
  if (candidates.empty()) {
    InFlightDiagnostic error = fusion.emitError("no kernel for ")
                               << device.target << " can compute this";
    error.attachNote() << FamilyRegistry::of(fusion).explainRefusal(fusion,
                                                                    device);
    return error;
  }
  const Candidate *chosen = nullptr;
  if (ScheduleAttr given = fusion.getScheduleAttr()) {
    chosen = findGiven(fusion);
    if (!chosen)
      return fusion.emitError()
             << given << " is not a schedule for this fusion on "
             << device.target << "; one is " << candidates.front().schedule;
  }
  if (!chosen)
    chosen = preferences.pick(candidates);
  if (!chosen)
    chosen = findTuned(fusion);
  if (!chosen) {
    chosen = &candidates.front();
    if (!chosen->caveat.empty())
      emitWarning(fusion.getLoc(), chosen->caveat);
  }
  chosen->applyTo(fusion);
  // merge-stages has done this, unless the stages were written by hand.
  chosen->family->packConstants(fusion, device);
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
