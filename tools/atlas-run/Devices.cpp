//===- Devices.cpp - What this machine can run models on ------------------===//

#include "Devices.h"
#include "Text.h"

#include "atlas/runtime.hpp"
#include "runtime/support/Json.h"

namespace atlas::run {
namespace {

namespace json = rt::json;
using rt::concat;

struct Facts {
  explicit Facts(const runtime::Device &device)
      : name(device.name()), properties(device.properties()),
        profile(device.profile()) {}

  std::string capability() const {
    return concat(properties.capability / 10, ".", properties.capability % 10);
  }

  std::string name;
  atlas_device_properties properties;
  atlas_device_profile profile;
};

std::vector<Facts> findDevices() {
  size_t gpus = 0;
  try {
    gpus = runtime::countGpus();
  } catch (const runtime::Error &error) {
    printNote(error.what());
  }
  std::vector<Facts> devices;
  for (size_t i = 0; i < gpus; ++i) {
    runtime::Device gpu(concat("cuda:", i));
    try {
      devices.emplace_back(gpu);
    } catch (const runtime::Error &error) {
      printNote(concat(gpu.name(), ": ", error.what()));
    }
  }
  devices.emplace_back(runtime::Device("cpu"));
  return devices;
}

std::string boolean(int value) { return value ? "true" : "false"; }

std::string asObject(const Facts &device) {
  const auto &[name, properties, profile] = device;
  return json::object(
      {{"device", json::string(name)},
       {"name", json::string(properties.name)},
       {"capability",
        properties.capability ? json::string(device.capability()) : "null"},
       {"processors", concat(properties.processors)},
       {"free_bytes", concat(properties.free_bytes)},
       {"total_bytes", concat(properties.total_bytes)},
       {"fp16", boolean(properties.fp16)},
       {"bf16", boolean(properties.bf16)},
       {"tf32", boolean(properties.tf32)},
       {"profile",
        json::object({{"name", json::string(profile.name)},
                      {"precision", json::string(profile.precision)},
                      {"batch_rows", concat(profile.batch_rows)},
                      {"tile_size", concat(profile.tile_size)},
                      {"cached_plans", concat(profile.cached_plans)},
                      {"idle_pool_bytes", concat(profile.idle_pool_bytes)},
                      {"staging_bytes", concat(profile.staging_bytes)}})}});
}

std::string asTable(const std::vector<Facts> &devices) {
  constexpr double gib = 1 << 30;
  constexpr const char *row = "%-8s %-10s %16s  %-4s  %-4s  %-7s  %-9s  %s\n";
  std::string table = format(row, "device", "capability", "free GiB", "TF32",
                             "bf16", "profile", "precision", "name");
  for (const Facts &device : devices) {
    const auto &[name, properties, profile] = device;
    std::string memory =
        format("%.1f of %.1f", static_cast<double>(properties.free_bytes) / gib,
               static_cast<double>(properties.total_bytes) / gib);
    table += format(row, name.c_str(),
                    properties.capability ? device.capability().c_str() : "-",
                    memory.c_str(), properties.tf32 ? "yes" : "no",
                    properties.bf16 ? "yes" : "no", profile.name,
                    profile.precision, properties.name);
  }
  return table;
}

} // namespace

std::string describeDevices(bool asJson) {
  std::vector<Facts> devices = findDevices();
  return asJson ? json::array(devices, asObject) + "\n" : asTable(devices);
}

void limitMemory(const std::string &device, size_t bytes) {
  runtime::Device("cpu").setMemoryLimit(bytes);
  // Loading will say what is wrong with a GPU.
  atlas_status_free(atlas_device_set_memory_limit(device.c_str(), bytes));
  // A rank learns which card is its own only as it joins.
  size_t gpus = 0;
  if (device == "cuda")
    atlas_status_free(atlas_count_gpus(&gpus));
  for (size_t gpu = 1; gpu < gpus; ++gpu)
    runtime::Device(concat("cuda:", gpu)).setMemoryLimit(bytes);
}

} // namespace atlas::run
