//===- Options.cpp - atlas-run's command line -----------------------------===//

#include "Options.h"
#include "runtime/arrays/Failure.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <ranges>

namespace atlas::run {

const char helpText[] = R"(usage: atlas-run MODEL.atlas [options]
       atlas-run --devices [--json]

Runs a compiled model.

  --device auto|cpu|cuda[:N]  where to run; auto (the default) prefers a GPU.
                              Several: cuda:0,cuda:1, or ranks[:DEVICE] under
                              mpirun or torchrun
  --input [NAME=]FILE         a .npy or ONNX .pb file; unnamed ones go in the
                              model's order
  --output-dir DIR            write output_0.npy, output_1.npy... there
  --threads N                 use N threads on the CPU (default: all that the
                              affinity mask and the CPU quota allow)
  --bench                     time a run, with its tensors on the device
  --profile                   time each kernel
  --json                      print --bench, --profile or --devices as JSON
  --dim NAME=N                size the random inputs that --bench and --profile
                              use where no file is given
  --trace FILE                write a run's timeline, for Perfetto
  --memory-limit SIZE         use at most that much of the device: 512M, 6G...
  --devices                   list the devices, and the profile of each
  --help, --version

Images too large for the model or the device:
  --tiled                     run on overlapping tiles, and blend the results
  --allow-tiling              do so only if the device runs out of memory
  --tile-size N               default: the model's own size, or else 512
  --tile-overlap F            the share of a tile that is shared; default 0.125
  --tile-window W             hann (the default), linear or none
  --tile-layout L             nchw (the default) or nhwc

Exits 0 on success, 1 on bad input or failure, and 2 on wrong usage.
)";

namespace {

template <typename... Parts>
[[noreturn]] void misuse(const Parts &...message) {
  throw UsageError(concat(message...));
}

/// None if it is negative.
template <typename Number>
std::optional<Number> parseCount(std::string_view text) {
  Number value = 0;
  auto [end, error] =
      std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < 0)
    return std::nullopt;
  return value;
}

bool isOneDevice(std::string_view name) {
  return name == "cpu" || name == "cuda" ||
         (name.starts_with("cuda:") && parseCount<int>(name.substr(5)));
}

void setDevice(Options &options, const std::string &value) {
  options.device = value;
  if (value != "auto" &&
      !std::ranges::all_of(options.deviceNames(), isOneDevice))
    misuse("--device takes auto, cpu, cuda, cuda:N, a list such as "
           "cuda:0,cuda:1, or ranks[:DEVICE], not '",
           value, "'");
}

void setThreads(Options &options, const std::string &value) {
  options.threads = parseCount<int>(value).value_or(0);
  if (options.threads == 0)
    misuse("--threads takes a positive number, not '", value, "'");
}

void addDimension(Options &options, const std::string &value) {
  size_t equals = value.rfind('=');
  auto extent = parseCount<int64_t>(value.substr(equals + 1));
  if (equals == std::string::npos || equals == 0 || !extent)
    misuse("--dim takes NAME=N, not '", value, "'");
  if (!options.dimensions.emplace(value.substr(0, equals), *extent).second)
    misuse("--dim sets '", value.substr(0, equals), "' twice");
}

/// Bytes, or with K, M or G, powers of 1024.
void setMemoryLimit(Options &options, const std::string &value) {
  size_t unit = std::string_view("KMG").find(value.back()) + 1;
  auto count = parseCount<int64_t>(value.substr(0, value.size() - (unit != 0)));
  if (!count || *count > INT64_MAX >> 10 * unit)
    misuse("--memory-limit takes a size such as 512M or 6G, not '", value, "'");
  options.memoryLimit = *count << 10 * unit;
}

atlas_tiling &tilingOf(Options &options) {
  if (!options.tiling)
    options.tiling = atlas_tiling ATLAS_DEFAULT_TILING;
  return *options.tiling;
}

void setTileSize(Options &options, const std::string &value) {
  tilingOf(options).tile_size = parseCount<int64_t>(value).value_or(0);
  if (tilingOf(options).tile_size == 0)
    misuse("--tile-size takes a number of pixels, not '", value, "'");
}

void setTileOverlap(Options &options, const std::string &value) {
  std::optional<double> overlap = parseCount<double>(value);
  if (!overlap || !(*overlap < 1))
    misuse("--tile-overlap takes a number from 0 to below 1, not '", value,
           "'");
  tilingOf(options).overlap = *overlap;
}

void setTileWindow(Options &options, const std::string &value) {
  const std::map<std::string, atlas_window> windows = {
      {"hann", ATLAS_HANN_WINDOW},
      {"linear", ATLAS_LINEAR_WINDOW},
      {"none", ATLAS_NO_WINDOW}};
  if (!windows.contains(value))
    misuse("--tile-window takes hann, linear or none, not '", value, "'");
  tilingOf(options).window = windows.at(value);
}

void setTileLayout(Options &options, const std::string &value) {
  if (value != "nchw" && value != "nhwc")
    misuse("--tile-layout takes nchw or nhwc, not '", value, "'");
  tilingOf(options).channels_last = value == "nhwc";
}

const std::map<std::string_view, bool Options::*> switches = {
    {"--devices", &Options::devices},
    {"--tiled", &Options::tiled},
    {"--allow-tiling", &Options::allowTiling},
    {"--bench", &Options::bench},
    {"--profile", &Options::profile},
    {"--json", &Options::json},
    {"--help", &Options::help},
    {"-h", &Options::help},
    {"--version", &Options::version}};

using Setter = void (*)(Options &, const std::string &);

const std::map<std::string_view, Setter> setters = {
    {"--device", setDevice},
    {"--dim", addDimension},
    {"--memory-limit", setMemoryLimit},
    {"--tile-size", setTileSize},
    {"--tile-overlap", setTileOverlap},
    {"--tile-window", setTileWindow},
    {"--tile-layout", setTileLayout},
    {"--trace",
     [](Options &options, const std::string &value) { options.trace = value; }},
    {"--threads", setThreads},
    {"--input",
     [](Options &options, const std::string &value) {
       options.inputs.push_back(value);
     }},
    {"--output-dir", [](Options &options, const std::string &value) {
       options.outputDir = value;
     }}};

/// Applies "--flag", "--flag=value", or "--flag" with the next of `words`.
void applyFlag(Options &options, const std::string &word,
               std::span<const char *const> &words) {
  std::string flag = word.substr(0, word.find('='));
  if (auto found = switches.find(flag); found != switches.end()) {
    if (flag != word)
      misuse(flag, " takes no value");
    options.*found->second = true;
    return;
  }
  auto setter = setters.find(flag);
  if (setter == setters.end())
    misuse("unknown option '", flag, "'");
  std::string value;
  if (flag != word)
    value = word.substr(flag.size() + 1);
  else if (!words.empty() && !std::string_view(words[0]).starts_with("--"))
    value = std::exchange(words, words.subspan(1))[0];
  if (value.empty())
    misuse(flag, " needs a value");
  setter->second(options, value);
}

void checkTiling(Options &options) {
  if (options.tiled && options.allowTiling)
    misuse("--tiled always tiles, so it does not go with --allow-tiling");
  if (!options.tiled && !options.allowTiling) {
    if (options.tiling)
      misuse("the --tile flags go with --tiled or --allow-tiling");
    return;
  }
  if (options.measures())
    misuse("--bench and --profile time one untiled run; give them one tile");
  tilingOf(options);
}

} // namespace

std::vector<std::string> Options::deviceNames() const {
  if (device == "ranks" || device == "auto")
    return {"cuda"};
  if (device.starts_with("ranks:"))
    return {device.substr(std::strlen("ranks:"))};
  std::vector<std::string> names;
  for (auto name : std::views::split(device, ','))
    names.emplace_back(name.begin(), name.end());
  if (names.size() > 1 && names.back().empty())
    names.pop_back();
  names.resize(std::max<size_t>(names.size(), 1));
  return names;
}

Options Options::parse(std::span<const char *const> words) {
  Options options;
  while (!words.empty()) {
    std::string word = std::exchange(words, words.subspan(1))[0];
    if (word.starts_with('-'))
      applyFlag(options, word, words);
    else if (options.artifact.empty())
      options.artifact = word;
    else
      misuse("unexpected argument '", word, "'; inputs go after --input");
  }
  if (options.help || options.version)
    return options;
  if (options.devices) {
    if (!options.artifact.empty())
      misuse("--devices takes no model");
    return options;
  }
  if (options.artifact.empty())
    misuse("no model given");
  checkTiling(options);
  if (options.json && !options.measures())
    misuse("--json goes with --bench or --profile");
  if (!options.dimensions.empty() && !options.measures())
    misuse("--dim goes with --bench or --profile");
  return options;
}

} // namespace atlas::run
