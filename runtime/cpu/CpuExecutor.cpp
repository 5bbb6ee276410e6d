//===- CpuExecutor.cpp - Runs plans on the CPU ----------------------------===//
//
// Steps run one after another, each on every core, before the call returns.
//
//===----------------------------------------------------------------------===//

#include "runtime/core/Nvtx.h"
#include "runtime/cpu/CpuProgram.h"
#include "runtime/cpu/HostExecutor.h"
#include "runtime/cpu/ThreadPool.h"
#include "runtime/support/Cancellation.h"

#include <cstdio>
#include <cstring>

namespace atlas::rt {
namespace {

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

class CpuExecutor final : public HostExecutor {
public:
  explicit CpuExecutor(const CpuProgram &program) : program(program) {}

  Status enqueue(const BoundPlan &plan, const Addresses &addresses) override {
    for (const BoundStep &step : plan.steps)
      ATLAS_TRY(perform(step, addresses));
    return {};
  }

  Result<std::vector<double>> timeSteps(const BoundPlan &plan,
                                        const Addresses &addresses) override {
    Timer timer;
    std::vector<double> times = {0};
    for (const BoundStep &step : plan.steps) {
      ATLAS_TRY(perform(step, addresses));
      times.push_back(timer.microseconds());
    }
    return times;
  }

  Status setThreads(size_t count) override {
    ATLAS_ASSIGN(pool, ThreadPool::shared(count));
    threads = count;
    return {};
  }

  void dropStaging() override { scratch = {}; }

private:
  Status perform(const BoundStep &step, const Addresses &addresses) {
    ATLAS_TRY(CancellableCall::poll());
    return std::visit(
        [&](const auto &action) { return perform(action, addresses); },
        step.action);
  }

  Status perform(const BoundCopy &step, const Addresses &addresses) {
    return copy(addresses.resolve(step.destination, program.constants()),
                addresses.resolve(step.source, program.constants()),
                step.bytes);
  }

  Status perform(const BoundLaunch &launch, const Addresses &addresses) {
    NvtxRange range(launch.source, *program.describe().variant);
    args.clear();
    for (const BoundArg &arg : launch.args) {
      const auto *buffer = std::get_if<BoundBuffer>(&arg);
      args.push_back(buffer ? static_cast<int64_t>(addresses.resolve(
                                  *buffer, program.constants()))
                            : std::get<int64_t>(arg));
    }
    if (!pool || pool->isOrphaned())
      ATLAS_TRY(setThreads(threads));
    size_t stride = alignUp(launch.scratchBytes, HostBuffer::alignment);
    size_t total = 0;
    if (__builtin_mul_overflow(stride, pool->size(), &total))
      total = SIZE_MAX;
    ATLAS_TRY(scratch.reserve(total));

    const fb::KernelT &kernel =
        *program.describe().variant->kernels[launch.source->kernel];
    KernelJob job(program.code(), *kernel.code.AsCpuKernel(), args.data(),
                  scratch.data(), stride);
    pool->run(job, launch.grid[0]);
    Status outcome = job.outcome().within("kernel '", kernel.name, "'");
    if (outcome.ok() || launch.source->nodes.empty())
      return outcome;
    return outcome.within(labelOf(launch.source, *program.describe().variant));
  }

  const CpuProgram &program;
  size_t threads = 0;
  std::shared_ptr<ThreadPool> pool;

  std::vector<int64_t> args;
  HostBuffer scratch;
};

} // namespace

Result<std::unique_ptr<Executor>> CpuProgram::createExecutor() const {
  return std::make_unique<CpuExecutor>(*this);
}

} // namespace atlas::rt
