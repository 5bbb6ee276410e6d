//===- Grouping.h - Decides which ops share a kernel ----------------------===//
//
// One sweep over the function gives each op one of two fates.
//
// A *member* is computed in one group, at one index for each point of the
// group's domain, and is stored if another group needs it. Anchors and
// reductions are members. An op can join a group if it reads that group's
// members only at their own indices, so that it finds them in registers.
//
// A *recomputed* op is computed afresh wherever it is read, at whatever index.
// Views are recomputed, and so is whatever else is cheaper to repeat than to
// store.
//
//   %m = matmul %x, %w             starts group 0, at (d0, d1)
//   %b = broadcast %bias           is recomputed
//   %a = add %m, %b                joins group 0, at (d0, d1)
//   %s = reduce sum %a [1]         needs other points: starts group 1, at (d0)
//   %y = div %a, broadcast %s      joins group 1, and loads %a
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_TRANSFORMS_FUSION_GROUPING_H
#define ATLAS_LIB_TRANSFORMS_FUSION_GROUPING_H

#include "lib/Transforms/Passes.h"
#include "llvm/ADT/SetVector.h"

#include <deque>

namespace atlas {

struct Group {
  Shape domain;
  /// The anchor, the kernel's owner or the first reduction; null for a loop. An
  /// `atlas.append` leads a group of its own, which becomes no fusion.
  mlir::Operation *leader = nullptr;
  /// The members, and the recomputed ops that they read through.
  llvm::SetVector<mlir::Operation *> ops;
  /// The stored tensors that those read.
  llvm::SetVector<mlir::Value> inputs;
  /// A group's inputs come from groups of a lower order.
  unsigned order = 0;
  bool hasReaders = false;
};

struct Member {
  Group *group = nullptr;
  Index index;
};

struct Grouping {
  std::deque<Group> groups;
  llvm::DenseMap<mlir::Value, Member> members;
};

/// Each value that `function` returns must be a distinct op's result. With
/// `remarks`, says why an op didn't join its producer.
Grouping groupOps(mlir::func::FuncOp function, const Device &target,
                  bool remarks);

/// The element type in which `group` stores one of its members.
///
/// A statistic is stored as it was computed, in f32, so that whether it
/// overflows doesn't depend on what was fused. Anchors and the caller need its
/// own type.
mlir::Type storedElement(mlir::Value value, const Group &group);

/// The 16-bit values that must be rounded where they are computed, for all
/// their readers to see the same numbers.
llvm::DenseSet<mlir::Value>
findValuesToRound(const Grouping &grouping,
                  const llvm::DenseSet<mlir::Value> &stored);

/// Replaces the function's ops by a fusion for each group.
void outlineGroups(mlir::func::FuncOp function, Grouping &grouping);

} // namespace atlas

#endif // ATLAS_LIB_TRANSFORMS_FUSION_GROUPING_H
