//===- Guards.h - What a model needs of its sizes -------------------------===//
//
// A guard is a relation between two sizes, which the host checks in each run.
// Ops may rely on it: a slice that takes `seq` rows of a table of 512 is in
// bounds only because a guard says so.
//
//   atlas.guards = [{node = "embed", relation = "at_most",
//                    sizes = #atlas.sizes<"seq[1:], 512">,
//                    need = "needs at most {1}"}]
//
// Guards are attributes, so they keep no ops apart. The op that has them says
// when they are checked:
//
//   func.func                           before the run starts
//   atlas.yield                         on each entry to its branch or body
//   atlas.read_size, .if and .loop      once the op has set its dimensions
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_ANALYSIS_GUARDS_H
#define ATLAS_LIB_ANALYSIS_GUARDS_H

#include "lib/Dialect/Ops.h"

namespace atlas {

struct Guard {
  enum Relation : uint8_t {
    Equal,
    AtMost,
    MultipleOf,
    /// `lhs` equals `rhs`, or 1.
    BroadcastsTo,
    /// Equal, though the model would let either broadcast if it were 1.
    Matches
  };

  /// An input's extent, as a run gives it.
  struct GivenExtent {
    std::string input;
    int64_t axis;
    /// What the model calls it.
    std::string name;
  };

  Relation relation = Equal;
  Expr lhs, rhs;
  std::string node;
  /// Follows the node's name in an error. `{0}` and `{1}` stand for the sizes.
  std::string need;
  /// Whether the model itself allows more: a compile for one run's sizes might
  /// take them where this guard does not.
  bool isAssumed = false;
  /// Whether the inputs' types say the same, so that the guard only tells which
  /// node is the reason.
  bool isImplied = false;
  /// In an implied guard, this may take the place of `lhs`.
  std::optional<GivenExtent> given;

  /// These are proofs, so both may be false.
  bool alwaysHolds() const;
  bool neverHolds() const;

  void forEachDimension(llvm::function_ref<void(const AtomRef &)> visit) const;
};

std::vector<Guard> guardsOf(mlir::Operation *op);

/// Leaves out each guard that repeats an earlier one's relation and sizes.
void setGuards(mlir::Operation *op, llvm::ArrayRef<Guard> guards);

} // namespace atlas

#endif // ATLAS_LIB_ANALYSIS_GUARDS_H
