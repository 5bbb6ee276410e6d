//===- Gpu.h - One card and its primary context -----------------*- C++ -*-===//
//
// The primary context is the one that CUDA's own runtime uses, so PyTorch and
// the like can share memory and streams with ATLAS in one process.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_CUDA_GPU_H
#define ATLAS_RUNTIME_CUDA_GPU_H

#include "runtime/core/Backend.h"
#include "runtime/cuda/Driver.h"

namespace atlas::rt {

struct GpuProperties {
  std::string name;
  /// 90 for 9.0.
  int capability = 0;
  int multiprocessors = 0;
  /// The opt-in limit of a block's shared memory.
  int sharedBytes = 0;
  size_t memoryBytes = 0;
  int clockKilohertz = 0;
  int memoryKilohertz = 0;
  int memoryBusBits = 0;

  /// Dense rates at the highest clock.
  PeakRates peakRates(fb::ElementType tensorCoreType) const;
};

class Gpu {
public:
  Gpu() = default;
  Gpu(const Gpu &) = delete;
  ~Gpu();

  /// Reads the card's properties, which takes no context.
  Status identify(int ordinal);
  /// That, and starts its context.
  Status open(int ordinal);

  /// Fails unless the card's kernels can use the memory at `address`.
  Status checkReach(Address address) const;

  const GpuProperties &properties() const { return facts; }
  CUcontext context() const { return primary; }

  /// Makes the context current for this thread, and then restores the caller's.
  /// Meanwhile the thread's capture mode is relaxed, so that allocating and
  /// waiting don't invalidate a CUDA graph that the caller is capturing.
  class Scope {
  public:
    /// For a destructor, which cannot report a failure, and so tries twice.
    static Scope forRelease(const Gpu &gpu) { return Scope(gpu, 2); }

    explicit Scope(const Gpu &gpu, int attempts = 1);
    Scope(const Scope &) = delete;
    ~Scope();

    Status status() const {
      return Driver::get().check(pushed, "cuCtxPushCurrent");
    }

  private:
    CUresult pushed = CUDA_ERROR_INVALID_CONTEXT;
    CUstreamCaptureMode otherMode = CU_STREAM_CAPTURE_MODE_RELAXED;
  };

private:
  Status readProperties();

  int index = 0;
  CUdevice device = 0;
  CUcontext primary = nullptr;
  GpuProperties facts;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CUDA_GPU_H
