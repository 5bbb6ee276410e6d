//===- MemoryTest.cpp - Buffers, pools and shortages of memory ------------===//

#include "Images.h"

#include <deque>

namespace atlas::test {
namespace {

constexpr size_t kib = 1024;

//===----------------------------------------------------------------------===//
// The caller's buffers
//===----------------------------------------------------------------------===//

using BufferTest = DeviceTest;
ATLAS_ON_EACH_DEVICE(BufferTest);

TEST_P(BufferTest, DeviceBuffersMayBeMisaligned) {
  Context context(load());
  Images images({2, 3, 5});
  images.moveToDevice(context, 4);
  images.run(context);
  images.fetch(context);
  EXPECT_TRUE(images.areRight());
}

TEST_P(BufferTest, PipelinedRunsDeliverEveryOutput) {
  Context context(load());
  std::deque<Images> requests;
  // Some are larger than a chunk, and the sizes make every buffer grow.
  for (int64_t rows : {1, 300, 2, 600, 600, 7, 600, 1})
    requests.emplace_back(runtime::Shape{1, rows, 512}, requests.size());
  for (int pass = 0; pass < 2; ++pass) {
    for (Images &images : requests) {
      images.bias += 1;
      context.enqueue(images.inputs, images.outputs);
    }
    context.synchronize();
    for (const Images &images : requests)
      EXPECT_TRUE(images.areRight());
  }
}

TEST_P(BufferTest, ARunMayReadTheHostOutputOfTheRunBefore) {
  Context context(load());
  Images first({1, 64, 128});
  Images second({1, 64, 128});
  second.inputs[0].data = first.y.data();
  context.enqueue(first.inputs, first.outputs);
  context.enqueue(second.inputs, second.outputs);
  context.synchronize();
  EXPECT_EQ(second.y, ramp(second.y.size(), 3, 4));
}

TEST_P(BufferTest, PinnedBuffersWork) {
  Context context(load());
  Images images({1, 64, 128});
  size_t bytes = images.outputs[0].bytes;
  auto *x = static_cast<float *>(context.allocatePinned(bytes));
  auto *y = static_cast<float *>(context.allocatePinned(bytes));
  std::ranges::copy(images.x, x);
  images.inputs[0].data = x;
  images.outputs[0].data = y;
  context.enqueue(images.inputs, images.outputs);
  context.synchronize();
  std::copy_n(y, images.y.size(), images.y.begin());
  EXPECT_TRUE(images.areRight());
}

TEST_P(BufferTest, ForecastsAModelThatDoesNotFit) {
  ModuleBuilder b = makeImageModel();
  b.parameter("unused", Floats(1000));
  auto artifact = b.bytes();
  Images images({4, 16, 16});
  atlas_memory_forecast forecast{sizeof forecast};
  auto ask = [&](size_t inputs) {
    runtime::detail::check(
        atlas_forecast_memory(artifact.data(), artifact.size(), GetParam(),
                              images.inputs.data(), inputs, &forecast));
  };
  device.setMemoryLimit(0);
  ask(images.inputs.size());
  EXPECT_EQ(forecast.weight_bytes, 4 * kib);
  EXPECT_EQ(forecast.workspace_bytes, 4 * kib);
  EXPECT_ERROR(ask(1), "inputs");

  device.setMemoryLimit(forecast.weight_bytes);
  Model model(artifact, GetParam());
  EXPECT_EQ(device.memory().used_bytes, forecast.weight_bytes);
}

TEST_P(BufferTest, UsesTheCallersWorkspace) {
  Model model = load();
  Context context(model);
  Images images({4, 16, 16});
  images.moveToDevice(context);
  size_t bytes = model.workspaceBytes(images.shape);
  EXPECT_EQ(bytes, 4 * kib);
  void *workspace = context.allocate(bytes);
  size_t before = context.counters().memory_bytes;
  context.setWorkspace(workspace, bytes);
  images.run(context);
  images.fetch(context);
  EXPECT_TRUE(images.areRight());
  EXPECT_LT(context.counters().memory_bytes, before + kib);
  Floats left(images.x.size());
  context.download(left.data(), workspace, bytes);
  EXPECT_EQ(left, images.x);

  EXPECT_ERROR(context.setWorkspace(static_cast<char *>(workspace) + 16, 16),
               "256-byte boundary");
  context.setWorkspace(workspace, 16);
  EXPECT_ERROR(images.run(context),
               "needs a workspace of 1024 bytes, and was given 16");
  context.setWorkspace(nullptr, 0);
  images.run(context);
  EXPECT_GE(context.counters().memory_bytes, before + bytes);
}

TEST_P(BufferTest, NewAddressesAndSizesPatchOldGraphs) {
  Context context(load());
  context.setCachedPlans(2);
  std::deque<Images> requests;
  for (int64_t width : {9, 9, 4, 9, 7})
    requests.emplace_back(runtime::Shape{2, 3, width}, requests.size())
        .moveToDevice(context);
  for (int turn = 0; turn < 20; ++turn)
    context.enqueue(requests[turn % 5].inputs, requests[turn % 5].outputs);
  for (Images &images : requests) {
    images.fetch(context);
    EXPECT_TRUE(images.areRight());
  }
  EXPECT_EQ(context.counters().graphs_built, onGpu() ? 2U : 0U);
  EXPECT_EQ(context.counters().graphs_updated, onGpu() ? 18U : 0U);
  EXPECT_ERROR(context.setCachedPlans(0), "at least one");
}

//===----------------------------------------------------------------------===//
// The pool
//===----------------------------------------------------------------------===//

using PoolTest = DeviceTest;
ATLAS_ON_EACH_DEVICE(PoolTest);

TEST_P(PoolTest, KeepsBlocksUntilTheyAreReleased) {
  Model model = load();
  void *first = Context(model).allocate(100 * kib);
  EXPECT_EQ(device.memory().idle_bytes, 100 * kib);
  Context context(model);
  context.deallocate(context.allocate(10 * kib));
  EXPECT_EQ(context.allocate(90 * kib), first);
  atlas_memory_usage usage = device.memory();
  EXPECT_EQ(usage.used_bytes, 100 * kib);
  EXPECT_EQ(usage.idle_bytes, 10 * kib);
  device.releaseMemory();
  EXPECT_EQ(device.memory().idle_bytes, 0U);
  EXPECT_EQ(device.memory().peak_used_bytes, 100 * kib);
}

TEST_P(PoolTest, KeepsToItsLimit) {
  device.setMemoryLimit(100 * kib);
  Context context(load());
  context.deallocate(context.allocate(30 * kib));
  void *large = context.allocate(80 * kib);
  EXPECT_EQ(device.memory().idle_bytes, 0U);
  EXPECT_ERROR(context.allocate(30 * kib),
               "the memory limit is 102400, and 81920 are in use");
  context.deallocate(large);
  device.setMemoryLimit(10 * kib);
  EXPECT_EQ(device.memory().idle_bytes, 0U);
}

TEST_P(PoolTest, AContextGivesBackWhatItCanMakeAgain) {
  Context context(load());
  Images images({4, 16, 16});
  images.run(context);
  size_t held = context.counters().memory_bytes;
  EXPECT_EQ(device.memory().used_bytes, held);
  context.releaseMemory();
  EXPECT_EQ(device.memory().used_bytes, 0U);
  EXPECT_EQ(context.counters().memory_bytes, 0U);
  EXPECT_EQ(context.counters().peak_memory_bytes, held);
  images.bias = 5;
  images.run(context);
  EXPECT_TRUE(images.areRight());
}

//===----------------------------------------------------------------------===//
// Shortages
//===----------------------------------------------------------------------===//

class ShortageTest : public DeviceTest {
protected:
  /// Leaves room for a run on host images of that many bytes.
  void limitTo(size_t bytes) {
    device.setMemoryLimit((onGpu() ? 3 : 1) * bytes + 64);
  }
};
ATLAS_ON_EACH_DEVICE(ShortageTest);

TEST_P(ShortageTest, FirstDropsItsOwnBuffers) {
  Context context(load());
  Images small({1, 16, 16});
  Images large({1, 64, 16});
  large.moveToDevice(context);
  // Misaligned, so that its stand-ins take memory on the CPU too.
  small.moveToDevice(context, 4);
  small.run(context);
  device.setMemoryLimit(device.memory().used_bytes + 2 * kib);
  large.run(context);
  large.fetch(context);
  EXPECT_TRUE(large.areRight());
  ASSERT_EQ(notes.size(), 1U);
  EXPECT_TRUE(contains(notes[0], "dropping cached graphs"));
}

TEST_P(ShortageTest, SplitsTheBatchAndRemembersHow) {
  limitTo(3 * kib);
  Context context(load());
  Images images({11, 16, 16});
  for (int turn = 0; turn < 3; ++turn) {
    images.bias += 1;
    images.run(context);
    EXPECT_TRUE(images.areRight());
  }
  ASSERT_EQ(notes.size(), 3U);
  EXPECT_TRUE(contains(notes[1], "splitting 'batch' = 11 into parts of 6"));
  EXPECT_TRUE(contains(notes[2], "into parts of 3"));
  EXPECT_EQ(context.counters().shortages, 1U);
  EXPECT_EQ(context.counters().runs, 12U);

  device.setMemoryLimit(SIZE_MAX);
  context.releaseMemory();
  images.run(context);
  EXPECT_EQ(context.counters().runs, 13U);
}

TEST_P(ShortageTest, SplitsOddRowsOfDeviceBuffersWithinTheBounds) {
  Context context(load(makeImageModel(3)));
  Images images({7, 3, 5});
  images.moveToDevice(context);
  context.setWorkspace(context.allocate(180), 180);
  images.run(context);
  images.fetch(context);
  EXPECT_TRUE(images.areRight());
  EXPECT_TRUE(contains(notes.back(), "into parts of 3"));
}

TEST_P(ShortageTest, NeverSplitsWithoutAProofNorTilesUnasked) {
  limitTo(2 * kib);
  ModuleBuilder b = makeImageModel();
  b.module.batch_dimension = -1;
  b.module.batch_refusal = "node 'Softmax' mixes";
  Context context(load(std::move(b)));
  Images images({4, 16, 16});
  EXPECT_ERROR(images.run(context),
               "the batch cannot be split: node 'Softmax' mixes; tiling is not "
               "allowed");
  Images fitting({2, 16, 16});
  fitting.run(context);
  EXPECT_TRUE(fitting.areRight());
}

TEST_P(ShortageTest, TilesEachRowIfAllowed) {
  limitTo(16 * kib);
  Context context(load());
  Images images({2, 150, 100});
  EXPECT_ERROR(images.run(context), "'batch' is already 1; tiling is not");
  context.allowTiling();
  images.run(context);
  EXPECT_TRUE(images.areRight(1e-6));
  EXPECT_TRUE(contains(notes.back(), "blending 6 tiles of 64 x 64"));

  limitTo(kib);
  context.releaseMemory();
  EXPECT_ERROR(images.run(context), "tiles are already 32 x 32");
}

TEST_P(ShortageTest, TilesDeviceImagesOnRequest) {
  Context context(load());
  Images images({2, 40, 70});
  images.moveToDevice(context);
  atlas_tiling tiling = runtime::defaultTiling;
  tiling.tile_size = 32;
  context.runTiled(images.inputs, images.outputs, tiling);
  images.fetch(context);
  EXPECT_TRUE(images.areRight(1e-6));
  EXPECT_EQ(context.counters().runs, 6U);
  images.outputs[0].bytes -= 1;
  EXPECT_ERROR(context.runTiled(images.inputs, images.outputs, tiling),
               "needs 22400 bytes");
}

//===----------------------------------------------------------------------===//
// Counters
//===----------------------------------------------------------------------===//

using CounterTest = DeviceTest;
ATLAS_ON_EACH_DEVICE(CounterTest);

TEST_P(CounterTest, CountWorkAndTimeIt) {
  Context context(load());
  Images images({1, 10, 100});
  images.run(context);
  EXPECT_EQ(context.counters().device_seconds, 0);
  uint64_t allocations = context.counters().allocations;
  context.setTiming(true);
  for (int turn = 1; turn < 100; ++turn)
    images.run(context);
  atlas_counters counters = context.counters();
  EXPECT_EQ(counters.runs, 100U);
  EXPECT_EQ(counters.launches, 100U);
  EXPECT_EQ(counters.flops, 2e5);
  EXPECT_EQ(counters.bytes, 16e5);
  EXPECT_EQ(counters.tensor_core_share, 1);
  EXPECT_GT(counters.device_seconds, 0);
  EXPECT_DOUBLE_EQ(counters.flops_per_second * counters.device_seconds,
                   99 * 2e3);
  EXPECT_DOUBLE_EQ(counters.bytes_per_second, 8 * counters.flops_per_second);
  EXPECT_EQ(counters.allocations, allocations);
  if (onGpu())
    EXPECT_EQ(counters.uploaded_bytes, counters.downloaded_bytes + 400);

  counters.size = 0;
  EXPECT_ERROR(runtime::detail::check(
                   atlas_context_get_counters(context.get(), &counters)),
               "set it to the structure's sizeof");
}

TEST_P(CounterTest, ATraceHasEachStepUnderItsNodesNames) {
  TemporaryFolder folder;
  Context context(load());
  Images images({1, 10, 100});
  runtime::Trace trace;
  EXPECT_ERROR(runtime::Trace(), "already started");
  images.run(context);
  EXPECT_TRUE(images.areRight());
  EXPECT_ERROR(trace.write(folder / "missing/trace.json"), "cannot create");
  trace.write(folder / "trace.json");
  for (const char *part :
       {R"({"name": "images", "ph": "X")", R"({"name": "copy", "ph": "X")",
        R"({"name": "Mul_0, Add_0", "ph": "X")",
        R"("flops": 2000, "bytes": 8000, "kernel": "add_bias")"})
    EXPECT_TRUE(contains(readFile(folder / "trace.json"), part));
}

TEST_P(CounterTest, DescribeTheDevice) {
  atlas_device_properties properties = device.properties();
  EXPECT_STREQ(properties.name, load().info().device_name);
  EXPECT_EQ(properties.capability > 0, onGpu());
  EXPECT_EQ(properties.tf32, properties.capability >= 80);
  EXPECT_GT(properties.free_bytes, 0U);
  EXPECT_LE(properties.free_bytes, properties.total_bytes);
  EXPECT_EQ(device.profile().name == std::string("cpu"), !onGpu());
  EXPECT_ERROR(runtime::Device("auto").profile(), "unknown device 'auto'");
}

} // namespace
} // namespace atlas::test
