//===- MergeJudge.h - What a merge would save -----------------------------===//
//
// The judge knows no kernel family. It builds the merged fusion aside, and asks
// the registry for its fastest kernel. A deep model repeats a few merges many
// times, so each answer is kept under the structure of the question.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_TRANSFORMS_FUSION_MERGEJUDGE_H
#define ATLAS_LIB_TRANSFORMS_FUSION_MERGEJUDGE_H

#include "lib/Analysis/StructuralEquality.h"
#include "lib/Kernels/FamilyRegistry.h"
#include "lib/Transforms/Fusion/Merge.h"
#include "lib/Transforms/Fusion/Preferences.h"

#include <deque>

namespace atlas {

class MergeJudge {
public:
  /// How many fusions apart two members may be. Merging fusions that are
  /// further apart would keep their inputs alive for long.
  static constexpr size_t window = 16;
  static constexpr size_t maxStages = 12;

  MergeJudge(const FamilyRegistry &families, const Device &device,
             Preferences preferences)
      : families(families), device(device),
        preferences(std::move(preferences)) {}

  /// The families that may merge the stages of `fusions`.
  Mergers mergers(llvm::ArrayRef<FusionOp> fusions);

  /// The estimated seconds that making all of `merges` saves; none if one of
  /// them has no kernel. Several merges are copies of one producer. It is
  /// positive where only they make a schedule possible that the user asks for.
  std::optional<double> saving(llvm::ArrayRef<Merge> merges);

  /// The kernel that tiling would give `fusion`, which a merge may have built.
  std::optional<Candidate> kernelFor(FusionOp fusion) const;

  /// The estimated time of that kernel; infinite if there is none.
  double secondsOf(FusionOp fusion) {
    return timed(fusion).seconds.value_or(0);
  }

  /// Why two fusions of one function, in its order, are better apart.
  std::string explain(FusionOp first, FusionOp second);

  /// Call it before a fusion that the judge has seen is erased.
  void forget(FusionOp fusion) { kinds.erase(fusion); }

private:
  /// What is known of all fusions with one structure, each part on demand.
  struct Kind {
    unsigned number = 0;
    std::optional<Mergers> mergers;
    std::optional<double> seconds;
    /// Whether a schedule that the user asks for suits it.
    bool isPreferred = false;
  };
  /// The same for a merge.
  struct Outcome {
    /// None if no family accepts it.
    std::optional<double> seconds;
    double secondsApart = 0;
    /// Whether it gives a member a schedule that the user asks for, and whether
    /// it takes one away.
    bool gainsPreference = false, losesPreference = false;
  };

  Kind &kindOf(FusionOp fusion);
  /// The same with its seconds.
  const Kind &timed(FusionOp fusion);
  unsigned numberOf(const Merge &merge);
  Outcome outcomeOf(const Merge &merge);
  Outcome evaluate(const Merge &merge);

  const FamilyRegistry &families;
  const Device &device;
  Preferences preferences;
  FusionNumbering fusionNumbers;
  ListNumbering mergeNumbers;
  llvm::DenseMap<mlir::Operation *, unsigned> kinds;
  std::deque<Kind> known;
  llvm::DenseMap<unsigned, Outcome> outcomes;
  llvm::DenseMap<unsigned, std::string> refusals;
};

/// The producers of `fusion`, and the fusion just before it.
llvm::SmallVector<FusionOp> earlierNeighbours(FusionOp fusion);

} // namespace atlas

#endif // ATLAS_LIB_TRANSFORMS_FUSION_MERGEJUDGE_H
