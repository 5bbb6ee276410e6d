//===- Options.cpp - atlas-run's command line -----------------------------===//

#include "Options.h"
#include "tools/common/Flags.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <ranges>

namespace atlas::run {

using flags::misuse;

namespace {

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
    misuse("it takes auto, cpu, cuda, cuda:N, a list such as cuda:0,cuda:1, "
           "or ranks[:DEVICE], not '",
           value, "'");
}

void setThreads(Options &options, const std::string &value) {
  options.threads = parseCount<int>(value).value_or(0);
  if (options.threads == 0)
    misuse("it takes a positive number, not '", value, "'");
}

void addDimension(Options &options, const std::string &value) {
  size_t equals = value.rfind('=');
  auto extent = parseCount<int64_t>(value.substr(equals + 1));
  if (equals == std::string::npos || equals == 0 || !extent)
    misuse("it takes NAME=N, not '", value, "'");
  if (!options.dimensions.emplace(value.substr(0, equals), *extent).second)
    misuse("it sets '", value.substr(0, equals), "' twice");
}

/// Bytes, or with K, M or G, powers of 1024.
void setMemoryLimit(Options &options, const std::string &value) {
  size_t unit = std::string_view("KMG").find(value.back()) + 1;
  auto count = parseCount<int64_t>(value.substr(0, value.size() - (unit != 0)));
  if (!count || *count > INT64_MAX >> 10 * unit)
    misuse("it takes a size such as 512M or 6G, not '", value, "'");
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
    misuse("it takes a number of pixels, not '", value, "'");
}

void setTileOverlap(Options &options, const std::string &value) {
  std::optional<double> overlap = parseCount<double>(value);
  if (!overlap || !(*overlap < 1))
    misuse("it takes a number from 0 to below 1, not '", value, "'");
  tilingOf(options).overlap = *overlap;
}

void setTileWindow(Options &options, const std::string &value) {
  const std::map<std::string, atlas_window> windows = {
      {"hann", ATLAS_HANN_WINDOW},
      {"linear", ATLAS_LINEAR_WINDOW},
      {"none", ATLAS_NO_WINDOW}};
  if (!windows.contains(value))
    misuse("it takes hann, linear or none, not '", value, "'");
  tilingOf(options).window = windows.at(value);
}

void setTileLayout(Options &options, const std::string &value) {
  if (value != "nchw" && value != "nhwc")
    misuse("it takes nchw or nhwc, not '", value, "'");
  tilingOf(options).channels_last = value == "nhwc";
}

/// Its actions refer to `options`.
std::vector<flags::Flag> flagTable(Options &options) {
  using flags::append, flags::enable, flags::store;
  auto call = [&](auto setter) {
    return std::bind_front(setter, std::ref(options));
  };
  return {
      {"--device", "DEVICE",
       "auto (the default, which prefers a GPU), cpu or cuda[:N].\nSeveral: "
       "cuda:0,cuda:1, or ranks[:DEVICE] under\nmpirun or torchrun",
       call(setDevice)},
      {"--input", "[NAME=]FILE",
       "a .npy or ONNX .pb file; unnamed ones go in the\nmodel's order",
       append(options.inputs)},
      {"--weights", "FILE", "replace parameters by a .safetensors file's",
       append(options.weights)},
      {"--output-dir", "DIR", "write output_0.npy, output_1.npy... there",
       store(options.outputDir)},
      {"--threads", "N",
       "use N threads on the CPU (default: all that the\naffinity mask and the "
       "CPU quota allow)",
       call(setThreads)},
      {"--bench", "", "time a run, with its tensors on the device",
       enable(options.bench)},
      {"--profile", "", "time each kernel", enable(options.profile)},
      {"--json", "", "print --bench, --profile or --devices as JSON",
       enable(options.json)},
      {"--dim", "NAME=N",
       "size the random inputs that --bench and --profile\nuse where no file "
       "is given",
       call(addDimension)},
      {"--trace", "FILE", "write a run's timeline, for Perfetto",
       store(options.trace)},
      {"--memory-limit", "SIZE",
       "use at most that much of the device: 512M, 6G...",
       call(setMemoryLimit)},
      {"--devices", "", "list the devices, and the profile of each",
       enable(options.devices)},
      {"--tiled", "",
       "run on overlapping tiles of an image that is too\nlarge for the model "
       "or the device, and blend them",
       enable(options.tiled)},
      {"--allow-tiling", "", "do so only if the device runs out of memory",
       enable(options.allowTiling)},
      {"--tile-size", "N", "default: the model's own size, or else 512",
       call(setTileSize)},
      {"--tile-overlap", "F",
       "the share of a tile that is shared; default 0.125",
       call(setTileOverlap)},
      {"--tile-window", "W", "hann (the default), linear or none",
       call(setTileWindow)},
      {"--tile-layout", "L", "nchw (the default) or nhwc", call(setTileLayout)},
      {"--version", "", "print the version", enable(options.version)},
      {"--help", "", "print this text", enable(options.help)},
  };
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

std::string Options::helpText() {
  Options unused;
  return "usage: atlas-run MODEL.atlas [flags]\n"
         "       atlas-run --devices [--json]\n\n" +
         flags::describe(flagTable(unused)) +
         "\nExits 0 on success, 1 on bad input or failure, and 2 on wrong "
         "usage.\n";
}

Options Options::parse(std::span<const char *const> words) {
  Options options;
  std::vector<std::string> files = flags::parse(words, flagTable(options));
  if (files.size() > 1)
    misuse("unexpected argument '", files[1], "'; inputs go after --input");
  if (!files.empty())
    options.artifact = files.front();
  if (options.help || options.version)
    return options;
  if (options.devices) {
    if (!options.artifact.empty())
      misuse("it takes no model");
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
