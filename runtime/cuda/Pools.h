//===- Pools.h - A card's memory, and host memory pinned for it -*- C++ -*-===//

#ifndef ATLAS_RUNTIME_CUDA_POOLS_H
#define ATLAS_RUNTIME_CUDA_POOLS_H

#include "runtime/core/Device.h"
#include "runtime/core/MemoryPool.h"

namespace atlas::rt {

struct GpuPools {
  /// The pools that everything on the card shares.
  static Result<GpuPools> open(int ordinal,
                               const atlas_device_profile &profile);

  std::shared_ptr<MemoryPool> device;
  std::shared_ptr<MemoryPool> pinned;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CUDA_POOLS_H
