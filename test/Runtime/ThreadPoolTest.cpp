//===- ThreadPoolTest.cpp - The CPU's pool of threads ---------------------===//

#include "Testing.h"

#include "runtime/cpu/ThreadPool.h"
#include "runtime/support/System.h"

#include <algorithm>
#include <sched.h>

namespace atlas::test {
namespace {

using rt::ThreadPool;
using namespace std::chrono_literals;

struct CountingJob final : rt::ThreadPool::Job {
  CountingJob(size_t tasks, size_t threads) : visits(tasks), inUse(threads) {}

  void run(int64_t begin, int64_t end, unsigned thread) noexcept override {
    EXPECT_FALSE(inUse.at(thread).exchange(true));
    for (int64_t task = begin; task < end; ++task)
      ++visits[task];
    inUse[thread] = false;
  }

  std::vector<int> visits;
  std::vector<std::atomic<bool>> inUse;
};

TEST(ThreadPool, RunsEachTaskOnceForCompetingCallers) {
  rt::ThreadPool pool(5);
  std::vector<std::jthread> callers;
  for (int i = 0; i < 2; ++i)
    callers.emplace_back([&] {
      for (int64_t tasks = 1; tasks < 20000; tasks += 1 + tasks / 50) {
        CountingJob job(tasks, pool.size());
        pool.run(job, tasks);
        ASSERT_EQ(std::ranges::count(job.visits, 1), tasks);
      }
    });
}

/// Each task waits for all the others, so this ends only if every worker comes.
/// Returns the most processors that any of them may run on.
int meet(ThreadPool &pool) {
  struct Meeting final : ThreadPool::Job {
    explicit Meeting(unsigned size) : processors(size) {}

    void run(int64_t, int64_t, unsigned thread) noexcept override {
      cpu_set_t mask;
      sched_getaffinity(0, sizeof mask, &mask);
      processors[thread] = CPU_COUNT(&mask);
      for (++arrived; arrived < processors.size();)
        std::this_thread::yield();
    }

    std::vector<int> processors;
    std::atomic<size_t> arrived;
  } meeting(pool.size());
  pool.run(meeting, pool.size());
  EXPECT_GT(std::ranges::min(meeting.processors), 0);
  return std::ranges::max(meeting.processors);
}

TEST(ThreadPool, SleepsWhenIdleAndWakesAgain) {
  ThreadPool pool(4);
  for (int turn = 0; turn < 3; ++turn) {
    meet(pool);
    std::clock_t before = std::clock();
    std::this_thread::sleep_for(100ms);
    EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 100);
  }
}

TEST(ThreadPool, FollowsTheAffinityMask) {
  ScopedVariable unset("ATLAS_NUM_THREADS", "");
  std::shared_ptr<ThreadPool> unconfined = *ThreadPool::shared(3);
  std::jthread([] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ((*ThreadPool::shared(0))->size(), 1U);
    EXPECT_EQ(meet(**ThreadPool::shared(3)), 1);
  }).join();
  EXPECT_EQ(*ThreadPool::shared(3), unconfined);
}

TEST(ThreadPool, FollowsTheQuotaOfAnyEnclosingGroup) {
  using Files = std::map<std::string, std::string>;
  auto processorsWith = [](const Files &files) {
    TemporaryFolder root;
    for (const auto &[name, text] : files) {
      std::filesystem::create_directories(
          std::filesystem::path(root / name).parent_path());
      root.write(name, text);
    }
    return rt::availableProcessors(root.path());
  };
  unsigned all = processorsWith({});
  if (all == 1)
    GTEST_SKIP() << "a quota shows only with several processors";
  EXPECT_EQ(processorsWith({{"sys/fs/cgroup/cpu.max", "max 100000"}}), all);
  EXPECT_EQ(processorsWith({{"sys/fs/cgroup/cpu.max", "150000 100000"}}), 2U);
  EXPECT_EQ(processorsWith({{"proc/self/cgroup", "0::/pod/app\n"},
                            {"sys/fs/cgroup/pod/cpu.max", "50000 100000"},
                            {"sys/fs/cgroup/pod/app/cpu.max", "max 100000"}}),
            1U);
  EXPECT_EQ(
      processorsWith({{"proc/self/cgroup", "4:cpuset:/\n3:cpu,cpuacct:/app\n"},
                      {"sys/fs/cgroup/cpu/app/cpu.cfs_quota_us", "100000"},
                      {"sys/fs/cgroup/cpu/app/cpu.cfs_period_us", "100000"}}),
      1U);
}

TEST(ThreadPool, TakesItsDefaultSizeFromTheEnvironment) {
  ScopedVariable five("ATLAS_NUM_THREADS", "5");
  EXPECT_EQ((*ThreadPool::shared(0))->size(), 5U);
  EXPECT_EQ((*ThreadPool::shared(2))->size(), 2U);
  ScopedVariable wrong("ATLAS_NUM_THREADS", "many");
  EXPECT_TRUE(contains(std::string(ThreadPool::shared(0).status().message()),
                       "ATLAS_NUM_THREADS is 'many'"));
}

TEST(ThreadPool, AChildOfForkGetsWorkersOfItsOwn) {
  std::shared_ptr<ThreadPool> pool = *ThreadPool::shared(3);
  auto inChild = [&] {
    bool wasOrphaned = pool->isOrphaned();
    pool = *ThreadPool::shared(3);
    meet(*pool);
    std::_Exit(wasOrphaned ? 0 : 1);
  };
  EXPECT_EXIT(inChild(), testing::ExitedWithCode(0), "");
  EXPECT_FALSE(pool->isOrphaned());
}

} // namespace
} // namespace atlas::test
