//===- Partition.cpp - A model split between devices ----------------------===//

#include "lib/Compiler/Partition.h"

#include "lib/Artifact/Artifact.h"
#include "lib/Dialect/ControlOps.h"
#include "lib/Kernels/CostModel.h"
#include "lib/Transforms/Passes.h"

#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace atlas {

static std::unique_ptr<Pass> createCut(const CompileRequest &request,
                                       int64_t part) {
  if (request.tensorParallel > 1)
    return createShardPass({part, request.tensorParallel});
  return createPipelineStagePass({request.targets.devices.front()->name, part,
                                  request.pipelineParallel,
                                  request.stageMemory});
}

static SmallVector<Type> collectivesOf(func::FuncOp function) {
  SmallVector<Type> types;
  for (Operation &op : function.getOps())
    if (isa<AllReduceOp, AllGatherOp>(op))
      types.push_back(op.getResult(0).getType());
  return types;
}

LogicalResult forEachPart(func::FuncOp model, const CompileRequest &request,
                          function_ref<LogicalResult(func::FuncOp)> visit) {
  if (request.parts() == 1)
    return visit(model);
  OwningOpRef<func::FuncOp> whole = model.clone();
  auto preparation = PassManager::on<func::FuncOp>(model.getContext());
  addRecognition(preparation);
  if (failed(preparation.run(*whole)))
    return failure();
  SmallVector<Type> collectives;
  for (int64_t part = 0; part < request.parts(); ++part) {
    OwningOpRef<func::FuncOp> function = whole->clone();
    auto cut = PassManager::on<func::FuncOp>(model.getContext());
    cut.addPass(createCut(request, part));
    if (failed(cut.run(*function)))
      return failure();
    if (part == 0)
      collectives = collectivesOf(*function);
    if (collectivesOf(*function) != collectives)
      return emitError(model.getLoc(), "the model does not split evenly among ")
             << request.parts() << " ranks; try another number";
    if (failed(visit(*function)))
      return failure();
  }
  return success();
}

void addParts(ArtifactContents &whole, const CompileRequest &request,
              ArrayRef<std::vector<std::byte>> parts) {
  constexpr int64_t microBatchesAStage = 4;
  whole.module.partition = std::make_unique<fb::PartitionT>();
  fb::PartitionT &partition = *whole.module.partition;
  partition.kind = request.tensorParallel > 1 ? fb::PartitionKind::Tensor
                                              : fb::PartitionKind::Pipeline;
  partition.micro_batches = request.microBatches > 0
                                ? request.microBatches
                                : microBatchesAStage * request.parts();
  for (auto [number, part] : llvm::enumerate(parts))
    whole.constants.push_back({"part " + std::to_string(number), part});
}

PartEstimate PartEstimate::of(const Variant &variant) {
  PartEstimate estimate;
  func::FuncOp function = variant.function.get();
  estimate.launches = std::ssize(variant.launches);
  DenseSet<Attribute> weights;
  function.walk([&](Operation *op) {
    if (auto fusion = dyn_cast<FusionOp>(op))
      estimate.seconds += rooflineSeconds(fusion, *variant.target);
    if (auto constant = dyn_cast<ConstantOp>(op);
        constant && isa<func::FuncOp>(op->getParentOp()) &&
        weights.insert(constant.getValue()).second)
      estimate.weightBytes += byteCount(constant).upperBound();
    if (isa<AllReduceOp, AllGatherOp>(op)) {
      ++estimate.collectives;
      estimate.collectiveBytes += byteCount(op->getOperand(0)).hint();
    }
  });
  for (Value input : function.getArguments())
    estimate.inputBytes += byteCount(input).hint();
  for (Value output : function.front().getTerminator()->getOperands())
    estimate.outputBytes += byteCount(output).hint();
  return estimate;
}

} // namespace atlas
