//===- Device.cpp - Devices, and the defaults that suit them --------------===//

#include "runtime/core/Device.h"

#include "runtime/cpu/Features.h"
#include "runtime/cuda/Gpu.h"
#include "runtime/support/HostMemory.h"
#include "runtime/support/System.h"

#include <charconv>

namespace atlas::rt {
namespace {

constexpr size_t mib = size_t{1} << 20;
constexpr size_t gib = size_t{1} << 30;
constexpr size_t profileSize = sizeof(atlas_device_profile);

/// The first capability whose tensor cores the compiler uses, and the first
/// whose cores take bf16 and TF32.
constexpr int turing = 75;
constexpr int ampere = 80;

/// A card reports a little less memory than it is sold with.
struct Tier {
  size_t minBytes;
  atlas_device_profile profile;
};

// clang-format off
constexpr atlas_device_profile cpuDefaults =
  //                 name     precision rows tile plans idle       staging
             {profileSize, "cpu",   "fp32",   8,   512, 16,   256 * mib, 0};
constexpr Tier tiers[] = {
  {36 * gib, {profileSize, "40gb",  "fp16",   32,  512, 32,   2 * gib,   256 * mib}},
  {20 * gib, {profileSize, "24gb",  "fp16",   32,  512, 32,   gib,       128 * mib}},
  {10 * gib, {profileSize, "12gb",  "fp16",   16,  512, 16,   256 * mib, 64 * mib}},
  {5 * gib,  {profileSize, "6gb",   "fp16",   8,   512, 16,   128 * mib, 32 * mib}},
  {0,        {profileSize, "small", "fp16",   4,   256, 8,    32 * mib,  16 * mib}}};
// clang-format on

atlas_device_properties named(const std::string &name) {
  atlas_device_properties properties{sizeof properties};
  name.copy(properties.name, sizeof properties.name - 1);
  return properties;
}

atlas_device_properties queryCpu() {
  atlas_device_properties properties = named(cpuName());
  properties.processors = static_cast<int>(availableProcessors());
  HostMemory memory = queryHostMemory();
  properties.total_bytes = memory.total;
  properties.free_bytes = memory.available;
  return properties;
}

Result<atlas_device_properties> queryGpu(int ordinal) {
  Gpu gpu;
  ATLAS_TRY(gpu.open(ordinal));
  const GpuProperties &card = gpu.properties();
  atlas_device_properties properties = named(card.name);
  properties.capability = card.capability;
  properties.processors = card.multiprocessors;
  properties.fp16 = card.capability >= turing;
  properties.bf16 = properties.tf32 = card.capability >= ampere;
  Gpu::Scope scope(gpu);
  ATLAS_TRY(scope.status());
  ATLAS_TRY(ATLAS_CUDA(cuMemGetInfo, &properties.free_bytes,
                       &properties.total_bytes));
  return properties;
}

} // namespace

Result<DeviceName> DeviceName::parse(std::string_view text) {
  constexpr std::string_view prefix = "cuda:";
  if (text == "cpu")
    return DeviceName{};
  if (text == "cuda")
    return DeviceName{0};
  if (text.starts_with(prefix)) {
    int ordinal = 0;
    const char *last = text.data() + text.size();
    auto [end, error] =
        std::from_chars(text.data() + prefix.size(), last, ordinal);
    if (error == std::errc() && end == last && ordinal >= 0)
      return DeviceName{ordinal};
  }
  return failure(Code::InvalidArgument, "unknown device '", text,
                 "'; use cpu, cuda or cuda:N");
}

Result<atlas_device_properties> queryProperties(DeviceName device) {
  return device.gpu ? queryGpu(*device.gpu) : queryCpu();
}

Result<atlas_device_profile> queryProfile(DeviceName device) {
  if (!device.gpu)
    return cpuProfile();
  Gpu gpu;
  ATLAS_TRY(gpu.identify(*device.gpu));
  return gpuProfile(gpu.properties().capability, gpu.properties().memoryBytes);
}

atlas_device_profile cpuProfile() { return cpuDefaults; }

atlas_device_profile gpuProfile(int capability, size_t memoryBytes) {
  const Tier *tier = tiers;
  while (memoryBytes < tier->minBytes)
    ++tier;
  atlas_device_profile profile = tier->profile;
  if (capability < turing)
    profile.precision = cpuDefaults.precision;
  return profile;
}

} // namespace atlas::rt
