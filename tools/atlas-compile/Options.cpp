//===- Options.cpp - The command line of atlas-compile --------------------===//

#include "tools/atlas-compile/Options.h"

#include "lib/Transforms/Passes.h"
#include "tools/atlas-compile/FlagValues.h"
#include "tools/common/Flags.h"
#include "llvm/Support/Path.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

using namespace atlas::flags;

namespace atlas {
namespace {

/// Collects the flags, and then turns them into a request.
class Parser {
public:
  /// Its actions refer to this object.
  std::vector<Flag> table();
  /// `models` are the words that were no flags.
  Options finish(llvm::ArrayRef<std::string> models);

private:
  using Value = const std::string &;

  void setTargets(Value list);
  void setPrecision(Value name);
  void setListing(Value name);
  void setLastPhase(Value name);
  void setTuneSeconds(Value number);
  void setTolerance(Value number);
  void addSizeClass(Value limits);

  void checkCombinations() const;
  Goal goal() const;
  void chooseTargets();

  Options options;
  CompileRequest &request = options.request;
  std::vector<std::string> targets{"cuda", "cpu"};
  std::vector<int> gpus;
  std::string savedWeights;
  bool compare = false;
};

} // namespace

void Parser::setTargets(Value list) {
  targets = absl::StrSplit(list, ',');
  for (const std::string &name : targets)
    parseChoice(name, targetNames());
}

void Parser::setPrecision(Value name) {
  parseChoice(name, {"tf32", "fp32", "fp16", "bf16", "auto"});
  request.precision = name;
}

void Parser::setListing(Value name) {
  options.listing = static_cast<Listing>(
      parseChoice(name, {"mlir", "cuda", "ptx", "plan", "dot"}));
}

void Parser::setLastPhase(Value name) {
  std::vector<std::string> names{"import"};
  for (const PipelinePhase &phase : pipelinePhases())
    names.emplace_back(phase.name);
  parseChoice(name, names);
  request.lastPhase = name;
}

void Parser::setTuneSeconds(Value number) {
  if (!absl::SimpleAtod(number, &request.tuneSeconds) ||
      !(request.tuneSeconds > 0))
    misuse("'", number, "' is not a positive number");
}

void Parser::setTolerance(Value number) {
  double &tolerance = request.tolerance.emplace();
  if (!absl::SimpleAtod(number, &tolerance) || !std::isfinite(tolerance) ||
      tolerance < 0)
    misuse("'", number, "' is not a relative error, such as 1e-3");
}

void Parser::addSizeClass(Value limits) {
  if (!request.sizeClasses)
    request.sizeClasses.emplace();
  if (limits != "none")
    request.sizeClasses->push_back(parseLimits(limits));
}

std::vector<Flag> Parser::table() {
  auto call = [this](auto method) { return std::bind_front(method, this); };
  auto forImport = [this](auto function) {
    return std::bind_front(function, std::ref(request.import));
  };
  auto count = [](int64_t &field, int64_t max) {
    return [&field, max](Value value) { field = parseCount(value, max); };
  };
  return {
      {"-o", "FILE", "where to write (default: the model's name with .atlas)",
       store(request.output)},
      {"--name", "NAME",
       "the model's name in profiles and traces\n(default: its file's)",
       store(request.name)},
      {"--target", "LIST",
       "of cpu, cpu_native, cuda, cuda_native, sm_80, h200...\n(default: "
       "cuda,cpu)",
       call(&Parser::setTargets)},
      {"--device", "LIST",
       "the GPUs to compile for, tune and compare on\n(default: cuda:0)",
       [this](Value list) { gpus = parseGpus(list); }},
      {"--precision", "P", "tf32 (default), fp32, fp16, bf16 or auto",
       call(&Parser::setPrecision)},
      {"--keep-fp32", "NODE", "keep these nodes in fp32; * matches any text",
       append(request.keptInFp32)},
      {"--shape", "INPUT=1x3x8",
       "fix an input's shape; a ? leaves an extent open", forImport(addShape)},
      {"--dim", "NAME=8|1:512[@N]",
       "fix or bound a named dimension; N is its usual size",
       forImport(addDimension)},
      {"--size-class", "N=1,M=8", "add a plan for sizes up to these; or none",
       call(&Parser::addSizeClass)},
      {"--bind", "INPUT=FILE", "freeze an input as a constant",
       forImport(addBinding)},
      {"--state", "INPUT=OUTPUT",
       "keep an output on the device, as the next input", forImport(addState)},
      {"--parameter", "NAME",
       "let these weights be replaced; * matches any text",
       append(request.import.parameters)},
      {"--freeze", "", "make constants of a .pt2 or an .mlir file's parameters",
       enable(request.freezes)},
      {"--weights", "FILE", "leave the parameters in this .safetensors file",
       store(request.weights)},
      {"--save-weights", "FILE", "the same, but write the file from the model",
       store(savedWeights)},
      {"--external-data", "FILE",
       "read external weights from it, whatever the model names",
       store(request.import.externalData)},
      {"--custom-op", "FILE", "define an operator by its CUDA source",
       append(request.import.customOps)},
      {"--seed", "N", "make the model's random numbers repeatable",
       forImport(setSeed)},
      {"--checked", "", "assert every index in the generated kernels",
       enable(request.checked)},
      {"--schedule", "LIST", "prefer schedules, as in wgmma:tile_n=128;loop",
       store(request.schedule)},
      {"--tune", "", "time candidate schedules on this machine's GPU",
       enable(request.tune)},
      {"--tuning", "FILE",
       "reuse tuned schedules; --tune adds to it\n(default: beside the output)",
       store(request.tuning)},
      {"--tune-seconds", "N", "the time that --tune may take (default: 45)",
       call(&Parser::setTuneSeconds)},
      {"--tune-log", "FILE", "write each measurement of --tune, as JSON lines",
       store(request.tuneLog)},
      {"--pipeline-parallel", "N", "cut the model into stages for N devices",
       count(request.pipelineParallel, 256)},
      {"--stage-memory", "BYTES", "the most that such a stage may need",
       count(request.stageMemory, maxElements)},
      {"--micro-batches", "N",
       "the parts of a pipeline's batch (default: 4 a stage)",
       count(request.microBatches, 4096)},
      {"--tensor-parallel", "N", "share each layer among N devices",
       count(request.tensorParallel, 256)},
      {"--compare", "", "run it, and find where it differs from strict fp32",
       enable(compare)},
      {"--input", "[NAME=]FILE", "for --compare: a .npy or .pb file",
       append(request.inputs)},
      {"--tolerance", "X", "for --compare: the relative L2 error to allow",
       call(&Parser::setTolerance)},
      {"--check", "", "only read the model, and say what else it needs",
       enable(options.check)},
      {"--emit", "WHAT", "print mlir, cuda, ptx, plan or dot instead",
       call(&Parser::setListing)},
      {"--stop-after", "PHASE", "with --emit mlir: import, simplify... plan",
       call(&Parser::setLastPhase)},
      {"--unfused", "", "compile each node on its own, to find a fault",
       enable(request.unfused)},
      {"--remarks", "", "say why ops were not fused, and what --tune measured",
       enable(request.remarks)},
      {"--json", "", "print the summary as JSON", enable(options.json)},
      {"--quiet", "", "print no summary and no progress",
       enable(options.quiet)},
      {"--operators", "", "list the ONNX operators that are supported",
       enable(options.operators)},
      {"--version", "", "print the version", enable(options.version)},
      {"--help", "", "print this text", enable(options.help)},
  };
}

void Parser::checkCombinations() const {
  bool lists = options.listing.has_value();
  if (request.lastPhase != "plan" && options.listing != Listing::Mlir)
    misuse("--stop-after needs --emit mlir");
  if (request.output == "-")
    misuse("-o needs a file; --emit prints to the standard output without it");
  if (lists && options.json)
    misuse("--json and --emit exclude each other");
  if (lists && request.tune)
    misuse("--tune and --emit exclude each other");
  if (!request.tune && !request.tuneLog.empty())
    misuse("--tune-log needs --tune");
  if (!compare && (request.tolerance || !request.inputs.empty()))
    misuse("--input and --tolerance need --compare");
  if (compare && (lists || !request.output.empty()))
    misuse("--compare writes no file and no listing");
  if (options.check &&
      (lists || compare || request.tune || !request.output.empty()))
    misuse("--check only reads the model");
  if (request.freezes && !request.import.parameters.empty())
    misuse("--freeze and --parameter exclude each other");
  if (!savedWeights.empty() && !request.weights.empty())
    misuse("--weights and --save-weights exclude each other");
  if (!savedWeights.empty() && goal() != Goal::Artifact)
    misuse("--save-weights is for writing an artifact");
  if (compare && !request.weights.empty())
    misuse("--compare takes the model's own weights, not --weights");
  if (compare && request.parts() > 1)
    misuse("--compare runs on one device");
  if (request.pipelineParallel > 1 && request.tensorParallel > 1)
    misuse("--pipeline-parallel and --tensor-parallel exclude each other");
  if (request.pipelineParallel == 1 &&
      request.stageMemory + request.microBatches > 0)
    misuse("--stage-memory and --micro-batches need --pipeline-parallel");
}

Goal Parser::goal() const {
  if (options.check)
    return Goal::Check;
  if (!options.listing)
    return compare ? Goal::Comparison : Goal::Artifact;
  if (options.listing == Listing::Mlir)
    return Goal::Ir;
  return options.listing == Listing::Ptx ? Goal::Binaries : Goal::Kernels;
}

void Parser::chooseTargets() {
  absl::StatusOr<Targets> resolved = resolveTargets(targets, gpus);
  if (!resolved.ok())
    misuse(resolved.status().message());
  request.targets = std::move(*resolved);
  request.gpu = gpus.empty() ? 0 : gpus.front();

  // A listing is of the first target that has such a thing.
  auto &devices = request.targets.devices;
  if (options.listing == Listing::Cuda || options.listing == Listing::Ptx)
    llvm::erase_if(devices, std::mem_fn(&Device::isCpu));
  if (devices.empty())
    misuse("--emit cuda and --emit ptx need a GPU target");
  if (options.listing)
    devices.truncate(1);
}

Options Parser::finish(llvm::ArrayRef<std::string> models) {
  if (options.help || options.version || options.operators)
    return options;
  if (models.empty())
    misuse("no model was given");
  if (models.size() > 1)
    misuse("more than one model was given: '", models[0], "' and '", models[1],
           "'");
  checkCombinations();
  request.model = models.front();
  request.goal = goal();
  request.savesWeights = !savedWeights.empty();
  if (request.savesWeights)
    request.weights = savedWeights;
  request.import.leavesParametersUnset = !request.weights.empty();
  chooseTargets();

  std::string stem = llvm::sys::path::stem(request.model).str();
  if (request.name.empty())
    request.name = stem;
  std::string artifact =
      request.output.empty() ? stem + ".atlas" : request.output;
  if (request.goal == Goal::Artifact)
    request.output = artifact;
  if (request.tune && request.tuning.empty())
    request.tuning = artifact + ".tuning";
  return options;
}

absl::StatusOr<Options> Options::parse(std::span<const char *const> words) {
  try {
    Parser parser;
    return parser.finish(flags::parse(words, parser.table()));
  } catch (const UsageError &error) {
    return absl::InvalidArgumentError(error.what());
  }
}

std::string Options::helpText() {
  return "usage: atlas-compile MODEL.onnx|MODEL.mlir [flags]\n\n" +
         describe(Parser().table());
}

} // namespace atlas
