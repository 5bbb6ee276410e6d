//===- CudaTest.cpp - Tests for both a real GPU and the stand-in ----------===//

#include "Images.h"

namespace atlas::test {
namespace {

TEST_F(CudaTest, RunsABranchingPlanAtEverySize) {
  Model model(makeDiamond().bytes(), "cuda");
  EXPECT_STREQ(model.info().device, "cuda:0");
  EXPECT_STREQ(model.info().variant, "portable");
  EXPECT_TRUE(model.info().jit);
  Context context(model);
  for (size_t n : {5, 4096, 0, 129, 5})
    EXPECT_EQ(runFloats(model, context, ramp(n, 3)), ramp(n, 28, 9)) << n;
}

TEST_F(CudaTest, SwitchesDoNotChangeTheResult) {
  ModuleBuilder b = makeDiamond();
  for (const char *noGraph : {"0", "1"}) {
    for (const char *noPdl : {"0", "1"}) {
      ScopedVariable graph("ATLAS_NO_GRAPH", noGraph);
      ScopedVariable pdl("ATLAS_NO_PDL", noPdl);
      EXPECT_EQ(runFloats(b, "cuda", ramp(1000)), ramp(1000, 1, 9));
    }
  }
}

TEST_F(CudaTest, RunsOnAlternatingDeviceBuffers) {
  constexpr int64_t length = 300;
  constexpr size_t byteCount = length * sizeof(float);
  Model model(makeDiamond().bytes(), "cuda");
  Context context(model);
  std::vector<atlas_tensor> inputs;
  std::vector<atlas_buffer> outputs;
  context.setCachedPlans(16);
  for (int set = 0; set < 20; ++set) {
    void *x = context.allocate(byteCount);
    context.upload(x, ramp(length, set).data(), byteCount);
    inputs.push_back({x, ATLAS_DEVICE_MEMORY, ATLAS_FLOAT32, 1, &length});
    outputs.push_back(
        {context.allocate(byteCount), ATLAS_DEVICE_MEMORY, byteCount});
  }
  for (int turn = 0; turn < 40; ++turn)
    context.enqueue({&inputs[turn % 20], 1}, {&outputs[turn % 20], 1});
  for (int set = 0; set < 20; ++set) {
    Floats y(length);
    context.download(y.data(), outputs[set].data, byteCount);
    EXPECT_EQ(y, ramp(length, 9 * set + 1, 9));
  }
}

TEST_F(CudaTest, RefusesHostMemoryThatIsMarkedAsTheDevices) {
  Context context{Model(makeImageModel().bytes(), "cuda")};
  Images images({1, 2, 2});
  images.outputs[0].memory = ATLAS_DEVICE_MEMORY;
  EXPECT_ERROR(images.run(context),
               "output 'y': it is marked as device memory");
}

/// Each run reads what the run before it wrote, on another stream.
TEST_F(CudaTest, KeepsItsOrderAcrossStreams) {
  Model model(makeImageModel().bytes(), "cuda");
  Context lender(model);
  Context context(model);
  void *streams[] = {context.stream(), lender.stream(), nullptr};
  Images images({1, 64, 256}, 0, 0);
  images.moveToDevice(context);
  auto *bias = context.allocate(4);
  context.upload(bias, &images.bias, 4);
  images.inputs[1].data = bias;
  images.inputs[1].memory = ATLAS_DEVICE_MEMORY;
  for (int turn = 0; turn < 7; ++turn) {
    if (turn > 0)
      images.inputs[0].data = std::exchange(
          images.outputs[0].data, const_cast<void *>(images.inputs[0].data));
    context.setStream(streams[turn % 3]);
    EXPECT_EQ(context.stream(), streams[turn % 3]);
    context.enqueue(images.inputs, images.outputs);
  }
  images.fetch(context);
  EXPECT_EQ(images.y, ramp(images.y.size(), 0, 128));
}

TEST_F(CudaTest, StateStartsAtZeroAndSurvivesGrowth) {
  ModuleBuilder b;
  Size n = b.dimension("n", 1, 8);
  Buffer x = b.input("x", {n});
  Buffer y = b.output("y", {n});
  addCudaVariant(b);
  addAddKernel(b);
  Buffer total = b.state(n * 4);
  b.copy(total, y, n * 4, {launchAdd(b, total, x, total, n)});
  Model model(b.bytes(), "cuda");
  Context context(model);
  EXPECT_EQ(runFloats(model, context, {1, 2}), (Floats{1, 2}));
  EXPECT_EQ(runFloats(model, context, {1, 2, 3}), (Floats{2, 4, 3}));
  Context fresh(model);
  EXPECT_EQ(runFloats(model, fresh, {7}), Floats{7});
}

TEST_F(CudaTest, BarriersShufflesAndSharedMemoryWork) {
  ModuleBuilder b;
  Buffer x = b.input("x", {2 * 96});
  Buffer y = b.output("y", {2});
  addCudaVariant(b);
  uint32_t kernel = addKernel(b, "sum", R"((const float *x, float *y) {
    __shared__ alignas(16) float partial[3];
    float *mirror = reinterpret_cast<float *>(sharedMemory());
    waitForProducers();
    mirror[95 - threadIdx.x] = x[blockIdx.x * 96 + threadIdx.x];
    __syncthreads();
    float value = mirror[threadIdx.x];
    for (int step = 16; step > 0; step /= 2)
      value += __shfl_xor_sync(0xffffffff, value, step);
    if (threadIdx.x % 32 == 0)
      partial[threadIdx.x / 32] = value;
    __syncthreads();
    if (threadIdx.x == 0)
      y[blockIdx.x] = partial[0] + partial[1] + partial[2];
  })",
                              96, 96 * 4);
  b.launch(kernel, {2}, {x, y});
  EXPECT_EQ(runFloats(b, "cuda", ramp(192)), (Floats{4560, 13776}));
}

TEST_F(CudaTest, ShufflesStayWithinTheirSegments) {
  ModuleBuilder b;
  Buffer x = b.input("x", {8});
  Buffer y = b.output("y", {4 * 8});
  addCudaVariant(b);
  uint32_t kernel = addKernel(b, "shuffle", R"((const float *x, float *y) {
    waitForProducers();
    int lane = threadIdx.x;
    y[lane] = __shfl_sync(0xff, x[lane], 5, 4);
    y[8 + lane] = __shfl_up_sync(0xff, x[lane], 1, 4);
    y[16 + lane] = __shfl_down_sync(0xff, x[lane], 2, 4);
    y[24 + lane] = __shfl_xor_sync(0xff, x[lane], 5, 4);
  })",
                              8);
  b.launch(kernel, {1}, {x, y});
  EXPECT_EQ(runFloats(b, "cuda", ramp(8)),
            (Floats{1, 1, 1, 1, 5, 5, 5, 5, 0, 0, 1, 2, 4, 4, 5, 6,
                    2, 3, 2, 3, 6, 7, 6, 7, 0, 1, 2, 3, 1, 0, 3, 2}));
}

TEST_F(CudaTest, TimesAndProfiles) {
  ModuleBuilder b = makeDiamond();
  b.launchAt(1).nodes = {"Add_1", "Relu_1"};
  b.launchAt(1).flops = Size::dimension(0).build();
  Model model(b.bytes(), "cuda");
  Context context(model);
  int64_t n = 10;
  Floats x = ramp(n);
  Floats y(n);
  atlas_tensor input = {x.data(), ATLAS_HOST_MEMORY, ATLAS_FLOAT32, 1, &n};
  atlas_buffer output = {y.data(), ATLAS_HOST_MEMORY, 40};
  atlas_timing timing = context.time({&input, 1}, {&output, 1}, 3);
  EXPECT_GT(timing.microseconds, 0);
  EXPECT_EQ(timing.launches, 6U);

  runtime::Profile profile = context.profile({&input, 1}, {&output, 1});
  ASSERT_EQ(profile.kernels().size(), 7U);
  const atlas_kernel_info &kernel = profile.kernels()[1];
  EXPECT_STREQ(kernel.name, "add");
  EXPECT_STREQ(kernel.nodes[1], "Relu_1");
  EXPECT_EQ(kernel.flops, 10);
  EXPECT_GT(kernel.microseconds, 0);
  EXPECT_GT(kernel.peak_bytes_per_second, 0);
  EXPECT_STREQ(profile.kernels()[3].name, "copy");
  EXPECT_EQ(y, ramp(n, 1, 9));
}

TEST_F(CudaTest, ReportsSourceThatDoesNotCompile) {
  ModuleBuilder b;
  addCudaVariant(b);
  addKernel(b, "broken", "() { undeclared_name(); }", 32);
  std::string error = errorOf([&] { Model(b.bytes(), "auto"); });
  EXPECT_TRUE(contains(error, "cannot compile 'broken'"));
  EXPECT_TRUE(contains(error, "undeclared_name"));
}

TEST_F(CudaTest, RefusesWhatTheCardCannotDo) {
  EXPECT_ERROR(Model(makeDiamond().bytes(), "cuda:99"), "no device cuda:99");
  ModuleBuilder b = makeDiamond();
  b.launchAt(0).grid.push_back(rt::makeSize(70000));
  EXPECT_ERROR(runFloats(b, "cuda", {1}),
               "kernel 'add': a grid of 1 x 70000 x 1 blocks");
  b = makeDiamond();
  b.workspace(int64_t{1} << 50);
  EXPECT_ERROR(runFloats(b, "cuda", {1}), "workspace: cannot allocate");
}

/// A failed assertion spoils the process's context, so a child takes it.
TEST_F(CudaTest, ReportsAFailedAssertion) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  ModuleBuilder b;
  Buffer x = b.input("x", {1});
  b.output("y", {0});
  addCudaVariant(b);
  uint32_t kernel = addKernel(
      b, "checked", "(float *x) { assert(*x < 0 && \"past the end\"); }", 1);
  b.launch(kernel, {1}, {x});
  auto runAndExit = [&] {
    try {
      runFloats(b, "cuda", {1});
    } catch (const runtime::Error &error) {
      _exit(error.code());
    }
  };
  EXPECT_EXIT(runAndExit(), testing::ExitedWithCode(ATLAS_ASSERTION_FAILED),
              "past the end");
}

} // namespace
} // namespace atlas::test
