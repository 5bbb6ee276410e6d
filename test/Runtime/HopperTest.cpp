//===- HopperTest.cpp - Tests that only an sm_90 card can run -------------===//

#include "CudaModels.h"

#include "runtime/cuda/Gpu.h"
#include "runtime/nvrtc/Nvrtc.h"

namespace atlas::test {
namespace {

/// Keeps the card's context between tests: starting one takes half a second.
class OpenGpu : public testing::Environment {
  void SetUp() override { (void)gpu.emplace().open(0); }
  void TearDown() override { gpu.reset(); }

  std::optional<rt::Gpu> gpu;
};

[[maybe_unused]] const auto *const openGpu =
    testing::AddGlobalTestEnvironment(new OpenGpu);

class HopperTest : public testing::Test {
protected:
  void SetUp() override {
    if (rt::Status opened = gpu.open(0); !opened.ok())
      GTEST_SKIP() << opened.message();
    if (gpu.properties().capability != 90)
      GTEST_SKIP() << gpu.properties().name << " is not an sm_90 card";
  }

  rt::Gpu gpu;
};

void addCubins(ModuleBuilder &b, const std::string &architecture) {
  const fb::CudaCodeT &code = *b.variant().code.AsCudaCode();
  auto nvrtc = rt::Nvrtc::get();
  ASSERT_TRUE(nvrtc.ok()) << nvrtc.status().message();
  for (const auto &kernel : b.variant().kernels) {
    fb::CudaKernelT &cuda = *kernel->code.AsCudaKernel();
    rt::Nvrtc::Input input{
        kernel->name, cuda.source, {}, code.options, architecture};
    for (const auto &header : code.headers)
      input.headers.push_back({header->name, header->text});
    auto output = (*nvrtc)->compile(input);
    ASSERT_TRUE(output.ok()) << output.status().message();
    cuda.cubin = output->cubin;
  }
}

/// A kernel that copies `count` floats by one instruction and writes them out.
uint32_t addTmaKernel(ModuleBuilder &b, const std::string &instruction,
                      uint32_t count) {
  return addKernel(b, "fetch",
                   R"((const __grid_constant__ Map map, float *y) {
    __shared__ u64 barrier;
    u32 tile = __cvta_generic_to_shared(sharedMemory());
    u32 done = __cvta_generic_to_shared(&barrier);
    waitForProducers();
    if (threadIdx.x == 0) {
      asm volatile("mbarrier.init.shared.b64 [%0], 1;\n"
                   "fence.proxy.async;\n"
                   "mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                   :: "r"(done), "r"(blockDim.x * 4) : "memory");
      asm volatile("cp.async.bulk.tensor.)" +
                       instruction + R"("
                   :: "r"(tile), "l"(&map), "r"(done) : "memory");
    }
    __syncthreads();
    for (u32 ready = 0; !ready;)
      asm volatile("{ .reg .pred p;\n"
                   "mbarrier.try_wait.parity.shared.b64 p, [%1], 0;\n"
                   "selp.u32 %0, 1, 0, p; }" : "=r"(ready) : "r"(done) : "memory");
    y[threadIdx.x] = reinterpret_cast<float *>(sharedMemory())[threadIdx.x];
  })",
                   count, 200 << 10);
}

TEST_F(HopperTest, UsesItsOwnCubinsAndCompilesOlderSource) {
  for (auto [capability, architecture, jit] :
       {std::tuple(90, "sm_90a", false), std::tuple(80, "sm_80", true)}) {
    ModuleBuilder b = makeDiamond(capability, capability == 90);
    addCubins(b, architecture);
    Model model(b.bytes(), "cuda");
    Context context(model);
    EXPECT_EQ(model.info().jit != 0, jit);
    EXPECT_EQ(runFloats(model, context, ramp(777)), ramp(777, 1, 9));
  }
}

/// Producers release their consumer at once and write late, each in turn the
/// last. The consumer must see them all, and a copy's result too.
TEST_F(HopperTest, AnEarlyConsumerWaitsForEveryProducer) {
  for (int slowest = 0; slowest < 3; ++slowest) {
    ModuleBuilder b;
    Buffer x = b.input("x", {1});
    Buffer y = b.output("y", {1});
    addCudaVariant(b, 90, true);
    uint32_t late = addKernel(b, "late", R"((float *x, float *y, int cycles) {
      releaseConsumers();
      waitForProducers();
      for (i64 start = clock64(); clock64() - start < cycles;) {}
      *y = *x;
    })",
                              1);
    uint32_t join = addKernel(b, "join", R"((float *parts, float *y) {
      waitForProducers();
      *y = parts[0] + parts[4] + parts[8] + parts[12];
    })",
                              1);
    Buffer parts = b.workspace(64);
    Steps producers = {b.copy(x, parts.at(48), 4)};
    for (int i = 0; i < 3; ++i)
      producers.push_back(b.launch(
          late, {1}, {x, parts.at(16 * i), Size(i == slowest ? 200000 : 0)}));
    b.launch(join, {1}, {parts, y}, producers);
    Model model(b.bytes(), "cuda");
    Context context(model);
    for (float value : ramp(50, 1))
      ASSERT_EQ(runFloats(model, context, {value}), Floats{4 * value});
  }
}

TEST_F(HopperTest, LaunchesClusters) {
  for (const char *noGraph : {"0", "1"}) {
    for (uint32_t blocks : {2, 16}) {
      ScopedVariable graph("ATLAS_NO_GRAPH", noGraph);
      ModuleBuilder b;
      Size n = b.dimension("n", 16, 32);
      b.input("x", {n});
      Buffer y = b.output("y", {n});
      addCudaVariant(b, 90, true);
      uint32_t kernel = addKernel(b, "rank", R"((float *y) {
        u32 rank;
        asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
        waitForProducers();
        y[blockIdx.x] = blockIdx.x - rank;
      })",
                                  1, 0, blocks);
      b.launch(kernel, {n}, {y}, {b.launch(kernel, {n}, {y})});
      Model model(b.bytes(), "cuda");
      Context context(model);
      // So the second run patches the first's grid.
      context.setCachedPlans(1);
      for (uint32_t count : {32, 16}) {
        Floats firstBlocks;
        for (uint32_t i = 0; i < count; ++i)
          firstBlocks.push_back(i - i % blocks);
        EXPECT_EQ(runFloats(model, context, Floats(count)), firstBlocks);
      }
    }
  }
}

TEST_F(HopperTest, CopiesATileAcrossTheEdge) {
  ModuleBuilder b;
  Size rows = b.dimension("rows", 1, 16);
  Buffer x = b.input("x", {rows, 8});
  Buffer y = b.output("y", {8});
  addCudaVariant(b, 90, true);
  uint32_t kernel =
      addTmaKernel(b,
                   "2d.shared::cluster.global.mbarrier::complete_tx::bytes "
                   "[%0], [%1, {4, 1}], [%2];",
                   8);
  b.launch(kernel, {1}, {tensorMap(x, {8, rows}, {32}, {4, 2}), y});
  Model model(b.bytes(), "cuda");
  Context context(model);
  // So the second run patches the first's map.
  context.setCachedPlans(1);
  EXPECT_EQ(runFloats(model, context, ramp(24), {3, 8}),
            (Floats{12, 13, 14, 15, 20, 21, 22, 23}));
  EXPECT_EQ(runFloats(model, context, ramp(16), {2, 8}),
            (Floats{12, 13, 14, 15, 0, 0, 0, 0}));
  EXPECT_EQ(context.counters().graphs_updated, 1U);
}

/// The middle-left tap of a padded 3x3 filter, on an image of 2 rows of 3.
TEST_F(HopperTest, CopiesAnIm2colColumn) {
  ModuleBuilder b;
  Buffer x = b.input("x", {2 * 3 * 4});
  Buffer y = b.output("y", {6 * 4});
  addCudaVariant(b, 90, true);
  uint32_t kernel = addTmaKernel(
      b,
      "4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
      "[%0], [%1, {0, -1, -1, 0}], [%2], {0, 1};",
      24);
  fb::TensorMapArgT map = tensorMap(x, {4, 3, 2, 1}, {16, 48, 96}, {4, 6});
  map.lower_corner = map.upper_corner = {-1, -1};
  b.launch(kernel, {1}, {map, y});
  EXPECT_EQ(runFloats(b, "cuda", ramp(24, 1)),
            (Floats{0, 0, 0, 0, 1,  2,  3,  4,  5,  6,  7,  8,
                    0, 0, 0, 0, 13, 14, 15, 16, 17, 18, 19, 20}));
}

} // namespace
} // namespace atlas::test
