//===- ThreadPool.h - Runs a kernel's tasks on every core -------*- C++ -*-===//
//
// Each thread starts on its own share of the tasks, the same share every time,
// so that it finds its data in its own cache. It takes ever smaller ranges from
// the share, and then from the others' shares. The caller works too, and never
// waits for a thread that has not arrived: a busy machine only makes it do more
// of the work itself. Idle workers spin for a moment, and then sleep.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_CPU_THREADPOOL_H
#define ATLAS_RUNTIME_CPU_THREADPOOL_H

#include "runtime/support/Fork.h"
#include "runtime/support/Status.h"

#include <atomic>
#include <cstdint>
#include <memory>
#include <thread>
#include <vector>

namespace atlas::rt {

class ThreadPool {
public:
  class Job {
  public:
    /// Runs the tasks [begin, end). `thread` is less than the pool's size, and
    /// calls that overlap in time never share it.
    virtual void run(int64_t begin, int64_t end, unsigned thread) noexcept = 0;

  protected:
    ~Job() = default;
  };

  /// The pool of that size for the caller's affinity mask, which lasts while it
  /// has users. For 0, the size is ATLAS_NUM_THREADS or availableProcessors().
  static Result<std::shared_ptr<ThreadPool>> shared(size_t size);

  /// `size` counts the caller.
  explicit ThreadPool(unsigned size);
  ~ThreadPool();

  unsigned size() const { return shares.size(); }
  /// Whether a fork has left the workers behind. The pool is then of no use.
  bool isOrphaned() const { return origin.isInherited(); }

  /// Returns once the tasks [0, count) are done. A caller that finds the pool
  /// busy runs them alone.
  void run(Job &job, int64_t count);

private:
  static constexpr size_t cacheLinePair = 128;

  struct alignas(cacheLinePair) Share {
    std::atomic<int64_t> next;
    int64_t end = 0;
  };

  void serve(unsigned thread);
  void work(Job &job, unsigned thread);

  std::vector<Share> shares;
  std::vector<std::thread> workers;
  std::atomic<bool> stopping;
  ProcessTag origin;

  /// Changes on each new job, and on shutdown. Workers wait on it.
  alignas(cacheLinePair) std::atomic<uint32_t> epoch;
  std::atomic<Job *> current;
  /// Workers that may be using `current`.
  alignas(cacheLinePair) std::atomic<unsigned> active;
  alignas(cacheLinePair) std::atomic_flag busy;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CPU_THREADPOOL_H
