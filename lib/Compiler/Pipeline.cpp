//===- Pipeline.cpp - The order of the passes -----------------------------===//

#include "lib/Transforms/Passes.h"

#include "mlir/Pass/PassManager.h"

#include <array>

using namespace mlir;

namespace atlas {

#define GEN_PASS_REGISTRATION
#include "lib/Transforms/Passes.h.inc"

static bool isForCpu(const PipelineOptions &options) {
  const Device *target = Device::lookup(options.target);
  return target && target->isCpu();
}

static void addFolding(OpPassManager &passes) {
  passes.addPass(createSimplifyPass());
  passes.addPass(createFoldConstantsPass());
  passes.addPass(createSimplifyPass());
}

void addRecognition(OpPassManager &passes) {
  passes.addPass(createInsertAssertionsPass());
  addFolding(passes);
  passes.addPass(createFoldScalesPass());
  passes.addPass(createFoldConstantsPass());
  passes.addPass(createRecognizeAttentionPass());
  passes.addPass(createSimplifyPass());
  passes.addPass(createHoistSlicesPass());
  passes.addPass(createSimplifyPass());
}

static void addSimplify(OpPassManager &passes, const PipelineOptions &) {
  addRecognition(passes);
  passes.addPass(createMergeMatmulsPass());
}

static void addPrecision(OpPassManager &passes,
                         const PipelineOptions &options) {
  passes.addPass(createPrecisionPass({options.precision}));
}

static void addLayout(OpPassManager &passes, const PipelineOptions &options) {
  passes.addPass(createLayOutStatePass());
  passes.addPass(createSimplifyPass());
  passes.addPass(createLayoutPass());
  passes.addPass(createSimplifyPass());
  passes.addPass(createPackOperandsPass());
  addFolding(passes);
  if (isForCpu(options)) {
    passes.addPass(createPackPanelsPass());
    addFolding(passes);
  }
}

static void addFuse(OpPassManager &passes, const PipelineOptions &options) {
  if (!isForCpu(options))
    passes.addPass(createExpandScattersPass());
  passes.addPass(createExpandSortsPass({options.target}));
  // Constant folding itself runs this phase, for the CPU, and must not recurse.
  if (!isForCpu(options)) {
    passes.addPass(createSplitScansPass({options.target}));
    passes.addPass(createFoldGatesPass());
    passes.addPass(createPairGatesPass({options.target}));
    passes.addPass(createSplitBatchesPass({options.target}));
    passes.addPass(createMergeContractionsPass({options.target}));
    addFolding(passes);
    passes.addPass(createStoreWeightWorkPass());
  }
  passes.addPass(createSplitReductionsPass({options.target}));
  passes.addPass(createFusePass({options.target, options.remarks}));
  if (!isForCpu(options))
    passes.addPass(createFormPreludePass({options.target}));
  passes.addPass(createTransposeSymmetricPass());
  passes.addPass(createMergeStagesPass(
      {options.target, options.schedule, options.remarks}));
}

static void addTile(OpPassManager &passes, const PipelineOptions &options) {
  passes.addPass(createCopyTiedOperandsPass());
  passes.addPass(
      createTilePass({options.target, options.schedule, options.tuning}));
}

static void addPlan(OpPassManager &passes, const PipelineOptions &) {
  passes.addPass(createPlanPass());
  passes.addPass(createVerifyPlanPass());
}

ArrayRef<PipelinePhase> pipelinePhases() {
  static constexpr std::array phases{
      PipelinePhase{"simplify", false, addSimplify},
      PipelinePhase{"precision", false, addPrecision},
      PipelinePhase{"layout", false, addLayout},
      PipelinePhase{"fuse", true, addFuse},
      PipelinePhase{"tile", true, addTile},
      PipelinePhase{"plan", true, addPlan}};
  return phases;
}

namespace {
struct NamedPipelineOptions : PassPipelineOptions<NamedPipelineOptions> {
  Option<std::string> target{*this, "target", llvm::cl::init("sm_90")};
  Option<std::string> precision{*this, "precision", llvm::cl::init("tf32")};
};
} // namespace

void registerPasses() {
  registerAtlasPasses();
  PassPipelineRegistration<NamedPipelineOptions>(
      "atlas-pipeline", "Every pass, from imported ops to a launch plan",
      [](OpPassManager &passes, const NamedPipelineOptions &options) {
        OpPassManager &nested = passes.nest<func::FuncOp>();
        for (const PipelinePhase &phase : pipelinePhases())
          addPhase(nested, phase, {options.target, options.precision});
      });
}

const Device *findDevice(Operation *op, StringRef name) {
  const Device *target = Device::lookup(name);
  if (!target)
    emitError(op->getLoc(), "unknown target '") << name << "'";
  return target;
}

} // namespace atlas
