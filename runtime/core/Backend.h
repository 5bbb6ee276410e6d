//===- Backend.h - What a kind of device provides ---------------*- C++ -*-===//
//
// A Program is one variant of an artifact, loaded on one device: the device's
// half of a Model. An Executor is an ordered queue of work on that device: the
// device's half of a Context. Everything else, from checking shapes to staging
// host buffers, is written once above them.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_CORE_BACKEND_H
#define ATLAS_RUNTIME_CORE_BACKEND_H

#include "runtime/core/BoundPlan.h"

namespace atlas::rt {

/// Every buffer that a kernel sees starts on a multiple of this.
inline constexpr size_t BufferAlignment = 16;

/// Work may still be going on when a call returns, until synchronize().
class Executor {
public:
  /// Waits for the queue, and frees whatever is still allocated.
  virtual ~Executor() = default;

  /// Memory on a 256-byte boundary.
  virtual Result<Address> allocate(size_t bytes) = 0;
  /// Waits for the queue first.
  virtual Status deallocate(Address address) = 0;

  virtual Status upload(Address to, const void *from, size_t bytes) = 0;
  virtual Status download(void *to, Address from, size_t bytes) = 0;
  virtual Status copy(Address to, Address from, size_t bytes) = 0;
  virtual Status zero(Address to, size_t bytes) = 0;

  virtual Status enqueue(const BoundPlan &plan, const Addresses &addresses) = 0;
  virtual Status synchronize() = 0;

  /// The mean time of back-to-back runs, in microseconds.
  virtual Result<double> time(const BoundPlan &plan, const Addresses &addresses,
                              size_t runs) = 0;

  /// Whether kernels can use host memory in place.
  virtual bool sharesHostMemory() const = 0;
  virtual void *nativeStream() const = 0;
};

/// A device's nominal rates a second; 0 where they are unknown.
struct PeakRates {
  double flops = 0;
  double bytes = 0;
};

class Program {
public:
  struct Description {
    /// "cpu" or "cuda:N".
    std::string device;
    std::string deviceName;
    const fb::VariantT *variant = nullptr;
    bool jit = false;
  };

  virtual ~Program() = default;

  virtual const Description &describe() const = 0;
  virtual PeakRates peakRates(fb::ElementType tensorCoreType) const = 0;

  /// The program must outlive the executor.
  virtual Result<std::unique_ptr<Executor>> createExecutor() const = 0;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CORE_BACKEND_H
