//===- Device.h - Devices, and the defaults that suit them ------*- C++ -*-===//

#ifndef ATLAS_RUNTIME_CORE_DEVICE_H
#define ATLAS_RUNTIME_CORE_DEVICE_H

#include "atlas/runtime.h"
#include "runtime/support/Status.h"

namespace atlas::rt {

struct DeviceName {
  /// "cpu", "cuda" or "cuda:N".
  static Result<DeviceName> parse(std::string_view text);

  /// "cpu" or "cuda:N", which also names the device's pool.
  std::string text() const { return gpu ? concat("cuda:", *gpu) : "cpu"; }
  std::string pinnedPoolName() const { return text() + " pinned"; }

  /// The card's ordinal; none for the CPU.
  std::optional<int> gpu;
};

Result<atlas_device_properties> queryProperties(DeviceName device);
Result<atlas_device_profile> queryProfile(DeviceName device);

atlas_device_profile cpuProfile();
atlas_device_profile gpuProfile(int capability, size_t memoryBytes);

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CORE_DEVICE_H
