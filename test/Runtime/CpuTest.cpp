//===- CpuTest.cpp - The CPU executor and its thread pool -----------------===//

#include "Testing.h"

#include <xmmintrin.h>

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

/// Each task writes whether it has all the arithmetic's defaults.
void reportArithmetic(const int64_t *args, int64_t begin, int64_t end, void *) {
  for (int64_t i = begin; i < end; ++i)
    reinterpret_cast<float *>(args[0])[i] =
        (_mm_getcsr() & ~_MM_EXCEPT_MASK) == _MM_MASK_MASK ? 1 : 0;
}

TEST(Cpu, KernelsIgnoreTheCallersFloatingPointMode) {
  ModuleBuilder b;
  b.input("x", {1});
  Buffer y = b.output("y", {1});
  b.cpuVariant();
  b.launch(b.cpuKernel("report", reportArithmetic, 0), {1}, {y});
  _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
  EXPECT_EQ(runFloats(b, "cpu", {0}), Floats{1});
  EXPECT_EQ(_MM_GET_FLUSH_ZERO_MODE(), _MM_FLUSH_ZERO_ON);
  _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_OFF);
}

size_t threadsInProcess() {
  return std::ranges::distance(
      std::filesystem::directory_iterator("/proc/self/task"));
}

TEST(Cpu, TheCallerSizesThePool) {
  Model model(makeScaleTwice().bytes(), "cpu");
  Context context(model);
  context.setThreads(1);
  size_t before = threadsInProcess();
  context.setThreads(6);
  EXPECT_EQ(runFloats(model, context, ramp(1000)), ramp(1000, 0, 6));
  EXPECT_GE(threadsInProcess(), before + 4);
  EXPECT_ERROR(context.setThreads(5000), "at most 1024 threads");
  EXPECT_EQ(runFloats(model, context, ramp(1000)), ramp(1000, 0, 6));
}

} // namespace
} // namespace atlas::test
