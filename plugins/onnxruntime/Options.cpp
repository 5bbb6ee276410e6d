//===- Options.cpp - The provider's options -------------------------------===//

#include "plugins/onnxruntime/Options.h"

#include "atlas/runtime.hpp"
#include "runtime/support/DiskCache.h"
#include "runtime/support/System.h"

#include <charconv>
#include <filesystem>

namespace atlas::ort {

/// ONNX Runtime puts it before each of the provider's options.
constexpr std::string_view optionPrefix = "ep.atlasexecutionprovider.";
constexpr uint64_t defaultCacheMib = 8 << 10, maxCacheMib = uint64_t(1) << 40;
constexpr uint64_t maxThreads = 1024;

static uint64_t parseCount(std::string_view what, std::string_view text,
                           uint64_t max) {
  uint64_t count = 0;
  auto [stop, error] =
      std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || stop != text.data() + text.size() || count > max)
    fail(ORT_INVALID_ARGUMENT, what, " must be a number from 0 to ", max,
         ", not '", text, "'");
  return count;
}

static std::string chooseDevice(const std::string &name) {
  if (name != "auto") {
    runtime::Device(name).properties(); // It throws if there is no such device.
    return name == "cuda" ? "cuda:0" : name;
  }
  size_t gpus = 0;
  atlas_status_free(atlas_count_gpus(&gpus));
  return gpus ? "cuda:0" : "cpu";
}

Options Options::read(const OrtSessionOptions &session) {
  OrtKeyValuePairs *entries = nullptr;
  Ort::ThrowOnError(
      Ort::GetApi().GetSessionOptionsConfigEntries(&session, &entries));

  Options options{.device = "auto"};
  if (std::string root = rt::DiskCache::defaultFolder(); !root.empty())
    options.cacheFolder = root + "/partitions";
  for (const auto &[key, value] :
       Ort::KeyValuePairs(entries).GetKeyValuePairs()) {
    if (key == "session.disable_cpu_ep_fallback")
      options.allowsFallback = value != "1";
    if (!key.starts_with(optionPrefix))
      continue;
    std::string name = key.substr(optionPrefix.size());
    if (name == "device")
      options.device = value;
    else if (name == "precision")
      options.precision = value;
    else if (name == "threads")
      options.threads = parseCount("the option 'threads'", value, maxThreads);
    else if (name == "cache_dir")
      options.cacheFolder =
          value == "none" ? "" : std::filesystem::absolute(value).string();
    else
      fail(ORT_INVALID_ARGUMENT, "unknown option '", name,
           "'; there are: device, precision, threads, cache_dir");
  }
  options.device = chooseDevice(options.device);
  // As in ONNX Runtime, whose CPU provider computes 16-bit models in fp32.
  if (options.precision.empty())
    options.precision = options.device == "cpu" ? "fp32" : "tf32";

  const char *variable = "ATLAS_MODEL_CACHE_MIB";
  std::string limit = rt::environment(variable);
  options.cacheBytes =
      (limit.empty() ? defaultCacheMib
                     : parseCount(variable, limit, maxCacheMib))
      << 20;
  return options;
}

} // namespace atlas::ort
