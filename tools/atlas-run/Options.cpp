//===- Options.cpp - atlas-run's command line -----------------------------===//

#include "Options.h"
#include "runtime/arrays/Failure.h"

#include <charconv>

namespace atlas::run {

const char helpText[] = R"(usage: atlas-run MODEL.atlas [options]

Runs a compiled model.

  --device auto|cpu|cuda[:N]  where to run; auto (the default) prefers a GPU
  --input [NAME=]FILE         a .npy or ONNX .pb file; unnamed ones go in the
                              model's order
  --output-dir DIR            write output_0.npy, output_1.npy... there
  --bench                     time a run, with its tensors on the device
  --profile                   time each kernel
  --json                      print --bench and --profile as JSON
  --dim NAME=N                size the random inputs that --bench and --profile
                              use where no file is given
  --help, --version

Exits 0 on success, 1 on bad input or failure, and 2 on wrong usage.
)";

namespace {

template <typename... Parts>
[[noreturn]] void misuse(const Parts &...message) {
  throw UsageError(concat(message...));
}

template <typename Integer>
std::optional<Integer> parseCount(std::string_view text) {
  Integer value = 0;
  const char *last = text.data() + text.size();
  auto [end, error] = std::from_chars(text.data(), last, value);
  if (error != std::errc() || end != last || value < 0)
    return std::nullopt;
  return value;
}

void setDevice(Options &options, const std::string &value) {
  if (value != "auto" && value != "cpu" && value != "cuda" &&
      !(value.starts_with("cuda:") && parseCount<int>(value.substr(5))))
    misuse("--device takes auto, cpu, cuda or cuda:N, not '", value, "'");
  options.device = value;
}

void addDimension(Options &options, const std::string &value) {
  size_t equals = value.rfind('=');
  auto extent = parseCount<int64_t>(value.substr(equals + 1));
  if (equals == std::string::npos || equals == 0 || !extent)
    misuse("--dim takes NAME=N, not '", value, "'");
  if (!options.dimensions.emplace(value.substr(0, equals), *extent).second)
    misuse("--dim sets '", value.substr(0, equals), "' twice");
}

const std::map<std::string_view, bool Options::*> switches = {
    {"--bench", &Options::bench}, {"--profile", &Options::profile},
    {"--json", &Options::json},   {"--help", &Options::help},
    {"-h", &Options::help},       {"--version", &Options::version}};

using Setter = void (*)(Options &, const std::string &);

const std::map<std::string_view, Setter> setters = {
    {"--device", setDevice},
    {"--dim", addDimension},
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

} // namespace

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
  if (options.artifact.empty())
    misuse("no model given");
  if (options.json && !options.measures())
    misuse("--json goes with --bench or --profile");
  if (!options.dimensions.empty() && !options.measures())
    misuse("--dim goes with --bench or --profile");
  return options;
}

} // namespace atlas::run
