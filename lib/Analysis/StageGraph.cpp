//===- StageGraph.cpp - The stages of a fusion, and their edges -----------===//

#include "lib/Analysis/StageGraph.h"

using namespace mlir;

namespace atlas {

bool isEdge(Value result) {
  return llvm::any_of(result.getUsers(), [](Operation *user) {
    return isa<StageOp>(user->getParentOp());
  });
}

StageGraph::StageGraph(FusionOp fusion)
    : whole(fusion), nodes(stagesOf(fusion)) {
  for (StageOp stage : fusion.getOps<StageOp>())
    llvm::copy_if(stage.getResults(), std::back_inserter(passed), isEdge);
}

std::optional<Scope> StageGraph::scope() const {
  std::optional<Scope> widest;
  for (Value edge : passed)
    widest = std::max(widest, edge.getDefiningOp<StageOp>().getScope());
  return widest;
}

bool StageGraph::stores(Value result) const {
  return result.getDefiningOp() == whole ||
         llvm::is_contained(fusion().getYielded(), result);
}

} // namespace atlas
