//===- Merge.h - Several fusions as the stages of one ---------------------===//

#ifndef ATLAS_LIB_TRANSFORMS_FUSION_MERGE_H
#define ATLAS_LIB_TRANSFORMS_FUSION_MERGE_H

#include "lib/Dialect/Ops.h"
#include "mlir/IR/OwningOpRef.h"

namespace atlas {

/// Fusions of one function, in its order, that might share a launch.
struct Merge {
  llvm::SmallVector<FusionOp, 2> members;
  /// Whether the first member is copied into each of its consumers, of which
  /// this merge has one. Its results are then never stored.
  bool copiesFirst = false;

  /// Whether it is of two members, and neither reads the other.
  bool isIndependent() const;
  /// The members' results that the merged fusion has to store.
  llvm::SmallVector<mlir::Value> storedResults() const;
  /// What forbids the merge, whatever the families say; empty if nothing does.
  llvm::StringRef findObstacle() const;

  /// A fusion with copies of the members' stages, and storedResults() for its
  /// results. It is in no block, and its stages state no scope.
  mlir::OwningOpRef<FusionOp> build() const;
};

/// Whether `consumer` takes a result of `producer`.
bool reads(mlir::Operation *consumer, FusionOp producer);

/// Whether something reads a result of `first` before `second` runs.
bool isReadBefore(FusionOp first, FusionOp second);

/// Up to `count` fusions before `fusion`, the nearest first; or after it.
llvm::SmallVector<FusionOp> fusionsNear(FusionOp fusion, size_t count,
                                        bool after);

/// The ops between the first member and the last that depend on a member, and
/// so must run after the merged fusion. None if a member needs one of them,
/// which would be a cycle.
std::optional<llvm::SmallVector<mlir::Operation *>>
findDependents(const Merge &merge);

} // namespace atlas

#endif // ATLAS_LIB_TRANSFORMS_FUSION_MERGE_H
