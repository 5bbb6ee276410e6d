//===- Compiler.cpp - Runs atlas-compile, and caches its answers ----------===//

#include "plugins/onnxruntime/Compiler.h"

#include "runtime/support/Hash.h"
#include "runtime/support/System.h"

#include <nlohmann/json.hpp>

#include <filesystem>
#include <fstream>
#include <sstream>
#include <sys/stat.h>

namespace fs = std::filesystem;

namespace atlas::ort {

//===----------------------------------------------------------------------===//
// The installation and the machine
//===----------------------------------------------------------------------===//

/// Found on loading, before the host can change its working folder.
static const fs::path libraryFolder = [] {
  std::error_code ignored;
  return fs::canonical(rt::SharedLibrary::folderOf(&libraryFolder), ignored);
}();

static std::string findCompiler() {
  // The first is as in a wheel, a bundle and a build tree.
  for (const char *folder : {"../bin", ATLAS_LIB_TO_BIN})
    if (fs::path path = libraryFolder / folder / "atlas-compile";
        fs::exists(path))
      return path.lexically_normal();
  fail(ORT_NO_SUCHFILE, "there is no bin/atlas-compile beside ",
       libraryFolder.string(), ", which holds the plugin\n",
       "  note: register the plugin where it was installed, not a copy");
}

static std::string identifyFile(const fs::path &path) {
  struct stat file{};
  stat(path.c_str(), &file);
  return concat(path.string(), " ", file.st_size, " ", file.st_mtim.tv_sec, ".",
                file.st_mtim.tv_nsec, "\n");
}

/// What `--target cpu_native` or `cuda_native` depends on.
static std::string identifyDevice(const std::string &device) {
  if (device != "cpu") {
    atlas_device_properties card = runtime::Device(device).properties();
    return concat(card.name, " ", card.capability, " ",
                  rt::environment("ATLAS_NVRTC"));
  }
  std::ifstream processors("/proc/cpuinfo");
  std::string line;
  while (std::getline(processors, line) && !line.starts_with("flags")) {
  }
  return line + rt::environment("ATLAS_HIDE_CPU_FEATURES");
}

//===----------------------------------------------------------------------===//
// Reports
//===----------------------------------------------------------------------===//

static std::string_view trimmed(std::string_view text) {
  return text.substr(0, text.find_last_not_of('\n') + 1);
}

/// What follows the first `prefix` in `text`, or else all of it.
static std::string after(std::string_view text, std::string_view prefix) {
  size_t start = text.find(prefix);
  return std::string(start == std::string_view::npos
                         ? text
                         : text.substr(start + prefix.size()));
}

/// Takes what `atlas-compile --json` prints.
static std::optional<Refusal> parseReport(std::string_view text) {
  nlohmann::json report = nlohmann::json::parse(text);
  if (!report.contains("error"))
    return std::nullopt;
  const nlohmann::json &needs = report.at("needs");
  Refusal refusal{after(report.at("error").get<std::string>(), ": error: "),
                  report.at("node"),
                  {{}, needs.at("shapes"), needs.at("bind")}};
  for (const nlohmann::json &extent : needs.at("dims"))
    refusal.needs.extents.push_back(
        {extent.at("name"), extent.at("input"), extent.at("axis")});
  return refusal;
}

/// The refusal, if the compiler ended without a report.
static std::optional<Refusal> findCrash(const Printed &printed) {
  if (nlohmann::json::accept(printed.output))
    return std::nullopt;
  return Refusal{
      printed.errors.empty()
          ? "the compiler ended on a signal; memory may have run out"
          : concat("the compiler failed: ", trimmed(printed.errors))};
}

//===----------------------------------------------------------------------===//
// Compiler
//===----------------------------------------------------------------------===//

Compiler::Compiler(const Options &options)
    : options(options), program(findCompiler()),
      compilerIdentity(identifyFile(program) +
                       identifyFile(libraryFolder / "libatlas_compiler.so")),
      deviceIdentity(identifyDevice(options.device)),
      cache(options.cacheFolder, ".atlas-partition") {}

std::set<std::string> Compiler::operators() const {
  Printed printed =
      runProcess({program, "--operators", "--precision=" + options.precision});
  if (printed.output.empty())
    fail(ORT_INVALID_ARGUMENT, trimmed(printed.errors));
  std::istringstream names(printed.output);
  return {std::istream_iterator<std::string>(names), {}};
}

std::string Compiler::keyOf(const OnnxModel &model,
                            std::string_view purpose) const {
  return rt::digest(std::array<std::string_view, 3>{compilerIdentity,
                                                    model.digest(), purpose});
}

void Compiler::store(const std::string &key, rt::Bytes answer) const {
  if (options.cacheFolder.empty())
    return;
  // The entries hold the model's weights, so a new folder is the user's alone.
  std::error_code ignored;
  fs::create_directories(fs::path(options.cacheFolder).parent_path(), ignored);
  mkdir(options.cacheFolder.c_str(), S_IRWXU);
  cache.store(
      key, {reinterpret_cast<const uint8_t *>(answer.data()), answer.size()});
  cache.trim(options.cacheBytes);
}

Printed Compiler::run(const OnnxModel &model, std::vector<std::string> words,
                      std::vector<const MemoryFile *> files) const {
  MemoryFile proto, weights;
  proto.append(model.proto);
  for (const auto &weight : model.weights)
    weights.append(weight.second->bytes);
  words.insert(words.begin(),
               {program, proto.path(), "--external-data=" + weights.path(),
                "--name=partition", "--json", "--quiet"});
  files.insert(files.end(), {&proto, &weights});
  return runProcess(std::move(words), files);
}

std::optional<Refusal> Compiler::check(const OnnxModel &model) const {
  std::string key = keyOf(model, "check");
  if (auto report = cache.find(key))
    return parseReport(rt::asText(std::as_bytes(std::span(*report))));
  Printed printed = run(model, {"--check", "--target=cpu"}, {});
  if (std::optional<Refusal> crash = findCrash(printed))
    return crash;
  // One that names no node may be the machine's fault, as a shortage is.
  std::optional<Refusal> refusal = parseReport(printed.output);
  if (!refusal || !refusal->node.empty() || !refusal->needs.empty())
    store(key, rt::asBytes(printed.output));
  return refusal;
}

std::variant<runtime::Model, Refusal>
Compiler::load(const OnnxModel &model,
               const std::function<void()> &onMiss) const {
  std::string key =
      keyOf(model, concat(options.precision, " ", deviceIdentity));
  if (auto artifact = cache.find(key))
    return runtime::Model(std::as_bytes(std::span(*artifact)), options.device);

  onMiss();
  MemoryFile output;
  std::vector<std::string> flags{"-o=" + output.path(),
                                 "--precision=" + options.precision};
  if (options.device == "cpu")
    flags.emplace_back("--target=cpu_native");
  else
    flags.insert(flags.end(),
                 {"--target=cuda_native", "--device=" + options.device});
  Printed printed = run(model, std::move(flags), {&output});
  if (std::optional<Refusal> crash = findCrash(printed))
    return *crash;
  if (std::optional<Refusal> refusal = parseReport(printed.output))
    return *refusal;
  store(key, output.read().bytes());
  return runtime::Model(output.path(), options.device);
}

} // namespace atlas::ort
