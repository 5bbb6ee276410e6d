//===- FusionOp.cpp - atlas.fusion and atlas.stage ------------------------===//

#include "lib/Dialect/ScheduleVerifier.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace atlas {

Stage stageOf(Operation *op) { return op->getParentOfType<Stage>(); }

FusionOp fusionOf(Stage stage) {
  return cast<FusionOp>(isa<StageOp>(*stage) ? stage->getParentOp()
                                             : stage.getOperation());
}

SmallVector<Stage, 2> stagesOf(FusionOp fusion) {
  if (!fusion.hasStageOps())
    return {fusion};
  return SmallVector<Stage, 2>(fusion.getOps<StageOp>());
}

SmallVector<Value> inputsOf(Stage stage) {
  if (isa<FusionOp>(*stage))
    return SmallVector<Value>(stage.getBody()->getArguments());
  SetVector<Value> inputs;
  for (Operation &op : *stage.getBody())
    for (Value operand : op.getOperands())
      if (operand.getParentBlock() != stage.getBody())
        inputs.insert(operand);
  return llvm::to_vector(inputs);
}

bool FusionOp::hasStageOps() { return isa<StageOp>(getBody()->front()); }

static LogicalResult verifyYield(Stage stage) {
  Block *body = stage.getBody();
  if (body->empty() || !isa<YieldOp>(body->back()) ||
      stage->getNumResults() == 0 ||
      stage.getYielded().getTypes() != stage->getResultTypes())
    return stage->emitError("the body must yield the results, one at least");
  return success();
}

static LogicalResult verifyKernelOwner(Stage stage) {
  Operation *owner = kernelOwner(stage);
  if (writesOwnResults(owner) &&
      !llvm::equal(owner->getResults(), stage.getYielded()))
    return stage->emitError(
        "the body must yield the results of its custom kernel or scatter");
  if (!stage.getOps<AssertOp>().empty() &&
      (!isa<AssertOp>(owner) || stage.getAnchor() || !stage->use_empty() ||
       !llvm::equal(owner->getResults(), stage.getYielded())))
    return stage->emitError("a body with assertions must yield only the first "
                            "one's result, which nothing may read");
  if (owner &&
      ArrayRef<Expr>(shapeOf(owner->getResult(0))) != stage.getDomain())
    return stage->emitError(
        "the domain must be the shape of the kernel's owner");
  return success();
}

static LogicalResult verifyDomain(Stage stage) {
  if (stage.getMaps().size() != stage->getNumResults())
    return stage->emitError("needs a map for each result");
  if (!stage.getOps<FusionOp>().empty() || !stage.getOps<StageOp>().empty())
    return stage->emitError("a stage can't hold fusions or other stages");
  ArrayRef<Expr> domain = stage.getDomain();
  for (auto [map, result] : llvm::zip_equal(
           stage.getMaps().getAsRange<MapAttr>(), stage->getResults()))
    if (map.getDomain() != domain ||
        std::ssize(map.getIndex()) != rankOf(result))
      return stage->emitError(
          "the maps must go from one domain to the results");

  Operation *anchor = stage.getAnchor();
  if (anchor && ArrayRef<Expr>(shapeOf(anchor->getResult(0))) != domain)
    return stage->emitError("the domain must be the anchor's shape");
  auto reductions = stage.getOps<ReduceOp>();
  for (ReduceOp reduce : reductions)
    if (ArrayRef<Expr>(shapeOf(reduce.getInput())) != domain ||
        reduce.getAxes() != (*reductions.begin()).getAxes())
      return stage->emitError("the reductions must reduce the domain alike");
  return verifyKernelOwner(stage);
}

LogicalResult StageOp::verifyRegions() {
  if (failed(verifyYield(*this)) || failed(verifyDomain(*this)))
    return failure();
  if (kernelOwner(*this))
    return emitError("an op that owns its kernel can't share a launch");
  bool isRead = llvm::any_of((*this)->getUsers(), [](Operation *user) {
    return !isa<FusionOp>(user->getParentOp());
  });
  if (isRead != getScope().has_value())
    return emitError("needs a scope if, and only if, a later stage reads it");
  return success();
}

static LogicalResult verifyStageOps(FusionOp fusion) {
  if (!llvm::all_of(fusion.getBody()->without_terminator(),
                    llvm::IsaPred<StageOp>) ||
      !fusion.getMaps().empty())
    return fusion.emitError(
        "a fusion with stages has no other ops, and no maps of its own");
  if (llvm::hasSingleElement(fusion.getOps<StageOp>()))
    return fusion.emitError(
        "a fusion of one stage holds that stage's ops and maps directly");
  for (Value value : fusion.getYielded())
    if (!value.getDefiningOp() || llvm::count(fusion.getYielded(), value) > 1)
      return fusion.emitError("must yield results of its stages, each once");
  return success();
}

LogicalResult FusionOp::verifyRegions() {
  if (getBody()->getArgumentTypes() != getOperandTypes())
    return emitError("the body's arguments must match the inputs");
  if (failed(verifyYield(*this)))
    return failure();
  if (ScheduleAttr schedule = getScheduleAttr())
    if (std::string fault =
            ScheduleVerifier::of(getContext()).findFault(schedule);
        !fault.empty())
      return emitError(fault);
  if (getBuffers() && getBuffersAttr().size() < getNumResults())
    return emitError("needs a buffer for each result");
  if (failed(verifyTiedOperands()))
    return failure();
  return hasStageOps() ? verifyStageOps(*this) : verifyDomain(*this);
}

} // namespace atlas
