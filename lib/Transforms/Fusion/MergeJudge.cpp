//===- MergeJudge.cpp - Whether a merge is legal, and what it saves -------===//

#include "lib/Transforms/Fusion/MergeJudge.h"

#include "lib/Analysis/Aliasing.h"
#include "lib/Dialect/Schedules.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace atlas {

/// Estimates can't tell closer times apart, and fewer launches win a tie.
constexpr double tieMargin = 1.01;

MergeJudge::Kind &MergeJudge::kindOf(FusionOp fusion) {
  auto [entry, isNew] = kinds.try_emplace(fusion);
  if (isNew)
    entry->second = fusionNumbers.numberOf(fusion);
  if (entry->second == known.size())
    known.push_back({entry->second});
  return known[entry->second];
}

Mergers MergeJudge::mergers(ArrayRef<FusionOp> fusions) {
  auto ofOne = [&](FusionOp fusion) {
    Kind &kind = kindOf(fusion);
    if (!kind.mergers)
      kind.mergers = families.mergers(fusion, device);
    return *kind.mergers;
  };
  Mergers all = ofOne(fusions.front());
  for (FusionOp fusion : fusions.drop_front())
    all &= ofOne(fusion);
  return all;
}

std::optional<Candidate> MergeJudge::kernelFor(FusionOp fusion) const {
  ScheduleAttr given = fusion.getScheduleAttr();
  Candidates all = families.rank(fusion, device,
                                 given || !preferences.empty() ? SIZE_MAX : 1);
  for (const Candidate &candidate : all)
    if (given && matchesSchedule(given, candidate.schedule))
      return candidate;
  if (all.empty())
    return std::nullopt;
  const Candidate *preferred = preferences.pick(all);
  return preferred ? *preferred : all.front();
}

const MergeJudge::Kind &MergeJudge::timed(FusionOp fusion) {
  Kind &kind = kindOf(fusion);
  if (!kind.seconds) {
    std::optional<Candidate> kernel = kernelFor(fusion);
    kind.seconds = kernel ? kernel->estimate.seconds : HUGE_VAL;
    kind.isPreferred = kernel && preferences.pick(*kernel);
  }
  return kind;
}

unsigned MergeJudge::numberOf(const Merge &merge) {
  // The members' structure, which values they share, and which are stored.
  SmallVector<uintptr_t, 64> words{merge.members.size()};
  llvm::SmallDenseMap<Value, unsigned, 32> numbers;
  auto add = [&](ValueRange values) {
    for (Value value : values)
      words.push_back(numbers.try_emplace(value, numbers.size()).first->second);
  };
  for (FusionOp member : merge.members) {
    words.push_back(kindOf(member).number);
    add(member.getInputs());
    add(member.getResults());
  }
  add(merge.storedResults());
  return mergeNumbers.numberOf(words);
}

MergeJudge::Outcome MergeJudge::outcomeOf(const Merge &merge) {
  auto [entry, isNew] = outcomes.try_emplace(numberOf(merge));
  if (isNew)
    if (std::optional<Candidate> kernel = kernelFor(*merge.build()))
      entry->second = {kernel->estimate.seconds,
                       preferences.pick(*kernel) != nullptr};
  return entry->second;
}

StringRef MergeJudge::findObstacle(const Merge &merge) {
  size_t stages = 0;
  llvm::SmallDenseSet<Value, 32> inputs;
  for (FusionOp member : merge.members) {
    stages += stagesOf(member).size();
    for (Value input : member.getInputs())
      if (!llvm::is_contained(merge.members, input.getDefiningOp()))
        inputs.insert(input);
  }
  if (stages > maxStages || inputs.size() > maxInputs)
    return "one kernel would have too many stages or inputs";
  if (merge.hasEdgeThroughMemory())
    return "one reads what the other updates in place";
  std::optional<SmallVector<Operation *>> dependents = findDependents(merge);
  if (!dependents)
    return "a launch between them reads one and feeds the other";
  if (merge.isIndependent() && !dependents->empty())
    return "a launch between them would have to wait for both";
  return "";
}

bool MergeJudge::losesPreference(const Merge &merge) {
  return !outcomeOf(merge).isPreferred &&
         llvm::any_of(merge.members, [&](FusionOp member) {
           return timed(member).isPreferred;
         });
}

bool MergeJudge::gainsPreference(const Merge &merge) {
  return outcomeOf(merge).isPreferred &&
         !llvm::all_of(merge.members, [&](FusionOp member) {
           return timed(member).isPreferred;
         });
}

std::optional<double> MergeJudge::saving(ArrayRef<Merge> merges) {
  double apart = 0, together = 0;
  bool isAskedFor = true;
  for (const Merge &merge : merges) {
    std::optional<double> seconds =
        findObstacle(merge).empty() ? outcomeOf(merge).seconds : std::nullopt;
    if (!seconds || losesPreference(merge))
      return std::nullopt;
    together += *seconds;
    isAskedFor &= gainsPreference(merge);
    bool isFirstCounted = &merge != merges.begin();
    for (FusionOp member : llvm::drop_begin(merge.members, isFirstCounted))
      apart += secondsOf(member);
  }
  double saving = tieMargin * apart - together;
  return isAskedFor ? std::max(saving, std::numeric_limits<double>::min())
                    : saving;
}

std::string MergeJudge::explain(FusionOp first, FusionOp second) {
  Merge merge{{first, second}};
  if (!mergers(merge.members).any())
    return noFamilyMerges.str();
  if (!llvm::is_contained(fusionsNear(second, window, /*after=*/false), first))
    return llvm::formatv("they are more than {0} launches apart", window);
  if (StringRef obstacle = findObstacle(merge); !obstacle.empty())
    return obstacle.str();
  std::optional<double> together = outcomeOf(merge).seconds;
  if (!together) {
    auto [entry, isNew] = refusals.try_emplace(numberOf(merge));
    if (isNew)
      entry->second = families.explainRefusal(*merge.build(), device);
    return entry->second;
  }
  if (losesPreference(merge))
    return "one would lose the schedule that was asked for";
  double apart = secondsOf(first) + secondsOf(second);
  return llvm::formatv(
      "estimated at {0:f2} us together and {1:f2} us apart{2}", *together * 1e6,
      apart * 1e6,
      *together < apart ? "; --schedule or the search's limits kept them apart"
                        : "");
}

SmallVector<FusionOp> earlierNeighbours(FusionOp fusion) {
  llvm::SmallSetVector<FusionOp, 4> neighbours;
  for (Value input : fusion.getInputs())
    neighbours.insert_range(writersOf(input));
  neighbours.insert_range(fusionsNear(fusion, 1, /*after=*/false));
  return llvm::to_vector(neighbours);
}

} // namespace atlas
