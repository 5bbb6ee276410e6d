//===- Tile.cpp - Gives each fusion a schedule ----------------------------===//

#include "atlas/Analysis/Schedule/Family.h"
#include "atlas/Transforms/Passes.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_TILEPASS
#include "atlas/Transforms/Passes.h.inc"

/// Reads `family:name=value,name=value;family...` as partial schedules.
static FailureOr<Schedules> parsePreferences(Operation *op, StringRef text) {
  Schedules preferences;
  SmallVector<StringRef> entries;
  text.split(entries, ';', /*MaxSplit=*/-1, /*KeepEmpty=*/false);
  for (StringRef entry : entries) {
    auto [family, rest] = entry.split(':');
    SmallVector<ScheduleAttr::Parameter> parameters;
    for (StringRef setting; !rest.empty();) {
      std::tie(setting, rest) = rest.split(',');
      auto [name, digits] = setting.split('=');
      if (name.empty() ||
          digits.getAsInteger(10, parameters.emplace_back(name, 0).second))
        return emitError(op->getLoc(), "the schedule '")
               << entry << "' is not of the form family:name=value,name=value";
    }
    if (!isFamily(family))
      return emitError(op->getLoc(), "there is no kernel family '")
             << family << "'";
    preferences.push_back(
        ScheduleAttr::get(op->getContext(), family, parameters));
  }
  return preferences;
}

static bool matches(ScheduleAttr schedule, ScheduleAttr preference) {
  return schedule.getFamily() == preference.getFamily() &&
         llvm::all_of(preference.getParameters(), [&](NamedAttribute entry) {
           return schedule[entry.getName()] == preference[entry.getName()];
         });
}

static LogicalResult tile(FusionOp fusion, const Target &target,
                          ArrayRef<ScheduleAttr> candidates,
                          ArrayRef<ScheduleAttr> preferences) {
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
  const auto *preferred =
      llvm::find_if(candidates, [&](ScheduleAttr candidate) {
        return llvm::any_of(preferences, [&](ScheduleAttr preference) {
          return matches(candidate, preference);
        });
      });
  fusion.setScheduleAttr(preferred == candidates.end() ? candidates.front()
                                                       : *preferred);
  return success();
}

namespace {
struct TilePass : impl::TilePassBase<TilePass> {
  using TilePassBase::TilePassBase;

  void runOnOperation() override {
    const Target *device = findTarget(getOperation(), target);
    FailureOr<Schedules> preferences =
        parsePreferences(getOperation(), schedule);
    if (!device || failed(preferences))
      return signalPassFailure();
    llvm::StringMap<Schedules> known;
    for (FusionOp fusion : getOperation().getOps<FusionOp>()) {
      auto [entry, isNew] = known.try_emplace(fingerprint(fusion));
      if (isNew)
        entry->second = candidateSchedules(fusion, *device);
      if (failed(tile(fusion, *device, entry->second, *preferences)))
        return signalPassFailure();
    }
  }
};
} // namespace

} // namespace atlas
