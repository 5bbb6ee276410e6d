//===- StageGraph.h - The stages of a fusion, and their edges -------------===//

#ifndef ATLAS_LIB_ANALYSIS_STAGEGRAPH_H
#define ATLAS_LIB_ANALYSIS_STAGEGRAPH_H

#include "lib/Dialect/Ops.h"

namespace atlas {

/// What a kernel family is asked to compute. The fusion may be a proposal,
/// which has its operands but is in no function yet.
class StageGraph {
public:
  explicit StageGraph(FusionOp fusion);

  FusionOp fusion() const { return whole; }
  /// In an order that runs producers before their consumers.
  llvm::ArrayRef<Stage> stages() const { return nodes; }
  /// The stages' results that later stages read, each once.
  llvm::ArrayRef<mlir::Value> edges() const { return passed; }
  /// The widest scope that an edge states; none if no edge states one.
  std::optional<Scope> scope() const;

  /// Whether the fusion stores `result`, one of a stage's, in global memory.
  bool stores(mlir::Value result) const;

private:
  FusionOp whole;
  llvm::SmallVector<Stage, 2> nodes;
  llvm::SmallVector<mlir::Value, 2> passed;
};

/// The value in a stage's body that `result`, one of the stage's, stands for.
inline mlir::Value yieldedFor(mlir::Value result) {
  return llvm::cast<Stage>(result.getDefiningOp())
      .getYielded()[llvm::cast<mlir::OpResult>(result).getResultNumber()];
}

/// Whether a later stage reads `result`, one of an `atlas.stage`'s.
bool isEdge(mlir::Value result);

} // namespace atlas

#endif // ATLAS_LIB_ANALYSIS_STAGEGRAPH_H
