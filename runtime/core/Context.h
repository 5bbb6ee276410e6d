//===- Context.h - Runs a model ---------------------------------*- C++ -*-===//
//
// A context turns a caller's tensors into what an Executor takes: a plan bound
// to their dimensions, and the addresses of aligned device buffers. It keeps
// recent plans, and its memory only grows, so that a run like an earlier one
// allocates nothing.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_CORE_CONTEXT_H
#define ATLAS_RUNTIME_CORE_CONTEXT_H

#include "runtime/core/ControlFlow.h"
#include "runtime/core/Meter.h"
#include "runtime/core/Placement.h"
#include "runtime/core/TiedTensors.h"
#include "runtime/support/LruCache.h"

namespace atlas::rt {

struct StepProfile {
  /// Null for a copy.
  const fb::LaunchT *launch = nullptr;
  double microseconds = 0;
  Work work;
};

class Context {
public:
  Context(std::shared_ptr<const Model> model,
          std::unique_ptr<Executor> executor);

  /// Does not wait. If the caller will, the run is not `pipelined`, and spares
  /// itself the events that let copies overlap.
  Status enqueue(const Request &request, bool pipelined);

  Result<atlas_timing> time(const Request &request, size_t runs);
  Result<std::vector<StepProfile>> profile(const Request &request);

  /// An address of 0 goes back to the context's own.
  Status setWorkspace(Arena memory);
  Status setCachedPlans(size_t count);
  void setCommunicator(Communicator *peers) {
    if (control)
      control->peers = peers;
  }
  /// Gives up all that a later run can make again.
  Status releaseMemory();

  Result<atlas_counters> counters();

  const std::shared_ptr<const Model> &model() const { return owner; }
  /// Those of the last run, with the values that came from data.
  Dimensions lastDimensions() const { return dimensions; }
  Executor &executor() const { return *queue; }
  Allocator &allocator() { return memory; }
  Meter &meter() { return instruments; }
  TiedTensors &tiedTensors() { return tied; }

private:
  /// Checks a request, fills in `addresses` and uploads host inputs.
  Result<const BoundPlan *> prepare(const Request &request, bool pipelined);
  /// Enqueues a plan's steps, at `addresses`.
  Status launch(const BoundPlan &plan);
  /// Calls `each` on the plan; or if it has control flow, on every segment that
  /// the run reaches.
  Status walk(const BoundPlan &plan, const ControlFlow::Launch &each);
  Result<atlas_timing> timeOnHost(const BoundPlan &plan, size_t runs);

  Result<Address> reserveWorkspace(size_t bytes);
  Status reserveState(size_t bytes);
  Result<StepProfile> profileStep(const BoundStep &step);

  std::shared_ptr<const Model> owner;
  Allocator memory;
  std::unique_ptr<Executor> queue;
  Placement placement{*queue, memory};
  Meter instruments{*owner, *queue};
  TiedTensors tied{*owner, *queue, memory};
  LruCache<std::vector<int64_t>, BoundPlan> plans;
  std::optional<ControlFlow> control;
  Arena workspace;
  Arena callersWorkspace;
  Arena state;

  // Of the current run.
  std::vector<int64_t> dimensions;
  BufferChecker checker;
  Addresses addresses;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CORE_CONTEXT_H
