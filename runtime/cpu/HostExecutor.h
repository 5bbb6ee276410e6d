//===- HostExecutor.h - A queue that works at once, in host memory --------===//

#ifndef ATLAS_RUNTIME_CPU_HOSTEXECUTOR_H
#define ATLAS_RUNTIME_CPU_HOSTEXECUTOR_H

#include "runtime/core/Backend.h"

#include <chrono>
#include <cstring>

namespace atlas::rt {

/// The pool named "cpu".
Result<std::shared_ptr<MemoryPool>> openHostPool();

/// Measures from its construction.
class Timer {
public:
  double microseconds() const {
    return std::chrono::duration<double, std::micro>(
               std::chrono::steady_clock::now() - start)
        .count();
  }

private:
  std::chrono::steady_clock::time_point start =
      std::chrono::steady_clock::now();
};

class HostExecutor : public Executor {
public:
  Status upload(Address to, const void *from, size_t bytes) final {
    return download(pointerTo(to), addressOf(from), bytes);
  }

  Status download(void *to, Address from, size_t bytes) final {
    std::memmove(to, pointerTo(from), bytes);
    return {};
  }

  Status copy(Address to, Address from, size_t bytes) final {
    return download(pointerTo(to), from, bytes);
  }

  Status zero(Address to, size_t bytes) final {
    std::memset(pointerTo(to), 0, bytes);
    return {};
  }

  Status synchronize() final { return {}; }
  bool sharesHostMemory() const final { return true; }

  Result<double> time(const BoundPlan &plan, const Addresses &addresses,
                      size_t runs) override {
    Timer timer;
    for (size_t i = 0; i < runs; ++i)
      ATLAS_TRY(enqueue(plan, addresses));
    return timer.microseconds() / static_cast<double>(runs);
  }

  Status enqueueTimed(const BoundPlan &plan, const Addresses &addresses) final {
    ATLAS_ASSIGN(double microseconds, time(plan, addresses, 1));
    seconds += microseconds * 1e-6;
    return {};
  }

  Result<double> timedSeconds() final { return seconds; }

private:
  double seconds = 0;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CPU_HOSTEXECUTOR_H
