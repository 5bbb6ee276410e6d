//===- SegmentPipeline.cpp - Runs a stage on each straight-line function --===//

#include "lib/Dialect/ControlOps.h"
#include "lib/Transforms/Passes.h"

#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace atlas {
namespace {

/// A nested pass manager would reach only the segments at one depth.
struct EachSegmentPass
    : PassWrapper<EachSegmentPass, OperationPass<func::FuncOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(EachSegmentPass)

  void getDependentDialects(DialectRegistry &registry) const override {
    passes.getDependentDialects(registry);
  }
  void runOnOperation() override {
    for (func::FuncOp function : straightFunctions(getOperation()))
      if (failed(runPipeline(passes, function)))
        return signalPassFailure();
  }

  OpPassManager passes{func::FuncOp::getOperationName()};
};

} // namespace

void addStage(OpPassManager &passes, const Stage &stage,
              const PipelineOptions &options) {
  auto each = std::make_unique<EachSegmentPass>();
  stage.addPasses(each->passes, options);
  if (&stage == &pipelineStages().front())
    passes.addPass(createOutlineSegmentsPass());
  passes.addPass(std::move(each));
  if (&stage == &pipelineStages().back())
    passes.addPass(createPlanSegmentsPass());
}

} // namespace atlas
