//===- ThreadPool.cpp - Runs a kernel's tasks on every core ---------------===//

#include "runtime/cpu/ThreadPool.h"

#include "runtime/support/System.h"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <mutex>
#include <sched.h>

namespace atlas::rt {
namespace {

/// Spins for about the longest gap between two kernels of one run. After that,
/// the caller should sleep. Returns `done()`.
template <typename Predicate>
bool spinUntil(Predicate done) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::microseconds patience(300);
  constexpr int pausesPerClockRead = 64;
  if (done())
    return true;
  for (auto deadline = Clock::now() + patience; Clock::now() < deadline;) {
    for (int i = 0; i < pausesPerClockRead; ++i) {
      if (done())
        return true;
      __builtin_ia32_pause();
    }
  }
  return false;
}

constexpr size_t maxThreads = 1024;

Result<size_t> defaultSize() {
  std::string text = environment("ATLAS_NUM_THREADS");
  size_t size = 0;
  const char *last = text.data() + text.size();
  auto [end, error] = std::from_chars(text.data(), last, size);
  if (!text.empty() &&
      (error != std::errc() || end != last || size > maxThreads))
    return failure(Code::InvalidArgument, "ATLAS_NUM_THREADS is '", text,
                   "', not a number from 0 to ", maxThreads);
  return size > 0 ? size : std::min<size_t>(availableProcessors(), maxThreads);
}

struct Registry {
  struct Entry {
    size_t size;
    cpu_set_t mask;
    std::weak_ptr<ThreadPool> pool;
  };

  std::mutex mutex;
  std::vector<Entry> entries;
};

} // namespace

Result<std::shared_ptr<ThreadPool>> ThreadPool::shared(size_t size) {
  if (size > maxThreads)
    return failure(Code::InvalidArgument, "a context may use at most ",
                   maxThreads, " threads, not ", size);
  if (size == 0) {
    ATLAS_ASSIGN(size, defaultSize());
  }
  cpu_set_t mask{};
  sched_getaffinity(0, sizeof mask, &mask);

  auto &[mutex, entries] = perProcess<Registry>();
  std::scoped_lock lock(mutex);
  std::erase_if(entries,
                [](const auto &entry) { return entry.pool.expired(); });
  for (const Registry::Entry &entry : entries)
    if (entry.size == size && CPU_EQUAL(&entry.mask, &mask))
      if (std::shared_ptr<ThreadPool> pool = entry.pool.lock())
        return pool;
  std::shared_ptr<ThreadPool> pool(new ThreadPool(size), [](ThreadPool *old) {
    if (!old->isOrphaned()) // There would be no workers to join.
      delete old;
  });
  entries.push_back({size, mask, pool});
  return pool;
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
