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
  /// All of them, the best estimate first.
  ArrayRef<Candidate> candidatesOf(FusionOp fusion);
  const Candidate *findGiven(FusionOp fusion);
  const Candidate *findTuned(FusionOp fusion);

  const Device &device;
  Preferences preferences;
  TuningFile tuning;
  FusionNumbering numbering;
  /// By the fusion's number.
  std::map<unsigned, Candidates> ranked;
  std::map<unsigned, std::optional<Candidate>> defaults;
};
} // namespace

llvm::Error Tiler::configure(MLIRContext *context, StringRef schedules,
                             StringRef tuningPath) {
  if (auto error = Preferences::parse(context, schedules).moveInto(preferences))
    return error;
  return tuningPath.empty() ? llvm::Error::success()
                            : TuningFile::read(tuningPath).moveInto(tuning);
}

ArrayRef<Candidate> Tiler::candidatesOf(FusionOp fusion) {
  auto [entry, isNew] = ranked.try_emplace(numbering.numberOf(fusion));
  if (isNew)
    entry->second = FamilyRegistry::of(fusion).rank(fusion, device);
  return entry->second;
}

/// The candidate for the schedule that the fusion already has, or null.
const Candidate *Tiler::findGiven(FusionOp fusion) {
  ScheduleAttr given = fusion.getScheduleAttr();
  for (const Candidate &candidate : candidatesOf(fusion))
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
  const Candidate *match = tuned ? tuned->pick(candidatesOf(fusion)) : nullptr;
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
  auto [entry, isNew] = defaults.try_emplace(numbering.numberOf(fusion));
  std::optional<Candidate> &byDefault = entry->second;
  if (isNew) {
    byDefault = FamilyRegistry::of(fusion).fastest(fusion, device);
    if (failed(checkReads(fusion)))
      return failure();
  }
  if (!byDefault) {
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
             << device.target << "; one is " << byDefault->schedule;
  }
  if (!chosen && !preferences.empty())
    chosen = preferences.pick(candidatesOf(fusion));
  if (!chosen)
    chosen = findTuned(fusion);
  if (!chosen) {
    chosen = &*byDefault;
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
