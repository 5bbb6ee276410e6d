//===- Kernel.cpp - Runs one fused node -----------------------------------===//

#include "plugins/onnxruntime/Kernel.h"

#include "plugins/onnxruntime/Executable.h"

namespace atlas::ort {

/// Each that is compiled has its own copy of the weights.
constexpr size_t keptVariants = 8;

/// The partition for one signature. It is checked, and later compiled, by the
/// first thread to ask.
class Kernel::Variant {
public:
  Variant(const Kernel &kernel, std::vector<Value> inputs)
      : kernel(kernel), inputs(std::move(inputs)) {}

  /// That of the check or, after compile(), of the whole compiler.
  std::optional<Refusal> findRefusal() {
    std::scoped_lock lock(mutex);
    if (!isChecked)
      refusal = kernel.compiler.check(writeModel(*kernel.partition, inputs));
    isChecked = true;
    return refusal;
  }

  bool isCompiled() {
    std::scoped_lock lock(mutex);
    return executable != nullptr;
  }

  /// Null if it is refused. Call findRefusal() first.
  Executable *compile();

private:
  const Kernel &kernel;
  std::vector<Value> inputs;
  std::mutex mutex;
  bool isChecked = false;
  std::optional<Refusal> refusal;
  std::unique_ptr<Executable> executable;
};

Executable *Kernel::Variant::compile() {
  std::scoped_lock lock(mutex);
  if (executable || refusal)
    return executable.get();
  try {
    auto loaded =
        kernel.compiler.load(writeModel(*kernel.partition, inputs), [&] {
          log(kernel.logger, ORT_LOGGING_LEVEL_INFO,
              concat("compiling ", kernel.title(), " for ",
                     kernel.options.device, ": ", describe(inputs)));
        });
    if (auto *model = std::get_if<runtime::Model>(&loaded))
      executable = std::make_unique<Executable>(std::move(*model), inputs,
                                                kernel.partition->outputs,
                                                kernel.options.threads);
    else
      refusal = std::get<Refusal>(loaded);
  } catch (const runtime::Error &error) {
    // A shortage of memory may pass, but not a card that can't run the code.
    if (error.code() != ATLAS_UNAVAILABLE)
      throw;
    refusal = Refusal{error.what()};
  }
  return executable.get();
}

Kernel::Kernel(GraphRef source, Ort::ConstNode fusedNode,
               const Options &options, const Compiler &compiler,
               Ort::Logger logger)
    : OrtNodeComputeInfo{}, partition(std::move(source)),
      ports(*partition, fusedNode), options(options), compiler(compiler),
      logger(logger), specializer(partition->inputs), variants(keptVariants) {
  ort_version_supported = apiVersion;
  // This is not called for a node in a branch that was then taken whole.
  CreateState = [](OrtNodeComputeInfo *self, OrtNodeComputeContext *,
                   void **state) {
    *state = nullptr;
    return guarded([&] { static_cast<Kernel *>(self)->compileAhead(); });
  };
  Compute = [](OrtNodeComputeInfo *self, void *, OrtKernelContext *context) {
    auto *kernel = static_cast<Kernel *>(self);
    return guarded([&] { kernel->run(Call(context, kernel->ports)); });
  };
  ReleaseState = [](OrtNodeComputeInfo *, void *) {};
}

std::string Kernel::title() const {
  const std::vector<Node> &nodes = partition->nodes;
  return nodes.size() == 1 ? concat("node '", nodes.front().label(), "'")
                           : concat("the ", nodes.size(), " nodes from '",
                                    nodes.front().label(), "' to '",
                                    nodes.back().label(), "'");
}

/// Needs the lock.
Kernel::VariantRef Kernel::find(const Signature &signature) {
  return **variants.get(signature, [&]() -> rt::Result<VariantRef> {
    return std::make_shared<Variant>(*this, specializer.declare(signature));
  });
}

void Kernel::compileAhead() {
  std::scoped_lock lock(mutex);
  if (std::optional<Signature> signature = specializer.declaredSignature())
    if (VariantRef variant = find(*signature); !variant->findRefusal())
      variant->compile();
}

/// Adds what the compiler needs to the signature, for as long as that helps.
Kernel::VariantRef Kernel::variantFor(const Call &call, Detail detail) {
  VariantRef variant;
  std::optional<Refusal> refusal;
  do {
    {
      std::scoped_lock lock(mutex);
      if (refusal)
        specializer.learn(refusal->needs);
      VariantRef next = find(specializer.signatureOf(call.inputs(), detail));
      if (std::exchange(variant, next) == next)
        break;
    }
    refusal = variant->findRefusal();
  } while (refusal);
  return variant;
}

void Kernel::run(const Call &call) {
  // Of the reasons, an artifact's is the first choice: it names the input.
  std::optional<std::string> mismatch;
  std::string refusal;
  VariantRef tried;
  for (Detail detail : {Detail::Declared, Detail::Ones, Detail::Exact}) {
    VariantRef variant = variantFor(call, detail);
    if (std::exchange(tried, variant) == variant)
      continue;
    // An import shows whether the inputs are just wrong, and spares a compile.
    if (detail == Detail::Ones && !variant->isCompiled() &&
        variantFor(call, Detail::Exact)->findRefusal()) {
      tried = nullptr;
      continue;
    }
    if (Executable *executable = variant->compile()) {
      std::optional<std::string> problem = executable->tryRun(call);
      if (!problem)
        return;
      mismatch = mismatch ? mismatch : problem;
    } else {
      refusal = variant->findRefusal()->message;
    }
  }
  runElsewhere(call, mismatch.value_or(refusal));
}

void Kernel::runElsewhere(const Call &call, const std::string &reason) {
  if (!options.allowsFallback)
    fail(ORT_INVALID_ARGUMENT, reason);
  try {
    std::unique_lock lock(fallbackMutex);
    if (fallback) {
      lock.unlock();
      return fallback->run(call);
    }
    auto session = std::make_unique<Fallback>(*partition, options.threads);
    session->run(call);
    fallback = std::move(session);
  } catch (const Ort::Exception &error) {
    fail(ORT_INVALID_ARGUMENT, reason,
         "\n  note: ONNX Runtime's own kernels fail too: ", error.what());
  }
  log(logger, ORT_LOGGING_LEVEL_WARNING,
      concat(
          "ATLAS can't run ", title(),
          " on these inputs, so ONNX Runtime's CPU provider does: ", reason));
}

} // namespace atlas::ort
