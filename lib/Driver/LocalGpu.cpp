//===- LocalGpu.cpp - What `--target cuda` means --------------------------===//

#include "LocalGpu.h"

#include "runtime/cuda/Driver.h"

namespace atlas {

/// 90 for compute capability 9.0; 0 where there is no GPU.
static int localCapability() {
  CUdevice device = 0;
  if (!rt::Driver::load().ok() || !ATLAS_CUDA(cuDeviceGet, &device, 0).ok())
    return 0;
  auto query = [&](CUdevice_attribute attribute) {
    int value = 0;
    rt::Driver::get().cuDeviceGetAttribute(&value, attribute, device);
    return value;
  };
  return query(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
         query(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

llvm::SmallVector<const Target *> localCudaTargets() {
  int capability = localCapability();
  if (capability == 0)
    return {Target::lookup("sm_90"), Target::lookup("sm_80")};
  if (const Target *exact = Target::lookup("sm_" + std::to_string(capability)))
    return {exact};
  // The runtime compiles these two from source for the cards that need it.
  return {Target::lookup(capability > 80 ? "sm_80" : "portable")};
}

bool runsLocally(const Target &target) {
  int capability = target.capability > 0 ? localCapability() : 0;
  return capability > 0 &&
         (target.isHopper() ? capability == target.capability
                            : capability >= target.capability);
}

} // namespace atlas
