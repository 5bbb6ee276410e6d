//===- ThreadPool.cpp - Runs a kernel's tasks on every core ---------------===//

#include "runtime/cpu/ThreadPool.h"

#include "runtime/support/System.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <system_error>

namespace atlas::rt {
namespace {

/// Spins for about as long as the gap between two kernels can be, which is far
/// less than it costs to be wrong about a longer one. Returns `done()`.
template <typename Predicate>
bool spinUntil(Predicate done) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::microseconds Patience(300);
  constexpr int pausesPerClockRead = 64;
  if (done())
    return true;
  for (auto deadline = Clock::now() + Patience; Clock::now() < deadline;) {
    for (int i = 0; i < pausesPerClockRead; ++i) {
      if (done())
        return true;
      __builtin_ia32_pause();
    }
  }
  return false;
}

unsigned sharedPoolSize() {
  constexpr long most = 1024;
  long wanted =
      std::strtol(environment("ATLAS_NUM_THREADS").c_str(), nullptr, 10);
  return wanted > 0 ? std::min(wanted, most) : availableProcessors();
}

} // namespace

ThreadPool &ThreadPool::shared() {
  // Never destroyed: contexts may run during exit, and a child of fork has no
  // workers to join.
  static auto *pool = new ThreadPool(sharedPoolSize());
  return *pool;
}

ThreadPool::ThreadPool(unsigned size) : shares(size) {
  workers.reserve(size - 1);
  for (unsigned thread = 1; thread < size; ++thread) {
    try {
      workers.emplace_back([this, thread] { serve(thread); });
    } catch (const std::exception &) {
      break; // The threads that did start take over the others' shares.
    }
  }
}

ThreadPool::~ThreadPool() {
  stopping = true;
  ++epoch;
  epoch.notify_all();
  for (std::thread &worker : workers)
    worker.join();
}

void ThreadPool::serve(unsigned thread) {
  for (uint32_t seen = 0; !stopping;) {
    if (!spinUntil([&] { return epoch != seen; }))
      epoch.wait(seen);
    seen = epoch;
    ++active;
    if (Job *job = current)
      work(*job, thread);
    if (--active == 0)
      active.notify_one();
  }
}

void ThreadPool::work(Job &job, unsigned thread) {
  for (unsigned i = 0; i < size(); ++i) {
    Share &share = shares[(thread + i) % size()];
    int64_t begin = share.next.load(std::memory_order_relaxed);
    while (begin < share.end) {
      int64_t end = begin + std::max<int64_t>((share.end - begin) / 4, 1);
      if (!share.next.compare_exchange_weak(begin, end,
                                            std::memory_order_relaxed))
        continue;
      job.run(begin, end, thread);
      begin = end;
    }
  }
}

void ThreadPool::run(Job &job, int64_t count) {
  if (count == 1 || workers.empty() || busy.test_and_set()) {
    job.run(0, count, 0);
    return;
  }
  int64_t next = 0;
  for (unsigned i = 0; i < size(); ++i) {
    shares[i].next.store(next, std::memory_order_relaxed);
    next += count / size() + (i < count % size() ? 1 : 0);
    shares[i].end = next;
  }
  current = &job;
  ++epoch;
  epoch.notify_all();
  work(job, 0);

  // Every task is taken. A worker that arrives from now on finds no job.
  current = nullptr;
  if (!spinUntil([&] { return active == 0; }))
    while (unsigned left = active)
      active.wait(left);
  busy.clear();
}

} // namespace atlas::rt
