//===- CudaExecutor.cpp - Runs plans on a CUDA stream ---------------------===//
//
// A run's addresses are baked into its recording, so the executor keeps the
// recordings of the last few pairs of a plan and its addresses. Callers that
// reuse or alternate their buffers pay for one graph launch a run.
//
//===----------------------------------------------------------------------===//

#include "runtime/cuda/Recording.h"
#include "runtime/support/LruCache.h"
#include "runtime/support/System.h"

#include <unordered_map>

/// Makes the program's context current until the function returns.
#define ENTER_CONTEXT()                                                        \
  Gpu::Scope scope(program.gpu());                                             \
  ATLAS_TRY(scope.status())

namespace atlas::rt {
namespace {

class CudaExecutor final : public Executor {
public:
  explicit CudaExecutor(const CudaProgram &program) : program(program) {}

  ~CudaExecutor() override {
    Gpu::Scope scope(program.gpu());
    if (stream.get())
      Driver::get().cuStreamSynchronize(stream.get());
    recordings.clear();
    allocations.clear();
    stream.reset();
  }

  Status createStream() {
    ENTER_CONTEXT();
    return ATLAS_CUDA(cuStreamCreate, stream.receive(), CU_STREAM_NON_BLOCKING);
  }

  Result<Address> allocate(size_t bytes) override {
    ENTER_CONTEXT();
    ATLAS_ASSIGN(DeviceMemory memory, allocateDeviceMemory(bytes));
    Address address = memory.get();
    allocations.emplace(address, std::move(memory));
    return address;
  }

  Status deallocate(Address address) override {
    if (!allocations.contains(address))
      return failure(Code::InvalidArgument,
                     "the memory does not belong to this context");
    ENTER_CONTEXT();
    ATLAS_TRY(ATLAS_CUDA(cuStreamSynchronize, stream.get()));
    recordings.clear();
    allocations.erase(address);
    return {};
  }

  Status upload(Address to, const void *from, size_t bytes) override {
    ENTER_CONTEXT();
    return ATLAS_CUDA(cuMemcpyHtoDAsync, to, from, bytes, stream.get());
  }

  Status download(void *to, Address from, size_t bytes) override {
    ENTER_CONTEXT();
    return ATLAS_CUDA(cuMemcpyDtoHAsync, to, from, bytes, stream.get());
  }

  Status copy(Address to, Address from, size_t bytes) override {
    ENTER_CONTEXT();
    return ATLAS_CUDA(cuMemcpyDtoDAsync, to, from, bytes, stream.get());
  }

  Status zero(Address to, size_t bytes) override {
    ENTER_CONTEXT();
    return ATLAS_CUDA(cuMemsetD8Async, to, 0, bytes, stream.get());
  }

  Status enqueue(const BoundPlan &plan, const Addresses &addresses) override {
    ENTER_CONTEXT();
    ATLAS_ASSIGN(const Recording *recording, record(plan, addresses));
    return recording->replay(stream.get());
  }

  Status synchronize() override {
    ENTER_CONTEXT();
    return ATLAS_CUDA(cuStreamSynchronize, stream.get());
  }

  Result<double> time(const BoundPlan &plan, const Addresses &addresses,
                      size_t runs) override {
    ENTER_CONTEXT();
    ATLAS_ASSIGN(const Recording *recording, record(plan, addresses));
    Event start;
    Event stop;
    ATLAS_TRY(ATLAS_CUDA(cuEventCreate, start.receive(), CU_EVENT_DEFAULT));
    ATLAS_TRY(ATLAS_CUDA(cuEventCreate, stop.receive(), CU_EVENT_DEFAULT));
    ATLAS_TRY(ATLAS_CUDA(cuEventRecord, start.get(), stream.get()));
    for (size_t i = 0; i < runs; ++i)
      ATLAS_TRY(recording->replay(stream.get()));
    ATLAS_TRY(ATLAS_CUDA(cuEventRecord, stop.get(), stream.get()));
    ATLAS_TRY(ATLAS_CUDA(cuStreamSynchronize, stream.get()));
    float milliseconds = 0;
    ATLAS_TRY(
        ATLAS_CUDA(eventElapsedTime, &milliseconds, start.get(), stop.get()));
    return 1e3 * milliseconds / static_cast<double>(runs);
  }

  bool sharesHostMemory() const override { return false; }
  void *nativeStream() const override { return stream.get(); }

private:
  using Key = std::pair<uint64_t, Addresses>;

  Result<Recording *> record(const BoundPlan &plan,
                             const Addresses &addresses) {
    key.first = plan.id;
    key.second = addresses;
    return recordings.get(
        key, [&] { return Recording::make(program, plan, addresses, form); });
  }

  const CudaProgram &program;
  Recording::Form form = environmentFlag("ATLAS_NO_GRAPH")
                             ? Recording::Form::Launches
                             : Recording::Form::Graph;
  Stream stream;
  std::unordered_map<Address, DeviceMemory> allocations;
  LruCache<Key, Recording, 16> recordings;
  /// A member, so that its vectors keep their storage between runs.
  Key key;
};

} // namespace

Result<std::unique_ptr<Executor>> CudaProgram::createExecutor() const {
  auto executor = std::make_unique<CudaExecutor>(*this);
  ATLAS_TRY(executor->createStream());
  return executor;
}

} // namespace atlas::rt
