//===- CudaExecutor.cpp - Runs plans on a CUDA stream ---------------------===//
//
// A run's addresses are baked into its graph, so the executor keeps the graphs
// of the last few pairs of a plan and its addresses. Callers that reuse or
// alternate their buffers pay for one graph launch a run. Once the cache is
// full, a new pair takes over the oldest graph of the same structure, and
// patches the nodes that differ. A graph whose memory has been freed is reused
// in the same way: patching takes a fraction of the time that building or
// destroying does. Where the driver builds no graph, the steps are launched one
// by one.
//
//===----------------------------------------------------------------------===//

#include "runtime/cuda/Recording.h"
#include "runtime/cuda/Staging.h"
#include "runtime/cuda/Stopwatch.h"
#include "runtime/cuda/UserObject.h"
#include "runtime/cuda/WorkStream.h"
#include "runtime/support/LruCache.h"
#include "runtime/support/Notes.h"
#include "runtime/support/System.h"

#include <chrono>

/// Makes the program's context current until the function returns.
#define ENTER_CONTEXT()                                                        \
  Gpu::Scope scope(program.gpu());                                             \
  ATLAS_TRY(scope.status())

namespace atlas::rt {
namespace {

class CudaExecutor final : public Executor {
public:
  explicit CudaExecutor(const CudaProgram &program)
      : program(program), owned(std::in_place, program) {}

  ~CudaExecutor() override {
    auto scope = Gpu::Scope::forRelease(program.gpu());
    if (stream())
      (void)catchExceptions([&] { return owned->stream.synchronize(); });
    owned.reset();
  }

  Status createStream() {
    ENTER_CONTEXT();
    return owned->stream.create();
  }

  Status upload(Address to, const void *from, size_t bytes) override {
    return submitHostCopy([&] {
      return ATLAS_CUDA(cuMemcpyHtoDAsync, to, from, bytes, stream());
    });
  }

  Status download(void *to, Address from, size_t bytes) override {
    return submitHostCopy([&] {
      return ATLAS_CUDA(cuMemcpyDtoHAsync, to, from, bytes, stream());
    });
  }

  Status copy(Address to, Address from, size_t bytes) override {
    return submit([&] {
      return ATLAS_CUDA(cuMemcpyDtoDAsync, to, from, bytes, stream());
    });
  }

  Status zero(Address to, size_t bytes) override {
    return submit(
        [&] { return ATLAS_CUDA(cuMemsetD8Async, to, 0, bytes, stream()); });
  }

  Status enqueue(const BoundPlan &plan, const Addresses &addresses) override {
    return submit([&]() -> Status {
      ATLAS_ASSIGN(Capture captured, owned->stream.capture());
      if (!captured) {
        ATLAS_ASSIGN(const Recording *recording, record(plan, addresses));
        return recording->replay(stream());
      }
      // A graph cannot be launched into a capture, but its steps can.
      ATLAS_TRY(checkAddresses(addresses));
      ATLAS_ASSIGN(Recording steps, Recording::make(program, plan, addresses));
      return steps.replay(stream());
    });
  }

  Status synchronize() override {
    ENTER_CONTEXT();
    Status outcome = owned->stream.synchronize();
    outcome.update(owned->staging.finish(owned->stream.own()));
    return outcome;
  }

  Status mark() override {
    return submit([&] {
      if (!owned->mark.get())
        ATLAS_TRY(ATLAS_CUDA(cuEventCreate, owned->mark.receive(),
                             CU_EVENT_DISABLE_TIMING));
      return ATLAS_CUDA(cuEventRecord, owned->mark.get(), stream());
    });
  }

  Status awaitMark() override {
    ENTER_CONTEXT();
    return ATLAS_CUDA(cuEventSynchronize, owned->mark.get());
  }

  Status drain() const override {
    ENTER_CONTEXT();
    return owned->stream.drain();
  }

  bool sharesHostMemory() const override { return false; }

  Result<size_t> takeLane() override {
    ENTER_CONTEXT();
    ATLAS_TRY(refuseInCapture());
    return owned->staging.takeLane(stream());
  }

  Status stageIn(const Transfers &transfers) override {
    return submit([&] { return owned->staging.stageIn(transfers, stream()); });
  }

  Status stageOut(const Transfers &transfers) override {
    return submit([&] { return owned->staging.stageOut(transfers, stream()); });
  }

  Result<double> time(const BoundPlan &plan, const Addresses &addresses,
                      size_t runs) override {
    ENTER_CONTEXT();
    ATLAS_ASSIGN(const Recording *recording, record(plan, addresses));
    Marks marks;
    ATLAS_TRY(marks.reserve(2));
    ATLAS_TRY(owned->stream.submit([&] {
      ATLAS_TRY(marks.mark(stream()));
      for (size_t i = 0; i < runs; ++i)
        ATLAS_TRY(recording->replay(stream()));
      return marks.mark(stream());
    }));
    ATLAS_ASSIGN(double microseconds, marks.microseconds(0, 1));
    return microseconds / static_cast<double>(runs);
  }

  Result<std::vector<double>> timeSteps(const BoundPlan &plan,
                                        const Addresses &addresses) override {
    auto called = std::chrono::steady_clock::now();
    ENTER_CONTEXT();
    ATLAS_TRY(checkAddresses(addresses));
    ATLAS_ASSIGN(Recording steps, Recording::make(program, plan, addresses));
    Marks marks;
    ATLAS_TRY(marks.reserve(plan.steps.size() + 1));
    std::chrono::duration<double, std::micro> start =
        std::chrono::steady_clock::now() - called;
    ATLAS_TRY(owned->stream.submit([&]() -> Status {
      ATLAS_TRY(marks.mark(stream()));
      for (size_t i = 0; i < plan.steps.size(); ++i) {
        ATLAS_TRY(steps.launchStep(i, stream()));
        ATLAS_TRY(marks.mark(stream()));
      }
      return {};
    }));
    std::vector<double> times;
    for (size_t i = 0; i < marks.size(); ++i) {
      ATLAS_ASSIGN(double elapsed, marks.microseconds(0, i));
      times.push_back(start.count() + elapsed);
    }
    return times;
  }

  Status enqueueTimed(const BoundPlan &plan,
                      const Addresses &addresses) override {
    return submit([&]() -> Status {
      ATLAS_ASSIGN(const Recording *recording, record(plan, addresses));
      ATLAS_TRY(owned->stopwatch.start(stream()));
      ATLAS_TRY(recording->replay(stream()));
      return owned->stopwatch.stop(stream());
    });
  }

  Result<double> timedSeconds() override {
    ENTER_CONTEXT();
    return owned->stopwatch.totalSeconds();
  }

  void *nativeStream() const override { return stream(); }

  Status setNativeStream(void *native) override {
    if (native == stream())
      return {};
    ENTER_CONTEXT();
    return owned->stream.set(static_cast<CUstream>(native));
  }

  Result<Capture> capture() override {
    ENTER_CONTEXT();
    return owned->stream.capture();
  }

  Status retainInCapture(std::shared_ptr<const void> resources) override {
    ENTER_CONTEXT();
    return retainInCapturedGraph(stream(), std::move(resources));
  }

  Status setCachedGraphs(size_t count) override {
    ENTER_CONTEXT();
    owned->recordings.setCapacity(count);
    return {};
  }

  Status dropGraphs() override {
    ENTER_CONTEXT();
    owned->recordings.clear();
    return {};
  }

  Status outdateGraphs() override {
    ENTER_CONTEXT();
    ++key.era;
    // A memcpy node refers to its allocations, not only to their addresses.
    owned->recordings.eraseIf(std::mem_fn(&Recording::hasCopies));
    return {};
  }

  void dropStaging() override { owned->staging.release(); }

  GraphCounts graphCounts() const override { return counts; }

private:
  struct Key {
    /// The number of times that memory had been freed when it was recorded.
    uint64_t era = 0;
    uint64_t plan = 0;
    /// Of the buffers that the plan uses, so that others may move.
    std::vector<Address> addresses;

    bool operator==(const Key &) const = default;
  };

  /// What must be destroyed while the context is current.
  struct Objects {
    explicit Objects(const CudaProgram &program)
        : staging(program),
          recordings(program.describe().profile.cached_plans) {}

    WorkStream stream;
    Staging staging;
    Stopwatch stopwatch;
    Event mark;
    LruCache<Key, Recording> recordings;
  };

  CUstream stream() const { return owned->stream.get(); }

  template <typename Body>
  Status submit(Body body) {
    ENTER_CONTEXT();
    return owned->stream.submit(body);
  }

  template <typename Body>
  Status submitHostCopy(Body body) {
    return submit([&] {
      ATLAS_TRY(refuseInCapture());
      // The copy may touch what an earlier run has yet to deliver.
      ATLAS_TRY(owned->staging.finish(stream()));
      return body();
    });
  }

  Status refuseInCapture() const {
    ATLAS_ASSIGN(Capture captured, owned->stream.capture());
    if (captured)
      return failure(Code::InvalidArgument,
                     "the stream is being captured, so it can take only device "
                     "buffers, and nothing that the host must wait for");
    return {};
  }

  /// An illegal address is a sticky error, which ends the process's CUDA
  /// context.
  Status checkAddresses(const Addresses &addresses) const {
    const fb::ModuleT &module = program.module();
    for (size_t i = 0; i < module.inputs.size(); ++i)
      ATLAS_TRY(program.gpu()
                    .checkReach(addresses.inputs[i])
                    .within("input '", module.inputs[i]->name, "'"));
    for (size_t i = 0; i < module.outputs.size(); ++i)
      if (addresses.outputs[i]) // Or else its size is still unknown.
        ATLAS_TRY(program.gpu()
                      .checkReach(addresses.outputs[i])
                      .within("output '", module.outputs[i]->name, "'"));
    return {};
  }

  Result<Recording *> record(const BoundPlan &plan,
                             const Addresses &addresses) {
    key.plan = plan.id;
    key.addresses.clear();
    for (const BoundBuffer &buffer : plan.buffers)
      key.addresses.push_back(addresses.resolve(buffer, {}));
    return owned->recordings.get(key,
                                 [&] { return recordAnew(plan, addresses); });
  }

  Result<Recording> recordAnew(const BoundPlan &plan,
                               const Addresses &addresses) {
    ATLAS_TRY(checkAddresses(addresses));
    ATLAS_ASSIGN(Recording recording,
                 Recording::make(program, plan, addresses));
    // A lone kernel needs no graph, and without one it can start while the
    // previous run is ending.
    if (!usesGraphs || plan.steps.size() <= 1)
      return recording;
    std::optional<Recording> spare =
        owned->recordings.take([&](const Key &oldKey, const Recording &old) {
          return (owned->recordings.isFull() || oldKey.era != key.era) &&
                 old.hasGraph() && old.hasStructureOf(recording);
        });
    // The driver refuses some patches, such as a copy to another kind of
    // memory.
    if (spare && recording.takeGraphOf(std::move(*spare)).ok()) {
      ++counts.updated;
      return recording;
    }
    if (Status built = recording.instantiate(); built.ok())
      ++counts.built;
    else if (!std::exchange(hasFallenBack, true))
      note("cannot build a CUDA graph (", built.message(),
           "); launching its kernels one by one");
    return recording;
  }

  const CudaProgram &program;
  bool usesGraphs = !environmentFlag("ATLAS_NO_GRAPH");
  bool hasFallenBack = false;
  std::optional<Objects> owned;
  /// A member, so that its vectors keep their storage between runs.
  Key key;
  GraphCounts counts;
};

} // namespace

Result<std::unique_ptr<Executor>> CudaProgram::createExecutor() const {
  auto executor = std::make_unique<CudaExecutor>(*this);
  ATLAS_TRY(executor->createStream());
  return executor;
}

} // namespace atlas::rt
