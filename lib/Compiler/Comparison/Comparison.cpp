//===- Comparison.cpp - Finds where a compiled model goes wrong -----------===//

#include "lib/Compiler/Comparison/Comparison.h"

#include "lib/Artifact/Artifact.h"
#include "lib/Compiler/Comparison/Probes.h"
#include "lib/Compiler/Comparison/Trial.h"
#include "lib/Compiler/CudaCompiler.h"
#include "lib/Compiler/Emission.h"
#include "lib/Compiler/LocalCpu.h"
#include "lib/Compiler/LocalGpu.h"
#include "lib/Compiler/SizeClasses.h"
#include "lib/Dialect/Constants.h"
#include "lib/Dialect/ControlOps.h"
#include "lib/Dialect/NodeNames.h"
#include "lib/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace atlas {

std::string describeError(double error) {
  return std::isfinite(error) ? formatv("relative L2 error {0:e1}", error).str()
                              : "infinite or NaN where it should not be";
}

/// The coarsest type that `function` computes in. TF32 counts as f16.
static FloatType coarsestType(func::FuncOp function) {
  Builder types(function);
  FloatType coarsest = types.getF32Type();
  function.walk([&](Operation *op) {
    for (Value operand : op->getOperands()) {
      Type element = elementTypeOf(operand);
      if (!coarsest.isBF16() && (is16BitFloat(element) || op->hasAttr("tf32")))
        coarsest = element.isBF16() ? types.getBF16Type() : types.getF16Type();
    }
  });
  return coarsest;
}

static double usualTolerance(FloatType coarsest) {
  if (coarsest.isF32())
    return 1e-4;
  return coarsest.isBF16() ? 4e-2 : 1e-2;
}

static FailureOr<Variant> compileStrictly(OwningOpRef<func::FuncOp> function) {
  Variant variant{localCpuTarget(), std::move(function)};
  MLIRContext *context = variant.function->getContext();
  variant.function.get()->setAttr(unfusedAttribute, UnitAttr::get(context));
  auto passes = PassManager::on<func::FuncOp>(context);
  // Widen first: once the nodes are kept apart, the types between them stay.
  if (llvm::none_of(llvm::make_pointer_range(variant.function->getOps()),
                    isControl))
    passes.addPass(createPrecisionPass({"fp32"}));
  for (const PipelinePhase &phase : pipelinePhases())
    addPhase(passes, phase, {variant.target->name, "fp32"});
  if (failed(passes.run(*variant.function)) ||
      failed(emitKernels(variant, /*checked=*/false)))
    return failure();
  return variant;
}

static Type resultElement(const Variant &variant, size_t result) {
  return cast<ShapedType>(variant.function.get().getResultTypes()[result])
      .getElementType();
}

static bool holds(const SizeLimit &guard, const Limits &sizes) {
  Expr value = guard.size.substitute([&](const Atom &atom) {
    auto found = sizes.find(atom.name);
    return found == sizes.end() ? std::nullopt
                                : std::optional<Expr>(found->second);
  });
  return value.upperBound() <= guard.limit;
}

/// Leaves `variant` with the one plan that a run of `sizes` takes. Segments are
/// left with their last.
static void keepPlanFor(Variant &variant, const Limits &sizes) {
  std::vector<SizeClass> classes = std::exchange(variant.sizeClasses, {});
  if (!variant.function->getOps<SegmentOp>().empty())
    return;
  for (SizeClass &small : classes)
    if (isWithin(sizes, small.range.limits) &&
        llvm::all_of(variant.guardsOf(*small.function, small.kernelOfLaunch,
                                      small.range),
                     [&](auto &guard) { return holds(guard, sizes); })) {
      // The inputs are checked against this plan's own bounds, which hold them.
      variant.function = std::move(small.function);
      variant.kernelOfLaunch = small.kernelOfLaunch;
      variant.launches = llvm::to_vector(variant.function->getOps<FusionOp>());
      return;
    }
}

/// The root mean square of the relative errors that rounding gives a weight's
/// elements. In a norm of the whole, a few large elements would hide the rest.
static double roundingError(ConstantOp weight, FloatType narrow) {
  constexpr int64_t maxSamples = 4096;
  ConstantData data(weight);
  double squares = 0, count = 0;
  // The step is odd, so that the samples reach every column.
  for (int64_t i = 0; i < data.size(); i += data.size() / maxSamples | 1) {
    double exact = data.asDouble(i);
    if (exact == 0 || !std::isfinite(exact))
      continue;
    double error = FloatAttr::get(narrow, exact).getValueAsDouble() / exact - 1;
    squares += error * error;
    ++count;
  }
  return std::sqrt(squares / std::max(count, 1.0));
}

/// Finds weights that underflow in 16 bits. Comparing a kernel with its shadow
/// cannot, since both have the rounded weights.
static std::optional<Finding> checkWeights(func::FuncOp imported,
                                           func::FuncOp compiled,
                                           FloatType narrow, double tolerance) {
  DenseSet<StringRef> narrowed;
  compiled.walk([&](Operation *op) {
    if (isAnchor(op) && is16BitFloat(elementTypeOf(op->getOperand(1))))
      narrowed.insert_range(nodeNames(op->getLoc()));
  });
  for (Operation &op : imported.getOps()) {
    auto weight = isAnchor(&op)
                      ? stripViews(op.getOperand(1)).getDefiningOp<ConstantOp>()
                      : nullptr;
    SmallVector<StringRef> nodes = nodeNames(op.getLoc());
    if (!weight || !elementTypeOf(weight).isF32() || nodes.empty() ||
        !narrowed.contains(nodes.front()))
      continue;
    if (double error = roundingError(weight, narrow); error > tolerance)
      return Finding{.kind = "weights",
                     .node = nodes.front().str(),
                     .explanation = formatv(
                         "some of its weights are too small for {0}: their "
                         "relative errors have a root mean square of {1:e1}",
                         Type(narrow), error),
                     .remedy = {nodes.front()}};
  }
  return std::nullopt;
}

static Finding describe(const Variant &compiled, const Probe &probe,
                        const Difference &difference) {
  Type element = elementTypeOf(probe.tensor);
  Finding finding{.kind = difference.overflows ? "overflow" : "divergence",
                  .node = probe.node.str(),
                  .explanation = describeError(difference.error),
                  .kernel = compiled.kernelOf(probe.launch).name,
                  .launch = probe.launch};

  if (difference.overflows) {
    finding.explanation =
        formatv("its result reaches {0:e2}, which {1} cannot hold",
                difference.magnitude, element);
    finding.remedy.push_back(probe.node);
  } else if (!coarsestType(compiled.function.get()).isF32()) {
    finding.remedy = nodeNames(compiled.launches[probe.launch]->getLoc());
  } else {
    return finding;
  }
  // Each reader would round the tensor to 16 bits again.
  for (StringRef reader : probe.readers)
    if (!llvm::is_contained(finding.remedy, reader))
      finding.remedy.push_back(reader);
  llvm::erase(finding.remedy, "");
  // The cast of an input goes by the input's name, which is no node's.
  for (Value input : compiled.function.get().getArguments())
    for (StringRef name : nodeNames(input.getLoc()))
      llvm::erase(finding.remedy, name);
  return finding;
}

static FailureOr<Comparison> runComparison(func::FuncOp imported,
                                           Variant &compiled,
                                           const CompileRequest &request) {
  const Progress &progress = request.onProgress;
  Trial trial(imported, request.inputs, request.gpuName());
  keepPlanFor(compiled, trial.sizes());
  func::FuncOp function = *compiled.function;
  FloatType coarsest = coarsestType(function);
  Comparison report{compiled.target->target,
                    request.tolerance.value_or(usualTolerance(coarsest)),
                    trial.sizes(), trial.randomInputs()};

  // Control flow hides the kernels, which may run many times or never.
  std::vector<Probe> probes = addProbes(function);
  auto passes = PassManager::on<func::FuncOp>(function.getContext());
  passes.addPass(createPlanPass());
  StringRef architecture = compiled.target->architecture;
  if ((!probes.empty() && failed(passes.run(function))) ||
      (!architecture.empty() &&
       failed(compileCuda(compiled, architecture, progress))))
    return failure();
  std::vector<run::Array> actual = trial.runFirst(compiled);

  progress("running the reference");
  FailureOr<Variant> reference = compileStrictly(imported.clone());
  if (failed(reference))
    return failure();
  for (auto [i, wanted] : llvm::enumerate(trial.run(*reference))) {
    auto name = imported.getResultAttrOfType<StringAttr>(i, nameAttribute);
    Type element = resultElement(compiled, i);
    report.errors.emplace_back(
        name ? name.str() : "output_" + std::to_string(i),
        measure(element, actual[i], element, wanted).error);
  }

  if (!probes.empty()) {
    progress("running each kernel's reference");
    FailureOr<Variant> shadow = compileStrictly(shadowOf(function, probes));
    if (failed(shadow))
      return failure();
    std::vector<run::Array> wanted = trial.run(*shadow);
    for (const Probe &probe : probes) {
      Type element = elementTypeOf(probe.tensor);
      const run::Array &exact = wanted[probe.output];
      // Of a tensor that is never stored, all that is known is its rounding.
      std::optional<run::Array> rounded;
      if (!probe.isStored)
        rounded =
            exact.convertTo(static_cast<atlas_type>(artifactType(element)));
      Difference difference =
          measure(element, rounded ? *rounded : actual[probe.output],
                  resultElement(*shadow, probe.output), exact);
      // An overflow is worth knowing of even where these outputs hide it.
      if (difference.overflows ||
          (difference.error > report.tolerance && !report.agrees())) {
        report.finding = describe(compiled, probe, difference);
        break;
      }
    }
  }
  if (!report.finding && !report.agrees())
    report.finding =
        checkWeights(imported, function, coarsest, report.tolerance);
  return report;
}

const Device *chooseComparedTarget(const CompileRequest &request) {
  for (const Device *target : request.targets.devices)
    if (target->isCpu() ? localCpuTarget(target->name) == target
                        : runsLocally(*target, request.gpu))
      return target;
  return nullptr;
}

FailureOr<Comparison> compare(func::FuncOp imported, Variant compiled,
                              const CompileRequest &request) {
  try {
    return runComparison(imported, compiled, request);
  } catch (const std::runtime_error &error) {
    return emitError(UnknownLoc::get(imported.getContext()), "cannot compare: ")
           << error.what();
  }
}

} // namespace atlas
