//===- Backend.h - What a kind of device provides ---------------*- C++ -*-===//
//
// A Program is one variant of an artifact, loaded on one device: the device's
// half of a Model. An Executor is an ordered queue of work on that device: the
// device's half of a Context. Everything else, from checking shapes to
// recovering from a shortage of memory, is written once above them.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_CORE_BACKEND_H
#define ATLAS_RUNTIME_CORE_BACKEND_H

#include "runtime/core/BoundPlan.h"

namespace atlas::rt {

/// Every buffer that a kernel sees starts on a multiple of this.
inline constexpr size_t bufferAlignment = 16;

inline Address addressOf(const void *data) {
  return reinterpret_cast<Address>(data);
}

inline std::byte *pointerTo(Address address) {
  return reinterpret_cast<std::byte *>(address);
}

/// The copies that bring one run's host buffers to the device and back.
struct Transfers {
  struct Copy {
    Address host;
    Address device;
    size_t bytes;
  };

  std::vector<Copy> inputs;
  std::vector<Copy> outputs;
  /// Whether another run may be enqueued before this one is waited for.
  bool pipelined = false;
};

/// Work may still be going on when a call returns, until synchronize().
class Executor {
public:
  /// How many runs with host buffers may be in flight at once. Each has a lane:
  /// its own set of staging buffers.
  static constexpr size_t laneCount = 2;

  struct GraphCounts {
    uint64_t built = 0;
    uint64_t updated = 0;
  };

  /// A stream's part in a CUDA graph that the caller is capturing.
  struct Capture {
    uint64_t id = 0;
    /// Null if there is no capture.
    const void *stream = nullptr;

    explicit operator bool() const { return stream; }
    bool operator==(const Capture &) const = default;
  };

  /// Waits for the queue.
  virtual ~Executor() = default;

  virtual Status upload(Address to, const void *from, size_t bytes) = 0;
  virtual Status download(void *to, Address from, size_t bytes) = 0;
  virtual Status copy(Address to, Address from, size_t bytes) = 0;
  virtual Status zero(Address to, size_t bytes) = 0;

  virtual Status enqueue(const BoundPlan &plan, const Addresses &addresses) = 0;
  virtual Status synchronize() = 0;

  /// Notes the end of the work so far, and waits for the last such point.
  virtual Status mark() { return {}; }
  virtual Status awaitMark() { return synchronize(); }

  /// Waits for the device's share of the work so far. Unlike the other methods,
  /// any thread may call it.
  virtual Status drain() const { return {}; }

  /// Waits after a failure, whose own status is the one to report.
  void abandon() noexcept {
    (void)catchExceptions([&] { return synchronize(); });
  }

  /// Whether kernels can use host memory in place.
  virtual bool sharesHostMemory() const = 0;

  // A run with host buffers calls these three in order, around its steps. The
  // device's side of its copies must be memory that belongs to its lane.
  virtual Result<size_t> takeLane() { return 0; }
  virtual Status stageIn(const Transfers &transfers);
  virtual Status stageOut(const Transfers &transfers);

  /// The mean time of back-to-back runs, in microseconds.
  virtual Result<double> time(const BoundPlan &plan, const Addresses &addresses,
                              size_t runs) = 0;

  /// Runs the steps one by one, and waits. Gives the microseconds from the
  /// call to the first step's start, and then to each step's end.
  virtual Result<std::vector<double>> timeSteps(const BoundPlan &plan,
                                                const Addresses &addresses) = 0;

  /// As enqueue(), and adds the run's time to timedSeconds(), which waits.
  virtual Status enqueueTimed(const BoundPlan &plan,
                              const Addresses &addresses) = 0;
  virtual Result<double> timedSeconds() = 0;

  /// Only the CPU has threads. 0 is as many as the process may use.
  virtual Status setThreads(size_t count) { return {}; }

  /// Frees the host memory that it keeps for copies, or for kernels' scratch.
  virtual void dropStaging() {}

  // Only a GPU has streams, graphs and pinned buffers.
  virtual void *nativeStream() const { return nullptr; }
  virtual Status setNativeStream(void *stream) { return {}; }
  /// The capture that records the queue's work now, in place of running it.
  virtual Result<Capture> capture() { return Capture(); }
  /// Keeps `resources` for as long as that capture's graph can run.
  virtual Status retainInCapture(std::shared_ptr<const void> resources) {
    return {};
  }
  virtual Status setCachedGraphs(size_t count) { return {}; }
  virtual Status dropGraphs() { return {}; }
  /// Memory is about to be freed, so no graph may run again as it is.
  virtual Status outdateGraphs() { return dropGraphs(); }
  virtual GraphCounts graphCounts() const { return {}; }

  /// Only a group of devices has members, which do its work.
  virtual void addMembers(atlas_counters &totals) const {}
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
    atlas_device_profile profile{};
    /// On a GPU, those that it holds; on the CPU, all that the artifact has.
    size_t weightBytes = 0;
  };

  virtual ~Program() = default;

  virtual const Description &describe() const = 0;
  virtual PeakRates peakRates(fb::ElementType tensorCoreType) const = 0;

  virtual MemoryPool &devicePool() const = 0;
  /// Of host memory that the device can copy directly.
  virtual MemoryPool &pinnedPool() const = 0;

  /// Fails unless kernels can use the device memory at `address`.
  virtual Status checkReach(Address address) const { return {}; }

  /// Whether a child of fork can run it. The state of CUDA, NCCL and MPI is not
  /// inherited.
  virtual bool survivesFork() const { return false; }

  /// The program must outlive the executor.
  virtual Result<std::unique_ptr<Executor>> createExecutor() const = 0;
};

inline Status Executor::stageIn(const Transfers &transfers) {
  for (auto [host, device, bytes] : transfers.inputs)
    ATLAS_TRY(upload(device, pointerTo(host), bytes));
  return {};
}

inline Status Executor::stageOut(const Transfers &transfers) {
  for (auto [host, device, bytes] : transfers.outputs)
    ATLAS_TRY(download(pointerTo(host), device, bytes));
  return {};
}

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CORE_BACKEND_H
