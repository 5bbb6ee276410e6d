//===- Options.cpp - The command line of atlas-compile --------------------===//

#include "lib/Compiler/Options.h"

#include "lib/Compiler/LocalCpu.h"
#include "lib/Compiler/LocalGpu.h"
#include "lib/Transforms/Passes.h"
#include "runtime/core/Device.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"

#include <array>

using llvm::ArrayRef;
using llvm::Error;
using llvm::StringRef;

namespace atlas {

static Error misuse(const llvm::Twine &message) {
  return llvm::createStringError(message);
}

static Error oneOf(StringRef value, ArrayRef<StringRef> choices) {
  if (llvm::is_contained(choices, value))
    return Error::success();
  return misuse("'" + value + "' is not one of " + llvm::join(choices, ", "));
}

static Error setTargets(Options &options, StringRef list) {
  llvm::SmallVector<StringRef> names{"cuda", "cpu", "cuda_native",
                                     "cpu_native"};
  for (const Device &device : Device::all())
    for (StringRef name : {StringRef(device.target), StringRef(device.name)})
      if (!llvm::is_contained(names, name))
        names.push_back(name);
  options.targetNames.clear();
  for (StringRef name : llvm::split(list, ',')) {
    if (!Device::lookup(name))
      if (Error error = oneOf(name, names))
        return error;
    options.targetNames.push_back(name.str());
  }
  return Error::success();
}

static Error setDevices(Options &options, StringRef list) {
  options.gpus.clear();
  for (StringRef name : llvm::split(list, ',')) {
    rt::Result<rt::DeviceName> device = rt::DeviceName::parse(name);
    std::optional<int> gpu = device.ok() ? device->gpu : std::nullopt;
    if (!gpu)
      return misuse("'" + name + "' is not of the form cuda:N");
    options.gpus.push_back(*gpu);
  }
  return Error::success();
}

static Error setPrecision(Options &options, StringRef value) {
  options.precision = value;
  return oneOf(value, {"tf32", "fp32", "fp16", "bf16", "auto"});
}

static Error setListing(Options &options, StringRef value) {
  static constexpr std::array<StringRef, 5> names{"mlir", "cuda", "ptx", "plan",
                                                  "dot"};
  options.listing =
      static_cast<Listing>(llvm::find(names, value) - names.begin() + 1);
  return oneOf(value, names);
}

static Error setLastStage(Options &options, StringRef value) {
  llvm::SmallVector<StringRef> names{"import"};
  for (const PipelinePhase &phase : pipelinePhases())
    names.push_back(phase.name);
  options.lastStage = value;
  return oneOf(value, names);
}

static bool parseExtent(StringRef digits, int64_t &extent) {
  return !digits.getAsInteger(10, extent) && extent >= 0 &&
         extent <= maxElements;
}

// A name may hold '=', so shapes and bounds are split off at the last one.
static Error addShape(Options &options, StringRef value) {
  auto [name, extents] = value.rsplit('=');
  std::vector<int64_t> &shape = options.import.shapes[name.str()] = {};
  bool valid = value.contains('=') && !name.empty();
  if (!extents.empty())
    for (StringRef digits : llvm::split(extents, 'x'))
      valid &= parseExtent(digits, shape.emplace_back());
  return valid ? Error::success()
               : misuse("'" + value + "' is not of the form INPUT=1x3x224x224");
}

/// A sum of products of numbers and of dimensions.
static Error parseFormula(StringRef text, Expr &sum) {
  for (StringRef term : llvm::split(text, '+')) {
    Expr product = 1;
    for (StringRef factor :
         llvm::map_range(llvm::split(term, '*'),
                         [](StringRef word) { return word.trim(); })) {
      constexpr int64_t largestFactor = 1 << 20;
      int64_t number = 0;
      if (factor.empty() ||
          product.upperBound() > maxElements / largestFactor ||
          (llvm::isDigit(factor.front()) &&
           (!parseExtent(factor, number) || number > largestFactor)))
        return misuse(
            "'" + text +
            "' is not of the form NAME=8, NAME=1:512 or NAME=past+seq");
      product *= llvm::isDigit(factor.front()) ? Expr(number)
                                               : Expr::dimension(factor, 0, 1);
    }
    sum += product;
  }
  return Error::success();
}

static Error addDimension(Options &options, StringRef value) {
  auto [name, bounds] = value.rsplit('=');
  options.import.formulas.erase(name.str());
  if (!name.empty() && !bounds.contains(':') &&
      llvm::any_of(bounds, llvm::isAlpha)) {
    options.import.dimensions.erase(name.str());
    return parseFormula(bounds, options.import.formulas[name.str()]);
  }
  auto [interval, hint] = bounds.split('@');
  auto [low, high] = interval.split(':');
  DimensionRange &range = options.import.dimensions[name.str()] = {};
  if (name.empty() || !parseExtent(low, range.min) ||
      !parseExtent(interval.contains(':') ? high : low, range.max) ||
      (bounds.contains('@') && !parseExtent(hint, range.hint.emplace())))
    return misuse("'" + value +
                  "' is not of the form NAME=8, NAME=1:512 or NAME=1:512@128");
  if (range.min > range.max)
    return misuse("the range of '" + name + "' is empty: " + interval);
  if (range.hint && (*range.hint < range.min || *range.hint > range.max))
    return misuse("the hint of '" + name + "' is outside its range: " + bounds);
  return Error::success();
}

static Error addBinding(Options &options, StringRef value) {
  auto [name, file] = value.split('=');
  options.import.bindings[name.str()] = file;
  if (name.empty() || file.empty())
    return misuse("'" + value + "' is not of the form INPUT=FILE");
  return Error::success();
}

static Error addCustomOp(Options &options, StringRef file) {
  options.import.customOps.emplace_back(file);
  return Error::success();
}

static Error setSeed(Options &options, StringRef value) {
  if (value.getAsInteger(10, options.import.seed.emplace()))
    return misuse("'" + value + "' is not a whole number from 0 to 2^64 - 1");
  return Error::success();
}

static Error setTuneSeconds(Options &options, StringRef value) {
  if (value.getAsDouble(options.tuneSeconds) || !(options.tuneSeconds > 0))
    return misuse("'" + value + "' is not a positive number");
  return Error::success();
}

static Error addState(Options &options, StringRef value) {
  auto [input, output] = value.split('=');
  options.import.states.emplace_back(input, output);
  if (input.empty() || output.empty() || input.count('*') != output.count('*'))
    return misuse("'" + value +
                  "' is not of the form INPUT=OUTPUT, with as "
                  "many * on each side");
  return Error::success();
}

static Error addKeptNodes(Options &options, StringRef value) {
  options.keptInFp32.push_back(value.str());
  return Error::success();
}

static Error addInput(Options &options, StringRef value) {
  options.inputs.push_back(value.str());
  return Error::success();
}

static Error setTolerance(Options &options, StringRef value) {
  double &tolerance = options.tolerance.emplace();
  if (value.getAsDouble(tolerance) || !std::isfinite(tolerance) ||
      tolerance < 0)
    return misuse("'" + value + "' is not a relative error, such as 1e-3");
  return Error::success();
}

static Error addSizeClass(Options &options, StringRef value) {
  if (!options.sizeClasses)
    options.sizeClasses.emplace();
  if (value == "none")
    return Error::success();
  Limits &limits = options.sizeClasses->emplace_back();
  for (StringRef entry : llvm::split(value, ','))
    if (auto [name, digits] = entry.rsplit('=');
        !parseExtent(digits, limits[name.str()]))
      return misuse("'" + value +
                    "' is not of the form batch=1,seq=128, or none");
  return Error::success();
}

template <int64_t Options::*Field, int64_t Most>
static Error setCount(Options &options, StringRef value) {
  int64_t &count = options.*Field;
  if (value.getAsInteger(10, count) || count < 1 || count > Most)
    return misuse("'" + value + "' is not a number from 1 to " +
                  llvm::Twine(Most));
  return Error::success();
}

template <std::string Options::*Field>
static Error setText(Options &options, StringRef value) {
  options.*Field = value;
  return value.empty() ? misuse("the value is empty") : Error::success();
}

template <bool Options::*Field>
static Error enable(Options &options, StringRef) {
  options.*Field = true;
  return Error::success();
}

namespace {
struct Flag {
  StringRef name;
  /// Empty for a flag that takes no value.
  StringRef value;
  StringRef help;
  Error (*apply)(Options &, StringRef);
};
} // namespace

static constexpr std::array flags{
    Flag{"-o", "FILE", "where to write (default: the model's name with .atlas)",
         setText<&Options::output>},
    Flag{"--name", "NAME",
         "the model's name in profiles and traces (default: its file's)",
         setText<&Options::name>},
    Flag{"--target", "LIST",
         "of cpu, cpu_native, cuda, cuda_native, sm_80... (default: cuda,cpu)",
         setTargets},
    Flag{"--device", "LIST",
         "the GPUs to compile for, tune and compare on (default: cuda:0)",
         setDevices},
    Flag{"--precision", "P", "tf32 (default), fp32, fp16, bf16 or auto",
         setPrecision},
    Flag{"--keep-fp32", "NODE", "never narrow these nodes; * matches any text",
         addKeptNodes},
    Flag{"--shape", "INPUT=1x3x8", "fix an input's shape", addShape},
    Flag{"--dim", "NAME=8|1:512[@N]",
         "fix or bound a named dimension; N is its usual size", addDimension},
    Flag{"--size-class", "N=1,M=8", "add a plan for sizes up to these; or none",
         addSizeClass},
    Flag{"--bind", "INPUT=FILE", "freeze an input as a constant", addBinding},
    Flag{"--state", "INPUT=OUTPUT",
         "keep an output on the device, as the next input", addState},
    Flag{"--custom-op", "FILE", "define an operator by its CUDA source",
         addCustomOp},
    Flag{"--seed", "N", "let the model draw random numbers", setSeed},
    Flag{"--checked", "", "assert every index in the generated kernels",
         enable<&Options::checked>},
    Flag{"--schedule", "LIST", "prefer schedules, as in reduction:team=64;loop",
         setText<&Options::schedule>},
    Flag{"--tune", "", "time candidate schedules on this machine's GPU",
         enable<&Options::tune>},
    Flag{
        "--tuning", "FILE",
        "reuse tuned schedules; --tune adds to it (default: beside the output)",
        setText<&Options::tuning>},
    Flag{"--tune-seconds", "N", "the time that --tune may take (default: 45)",
         setTuneSeconds},
    Flag{"--tune-log", "FILE",
         "write each measurement of --tune, as JSON lines",
         setText<&Options::tuneLog>},
    Flag{"--pipeline-parallel", "N", "cut the model into stages for N devices",
         setCount<&Options::pipelineParallel, 256>},
    Flag{"--stage-memory", "BYTES", "the most that a stage may need",
         setCount<&Options::stageMemory, maxElements>},
    Flag{"--micro-batches", "N",
         "the parts of a pipeline's batch (default: 4 a stage)",
         setCount<&Options::microBatches, 4096>},
    Flag{"--tensor-parallel", "N", "share each layer among N devices",
         setCount<&Options::tensorParallel, 256>},
    Flag{"--compare", "", "run it, and find where it differs from strict fp32",
         enable<&Options::compare>},
    Flag{"--input", "[NAME=]FILE", "for --compare: a .npy or .pb file",
         addInput},
    Flag{"--tolerance", "X", "for --compare: the relative L2 error to allow",
         setTolerance},
    Flag{"--emit", "WHAT", "print mlir, cuda, ptx, plan or dot instead",
         setListing},
    Flag{"--stop-after", "STAGE", "with --emit mlir: import, simplify... plan",
         setLastStage},
    Flag{"--unfused", "",
         "Compile each node on its own, to find where a fault lies",
         enable<&Options::unfused>},
    Flag{"--remarks", "",
         "say why ops were not fused, and what --tune measured",
         enable<&Options::remarks>},
    Flag{"--json", "", "print the summary as JSON", enable<&Options::json>},
    Flag{"--quiet", "", "print no summary and no progress",
         enable<&Options::quiet>},
    Flag{"--version", "", "print the version", enable<&Options::version>},
    Flag{"--help", "", "print this text", enable<&Options::help>},
};

void printHelp(llvm::raw_ostream &os) {
  os << "usage: atlas-compile MODEL.onnx|MODEL.mlir [flags]\n\n";
  for (const Flag &flag : flags)
    os << llvm::formatv("  {0,-21} {1}\n", (flag.name + " " + flag.value).str(),
                        flag.help);
}

/// Takes one flag, and its value, off the front of `words`.
static Error parseFlag(Options &options, ArrayRef<StringRef> &words) {
  StringRef word = words.consume_front();
  auto [name, value] = word == "-h"
                           ? std::pair<StringRef, StringRef>("--help", "")
                           : word.split('=');
  const auto *flag = llvm::find_if(
      flags, [&](const Flag &known) { return known.name == name; });
  if (flag == flags.end())
    return misuse("unknown flag '" + name + "'");
  if (flag->value.empty() && word.contains('='))
    return misuse(name + " takes no value");
  if (!flag->value.empty() && !word.contains('=')) {
    if (words.empty())
      return misuse(name + " needs a value: " + flag->value);
    value = words.consume_front();
  }
  if (Error error = flag->apply(options, value))
    return misuse(name + ": " + llvm::toString(std::move(error)));
  return Error::success();
}

static Error checkPartition(const Options &options) {
  if (options.pipelineParallel > 1 && options.tensorParallel > 1)
    return misuse(
        "--pipeline-parallel and --tensor-parallel exclude each other");
  if (options.pipelineParallel == 1 &&
      options.stageMemory + options.microBatches > 0)
    return misuse(
        "--stage-memory and --micro-batches need --pipeline-parallel");
  return Error::success();
}

static void addTarget(Options &options, const Device *target) {
  if (!llvm::is_contained(options.targets, target))
    options.targets.push_back(target);
}

/// Adds the best target for each card of `--device`, the latest first.
static Error addLocalGpuTargets(Options &options) {
  llvm::SmallVector<const Device *> targets;
  for (int gpu : options.gpus.empty() ? llvm::SmallVector{0} : options.gpus) {
    rt::Result<const Device *> target = localGpuTarget(gpu);
    if (!target.ok())
      return misuse("cannot compile for cuda:" + llvm::Twine(gpu) + ": " +
                    target.status().message());
    targets.push_back(*target);
  }
  llvm::sort(targets, [](const Device *a, const Device *b) {
    return a->capability > b->capability;
  });
  for (const Device *target : targets)
    addTarget(options, target);
  return Error::success();
}

static Error resolveTargets(Options &options) {
  for (StringRef name : options.targetNames) {
    if (name == "cuda" && options.gpus.empty() && !localGpuTarget(0).ok()) {
      addTarget(options, Device::lookup("sm_90"));
      addTarget(options, Device::lookup("sm_80"));
    } else if (name == "cuda" || name == "cuda_native") {
      if (Error error = addLocalGpuTargets(options))
        return error;
    } else if (name == "cpu") {
      for (const Device &target : Device::all())
        if (target.isCpu())
          addTarget(options, &target);
    } else {
      addTarget(options,
                name == "cpu_native" ? localCpuTarget() : Device::lookup(name));
    }
  }
  const Device *fallback = Device::lookup("compute_75");
  if (llvm::is_contained(options.targetNames, "cuda") &&
      llvm::none_of(options.targets, [&](const Device *target) {
        return target->capability == fallback->capability;
      }))
    options.fallback = fallback;
  return Error::success();
}

/// Fills in the defaults, and checks the flags against each other.
static Error complete(Options &options) {
  if (options.model.empty())
    return misuse("no model was given");
  if (options.lastStage != "plan" && options.listing != Listing::Mlir)
    return misuse("--stop-after needs --emit mlir");
  if (options.output == "-")
    return misuse(
        "-o needs a file; --emit prints to the standard output without it");
  if (options.json && options.listing != Listing::None)
    return misuse("--json and --emit exclude each other");
  if (!options.compare && (options.tolerance || !options.inputs.empty()))
    return misuse("--input and --tolerance need --compare");
  if (options.compare &&
      (options.listing != Listing::None || !options.output.empty()))
    return misuse("--compare writes no file and no listing");
  if (options.compare &&
      (options.pipelineParallel > 1 || options.tensorParallel > 1))
    return misuse("--compare runs on one device");
  if (Error error = resolveTargets(options))
    return error;
  if (options.name.empty())
    options.name = llvm::sys::path::stem(options.model);
  if (options.output.empty() && options.listing == Listing::None)
    options.output = (llvm::sys::path::stem(options.model) + ".atlas").str();

  if (options.tune && options.listing != Listing::None)
    return misuse("--tune and --emit exclude each other");
  if (!options.tune && !options.tuneLog.empty())
    return misuse("--tune-log needs --tune");
  if (options.tune && options.tuning.empty())
    options.tuning = options.output + ".tuning";

  // A listing is of one target: the first that has such a thing.
  if (options.listing == Listing::Cuda || options.listing == Listing::Ptx)
    llvm::erase_if(options.targets, std::mem_fn(&Device::isCpu));
  if (options.targets.empty())
    return misuse("--emit cuda and --emit ptx need a GPU target");
  if (options.listing != Listing::None)
    options.targets.resize(1);
  return checkPartition(options);
}

llvm::Expected<Options> parseOptions(ArrayRef<StringRef> words) {
  Options options;
  while (!words.empty()) {
    if (words.front().starts_with("-")) {
      if (Error error = parseFlag(options, words))
        return error;
    } else if (options.model.empty()) {
      options.model = words.consume_front();
    } else {
      return misuse("more than one model was given: '" + options.model +
                    "' and '" + words.front() + "'");
    }
  }
  if (!options.help && !options.version)
    if (Error error = complete(options))
      return error;
  return options;
}

} // namespace atlas
