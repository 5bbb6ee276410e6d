//===- CpuExecutor.cpp - Runs plans on the CPU ----------------------------===//
//
// Steps run one after another, each on every core, before the call returns.
//
//===----------------------------------------------------------------------===//

#include "runtime/cpu/CpuProgram.h"
#include "runtime/cpu/ThreadPool.h"

#include <chrono>
#include <cstdio>
#include <cstring>
#include <unordered_map>

namespace atlas::rt {
namespace {

void *pointerTo(Address address) { return reinterpret_cast<void *>(address); }

/// One launch. After a failed index check, the remaining tasks are skipped.
class KernelJob final : public ThreadPool::Job {
public:
  KernelJob(const CodeImage &code, const fb::CpuKernelT &kernel,
            const int64_t *args, std::byte *scratch, size_t scratchStride)
      : code(code), kernel(kernel), args(args), scratch(scratch),
        scratchStride(scratchStride) {}

  void run(int64_t begin, int64_t end, unsigned thread) noexcept override {
    if (failed.load(std::memory_order_relaxed))
      return;
    const char *complaint =
        code.call(kernel, args, begin, end, scratch + thread * scratchStride);
    if (complaint && !failed.exchange(true))
      std::snprintf(message, sizeof message, "%s", complaint);
  }

  Status outcome() const {
    if (failed)
      return failure(Code::AssertionFailed, "an index check failed: ", message);
    return {};
  }

private:
  const CodeImage &code;
  const fb::CpuKernelT &kernel;
  const int64_t *args;
  std::byte *scratch;
  size_t scratchStride;
  std::atomic<bool> failed;
  char message[512];
};

class CpuExecutor final : public Executor {
public:
  explicit CpuExecutor(const CpuProgram &program) : program(program) {}

  Result<Address> allocate(size_t bytes) override {
    HostBuffer buffer;
    ATLAS_TRY(buffer.reserve(bytes));
    auto address = reinterpret_cast<Address>(buffer.data());
    allocations.emplace(address, std::move(buffer));
    return address;
  }

  Status deallocate(Address address) override {
    if (allocations.erase(address) == 0)
      return failure(Code::InvalidArgument,
                     "the memory does not belong to this context");
    return {};
  }

  Status upload(Address to, const void *from, size_t bytes) override {
    return download(pointerTo(to), reinterpret_cast<Address>(from), bytes);
  }

  Status download(void *to, Address from, size_t bytes) override {
    std::memmove(to, pointerTo(from), bytes);
    return {};
  }

  Status copy(Address to, Address from, size_t bytes) override {
    return download(pointerTo(to), from, bytes);
  }

  Status zero(Address to, size_t bytes) override {
    std::memset(pointerTo(to), 0, bytes);
    return {};
  }

  Status enqueue(const BoundPlan &plan, const Addresses &addresses) override {
    for (const BoundStep &step : plan.steps)
      ATLAS_TRY(std::visit(
          [&](const auto &action) { return perform(action, addresses); },
          step.action));
    return {};
  }

  Status synchronize() override { return {}; }

  Result<double> time(const BoundPlan &plan, const Addresses &addresses,
                      size_t runs) override {
    auto start = std::chrono::steady_clock::now();
    for (size_t i = 0; i < runs; ++i)
      ATLAS_TRY(enqueue(plan, addresses));
    std::chrono::duration<double, std::micro> elapsed =
        std::chrono::steady_clock::now() - start;
    return elapsed.count() / static_cast<double>(runs);
  }

  bool sharesHostMemory() const override { return true; }
  void *nativeStream() const override { return nullptr; }

private:
  Status perform(const BoundCopy &step, const Addresses &addresses) {
    return copy(addresses.resolve(step.destination, program.constants()),
                addresses.resolve(step.source, program.constants()),
                step.bytes);
  }

  Status perform(const BoundLaunch &launch, const Addresses &addresses) {
    args.clear();
    for (const BoundArg &arg : launch.args) {
      const auto *buffer = std::get_if<BoundBuffer>(&arg);
      args.push_back(buffer ? static_cast<int64_t>(addresses.resolve(
                                  *buffer, program.constants()))
                            : std::get<int64_t>(arg));
    }
    size_t stride = alignUp(launch.scratchBytes, HostBuffer::Alignment);
    size_t total = 0;
    if (__builtin_mul_overflow(stride, pool.size(), &total))
      total = SIZE_MAX;
    ATLAS_TRY(scratch.reserve(total));

    const fb::KernelT &kernel =
        *program.describe().variant->kernels[launch.source->kernel];
    KernelJob job(program.code(), *kernel.code.AsCpuKernel(), args.data(),
                  scratch.data(), stride);
    pool.run(job, launch.grid[0]);
    return job.outcome().within("kernel '", kernel.name, "'");
  }

  const CpuProgram &program;
  ThreadPool &pool = ThreadPool::shared();
  std::unordered_map<Address, HostBuffer> allocations;
  std::vector<int64_t> args;
  HostBuffer scratch;
};

} // namespace

Result<std::unique_ptr<Executor>> CpuProgram::createExecutor() const {
  return std::make_unique<CpuExecutor>(*this);
}

} // namespace atlas::rt
