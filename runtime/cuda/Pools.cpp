//===- Pools.cpp - A card's memory, and host memory pinned for it ---------===//

#include "runtime/cuda/Pools.h"

#include "runtime/cuda/Gpu.h"

namespace atlas::rt {
namespace {

class GpuSource : public MemoryPool::Source {
public:
  template <typename Kind>
  static MemoryPool::MakeSource maker(int ordinal) {
    return [ordinal]() -> Result<std::unique_ptr<MemoryPool::Source>> {
      auto source = std::make_unique<Kind>();
      ATLAS_TRY(source->gpu.open(ordinal));
      return source;
    };
  }

protected:
  Gpu gpu;
};

class DeviceSource final : public GpuSource {
  Result<Address> obtain(size_t bytes) override {
    Gpu::Scope scope(gpu);
    ATLAS_TRY(scope.status());
    CUdeviceptr address = 0;
    ATLAS_TRY(ATLAS_CUDA(cuMemAlloc, &address, bytes)
                  .within("cannot allocate ", bytes, " bytes on the GPU"));
    return address;
  }

  void giveBack(Address address) override {
    auto scope = Gpu::Scope::forRelease(gpu);
    Driver::get().cuMemFree(address);
  }
};

class PinnedSource final : public GpuSource {
  Result<Address> obtain(size_t bytes) override {
    Gpu::Scope scope(gpu);
    ATLAS_TRY(scope.status());
    void *memory = nullptr;
    ATLAS_TRY(ATLAS_CUDA(cuMemHostAlloc, &memory, bytes, 0)
                  .within("cannot pin ", bytes, " bytes of host memory"));
    return addressOf(memory);
  }

  void giveBack(Address address) override {
    auto scope = Gpu::Scope::forRelease(gpu);
    Driver::get().cuMemFreeHost(pointerTo(address));
  }
};

} // namespace

Result<GpuPools> GpuPools::open(int ordinal,
                                const atlas_device_profile &profile) {
  DeviceName name{ordinal};
  GpuPools pools;
  ATLAS_ASSIGN(pools.device,
               MemoryPool::open(name.text(), profile.idle_pool_bytes,
                                GpuSource::maker<DeviceSource>(ordinal)));
  ATLAS_ASSIGN(pools.pinned,
               MemoryPool::open(name.pinnedPoolName(), profile.staging_bytes,
                                GpuSource::maker<PinnedSource>(ordinal)));
  return pools;
}

} // namespace atlas::rt
