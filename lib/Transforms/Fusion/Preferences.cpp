//===- Preferences.cpp - The schedules that a user asks for ---------------===//

#include "lib/Transforms/Fusion/Preferences.h"

#include "lib/Dialect/Schedules.h"

using namespace mlir;

namespace atlas {

llvm::Expected<Preferences> Preferences::parse(MLIRContext *context,
                                               StringRef text) {
  Preferences preferences;
  for (StringRef entry : llvm::split(text, ';'))
    if (!entry.empty())
      if (auto error = parseSchedule(context, entry)
                           .moveInto(preferences.partials.emplace_back()))
        return error;
  return preferences;
}

const Candidate *Preferences::pick(ArrayRef<Candidate> candidates) const {
  for (const Candidate &candidate : candidates)
    for (ScheduleAttr partial : partials)
      if (matchesSchedule(candidate.schedule, partial))
        return &candidate;
  return nullptr;
}

} // namespace atlas
