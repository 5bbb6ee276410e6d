//===- Parameters.cpp - The driver's share of parameters ------------------===//

#include "lib/Compiler/Parameters.h"

#include "lib/Analysis/Preparation.h"
#include "lib/Compiler/CudaCompiler.h"
#include "lib/Compiler/Emission.h"
#include "lib/Compiler/WeightsFile.h"
#include "lib/Dialect/Builders.h"
#include "lib/Support/Pattern.h"
#include "lib/Transforms/Passes.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/SmallBitVector.h"

using namespace mlir;

namespace atlas {

/// Makes constants of all but those that match one of `kept`.
static LogicalResult freezeParameters(func::FuncOp model,
                                      ArrayRef<std::string> kept = {}) {
  llvm::SmallBitVector hasMatched(kept.size());
  auto freeze = [&](ParameterOp op) -> WalkResult {
    bool stays = false;
    for (auto [position, pattern] : llvm::enumerate(kept))
      if (matchPattern(pattern, op.getName())) {
        stays = true;
        hasMatched.set(position);
      }
    if (stays)
      return WalkResult::advance();
    if (!op.getValue())
      return op.emitError("the parameter '")
             << op.getName() << "' has no value, so it cannot be a constant";
    op.getResult().replaceAllUsesWith(
        TensorBuilder(op).constant(op.getValueAttr()));
    op.erase();
    return WalkResult::advance();
  };
  if (model.walk(freeze).wasInterrupted())
    return failure();
  if (hasMatched.all())
    return success();
  return emitError(UnknownLoc::get(model.getContext()), "--parameter '")
         << kept[hasMatched.find_first_unset()]
         << "' matches none of the model's parameters";
}

LogicalResult declareParameters(LoadedModel &loaded, func::FuncOp prepare,
                                const CompileRequest &request) {
  func::FuncOp model = *loaded.function;
  if (request.goal == Goal::Comparison)
    return freezeParameters(model);
  // The importer has applied the patterns to an ONNX model.
  ArrayRef<std::string> patterns = request.import.parameters;
  if ((request.freezes || (!patterns.empty() && !isOnnx(request.model))) &&
      failed(freezeParameters(model, patterns)))
    return failure();
  bool hasFile = !request.weights.empty();
  llvm::StringMap<ElementsAttr> values;
  for (func::FuncOp function : {model, prepare})
    if (function && hasFile)
      function.walk([&](ParameterOp op) {
        if (Attribute value = op.removeValueAttr())
          values[op.getName()] = cast<ElementsAttr>(value);
      });
  Preparation &preparation = Preparation::of(model.getContext());
  if ((prepare && failed(preparation.adopt(prepare))) ||
      failed(preparation.declare(model)))
    return failure();

  auto refuse = [&](const Twine &message) -> LogicalResult {
    return emitError(UnknownLoc::get(model.getContext()), message);
  };
  if (preparation.parameters().empty())
    return hasFile ? refuse("a file of weights needs parameters; name them "
                            "with --parameter")
                   : success();
  if (request.parts() > 1)
    return refuse("a model with parameters cannot be split by "
                  "--pipeline-parallel or --tensor-parallel; compile it with "
                  "--freeze, and without --parameter");
  if (request.tune)
    return refuse("--tune takes no parameters; tune the model with --freeze, "
                  "and without --parameter, and pass that file to --tuning");
  if (!hasFile)
    return success();
  std::string path = request.weights;
  if (request.savesWeights) {
    rt::Result<rt::PendingFile> saved =
        saveWeightsFile(preparation, values, request, loaded.files);
    if (!saved.ok())
      return refuse(saved.status().message());
    path = loaded.savedWeights.emplace(std::move(*saved)).temporaryPath();
  } else {
    loaded.files.push_back(path);
  }
  rt::Status status = useWeightsFile(preparation, path);
  return status.ok() ? success() : refuse(status.message());
}

void addPrepare(Variant &variant, StringRef precision) {
  SmallVector<func::FuncOp> plans{*variant.function};
  for (SizeClass &small : variant.sizeClasses)
    plans.push_back(*small.function);
  if (OwningOpRef<func::FuncOp> function =
          Preparation::of(variant.function->getContext())
              .functionFor(plans, precision))
    variant.prepare =
        std::make_unique<Variant>(variant.target, std::move(function));
}

LogicalResult compilePrepare(Variant &prepare, const CompileRequest &request) {
  request.onProgress("compiling the work on parameters");
  func::FuncOp function = *prepare.function;
  makeParametersArguments(function);
  // A slow kernel here costs no run anything.
  ScopedDiagnosticHandler quiet(function.getContext(), [](Diagnostic &said) {
    return success(said.getSeverity() != DiagnosticSeverity::Error);
  });
  auto passes = PassManager::on<func::FuncOp>(function.getContext());
  passes.addPass(createSimplifyPass());
  for (const PipelinePhase &phase : pipelinePhases())
    if (phase.dependsOnTarget)
      phase.addPasses(passes, {.target = prepare.target->name});
  passes.enableVerifier(false);
  if (failed(passes.run(function)) || failed(verify(function)) ||
      failed(emitKernels(prepare, request.checked)))
    return failure();
  StringRef architecture = prepare.target->architecture;
  return architecture.empty()
             ? success()
             : compileCuda(prepare, architecture, request.onProgress);
}

} // namespace atlas
