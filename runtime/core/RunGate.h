//===- RunGate.h - Keeps runs and swaps apart -------------------*- C++ -*-===//
//
// Any number of runs may be inside the gate, or else one swap. A swap that is
// waiting holds new runs back, so it cannot starve. A run may still be going on
// when it leaves, so a swap also waits for every queue that has joined.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_CORE_RUNGATE_H
#define ATLAS_RUNTIME_CORE_RUNGATE_H

#include "runtime/core/Backend.h"

#include <shared_mutex>

namespace atlas::rt {

class RunGate {
public:
  using Pass = std::shared_lock<std::shared_mutex>;

  /// Keeps a queue among those that swaps wait for.
  class Membership {
  public:
    /// `gate` may be null.
    Membership(RunGate *gate, const Executor &queue);
    Membership(const Membership &) = delete;
    ~Membership();

  private:
    RunGate *gate;
    const Executor &queue;
  };

  RunGate() = default;
  RunGate(const RunGate &) = delete;
  ~RunGate();

  /// A thread must not hold two passes of one gate.
  Pass admitRun();
  /// Calls `swap` while no run is in flight.
  Status whileClosed(const std::function<Status()> &swap);

private:
  struct Locks {
    std::mutex turnstile;
    std::shared_mutex inside;
    std::mutex listing;
    std::vector<const Executor *> queues;
    ProcessTag origin;
  };

  /// A child of fork gets new ones. Its queues are the CPU's, which are never
  /// busy outside the gate.
  Locks &locks();

  std::atomic<Locks *> current = new Locks;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CORE_RUNGATE_H
