//===- GrowthTest.cpp - Memory that follows the real sizes ----------------===//

#include "Images.h"

namespace atlas::test {
namespace {

constexpr size_t kib = 1024, mib = 1024 * kib;
constexpr int64_t rowFloats = 256, rowBytes = rowFloats * sizeof(float);

template <typename Action>
void addStep(fb::RegionT &region, Action action) {
  region.steps.emplace_back(std::make_unique<fb::StepT>())
      ->action.Set(std::move(action));
}

void addReserve(fb::RegionT &region, const Buffer &buffer, const Size &bytes) {
  fb::ReserveT step;
  auto &entry =
      *step.buffers.emplace_back(std::make_unique<fb::ReservationT>());
  entry.buffer = buffer.index;
  entry.bytes = bytes.build();
  addStep(region, std::move(step));
}

/// Moves the builder's steps so far into a segment of `region`.
void addSegment(fb::RegionT &region, ModuleBuilder &b, Steps dimensions) {
  fb::SegmentT step;
  step.region =
      std::exchange(b.variant().plan, std::make_unique<fb::RegionT>());
  step.dimensions = std::move(dimensions);
  addStep(region, std::move(step));
}

/// y is `count` copies of the row x, which a loop stacks. The first output is
/// x.
ModuleBuilder makeRepeater() {
  ModuleBuilder b;
  Size rows = b.dimension("rows", 0, int64_t{1} << 48);
  b.module.dimensions[0]->from_data = true;
  Buffer count = b.input("count", {}, fb::ElementType::I64);
  Buffer x = b.input("x", {rowFloats});
  Buffer same = b.output("same", {rowFloats});
  Buffer y = b.output("y", {rows, rowFloats});
  b.module.outputs[1]->bounds = {4, rowFloats};
  Buffer trips{fb::BufferKind::Intermediate, 0},
      row{fb::BufferKind::Intermediate, 1},
      stack{fb::BufferKind::Intermediate, 2};

  auto addPlan = [&] {
    fb::RegionT plan;
    addReserve(plan, trips, 8);
    addReserve(plan, row, rowBytes);
    b.copy(count, trips, 8);
    b.copy(x, row, rowBytes);
    addSegment(plan, b, {});

    fb::ReadSizeT read;
    read.source = std::make_unique<fb::BufferRefT>(trips.build());
    addStep(plan, std::move(read));
    addReserve(plan, stack, 0);
    fb::LoopT loop;
    loop.body = std::make_unique<fb::RegionT>();
    loop.trips = rows.build();
    auto &slice = *loop.stacks.emplace_back(std::make_unique<fb::CopyT>());
    slice.source = std::make_unique<fb::BufferRefT>(row.build());
    slice.destination = std::make_unique<fb::BufferRefT>(stack.build());
    slice.bytes = Size(rowBytes).build();
    addStep(plan, std::move(loop));

    b.copy(row, same, rowBytes);
    b.copy(stack, y, rows * rowBytes);
    addSegment(plan, b, {0});
    *b.variant().plan = std::move(plan);
    b.variant().intermediate_count = 3;
  };
  b.cpuVariant();
  b.cpuKernel("unused", {0xc3});
  addPlan();
  b.cudaVariant();
  addPlan();
  return b;
}

class GrowthTest : public DeviceTest {
protected:
  /// A context that makes its deferred outputs in `outputs`.
  Context makeContext(const Model &model) {
    Context context(model);
    context.setOutputAllocator(
        [this](size_t index, const int64_t *shape, atlas_buffer &buffer) {
          extents[index] = shape[0];
          outputs[index].assign(buffer.bytes / sizeof(float), -1);
          buffer.data = outputs[index].data();
        });
    return context;
  }

  void run(Context &context, int64_t count,
           atlas_buffer y = runtime::deferred) {
    atlas_tensor inputs[] = {
        {&count, ATLAS_HOST_MEMORY, ATLAS_INT64, 0, nullptr},
        {x.data(), ATLAS_HOST_MEMORY, ATLAS_FLOAT32, 1, &rowFloats}};
    context.run(inputs, std::array{runtime::deferred, y});
  }

  Floats repeated(int64_t count) const {
    Floats rows;
    for (int64_t i = 0; i < count; ++i)
      rows.insert(rows.end(), x.begin(), x.end());
    return rows;
  }

  Floats x = ramp(rowFloats);
  std::array<Floats, 2> outputs;
  std::array<int64_t, 2> extents{};
};
ATLAS_ON_EACH_DEVICE(GrowthTest);

TEST_P(GrowthTest, TheAllocatorGetsEachOutputsRealShape) {
  Model model = load(makeRepeater());
  EXPECT_FALSE(model.output(0).shape_from_data);
  EXPECT_TRUE(model.output(1).shape_from_data);
  EXPECT_EQ(model.dimension(0).max, ATLAS_UNBOUNDED);
  Context context = makeContext(model);
  for (int64_t count : {3, 0, 700, 1}) {
    run(context, count);
    EXPECT_EQ(extents, (std::array{rowFloats, count}));
    EXPECT_EQ(outputs, (std::array{x, repeated(count)}));
  }
}

TEST_P(GrowthTest, TheCallersRoomServesUntilItIsTooSmall) {
  Model model = load(makeRepeater());
  Context context = makeContext(model);
  EXPECT_EQ(model.outputShape(1, {-1}), (runtime::Shape{4, rowFloats}));
  Floats y(4 * rowFloats);
  atlas_buffer room{y.data(), ATLAS_HOST_MEMORY, 4 * rowBytes};
  EXPECT_ERROR(run(context, 5, room),
               "output 'y' needs 5120 bytes, but its buffer has 4096");
  run(context, 4, room);
  EXPECT_EQ(y, repeated(4));
  EXPECT_EQ(context.dimensions(model), runtime::Dimensions{4});
}

TEST_P(GrowthTest, ADeferredOutputNeedsAnAllocatorThatSucceeds) {
  Context context(load(makeRepeater()));
  EXPECT_ERROR(run(context, 1), "'same' is deferred, but the context has no");
  context.setOutputAllocator(
      [](size_t, const int64_t *, atlas_buffer &) { throw std::bad_alloc(); });
  EXPECT_ERROR(run(context, 1), "the allocator has no room for 1024 bytes");
  context.setOutputAllocator([](size_t, const int64_t *, atlas_buffer &) {});
  EXPECT_ERROR(run(context, 1), "output 'same': the data pointer is null");
}

TEST_P(GrowthTest, AStackDoublesAndThenStays) {
  Context context = makeContext(load(makeRepeater()));
  run(context, 4096);
  EXPECT_LT(context.counters().allocations, 16U);
  EXPECT_LT(context.counters().peak_memory_bytes, 3 * 4 * mib);
  run(context, 4096);
  atlas_counters before = context.counters();
  run(context, 4096);
  atlas_counters after = context.counters();
  EXPECT_EQ(outputs[1], repeated(4096));
  EXPECT_EQ(after.allocations, before.allocations);
  EXPECT_EQ(after.graphs_built, before.graphs_built);
  EXPECT_EQ(after.graphs_updated, before.graphs_updated);

  // Only the segment that names the size needs another graph.
  run(context, 5);
  EXPECT_EQ(context.counters().graphs_built + context.counters().graphs_updated,
            after.graphs_built + after.graphs_updated + (onGpu() ? 1 : 0));
}

TEST_P(GrowthTest, AStackOutgrowsTheCallersWorkspace) {
  Model model = load(makeRepeater());
  Context context = makeContext(model);
  size_t bytes = model.workspaceBytes({-1});
  EXPECT_EQ(bytes, 256 + rowBytes + 256);
  auto *workspace = static_cast<char *>(context.allocate(bytes));
  context.setWorkspace(workspace, bytes);
  run(context, 9);
  EXPECT_EQ(outputs[1], repeated(9));
  Floats left(rowFloats);
  context.download(left.data(), workspace + 256, rowBytes);
  EXPECT_EQ(left, x);
  context.setWorkspace(workspace, bytes - 1);
  EXPECT_ERROR(run(context, 9), "needs a workspace of 1536 bytes");
}

TEST_P(GrowthTest, ALoopThatFillsTheMemoryFailsAndHoldsNothing) {
  Context context = makeContext(load(makeRepeater()));
  device.setMemoryLimit(mib);
  EXPECT_ERROR(run(context, int64_t{1} << 40), "out of memory: the results of");
  EXPECT_EQ(context.counters().memory_bytes, 0U);
  run(context, 2);
  EXPECT_EQ(outputs[1], repeated(2));
}

TEST_P(GrowthTest, TheMemoryOfOneLargeRunIsGivenBack) {
  Context context = makeContext(load(makeRepeater()));
  auto runSmallOnes = [&] {
    for (int i = 0; i < 16; ++i)
      run(context, 2);
    return context.counters().memory_bytes;
  };
  run(context, 2048);
  EXPECT_GT(context.counters().memory_bytes, 2 * mib);
  EXPECT_LT(runSmallOnes(), 300 * kib);
  EXPECT_EQ(outputs[1], repeated(2));

  // Large runs that keep coming back keep their memory.
  for (int round = 0; round < 4; ++round) {
    run(context, 2048);
    runSmallOnes();
  }
  uint64_t allocations = context.counters().allocations;
  run(context, 2048);
  runSmallOnes();
  EXPECT_EQ(context.counters().allocations, allocations);
}

TEST_P(GrowthTest, ARunTooLargeForTheKernelsIsSplit) {
  ModuleBuilder b = makeImageModel();
  for (const auto &variant : b.module.variants) {
    auto &guard =
        *variant->plan->guards.emplace_back(std::make_unique<fb::SizeLimitT>());
    guard.size = (Size::dimension(0) * Size::dimension(1)).build();
    guard.limit = 8;
  }
  Context context(load(std::move(b)));
  Images rows({5, 4, 4}), row({1, 9, 4});
  rows.run(context);
  EXPECT_TRUE(rows.areRight());
  EXPECT_ERROR(row.run(context), "is over the 8 that this device's kernels");
}

TEST(Intermediates, AreValidated) {
  ModuleBuilder b = makeRepeater();
  b.variant().intermediate_count = 2;
  EXPECT_ERROR(b.bytes(), "refers to intermediate buffer 2 of 2");
  b.variant().intermediate_count = INT32_MAX;
  EXPECT_ERROR(b.bytes(), "has 2147483647 intermediate buffers");
  b.variant().intermediate_count = 3;
  b.variant().plan->steps.back()->action.AsSegment()->dimensions = {1};
  EXPECT_ERROR(b.bytes(), "refers to dimension 1 of 1");
}

} // namespace
} // namespace atlas::test
