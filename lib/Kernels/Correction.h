//===- Correction.h - What measurements add to the estimates --------------===//
//
// An estimate is analytic, and misses some of what tells close candidates
// apart. A correction stands in for the tuner's stopwatch: of the candidates
// that the tuner would time, it predicts the fastest. bench/fit.py fits it to
// the tuner's logs, and writes it as devices/*.trees:
//
//   {"cards": ["h100"],
//    "families": {"wgmma": {"inputs": ["waves", "tile_n"],
//                           "trees": [[0, 1.5, [1, 48, 0.02, -0.01], 0]]}}}
//
// A tree is a number, or [input, threshold, tree up to that, tree above it].
// The sum of a family's trees is the logarithm of a factor for its estimate.
// Here, a kernel of up to 1.5 waves takes 2% longer with narrow tiles, and 1%
// less with wide ones. An input is one of the estimate's features, a field of
// the schedule, `microseconds` for the estimate itself, or `handicap` for that
// over the best candidate's.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CORRECTION_H
#define ATLAS_LIB_KERNELS_CORRECTION_H

#include "lib/Kernels/KernelFamily.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/JSON.h"

namespace atlas {

class Correction {
public:
  /// Reads the text of a file.
  static llvm::Expected<Correction> parse(llvm::StringRef text);
  /// The file that lists the device; null if none does.
  static const Correction *of(const Device &device);

  /// `shortlist` is as FamilyRegistry::shortlist returns it.
  const Candidate &fastest(llvm::ArrayRef<Candidate> shortlist) const;

private:
  struct Tree {
    size_t input = 0;
    /// A threshold, or a leaf's value.
    double value = 0;
    /// None, or two.
    std::vector<Tree> branches;

    bool read(const llvm::json::Value &json, size_t inputs);
  };
  struct Forest {
    std::vector<std::string> inputs;
    std::vector<Tree> trees;
  };

  double predictSeconds(const Candidate &candidate, double bestSeconds) const;

  std::vector<std::string> cards;
  llvm::StringMap<Forest> families;
};

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CORRECTION_H
