//===- Device.cpp - Reads the files of devices/ ---------------------------===//

#include "lib/Device/Device.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/JSON.h"

#include <array>

using namespace llvm;

namespace atlas {

template <typename T>
using Entry = std::pair<StringLiteral, T Device::*>;

static constexpr auto features = std::to_array<Entry<bool>>({
    {"f16_mma", &Device::hasF16Mma},
    {"bf16_mma", &Device::hasBf16Mma},
    {"tf32_mma", &Device::hasTf32Mma},
    {"int8_mma", &Device::hasInt8Mma},
    {"async_copy", &Device::hasAsyncCopy},
    {"bulk_prefetch", &Device::hasBulkPrefetch},
    {"tma", &Device::hasTma},
    {"wgmma", &Device::hasWgmma},
    {"dependent_launch", &Device::hasDependentLaunch},
    {"fma", &Device::hasFma},
    {"vnni", &Device::hasVnni},
});

static constexpr auto limits = std::to_array<Entry<int64_t>>({
    {"multiprocessors", &Device::multiprocessors},
    {"block_shared_bytes", &Device::blockSharedBytes},
    {"multiprocessor_shared_bytes", &Device::multiprocessorSharedBytes},
    {"reserved_shared_bytes", &Device::reservedSharedBytes},
    {"max_cluster_size", &Device::maxClusterSize},
    {"l2_bytes", &Device::l2Bytes},
    {"vector_bits", &Device::vectorBits},
    {"vector_registers", &Device::vectorRegisters},
});

static constexpr auto costs = std::to_array<Entry<double>>({
    {"clock_hz", &Device::clockHz},
    {"bytes_per_second", &Device::bytesPerSecond},
    {"l2_bytes_per_second", &Device::l2BytesPerSecond},
    {"link_bytes_per_second", &Device::linkBytesPerSecond},
    {"tensor_flops_per_second", &Device::tensorFlopsPerSecond},
    {"scalar_flops_per_second", &Device::scalarFlopsPerSecond},
    {"memory_latency_seconds", &Device::memoryLatencySeconds},
    {"launch_seconds", &Device::plainLaunchSeconds},
    {"cluster_launch_seconds", &Device::clusterLaunchSeconds},
});

/// Sets the member that `table` lists under `name`.
template <typename T, size_t Count>
static Error assign(Device &device, const std::array<Entry<T>, Count> &table,
                    StringRef name, T value) {
  for (auto [known, member] : table)
    if (known == name) {
      device.*member = value;
      return Error::success();
    }
  return createStringError("unknown field '" + name + "'");
}

static Error checkSections(const json::Object &root) {
  static constexpr auto sections = std::to_array<StringRef>(
      {"description", "driver_name", "target", "architecture", "capability",
       "processor", "cpu_extensions", "default_for", "features", "limits",
       "measured_costs", "estimated_costs"});
  for (StringRef key : make_first_range(root))
    if (!is_contained(sections, key))
      return createStringError("unknown field '" + key + "'");
  return Error::success();
}

/// Estimates divide by these numbers, and schedules must fit within them.
static Error checkValues(const Device &device) {
  for (auto [name, member] : costs)
    if (bool mayLack = member == &Device::tensorFlopsPerSecond;
        device.*member < 0 || (device.*member == 0 && !mayLack))
      return createStringError("the cost '" + name + "' must be positive");
  std::array needed{&Device::l2Bytes, &Device::blockSharedBytes,
                    &Device::multiprocessorSharedBytes};
  if (device.isCpu())
    needed = {&Device::l2Bytes, &Device::vectorBits, &Device::vectorRegisters};
  for (auto [name, member] : limits)
    if (device.*member < (is_contained(needed, member) ? 1 : 0))
      return createStringError("the limit '" + name + "' must be positive");
  return Error::success();
}

static Expected<Device> parseFile(StringRef name, StringRef text) {
  Expected<json::Value> root = json::parse(text);
  if (!root)
    return root.takeError();
  Device device{.name = name.str()};
  std::string description;
  std::vector<std::string> featureNames;
  std::map<std::string, int64_t> limitValues;
  std::map<std::string, double> costValues, estimated;
  json::Path::Root where;
  json::ObjectMapper file(*root, where);
  if (!file || !file.map("description", description) ||
      !file.mapOptional("driver_name", device.driverName) ||
      !file.map("target", device.target) ||
      !file.mapOptional("architecture", device.architecture) ||
      !file.mapOptional("capability", device.capability) ||
      !file.mapOptional("processor", device.processor) ||
      !file.mapOptional("cpu_extensions", device.cpuExtensions) ||
      !file.mapOptional("default_for", device.defaultFor) ||
      !file.map("features", featureNames) || !file.map("limits", limitValues) ||
      !file.map("measured_costs", costValues) ||
      !file.map("estimated_costs", estimated))
    return where.getError();
  if (Error error = checkSections(*root->getAsObject()))
    return error;

  costValues.merge(estimated);
  if (!estimated.empty())
    return createStringError("'" + estimated.begin()->first +
                             "' is both measured and estimated");
  for (const std::string &feature : featureNames)
    if (Error error = assign(device, features, feature, true))
      return error;
  for (const auto &[limit, value] : limitValues)
    if (Error error = assign(device, limits, limit, value))
      return error;
  for (const auto &[cost, value] : costValues)
    if (Error error = assign(device, costs, cost, value))
      return error;
  for (StringRef cost : make_first_range(costs))
    if (!costValues.contains(cost.str()))
      return createStringError("the cost '" + cost + "' is missing");
  if (!device.isCpu() && limitValues["multiprocessors"] < 1)
    return createStringError("the limit 'multiprocessors' must be positive");
  if (Error error = checkValues(device))
    return error;
  return device;
}

Expected<Device> Device::parse(StringRef name, StringRef text) {
  Expected<Device> device = parseFile(name, text);
  if (!device)
    return createStringError("devices/" + name +
                             ".json: " + toString(device.takeError()));
  return device;
}

static std::vector<Device> readEmbeddedFiles() {
  static constexpr auto files = std::to_array<std::pair<StringRef, StringRef>>({
#include "Devices.inc"
  });
  std::vector<Device> devices;
  for (auto [file, text] : files)
    devices.push_back(
        ExitOnError()(Device::parse(file.rsplit('.').first, text)));
  auto rank = [](const Device &device) {
    return std::tuple(-device.vectorBits, !device.hasVnni, device.capability,
                      StringRef(device.target), StringRef(device.name));
  };
  sort(devices,
       [&](const Device &a, const Device &b) { return rank(a) < rank(b); });
  return devices;
}

ArrayRef<Device> Device::all() {
  static const std::vector<Device> devices = readEmbeddedFiles();
  return devices;
}

const Device *Device::lookup(StringRef name) {
  for (const Device &device : all())
    if (device.name == name || is_contained(device.defaultFor, name))
      return &device;
  return nullptr;
}

} // namespace atlas
