//===- MergeJudge.cpp - What a merge would save ---------------------------===//

#include "lib/Transforms/Fusion/MergeJudge.h"

#include "lib/Analysis/Aliasing.h"
#include "lib/Dialect/Schedules.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace atlas {

/// Estimates can't tell closer times apart, and fewer launches win a tie.
constexpr double tieMargin = 1.015;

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

/// These limits bound a kernel's code and arguments, and keep merging linear.
static bool isTooLarge(FusionOp merged) {
  constexpr size_t maxInputs = 48;
  return stagesOf(merged).size() > MergeJudge::maxStages ||
         merged.getNumOperands() > maxInputs;
}

MergeJudge::Outcome MergeJudge::evaluate(const Merge &merge) {
  OwningOpRef<FusionOp> merged = merge.build();
  std::optional<Candidate> kernel =
      isTooLarge(*merged) ? std::nullopt : kernelFor(*merged);
  if (!kernel)
    return {};
  auto isPreferred = [&](FusionOp member) { return timed(member).isPreferred; };
  Outcome outcome{kernel->estimate.seconds};
  if (preferences.pick(*kernel))
    outcome.gainsPreference = !llvm::all_of(merge.members, isPreferred);
  else
    outcome.losesPreference = llvm::any_of(merge.members, isPreferred);
  for (FusionOp member : merge.members)
    outcome.secondsApart += secondsOf(member);
  return outcome;
}

MergeJudge::Outcome MergeJudge::outcomeOf(const Merge &merge) {
  auto [entry, isNew] = outcomes.try_emplace(numberOf(merge));
  if (isNew)
    entry->second = evaluate(merge);
  return entry->second;
}

std::optional<double> MergeJudge::saving(ArrayRef<Merge> merges) {
  double apart = 0, together = 0;
  bool isAskedFor = true;
  for (const Merge &merge : merges) {
    Outcome outcome = outcomeOf(merge);
    if (!outcome.seconds || outcome.losesPreference)
      return std::nullopt;
    together += *outcome.seconds;
    apart += outcome.secondsApart;
    // A producer that is copied runs only once as it is.
    if (&merge != merges.begin())
      apart -= secondsOf(merge.members.front());
    isAskedFor &= outcome.gainsPreference;
  }
  double saving = tieMargin * apart - together;
  return isAskedFor ? std::max(saving, std::numeric_limits<double>::min())
                    : saving;
}

std::string MergeJudge::explain(FusionOp first, FusionOp second) {
  Merge merge{{first, second}};
  if (first.getPrelude())
    return "that is a part of the prelude";
  if (!mergers(merge.members).any())
    return noFamilyMerges.str();
  if (!llvm::is_contained(fusionsNear(second, window, /*after=*/false), first))
    return llvm::formatv("they are more than {0} launches apart", window);
  if (StringRef obstacle = merge.findObstacle(); !obstacle.empty())
    return obstacle.str();
  Outcome outcome = outcomeOf(merge);
  if (!outcome.seconds) {
    auto [entry, isNew] = refusals.try_emplace(numberOf(merge));
    if (isNew) {
      OwningOpRef<FusionOp> merged = merge.build();
      entry->second = isTooLarge(*merged)
                          ? "one kernel would have too many stages or inputs"
                          : families.explainRefusal(*merged, device);
    }
    return entry->second;
  }
  if (outcome.losesPreference)
    return "one would lose the kernel that was asked for";
  return llvm::formatv(
      "estimated at {0:f2} us together and {1:f2} us apart{2}",
      *outcome.seconds * 1e6, outcome.secondsApart * 1e6,
      *outcome.seconds < outcome.secondsApart
          ? "; a request for a kernel, or the search's limits, kept them apart"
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
