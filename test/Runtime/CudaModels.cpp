//===- CudaModels.cpp - Small models for a GPU or its stand-in ------------===//

#include "CudaModels.h"

namespace atlas::test {

std::string whyNoGpu() { return errorOf(runtime::countGpus); }

void CudaTest::SetUp() {
  if (std::string why = whyNoGpu(); !why.empty())
    GTEST_SKIP() << why;
}

void addCudaVariant(ModuleBuilder &b, uint32_t capability, bool exact) {
  fb::CudaCodeT &code = b.cudaVariant(capability, exact);
  code.dependent_launch = true;
  code.options = {"--std=c++20"};
  const std::pair<const char *, const char *> headers[] = {
#include "DevicePrelude.inc"
  };
  for (auto [name, text] : headers)
    code.headers.push_back(std::make_unique<fb::SourceFileT>(
        fb::SourceFileT{.name = name, .text = text}));
}

uint32_t addKernel(ModuleBuilder &b, const std::string &name,
                   const std::string &definition, uint32_t threads,
                   uint32_t sharedBytes, uint32_t cluster) {
  return b.cudaKernel(name,
                      rt::concat("#include \"memory.cuh\"\n"
                                 "using namespace atlas;\n"
                                 "struct alignas(64) Map { u64 words[16]; };\n"
                                 "extern \"C\" __global__ void ",
                                 name, definition, "\n"),
                      threads, sharedBytes, cluster);
}

uint32_t addAddKernel(ModuleBuilder &b) {
  return addKernel(b, "add",
                   R"((const float *a, const float *b, float *sum, int n) {
    releaseConsumers();
    waitForProducers();
    int i = blockIdx.x * 128 + threadIdx.x;
    if (i < n)
      sum[i] = a[i] + b[i];
  })",
                   128);
}

uint32_t launchAdd(ModuleBuilder &b, const Buffer &left, const Buffer &right,
                   const Buffer &sum, const Size &n, Steps after) {
  return b.launch(0, {(n + 127) / 128}, {left, right, sum, n},
                  std::move(after));
}

ModuleBuilder makeDiamond(uint32_t capability, bool exact) {
  ModuleBuilder b;
  Size n = b.dimension("n", 0, 4096);
  Buffer x = b.input("x", {n});
  Buffer y = b.output("y", {n});
  b.constant(Floats(100000, 5)); // No plan uses this one.
  Buffer ones = b.constant(Floats(4096, 1));
  addCudaVariant(b, capability, exact);
  addAddKernel(b);
  Buffer arena = b.workspace(n * 4 * 5);
  auto slot = [&](int i) { return arena.at(n * 4 * i); };
  uint32_t twice = launchAdd(b, x, x, slot(0), n);
  uint32_t left = launchAdd(b, slot(0), slot(0), slot(1), n, {twice});
  uint32_t right = launchAdd(b, slot(0), x, slot(2), n, {twice});
  uint32_t copied = b.copy(slot(0), slot(3), n * 4, {twice});
  uint32_t seven = launchAdd(b, slot(1), slot(2), slot(4), n, {left, right});
  uint32_t nine =
      launchAdd(b, slot(4), slot(3), slot(0), n, {twice, left, copied, seven});
  launchAdd(b, slot(0), ones, y, n, {nine});
  return b;
}

} // namespace atlas::test
