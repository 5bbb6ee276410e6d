//===- FusionOp.cpp - atlas.fusion ----------------------------------------===//

#include "lib/Dialect/Chain.h"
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

bool FusionOp::isConstant(BlockArgument argument) {
  Value input = getOperand(argument.getArgNumber());
  if (auto whole = dyn_cast_if_present<FusionOp>((*this)->getParentOp()))
    return whole.isConstant(cast<BlockArgument>(input));
  return input.getDefiningOp<ConstantOp>();
}

/// A fusion may hold others, which then share its launch.
static LogicalResult verifyParts(FusionOp whole) {
  SmallVector<Value> results;
  for (Operation &op : whole.getBody()->without_terminator()) {
    if (!isa<FusionOp>(op) || isa<FusionOp>(whole->getParentOp()) ||
        !llvm::all_of(op.getOperands(), llvm::IsaPred<BlockArgument>))
      return whole.emitError("its parts must be independent fusions, one deep");
    llvm::append_range(results, op.getResults());
  }
  if (!llvm::equal(results, whole.getYielded()))
    return whole.emitError("must yield its parts' results, in order");
  return success();
}

static LogicalResult verifyPrologue(FusionOp fusion) {
  auto matmul = dyn_cast_if_present<MatmulOp>(fusion.getAnchor());
  auto sumsRows = [&](ReduceOp reduce) {
    return reduce.getKind() == ReduceKind::Sum &&
           reduce->isBeforeInBlock(matmul) &&
           elementCount(reduce.getInput()) == elementCount(matmul.getLhs()) &&
           elementCount(reduce) * shapeOf(matmul.getLhs()).back() ==
               elementCount(matmul.getLhs());
  };
  auto reductions = fusion.getOps<ReduceOp>();
  if (!matmul || llvm::range_size(reductions) > 2 ||
      !llvm::all_of(reductions, sumsRows))
    return fusion.emitError("a prologue takes up to two sums over the rows of "
                            "a matmul's left operand");
  return success();
}

LogicalResult StageOp::verifyRegions() { return success(); }

LogicalResult FusionOp::verifyRegions() {
  Block *body = getBody();
  if (body->getArgumentTypes() != getOperandTypes())
    return emitError("the body's arguments must match the inputs");
  if (body->empty() || !isa<YieldOp>(body->back()) || getNumResults() == 0 ||
      getYielded().getTypes() != getResultTypes())
    return emitError("the body must yield the results, one at least");
  if (ScheduleAttr schedule = getScheduleAttr())
    if (std::string fault =
            ScheduleVerifier::of(getContext()).findFault(schedule);
        !fault.empty())
      return emitError(fault);
  if (getMaps().size() != getNumResults())
    return emitError("needs a map for each result");
  if (getBuffers() && getBuffersAttr().size() < getNumResults())
    return emitError("needs a buffer for each result");
  if (!body->getOps<FusionOp>().empty())
    return verifyParts(*this);
  for (auto [map, result] :
       llvm::zip_equal(getMaps().getAsRange<MapAttr>(), getResults()))
    if ((map.getDomain() != getDomain() && !isChain(*this)) ||
        std::ssize(map.getIndex()) != rankOf(result))
      return emitError("the maps must go from one domain to the results");
  if (isChain(*this)) {
    if (!llvm::all_of(getYielded(), [](Value value) {
          return value.getDefiningOp<MaterializeOp>();
        }))
      return emitError("a chain must yield the results of its stages");
    return success();
  }

  Operation *anchor = getAnchor();
  if (anchor && ArrayRef<Expr>(shapeOf(anchor->getResult(0))) != getDomain())
    return emitError("the domain must be the anchor's shape");
  Operation *owner = kernelOwner(*this);
  if (isa_and_present<CustomOp>(owner) &&
      !llvm::equal(owner->getResults(), getYielded()))
    return emitError("the body must yield the results of its custom kernel");
  if (!body->getOps<AssertOp>().empty() &&
      (!isa<AssertOp>(owner) || anchor || !getResults().use_empty() ||
       !llvm::equal(owner->getResults(), getYielded())))
    return emitError("a body with assertions must yield only the first one's "
                     "result, which nothing may read");
  if (owner && ArrayRef<Expr>(shapeOf(owner->getResult(0))) != getDomain())
    return emitError("the domain must be the shape of the kernel's owner");
  if ((*this)->hasAttr(prologueAttribute))
    return verifyPrologue(*this);
  auto reductions = body->getOps<ReduceOp>();
  for (ReduceOp reduce : reductions)
    if (ArrayRef<Expr>(shapeOf(reduce.getInput())) != getDomain() ||
        reduce.getAxes() != (*reductions.begin()).getAxes())
      return emitError("the reductions must reduce the domain alike");
  return success();
}

} // namespace atlas
