//===- Passes.h - The passes and their pipeline ---------------------------===//
//
// Each pass is documented in dialects/Passes.td.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_TRANSFORMS_PASSES_H
#define ATLAS_LIB_TRANSFORMS_PASSES_H

#include "lib/Device/Device.h"
#include "lib/Dialect/Ops.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/Pass.h"

namespace atlas {

#define GEN_PASS_DECL
#include "lib/Transforms/Passes.h.inc"

struct PipelineOptions {
  std::string target = "sm_90";
  std::string precision = "tf32";
  std::string schedule;
  std::string tuning;
  bool remarks = false;
};

/// A named run of passes on a `func.func`.
struct PipelinePhase {
  llvm::StringRef name;
  /// The phases before the first that depends on the target are run once for
  /// all GPUs, and once for all CPUs.
  bool dependsOnTarget;
  void (*addPasses)(mlir::OpPassManager &, const PipelineOptions &);
};

/// The whole pipeline, in order.
llvm::ArrayRef<PipelinePhase> pipelinePhases();

/// Adds one of those, for a function that may have control flow.
void addPhase(mlir::OpPassManager &passes, const PipelinePhase &phase,
              const PipelineOptions &options);

/// Registers each pass, and all of them as `atlas-pipeline`.
void registerPasses();

/// The first phase, as far as a model may go before it is split between
/// devices.
void addRecognition(mlir::OpPassManager &passes);

/// The target that a pass's option names. If there is none, reports that at
/// `op` and returns null.
const Device *findDevice(mlir::Operation *op, llvm::StringRef name);

} // namespace atlas

#endif // ATLAS_LIB_TRANSFORMS_PASSES_H
