//===- Compile.cpp - From a model's file to an artifact or a listing ------===//

#include "lib/Compiler/Compile.h"

#include "lib/Analysis/Rows.h"
#include "lib/Analysis/State.h"
#include "lib/Artifact/Artifact.h"
#include "lib/Compiler/Comparison/Comparison.h"
#include "lib/Compiler/Emission.h"
#include "lib/Compiler/Listings.h"
#include "lib/Compiler/Loading.h"
#include "lib/Compiler/LocalGpu.h"
#include "lib/Compiler/Registry.h"
#include "lib/Compiler/Tiling.h"
#include "lib/Compiler/Tuner.h"
#include "lib/Dialect/ControlOps.h"
#include "lib/Dialect/NodeNames.h"
#include "lib/Transforms/Passes.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Pass/PassManager.h"
#include "runtime/support/File.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <map>

using namespace mlir;

namespace atlas {

/// `model.onnx: error: node 'projection': the inner extents differ`
static void printDiagnostic(raw_ostream &os, StringRef model,
                            const Diagnostic &diagnostic) {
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
  os << diagnostic << '\n';
  for (const Diagnostic &note : diagnostic.getNotes())
    os << "  note: " << note << '\n';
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
class Compilation {
public:
  Compilation(const Options &options, raw_ostream &out, raw_ostream &errors);
  LogicalResult run();

private:
  LogicalResult runStages(func::FuncOp function,
                          const PipelineOptions &pipeline,
                          bool dependsOnTarget);
  LogicalResult noteFilesRead(ArrayRef<std::string> paths);
  LogicalResult chooseTunedTarget();
  LogicalResult tuneAndSave(Variant &variant, StringRef existing);
  LogicalResult addSizeClasses(Variant &variant, func::FuncOp unfused,
                               const PipelineOptions &pipeline);
  FailureOr<Variant> lower(func::FuncOp source, const Device &target);
  FailureOr<Variant> compileVariant(func::FuncOp source, const Device &target);
  FailureOr<Variant> compileFallback(func::FuncOp source);
  FailureOr<std::vector<Variant>> compileVariants(func::FuncOp source);
  LogicalResult list(Variant &variant, raw_ostream &os);
  LogicalResult writeListing();
  LogicalResult writeArtifact();
  LogicalResult writeComparison();
  LogicalResult check(const rt::Status &status) {
    if (status.ok())
      return success();
    return emitError(UnknownLoc::get(&context), status.message());
  }

  LogicalResult writeText(const std::string &path, const std::string &text) {
    rt::Bytes bytes = std::as_bytes(std::span(text));
    return check(rt::writeFileAtomically(path, {&bytes, 1}));
  }

  const Options &options;
  raw_ostream &out;
  MLIRContext context{MLIRContext::Threading::DISABLED};
  Progress progress;
  LoadedModel model;
  /// Sorted. The model's own file is not among them.
  std::vector<std::string> filesRead;
  const Device *tuned = nullptr;
  std::string tuneLog;
  /// The model after the stages that targets share, by precision and by whether
  /// it is for the CPU.
  std::map<std::pair<std::string, bool>, OwningOpRef<func::FuncOp>> prepared;
};
} // namespace

Compilation::Compilation(const Options &options, raw_ostream &out,
                         raw_ostream &errors)
    : options(options), out(out), progress(options.quiet) {
  DialectRegistry registry;
  registerDialects(registry);
  context.appendDialectRegistry(registry);
  context.loadAllAvailableDialects();
  context.printOpOnDiagnostic(false);
  context.getDiagEngine().registerHandler([&](Diagnostic &diagnostic) {
    printDiagnostic(errors, options.model, diagnostic);
  });
}

LogicalResult Compilation::runStages(func::FuncOp function,
                                     const PipelineOptions &pipeline,
                                     bool dependsOnTarget) {
  StringRef done = "import";
  for (const PipelinePhase &phase : pipelinePhases()) {
    if (std::exchange(done, phase.name) == options.lastStage)
      break;
    if (phase.dependsOnTarget != dependsOnTarget)
      continue;
    progress.report("running the " + phase.name + " stage");
    auto passes = PassManager::on<func::FuncOp>(&context);
    addPhase(passes, phase, pipeline);
    // Verifying after every pass would take as long as the passes do.
    passes.enableVerifier(false);
    if (failed(passes.run(function)) || failed(verify(function)))
      return failure();
  }
  return success();
}

/// Refuses a file that an output would replace.
LogicalResult Compilation::noteFilesRead(ArrayRef<std::string> paths) {
  llvm::append_range(filesRead, paths);
  llvm::sort(filesRead);
  filesRead.erase(llvm::unique(filesRead), filesRead.end());
  rt::Status status = rt::checkReplacesNone(options.output, paths);
  if (options.tune)
    status.update(rt::checkReplacesNone(options.tuning, paths));
  status.update(rt::checkReplacesNone(options.tuneLog, paths));
  return check(status);
}

LogicalResult Compilation::chooseTunedTarget() {
  for (const Device *target : options.targets)
    if (!tuned && !target->architecture.empty() &&
        runsLocally(*target, options.gpu()))
      tuned = target;
  if (tuned)
    return success();
  InFlightDiagnostic error = emitError(
      UnknownLoc::get(&context),
      "--tune needs a GPU on this machine that runs one of the sm_ targets");
  if (auto card = localGpuTarget(options.gpu()); !card.ok())
    error.attachNote() << card.status().message();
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
  double seconds = options.tuneSeconds / static_cast<double>(plans.size());
  llvm::raw_string_ostream log(tuneLog);
  TuningOptions tuning{seconds, options.remarks, options.gpuName(),
                       options.tuneLog.empty() ? nullptr : &log};
  for (func::FuncOp plan : plans)
    if (failed(tune(plan, *variant.target, file, tuning, progress)))
      return failure();
  if (tuning.log && failed(writeText(options.tuneLog, tuneLog)))
    return failure();
  // The segments' workspaces may have changed.
  auto passes = PassManager::on<func::FuncOp>(&context);
  passes.addPass(createPlanSegmentsPass());
  if (failed(passes.run(*variant.function)))
    return failure();
  if (!existing.empty() && file.text() == before)
    return success();
  return writeText(options.tuning, file.text());
}

LogicalResult Compilation::addSizeClasses(Variant &variant,
                                          func::FuncOp unfused,
                                          const PipelineOptions &pipeline) {
  if (!unfused.getOps<SegmentOp>().empty()) {
    if (options.sizeClasses && !options.sizeClasses->empty())
      return emitError(UnknownLoc::get(&context),
                       "a model with control flow cannot have size classes");
    return success();
  }
  FailureOr<std::vector<Limits>> classes =
      options.sizeClasses ? checkSizeClasses(unfused, *options.sizeClasses)
                          : chooseSizeClasses(unfused, *variant.target);
  if (failed(classes))
    return failure();
  // The largest plan has said all there is to say. It also serves the sizes of
  // a class that the compiler chose, and the model turns out not to take.
  ScopedDiagnosticHandler silence(&context, [&](Diagnostic &diagnostic) {
    return success(!options.sizeClasses ||
                   diagnostic.getSeverity() != DiagnosticSeverity::Error);
  });
  for (const Limits &limits : *classes) {
    OwningOpRef<func::FuncOp> function = limitTo(unfused, limits);
    if (function &&
        succeeded(runStages(*function, pipeline, /*dependsOnTarget=*/true)))
      variant.sizeClasses.push_back({limits, std::move(function)});
    else if (options.sizeClasses)
      return failure();
  }
  return success();
}

FailureOr<Variant> Compilation::lower(func::FuncOp source,
                                      const Device &target) {
  PipelineOptions pipeline{target.name, options.precision, options.schedule, "",
                           options.remarks};
  // Tuning starts the file if there is none.
  if (!options.tune || llvm::sys::fs::is_regular_file(options.tuning))
    pipeline.tuning = options.tuning;
  if (pipeline.precision == "auto")
    pipeline.precision = target.tensorFlopsPerSecond > 0 ? "fp16" : "tf32";
  OwningOpRef<func::FuncOp> &shared =
      prepared[{pipeline.precision, target.isCpu()}];
  if (!shared) {
    shared = source.clone();
    if (failed(runStages(*shared, pipeline, /*dependsOnTarget=*/false)))
      return failure();
  }
  Variant variant{&target, shared->clone()};
  if (failed(runStages(*variant.function, pipeline, /*dependsOnTarget=*/true)))
    return failure();
  if (options.listing == Listing::Mlir)
    return variant;
  // The fallback is kept small: its one plan serves every size.
  if (&target != options.fallback &&
      failed(addSizeClasses(variant, *shared, pipeline)))
    return failure();
  if (&target == tuned && failed(tuneAndSave(variant, pipeline.tuning)))
    return failure();
  progress.report("emitting kernels for " + target.target);
  if (failed(emitKernels(variant, options.checked)) ||
      failed(noteFilesRead(variant.cpu.filesRead)))
    return failure();
  return variant;
}

LogicalResult Compilation::list(Variant &variant, raw_ostream &os) {
  switch (options.listing) {
  case Listing::Ptx: {
    StringRef architecture = variant.target->architecture;
    if (failed(compileCuda(
            variant, architecture.empty() ? "sm_75" : architecture, progress)))
      return failure();
    printPtxListing(os, variant);
    break;
  }
  case Listing::Cuda:
    printCudaListing(os, variant);
    break;
  case Listing::Plan:
    printPlanListing(os, variant);
    break;
  case Listing::Dot:
    printDotListing(os, variant);
    break;
  default: {
    // A file gets the weights, so that it can be compiled; a terminal doesn't.
    OpPrintingFlags flags;
    if (options.output.empty())
      flags.elideLargeResourceString(0);
    variant.function->print(os, flags);
    os << '\n';
  }
  }
  return success();
}

LogicalResult Compilation::writeListing() {
  std::string text;
  llvm::raw_string_ostream os(text);
  auto listPart = [&](func::FuncOp part) {
    prepared.clear();
    FailureOr<Variant> variant = lower(part, *options.targets.front());
    return failure(failed(variant) ||
                   failed(list(*variant, options.output.empty() ? out : os)));
  };
  if (failed(forEachPart(*model.function, options, listPart)))
    return failure();
  if (options.output.empty())
    return success();
  return writeText(options.output, text);
}

FailureOr<Variant> Compilation::compileVariant(func::FuncOp source,
                                               const Device &target) {
  FailureOr<Variant> variant = lower(source, target);
  if (succeeded(variant) && !target.architecture.empty() &&
      failed(compileCuda(*variant, target.architecture, progress)))
    return failure();
  return variant;
}

/// A custom op may need a later card than the fallback's. That costs the user
/// a warning, and not the targets that do compile.
FailureOr<Variant> Compilation::compileFallback(func::FuncOp source) {
  std::string reason;
  FailureOr<Variant> variant = [&] {
    // The other targets have given the model's warnings and remarks.
    ScopedDiagnosticHandler quiet(&context, [&](Diagnostic &diagnostic) {
      if (diagnostic.getSeverity() == DiagnosticSeverity::Error)
        reason = diagnostic.str();
    });
    return compileVariant(source, *options.fallback);
  }();
  if (failed(variant)) {
    InFlightDiagnostic warning = emitWarning(
        UnknownLoc::get(&context),
        "the artifact will not run on every GPU: the model does not compile "
        "for " +
            options.fallback->name);
    warning.attachNote() << reason;
  }
  return variant;
}

FailureOr<std::vector<Variant>>
Compilation::compileVariants(func::FuncOp source) {
  prepared.clear();
  std::vector<Variant> variants;
  for (const Device *target : options.targets) {
    FailureOr<Variant> variant = compileVariant(source, *target);
    if (failed(variant))
      return failure();
    variants.push_back(std::move(*variant));
  }
  if (options.fallback)
    if (FailureOr<Variant> variant = compileFallback(source);
        succeeded(variant))
      variants.push_back(std::move(*variant));
  return variants;
}

LogicalResult Compilation::writeArtifact() {
  StringRef name = options.name;
  std::vector<Variant> variants;
  std::vector<PartEstimate> estimates;
  std::vector<std::vector<std::byte>> parts;
  auto compilePart = [&](func::FuncOp part) {
    FailureOr<std::vector<Variant>> compiled = compileVariants(part);
    if (failed(compiled))
      return failure();
    variants = std::move(*compiled);
    estimates.push_back(PartEstimate::of(variants.front()));
    if (options.parts() == 1)
      return success();
    ArtifactContents contents(name, variants);
    auto bytes = rt::writeArtifact(contents.module, contents.constants);
    if (bytes.ok())
      parts.push_back(std::move(*bytes));
    return check(bytes.status());
  };
  if (failed(forEachPart(*model.function, options, compilePart)))
    return failure();

  progress.report("writing " + options.output);
  ArtifactContents contents = parts.empty()
                                  ? ArtifactContents(name, variants)
                                  : ArtifactContents(name, *model.function);
  if (!parts.empty())
    addParts(contents, options, parts);
  recordBatch(proveRowsIndependent(*model.function), contents.module);
  recordAxisLinks(*model.function, contents.module);
  contents.addIndexChecks(*model.function);
  if (failed(check(rt::writeArtifactFile(options.output, contents.module,
                                         contents.constants))))
    return failure();

  llvm::sys::fs::file_status written;
  (void)llvm::sys::fs::status(options.output, written);
  Summary summary{options.model,
                  options.output,
                  model.nodes,
                  written.getSize(),
                  progress.seconds(),
                  variants,
                  estimates,
                  parts.empty() ? variants.front().function.get()
                                : *model.function,
                  filesRead};
  if (options.json)
    summary.printJson(out);
  else if (!options.quiet)
    summary.print(out);
  return success();
}

LogicalResult Compilation::writeComparison() {
  const Device *target = chooseComparedTarget(options);
  if (!target)
    return emitError(UnknownLoc::get(&context),
                     "--compare needs a target that this machine runs");
  for (unsigned result : llvm::seq(model.function->getNumResults()))
    for (StringRef name : {replacesAttribute, growingAxisAttribute})
      model.function->removeResultAttr(result, StringAttr::get(&context, name));
  FailureOr<Variant> variant = lower(*model.function, *target);
  if (failed(variant))
    return failure();
  return compare(*model.function, std::move(*variant), options, progress, out);
}

LogicalResult Compilation::run() {
  if (llvm::sys::fs::equivalent(options.model, options.output))
    return emitError(UnknownLoc::get(&context),
                     "the output would replace the model");
  // A mistyped folder shouldn't cost the user a whole compile.
  if (StringRef folder = llvm::sys::path::parent_path(options.output);
      !folder.empty() && !llvm::sys::fs::is_directory(folder))
    return emitError(UnknownLoc::get(&context), "cannot write ")
           << options.output << ": there is no folder " << folder;
  if (!options.tuning.empty()) {
    filesRead.push_back(options.tuning);
    if (failed(check(rt::checkReplacesNone(options.output, filesRead))) ||
        failed(
            check(rt::checkReplacesNone(options.tuning, {&options.model, 1}))))
      return failure();
  }
  if (!options.tuneLog.empty() &&
      failed(check(rt::checkReplacesNone(
          options.tuneLog,
          std::array{options.model, options.output, options.tuning}))))
    return failure();
  progress.report("reading " + options.model);
  FailureOr<LoadedModel> loaded = loadModel(context, options);
  if (failed(loaded) || failed(noteFilesRead(loaded->files)) ||
      (options.tune && failed(chooseTunedTarget())))
    return failure();
  model = std::move(*loaded);
  if (options.compare)
    return writeComparison();
  return options.listing == Listing::None ? writeArtifact() : writeListing();
}

LogicalResult compile(const Options &options, raw_ostream &out,
                      raw_ostream &errors) {
  return Compilation(options, out, errors).run();
}

} // namespace atlas
