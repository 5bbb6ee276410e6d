//===- Compile.cpp - The compiler's entry point ---------------------------===//

#include "lib/Compiler/Compile.h"

#include "lib/Analysis/Rows.h"
#include "lib/Analysis/State.h"
#include "lib/Artifact/Artifact.h"
#include "lib/Compiler/CudaCompiler.h"
#include "lib/Compiler/Emission.h"
#include "lib/Compiler/Loading.h"
#include "lib/Compiler/LocalGpu.h"
#include "lib/Compiler/Outputs.h"
#include "lib/Compiler/Parameters.h"
#include "lib/Compiler/Partition.h"
#include "lib/Compiler/Registry.h"
#include "lib/Compiler/SharedSchedules.h"
#include "lib/Compiler/SizeClasses.h"
#include "lib/Compiler/SizeLadder.h"
#include "lib/Compiler/Tiling.h"
#include "lib/Compiler/Tuner.h"
#include "lib/Compiler/WeightsFile.h"
#include "lib/Dialect/ControlOps.h"
#include "lib/Dialect/NodeNames.h"
#include "lib/Transforms/Graph/ExpandRecurrences.h"
#include "lib/Transforms/Passes.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/Support/FileSystem.h"

#include <absl/strings/str_join.h>
#include <map>

using namespace mlir;

namespace atlas {

/// `model.onnx: error: node 'projection': the inner extents differ`
static std::string describe(StringRef model, const Diagnostic &diagnostic) {
  std::string text;
  llvm::raw_string_ostream os(text);
  Location location = diagnostic.getLocation();
  os << model;
  if (auto place = location->findInstanceOf<FileLineColLoc>();
      place && place.getLine())
    os << ':' << place.getLine() << ':' << place.getColumn();
  DiagnosticSeverity severity = diagnostic.getSeverity();
  os << (severity == DiagnosticSeverity::Error     ? ": error: "
         : severity == DiagnosticSeverity::Warning ? ": warning: "
                                                   : ": remark: ");
  if (SmallVector<StringRef> nodes = nodeNames(location); !nodes.empty())
    os << "node '" << nodes.front() << "': ";
  os << diagnostic;
  for (const Diagnostic &note : diagnostic.getNotes())
    os << "\n  note: " << note;
  return text;
}

static void recordBatch(const BatchProof &proof, fb::ModuleT &module) {
  if (!module.variants.empty() && !module.variants.front()->states.empty()) {
    module.batch_refusal = "the model has state";
    return;
  }
  if (llvm::any_of(module.dimensions, [](auto &d) { return d->from_data; })) {
    module.batch_refusal = "some of the model's sizes depend on its data";
    return;
  }
  for (auto [index, dimension] : llvm::enumerate(module.dimensions))
    if (proof.dimension && proof.dimension->str() == dimension->name)
      module.batch_dimension = static_cast<int32_t>(index);
  if (proof.culprit) {
    SmallVector<StringRef> nodes = nodeNames(proof.culprit->getLoc());
    module.batch_refusal =
        nodes.empty() ? proof.culprit->getName().getStringRef().str() + " "
                      : "node '" + nodes.front().str() + "' ";
  }
  module.batch_refusal += proof.refusal;
}

namespace {
/// One call of compile(). Its steps report errors as MLIR diagnostics.
class Compilation {
public:
  Compilation(const CompileRequest &request, CompileResult &result)
      : request(request), progress(request.onProgress), result(result),
        context(*result.context) {}
  absl::Status run();

private:
  LogicalResult runPhases(func::FuncOp function,
                          const PipelineOptions &pipeline,
                          bool dependsOnTarget);
  LogicalResult noteFilesRead(ArrayRef<std::string> paths);
  LogicalResult chooseTunedTarget();
  LogicalResult tuneAndSave(Variant &variant, StringRef existing);
  OwningOpRef<func::FuncOp> planFor(func::FuncOp unfused,
                                    const SizeRange &range,
                                    const PipelineOptions &pipeline);
  LogicalResult addSizeClasses(Variant &variant, func::FuncOp unfused,
                               const PipelineOptions &pipeline);
  FailureOr<Variant> lower(func::FuncOp source, const Device &target);
  FailureOr<Variant> compileVariant(func::FuncOp source, const Device &target,
                                    CudaCompiler &cuda);
  FailureOr<Variant> compileFallback(func::FuncOp source);
  LogicalResult compilePart(func::FuncOp source);
  LogicalResult writeArtifact();
  LogicalResult runComparison();
  LogicalResult reachGoal();
  LogicalResult check(const absl::Status &status);

  const CompileRequest &request;
  const Progress &progress;
  CompileResult &result;
  MLIRContext &context;
  /// What a failure is reported as. A diagnostic has no code of its own.
  absl::StatusCode failureCode = absl::StatusCode::kInvalidArgument;
  Remedy remedy;
  bool hasFailedInPass = false;
  const Device *tuned = nullptr;
  std::string tuneLog;
  /// The model after the phases that targets share, by precision, by whether
  /// it is for the CPU, and by the recurrences that became loops.
  std::map<std::tuple<std::string, bool, std::vector<Operation *>>,
           OwningOpRef<func::FuncOp>>
      prepared;
};
} // namespace

LogicalResult Compilation::check(const absl::Status &status) {
  if (status.ok())
    return success();
  failureCode = status.code();
  return emitError(UnknownLoc::get(&context), status.message());
}

LogicalResult Compilation::runPhases(func::FuncOp function,
                                     const PipelineOptions &pipeline,
                                     bool dependsOnTarget) {
  StringRef done = "import";
  for (const PipelinePhase &phase : pipelinePhases()) {
    if (std::exchange(done, phase.name) == request.lastPhase)
      break;
    if (phase.dependsOnTarget != dependsOnTarget)
      continue;
    progress("running the " + phase.name + " phase");
    auto passes = PassManager::on<func::FuncOp>(&context);
    addPhase(passes, phase, pipeline);
    // Verifying after every pass would take as long as the passes do.
    passes.enableVerifier(false);
    hasFailedInPass = failed(passes.run(function)) || failed(verify(function));
    if (hasFailedInPass)
      return failure();
  }
  return success();
}

/// Fails if an output would replace one of them.
LogicalResult Compilation::noteFilesRead(ArrayRef<std::string> paths) {
  std::vector<std::string> &all = result.filesRead;
  llvm::append_range(all, paths);
  llvm::sort(all);
  all.erase(llvm::unique(all), all.end());
  return check(checkOutputsSpare(request, paths));
}

LogicalResult Compilation::chooseTunedTarget() {
  for (const Device *target : request.targets.devices)
    if (!tuned && !target->architecture.empty() &&
        runsLocally(*target, request.gpu))
      tuned = target;
  if (tuned)
    return success();
  failureCode = absl::StatusCode::kUnavailable;
  InFlightDiagnostic error = emitError(
      UnknownLoc::get(&context),
      "--tune needs a GPU on this machine that runs one of the sm_ targets");
  if (auto card = localGpuTarget(request.gpu); !card.ok())
    error.attachNote() << std::string(card.status().message());
  error.attachNote()
      << "tune where there is one, and reuse its file with --tuning";
  return error;
}

LogicalResult Compilation::tuneAndSave(Variant &variant, StringRef existing) {
  TuningFile file;
  if (!existing.empty())
    if (llvm::Error error = TuningFile::read(existing).moveInto(file))
      return emitError(UnknownLoc::get(&context),
                       llvm::toString(std::move(error)));
  std::string before = file.text();
  SmallVector<func::FuncOp> plans = straightFunctions(*variant.function);
  for (SizeClass &small : variant.sizeClasses)
    plans.push_back(*small.function);
  absl::Duration budget = absl::Seconds(request.tuneSeconds) / plans.size();
  llvm::raw_string_ostream log(tuneLog);
  TuningOptions tuning{budget, request.remarks, request.gpuName(),
                       request.tuneLog.empty() ? nullptr : &log};
  for (func::FuncOp plan : plans)
    if (failed(tune(plan, *variant.target, file, tuning, progress)))
      return failure();
  if (tuning.log && failed(check(writeText(request.tuneLog, tuneLog))))
    return failure();
  // The segments' workspaces may have changed.
  auto passes = PassManager::on<func::FuncOp>(&context);
  passes.addPass(createPlanSegmentsPass());
  if (failed(passes.run(*variant.function)))
    return failure();
  if (!existing.empty() && file.text() == before)
    return success();
  return check(writeText(request.tuning, file.text()));
}

/// Null if it doesn't compile.
OwningOpRef<func::FuncOp>
Compilation::planFor(func::FuncOp unfused, const SizeRange &range,
                     const PipelineOptions &pipeline) {
  OwningOpRef<func::FuncOp> copy = unfused.clone();
  (*copy)->setAttr(guardedAttribute, UnitAttr::get(&context));
  if (failed(limitTo(*copy, range)) ||
      failed(runPhases(*copy, pipeline, /*dependsOnTarget=*/true)))
    return nullptr;
  return copy;
}

LogicalResult Compilation::addSizeClasses(Variant &variant,
                                          func::FuncOp unfused,
                                          const PipelineOptions &pipeline) {
  if (request.sizeClasses &&
      failed(checkSizeClasses(unfused, *request.sizeClasses)))
    return failure();
  // The largest plan has already given the warnings. If a class that the
  // compiler chose fails to compile, that plan serves its sizes too.
  ScopedDiagnosticHandler silence(&context, [&](Diagnostic &diagnostic) {
    return success(!request.sizeClasses ||
                   diagnostic.getSeverity() != DiagnosticSeverity::Error);
  });
  // What the user has asked for, or has measured, is left as it is.
  bool shares = !request.sizeClasses && !request.tune &&
                pipeline.tuning.empty() && pipeline.schedule.empty() &&
                takesLongToCompile(variant);
  Substitutes substitutes;
  for (auto [segment, part] : llvm::enumerate(straightFunctions(unfused)))
    for (const SizeRange &range :
         request.sizeClasses
             ? selectSizeClasses(part, *request.sizeClasses)
             : chooseSizeClasses(part, *variant.target, part != unfused)) {
      OwningOpRef<func::FuncOp> plan = planFor(part, range, pipeline);
      if (!plan && request.sizeClasses)
        return failure();
      if (!plan)
        continue;
      // A rung for a batch of exactly 1 can share no kernel with the others.
      if (SizeRange general{{}, range.hints, range.work};
          shares && range.work && !range.limits.empty())
        if (OwningOpRef<func::FuncOp> other = planFor(part, general, pipeline))
          substitutes.try_emplace(variant.sizeClasses.size(), general,
                                  std::move(other), segment);
      variant.sizeClasses.push_back({range, std::move(plan), segment});
    }
  return shares ? shareSchedules(variant, std::move(substitutes)) : success();
}

FailureOr<Variant> Compilation::lower(func::FuncOp source,
                                      const Device &target) {
  PipelineOptions pipeline{target.name, request.precision, request.schedule, "",
                           request.remarks};
  // Tuning starts the file if there is none.
  if (!request.tune || llvm::sys::fs::is_regular_file(request.tuning))
    pipeline.tuning = request.tuning;
  if (pipeline.precision == "auto")
    pipeline.precision = target.tensorFlopsPerSecond > 0 ? "fp16" : "tf32";
  OwningOpRef<func::FuncOp> &shared =
      prepared[{pipeline.precision, target.isCpu(),
                findLoopedRecurrences(source, target, pipeline.precision)}];
  if (!shared) {
    shared = source.clone();
    if (failed(runPhases(*shared, pipeline, /*dependsOnTarget=*/false)))
      return failure();
  }
  Variant variant{&target, shared->clone()};
  if (failed(runPhases(*variant.function, pipeline, /*dependsOnTarget=*/true)))
    return failure();
  if (request.goal == Goal::Ir) {
    addPrepare(variant, pipeline.precision);
    return variant;
  }
  // The fallback is kept small: its one plan serves every size.
  if (&target != request.targets.fallback &&
      failed(addSizeClasses(variant, *shared, pipeline)))
    return failure();
  if (&target == tuned && failed(tuneAndSave(variant, pipeline.tuning)))
    return failure();
  progress("emitting kernels for " + target.target);
  if (failed(emitKernels(variant, request.checked)) ||
      failed(noteFilesRead(variant.cpu.filesRead)))
    return failure();
  addPrepare(variant, pipeline.precision);
  if (variant.prepare && request.goal == Goal::Artifact &&
      failed(compilePrepare(*variant.prepare, request)))
    return failure();
  return variant;
}

/// The variant lacks its binaries until `cuda` has finished.
FailureOr<Variant> Compilation::compileVariant(func::FuncOp source,
                                               const Device &target,
                                               CudaCompiler &cuda) {
  FailureOr<Variant> variant = lower(source, target);
  StringRef architecture = target.architecture;
  // Portable source has no architecture, and an artifact holds it as it is.
  if (request.goal == Goal::Binaries && architecture.empty() && !target.isCpu())
    architecture = "sm_75";
  if (succeeded(variant) && request.goal >= Goal::Binaries &&
      !architecture.empty() && failed(cuda.start(*variant, architecture)))
    return failure();
  return variant;
}

/// A custom op may need a later card than the fallback's. That costs the user
/// a warning, and not the targets that do compile.
FailureOr<Variant> Compilation::compileFallback(func::FuncOp source) {
  std::string reason;
  FailureOr<Variant> variant = [&]() -> FailureOr<Variant> {
    // The other targets have given the model's warnings and remarks.
    ScopedDiagnosticHandler quiet(&context, [&](Diagnostic &diagnostic) {
      if (diagnostic.getSeverity() == DiagnosticSeverity::Error)
        reason = diagnostic.str();
    });
    CudaCompiler cuda(progress);
    FailureOr<Variant> lowered =
        compileVariant(source, *request.targets.fallback, cuda);
    if (failed(cuda.finish()))
      return failure();
    return lowered;
  }();
  if (failed(variant)) {
    InFlightDiagnostic warning = emitWarning(
        UnknownLoc::get(&context),
        "the artifact will not run on every GPU: the model does not compile "
        "for " +
            request.targets.fallback->name);
    warning.attachNote() << reason;
  }
  return variant;
}

static bool multipliesBytes(func::FuncOp function) {
  auto visit = [](Operation *op) {
    return isa<MatmulOp, ConvOp>(op) &&
                   elementTypeOf(op->getOperand(0)).isInteger(8)
               ? WalkResult::interrupt()
               : WalkResult::advance();
  };
  return function.walk(visit).wasInterrupted();
}

LogicalResult Compilation::compilePart(func::FuncOp source) {
  prepared.clear();
  std::vector<Variant> &variants = result.parts.emplace_back();
  CudaCompiler cuda(progress);
  for (const Device *target : request.targets.devices) {
    if (onlyAddsVnni(*target, request.targets) && !multipliesBytes(source))
      continue;
    FailureOr<Variant> variant = compileVariant(source, *target, cuda);
    if (failed(variant))
      return failure();
    variants.push_back(std::move(*variant));
    if (request.goal != Goal::Artifact)
      return cuda.finish();
  }
  if (failed(cuda.finish()))
    return failure();
  if (request.targets.fallback)
    if (FailureOr<Variant> variant = compileFallback(source);
        succeeded(variant))
      variants.push_back(std::move(*variant));
  return success();
}

LogicalResult Compilation::writeArtifact() {
  progress("writing " + request.output);
  func::FuncOp model = *result.model;
  bool isSplit = request.parts() > 1;
  ArtifactContents contents =
      isSplit ? ArtifactContents(request.name, model)
              : ArtifactContents(request.name, result.parts.front());
  std::vector<std::vector<std::byte>> parts;
  if (isSplit) {
    for (ArrayRef<Variant> variants : result.parts) {
      ArtifactContents part(request.name, variants);
      auto bytes = rt::writeArtifact(part.module, part.constants);
      if (!bytes.ok())
        return check(toAbsl(bytes.status()));
      parts.push_back(std::move(*bytes));
    }
    addParts(contents, request, parts);
  }
  if (!isSplit && failed(check(toAbsl(contents.addParameters(
                      result.parts.front(), weightsReference(request))))))
    return failure();
  recordBatch(proveRowsIndependent(model), contents.module);
  recordAxisLinks(model, contents.module);
  return check(toAbsl(rt::writeArtifactFile(request.output, contents.module,
                                            contents.constants)));
}

LogicalResult Compilation::runComparison() {
  const Device *target = chooseComparedTarget(request);
  if (!target)
    return check(absl::UnavailableError(
        "--compare needs a target that this machine runs"));
  func::FuncOp model = *result.model;
  for (unsigned output : llvm::seq(model.getNumResults()))
    for (StringRef name : {replacesAttribute, growingAxisAttribute})
      model.removeResultAttr(output, StringAttr::get(&context, name));
  FailureOr<Variant> variant = lower(model, *target);
  if (failed(variant))
    return failure();
  result.comparison = compare(model, std::move(*variant), request);
  return success(result.comparison.has_value());
}

LogicalResult Compilation::reachGoal() {
  if (request.targets.devices.empty())
    return check(absl::InvalidArgumentError("there is no target"));
  if (failed(check(checkOutputs(request))))
    return failure();
  if (!request.tuning.empty())
    result.filesRead.push_back(request.tuning);
  progress("reading " + request.model);
  FailureOr<LoadedModel> loaded = loadModel(context, request, remedy);
  if (failed(loaded) || failed(noteFilesRead(loaded->files)) ||
      (request.tune && failed(chooseTunedTarget())))
    return failure();
  result.model = std::move(loaded->function);
  result.nodes = loaded->nodes;
  if (request.goal == Goal::Check)
    return success();
  if (failed(limitTo(*result.model, {.hints = chooseHints(*result.model)})))
    return failure();
  if (request.goal == Goal::Comparison)
    return runComparison();
  if (failed(forEachPart(*result.model, request,
                         [&](func::FuncOp part) { return compilePart(part); })))
    return failure();
  if (request.goal != Goal::Artifact)
    return success();
  if (failed(writeArtifact()))
    return failure();
  std::optional<rt::PendingFile> &weights = loaded->savedWeights;
  return weights ? check(toAbsl(weights->publish())) : success();
}

absl::Status Compilation::run() {
  std::vector<std::string> errors;
  StringRef failedNode;
  ScopedDiagnosticHandler handler(&context, [&](Diagnostic &diagnostic) {
    std::string text = describe(request.model, diagnostic);
    if (diagnostic.getSeverity() != DiagnosticSeverity::Error)
      return request.onDiagnostic(text);
    errors.push_back(std::move(text));
    if (SmallVector<StringRef> nodes = nodeNames(diagnostic.getLocation());
        failedNode.empty() && !nodes.empty())
      failedNode = nodes.front();
  });
  if (succeeded(reachGoal()))
    return absl::OkStatus();
  if (hasFailedInPass && !failedNode.empty())
    remedy = fixOpenDimensions(*result.model);
  absl::Status status(failureCode,
                      absl::StrJoin(errors, "\n") + remedy.notes());
  attachDetails(status, failedNode, remedy);
  return status;
}

absl::StatusOr<CompileResult> compile(const CompileRequest &request) {
  DialectRegistry registry;
  registerDialects(registry);
  CompileResult result{std::make_unique<MLIRContext>(
      registry, MLIRContext::Threading::DISABLED)};
  result.context->loadAllAvailableDialects();
  result.context->printOpOnDiagnostic(false);
  if (absl::Status status = Compilation(request, result).run(); !status.ok())
    return status;
  return result;
}

} // namespace atlas
