//===- SegmentPipeline.cpp - Runs a phase on each straight-line function --===//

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

void addPhase(OpPassManager &passes, const PipelinePhase &phase,
              const PipelineOptions &options) {
  auto each = std::make_unique<EachSegmentPass>();
  phase.addPasses(each->passes, options);
  if (&phase == &pipelinePhases().front()) {
    passes.addPass(
        createExpandRecurrencesPass({options.target, options.precision}));
    passes.addPass(createOutlineSegmentsPass());
  }
  passes.addPass(std::move(each));
  if (&phase == &pipelinePhases().back())
    passes.addPass(createPlanSegmentsPass());
}

} // namespace atlas
