//===- CpuTest.cpp - The CPU executor and its thread pool -----------------===//

#include "Testing.h"

#include "runtime/cpu/ThreadPool.h"

#include <algorithm>

namespace atlas::test {
namespace {

/// (x, weight, y): y[i] = x[i] * weight, by way of the scratch memory.
void scale(const int64_t *args, int64_t begin, int64_t end, void *scratch) {
  EXPECT_EQ((args[0] | args[1] | args[2]) % 16, 0);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(scratch) % 64, 0U);
  auto *own = static_cast<volatile float *>(scratch);
  for (int64_t i = begin; i < end; ++i) {
    *own = reinterpret_cast<const float *>(args[0])[i];
    reinterpret_cast<float *>(args[2])[i] =
        *own * *reinterpret_cast<const float *>(args[1]);
  }
}

ModuleBuilder makeScaleTwice() {
  ModuleBuilder b;
  Size n = b.dimension("n", 0, 1 << 20);
  Buffer x = b.input("x", {n});
  Buffer y = b.output("y", {n});
  b.cpuVariant();
  Buffer middle = b.workspace(n * 4);
  uint32_t kernel = b.cpuKernel("scale", scale, 4);
  b.launch(kernel, {n}, {x, b.constant(Floats{2}), middle});
  b.launch(kernel, {n}, {middle, b.constant(Floats{3}), y}, {0});
  return b;
}

/// A kernel that passes its first three arguments to an imported function.
uint32_t addCallOf(ModuleBuilder &b, const std::string &function) {
  std::vector<uint8_t> code = {
      0x48, 0x8b, 0x57, 0x10,       // mov rdx, [rdi + 16]
      0x48, 0x8b, 0x77, 0x08,       // mov rsi, [rdi + 8]
      0x48, 0x8b, 0x3f,             // mov rdi, [rdi]
      0xff, 0x25, 0,    0,    0, 0, // jmp [rip]
  };
  fb::CpuCodeT &cpu = *b.variant().code.AsCpuCode();
  cpu.imports.push_back(std::make_unique<fb::CpuImportT>(fb::CpuImportT{
      .name = function, .slot = cpu.image.size() + code.size()}));
  code.resize(code.size() + sizeof(void *));
  return b.cpuKernel("call", code);
}

TEST(Cpu, RunsAtEverySize) {
  Model model(makeScaleTwice().bytes(), "cpu");
  Context context(model);
  for (size_t n : {1, 100000, 0, 7})
    EXPECT_EQ(runFloats(model, context, ramp(n)), ramp(n, 0, 6));
}

TEST(Cpu, StagesMisalignedHostBuffers) {
  Model model(makeScaleTwice().bytes(), "cpu");
  Floats x = ramp(6);
  Floats y(6);
  int64_t n = 5;
  atlas_tensor input = {&x[1], ATLAS_HOST_MEMORY, ATLAS_FLOAT32, 1, &n};
  atlas_buffer output = {&y[1], ATLAS_HOST_MEMORY, 20};
  Context(model).run({&input, 1}, {&output, 1});
  EXPECT_EQ(y, ramp(6, 0, 6));
}

TEST(Cpu, CallsTheCLibrary) {
  ModuleBuilder b;
  Buffer x = b.input("x", {2});
  Buffer y = b.output("y", {2});
  b.cpuVariant();
  b.launch(addCallOf(b, "memcpy"), {1}, {y, x, Size(8)});
  addCallOf(b, "erff");
  EXPECT_EQ(runFloats(b, "cpu", {4, 5}), (Floats{4, 5}));
  addCallOf(b, "no_such_function");
  EXPECT_ERROR(runFloats(b, "cpu", {4, 5}), "calls 'no_such_function'");
}

TEST(Cpu, AFailedIndexCheckEndsOnlyThatRun) {
  ModuleBuilder b;
  Size n = b.dimension("n", 0, 1000);
  b.input("x", {n});
  b.output("y", {0});
  b.cpuVariant();
  Buffer message = b.constant(rt::bytesOf("index 9 of 'table'"));
  b.launch(addCallOf(b, "atlas_index_failure"), {n}, {message, n, n});
  Model model(b.bytes(), "cpu");
  Context context(model);
  for (size_t tasks : {1, 1000}) {
    EXPECT_ERROR(runFloats(model, context, ramp(tasks)),
                 "kernel 'call': an index check failed: index 9 of 'table'");
    EXPECT_NO_THROW(runFloats(model, context, {}));
  }
}

TEST(Cpu, PicksTheRichestVariantThatItCanRun) {
  ModuleBuilder b;
  b.cpuVariant("future", {"sse", "sse2", "avx9000"});
  EXPECT_ERROR(Model(b.bytes(), "cpu"), "'future' needs avx9000");
  b.cpuVariant("plain");
  b.cpuVariant("vector", {"sse2"});
  EXPECT_STREQ(Model(b.bytes(), "cpu").info().variant, "vector");
  ScopedVariable hidden("ATLAS_HIDE_CPU_FEATURES", "avx,sse2");
  EXPECT_STREQ(Model(b.bytes(), "cpu").info().variant, "plain");
}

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

/// Each task waits for all the others, so it ends only if every worker comes.
TEST(ThreadPool, WakesSleepingWorkers) {
  struct Meeting final : rt::ThreadPool::Job {
    void run(int64_t, int64_t, unsigned thread) noexcept override {
      for (arrived |= 1U << thread; arrived != 0xf;)
        std::this_thread::yield();
    }
    std::atomic<unsigned> arrived;
  };
  rt::ThreadPool pool(4);
  for (int turn = 0; turn < 3; ++turn) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    Meeting meeting;
    pool.run(meeting, 4);
    EXPECT_EQ(meeting.arrived, 0xfU);
  }
}

} // namespace
} // namespace atlas::test
