//===- LocalGpu.cpp - This machine's GPUs, as targets ---------------------===//

#include "lib/Compiler/LocalGpu.h"

#include "runtime/cuda/Gpu.h"

namespace atlas {

/// 90 for compute capability 9.0.
static rt::Result<int> capabilityOf(int gpu) {
  rt::Gpu card;
  ATLAS_TRY(card.identify(gpu));
  return card.properties().capability;
}

rt::Result<const Device *> localGpuTarget(int gpu) {
  ATLAS_ASSIGN(int capability, capabilityOf(gpu));
  // A cubin also runs on the later cards of its generation.
  for (int known = capability; known >= capability / 10 * 10; --known)
    if (const Device *target = Device::lookup("sm_" + std::to_string(known)))
      return target;
  // The runtime compiles these two for the cards that need it.
  return Device::lookup(capability > 80 ? "sm_80" : "portable");
}

bool runsLocally(const Device &target, int gpu) {
  rt::Result<int> capability = capabilityOf(gpu);
  return !target.isCpu() && capability.ok() &&
         (target.isArchitectureSpecific() ? *capability == target.capability
                                          : *capability >= target.capability);
}

} // namespace atlas
