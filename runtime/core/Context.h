//===- Context.h - Runs a model ---------------------------------*- C++ -*-===//
//
// A context turns a caller's tensors into what an Executor takes: a plan bound
// to their dimensions, and the addresses of aligned device buffers. It keeps
// recent plans and its memory, so that a run like an earlier one allocates
// nothing.
//
// A run that the caller captures in a CUDA graph can be replayed at any time,
// on any stream, and after the context has gone. So it works in memory of its
// own, which the graph owns, together with the model and the error word.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_CORE_CONTEXT_H
#define ATLAS_RUNTIME_CORE_CONTEXT_H

#include "runtime/core/ControlFlow.h"
#include "runtime/core/Meter.h"
#include "runtime/core/OutputAllocator.h"
#include "runtime/core/RunMemory.h"
#include "runtime/core/StateTensors.h"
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

  /// `request`, with room for each deferred output whose shape the inputs
  /// decide. The result lasts until the next call.
  Result<Request> allocateOutputs(const Request &request);

  /// Does not wait. If the caller will, the run is not `pipelined`, and spares
  /// itself the events that let copies overlap.
  Status enqueue(const Request &request, bool pipelined);

  /// Waits. If a kernel has met bad data since the last time, this gives its
  /// error, and undoes the run's change to the state.
  Status synchronize();
  /// Waits until no run in flight can still report bad data, and gives the
  /// error as synchronize() does.
  Status check();
  /// Call this before a run. It waits only if an earlier run has failed, or may
  /// still fail and the next would overwrite the state that it rolls back to.
  Status checkEarlierRuns();
  /// Waits after a failure. Returns the one to report: a kernel's error comes
  /// first, as the rest may follow from it.
  Status abandon(Status failure) noexcept;

  Result<atlas_timing> time(const Request &request, size_t runs);
  Result<std::vector<StepProfile>> profile(const Request &request);

  /// An address of 0 goes back to the context's own.
  Status setWorkspace(Arena memory);
  void setOutputAllocator(OutputAllocator given) { outputAllocator = given; }
  Status setCachedPlans(size_t count);
  void setCommunicator(Communicator *peers) {
    if (control)
      control->peers = peers;
  }
  /// Gives up all that a later run can make again.
  Status releaseMemory();

  Result<atlas_counters> counters();

  const std::shared_ptr<const Model> &model() const { return owner; }
  /// The last run's dimensions, with the values that came from data.
  Dimensions lastDimensions() const { return dimensions; }
  Executor &executor() const { return *queue; }
  Allocator &allocator() { return own.allocator; }
  Meter &meter() { return instruments; }
  StateTensors &stateTensors() { return states; }
  ErrorWord &errorWord() { return *errors; }

private:
  /// What a caller's graph needs to replay its runs.
  struct Captured {
    explicit Captured(const Context &context);

    std::shared_ptr<const Model> model;
    std::shared_ptr<ErrorWord> errors;
    RunMemory memory;
  };

  Status enqueueCaptured(const Request &request, Executor::Capture capture);
  /// Checks the inputs' types and shapes, and fills in `dimensions`.
  Status bindInputs(std::span<const atlas_tensor> given);
  /// Checks a request, fills in `addresses` and uploads host inputs.
  Result<const BoundPlan *> prepare(const Request &request, bool pipelined,
                                    RunMemory &memory);
  /// As prepare(), for runs that are measured, and so waited for.
  Result<const BoundPlan *> prepareMeasurement(const Request &request);
  /// Enqueues a plan's steps, at `addresses`.
  Status launch(const BoundPlan &plan);
  /// Enqueues a whole run. For a caller who checks each run, the steps that can
  /// fail go first, so that the rest need not be waited for.
  Status launchRun(const BoundPlan &plan, bool pipelined);
  /// Calls `each` on the plan; or if it has control flow, on every segment that
  /// the run reaches.
  Status walk(const BoundPlan &plan, RunMemory &memory,
              const ControlFlow::Launch &each);
  /// Places the outputs whose sizes the run has found since it was prepared.
  Status placeLateOutputs(RunMemory &memory);
  Result<atlas_timing> timeOnHost(const BoundPlan &plan, size_t runs);

  Status checkCallersWorkspace(size_t bytes) const;
  Status reserveWorkspace(const BoundPlan &plan, RunMemory &memory);
  Result<StepProfile> profileStep(const BoundStep &step);

  std::shared_ptr<const Model> owner;
  std::shared_ptr<ErrorWord> errors = std::make_shared<ErrorWord>(*owner);
  RunMemory own;
  /// Declared after the memory, so that it is drained before that is freed.
  std::unique_ptr<Executor> queue;
  RunGate::Membership membership{owner->gate(), *queue};
  Meter instruments{*owner, *queue};
  StateTensors states{*owner, *queue, own.allocator};
  LruCache<std::vector<int64_t>, BoundPlan> plans;
  std::optional<ControlFlow> control;
  Arena callersWorkspace;
  OutputAllocator outputAllocator;
  std::vector<atlas_buffer> allocatedOutputs;
  /// Whether a run that can meet bad data has not been waited for.
  bool isUnchecked = false;
  /// Whether the caller has checked the last run, and so will likely the next.
  bool callerChecksRuns = false;
  /// Whether the queue's mark follows all the checks that are in flight.
  bool areChecksMarked = false;

  /// Runs that follow each other in one stream of a capture share their memory.
  Executor::Capture lastCapture;
  std::weak_ptr<Captured> lastCaptured;

  // Of the current run.
  std::vector<int64_t> dimensions;
  /// What `dimensions` were found from, unless the run or its state moves them.
  InputShapes boundShapes;
  BufferChecker checker;
  Addresses addresses;
  /// With control flow: the request, and its sizes as far as they are known.
  std::span<const atlas_tensor> inputs;
  std::vector<atlas_buffer> outputs;
  TensorBytes tensorBytes;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CORE_CONTEXT_H
