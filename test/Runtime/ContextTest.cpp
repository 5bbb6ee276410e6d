//===- ContextTest.cpp - Binding dimensions, plans and buffers ------------===//

#include "Testing.h"

#include "runtime/core/BoundPlan.h"

namespace atlas::test {
namespace {

using runtime::Shape;

/// y = a, where a is [n], b is [n, 2] and c is [n + 1].
class ContextTest : public testing::Test {
protected:
  static Model makeModel() {
    ModuleBuilder b;
    Size n = b.dimension("n", 1, 8);
    Buffer a = b.input("a", {n});
    b.input("b", {n, 2});
    b.input("c", {n + 1});
    b.cpuVariant();
    b.copy(a, b.output("y", {n}), n * 4);
    return Model(b.bytes(), "cpu");
  }

  void SetUp() override {
    for (Shape &shape : shapes)
      inputs.push_back({source.data(), ATLAS_HOST_MEMORY, ATLAS_FLOAT32,
                        shape.size(), shape.data()});
  }

  void run() { context.run(inputs, {&output, 1}); }

  /// Expects a refusal, and that the context still works once it is undone.
  template <typename T>
  void expectRefusal(T &field, std::type_identity_t<T> value,
                     const std::string &message) {
    std::swap(field, value);
    EXPECT_ERROR(run(), message);
    field = value;
    result.assign(3, -1);
    run();
    EXPECT_EQ(result, ramp(3));
  }

  Model model = makeModel();
  Context context{model};
  Floats source = ramp(32);
  Floats result = Floats(3);
  std::vector<Shape> shapes = {{3}, {3, 2}, {4}};
  std::vector<atlas_tensor> inputs;
  atlas_buffer output = {result.data(), ATLAS_HOST_MEMORY, 12};
};

TEST_F(ContextTest, DescribesTheModel) {
  EXPECT_EQ(model.info().input_count, 3U);
  EXPECT_EQ(model.input(1).shape[0], -1);
  EXPECT_EQ(model.input(1).shape[1], 2);
  EXPECT_STREQ(model.input(2).shape_text[0], "n + 1");
  EXPECT_EQ(model.dimension(0).max, 8);
  EXPECT_EQ(model.bindDimensions(inputs), runtime::Dimensions{3});
  EXPECT_EQ(model.inputShape(2, {5}), Shape{6});
  EXPECT_ERROR(model.outputShape(0, {9}), "dimension 'n' is 9");
  EXPECT_ERROR(model.output(1), "out of range");
}

TEST_F(ContextTest, RefusesWrongShapes) {
  expectRefusal(shapes[0][0], 9,
                "input 'a': dimension 'n' is 9, but the model was compiled for "
                "1 to 8");
  expectRefusal(shapes[0][0], -1, "dimension 'n' is -1");
  expectRefusal(shapes[1][0], 4,
                "input 'b' has the shape [4, 2], but the model takes [n, 2], "
                "and 'n' is already 3");
  expectRefusal(shapes[1][1], 3, "has the shape [3, 3]");
  expectRefusal(shapes[2][0], 3, "'n + 1' is already 4");
  expectRefusal(inputs[1].rank, 1, "has the shape [3]");
  expectRefusal(inputs[0].type, ATLAS_INT32, "is int32, but the model takes");
}

TEST_F(ContextTest, RefusesWrongBuffers) {
  expectRefusal(inputs[0].data, nullptr, "input 'a': the data pointer is null");
  expectRefusal(output.bytes, 11, "output 'y' needs 12 bytes");
  expectRefusal(output.data, &source[5], "'b' and 'y' overlap");
  EXPECT_ERROR(context.run({}, {&output, 1}), "3 inputs, not 0");
  EXPECT_ERROR(context.run(inputs, {}), "1 outputs, not 0");
  EXPECT_ERROR(context.deallocate(&output), "does not belong");
}

TEST_F(ContextTest, OutlivesItsModel) {
  model = makeModel();
  run();
  EXPECT_EQ(result, ramp(3));
}

TEST(Api, RefusesNullPointersAndUnknownDevices) {
  atlas_model *model = nullptr;
  atlas_context *context = nullptr;
  for (atlas_status *status :
       {atlas_model_load_file(nullptr, "cpu", &model),
        atlas_model_load_memory(nullptr, 1, "cpu", &model),
        atlas_context_create(nullptr, &context),
        atlas_context_run(nullptr, nullptr, 0, nullptr, 0)}) {
    EXPECT_EQ(atlas_status_get_code(status), ATLAS_INVALID_ARGUMENT);
    atlas_status_free(status);
  }
  for (const char *device : {"tpu", "cuda:", "cuda:-1", "cuda:0x"})
    EXPECT_ERROR(Model(ModuleBuilder().bytes(), device), "unknown device");
  EXPECT_ERROR(Model(ModuleBuilder().bytes(), ","), "list of devices is empty");
}

TEST(Plan, AnEmptyStepPassesItsDependenciesOn) {
  ModuleBuilder b;
  Size n = b.dimension("n", 0, 8);
  b.cudaVariant();
  uint32_t kernel = b.cudaKernel("k", "", 32);
  b.launch(kernel, {1}, {});
  b.launch(kernel, {1}, {});
  b.launch(kernel, {1, n}, {}, {0, 1});
  b.copy(b.state(8), b.workspace(8), n, {2});
  b.launch(kernel, {1}, {}, {3, 0});
  auto bind = [&](int64_t value) {
    return *rt::BoundPlan::bind(b.module, b.variant(), {&value, 1});
  };
  ASSERT_EQ(bind(0).steps.size(), 3U);
  EXPECT_EQ(bind(0).steps[2].after, (Steps{1, 0}));
  EXPECT_EQ(bind(1).steps[4].after, Steps{3});
}

TEST(Plan, TheWorkspaceShrinksAndGrowsWithItsRun) {
  ModuleBuilder b;
  Size n = b.dimension("n", 1, INT64_MAX);
  b.cudaVariant();
  b.workspace(5120);
  std::vector<Arg> args;
  auto addSlot = [&](int64_t offset, int64_t capacity, const Size &bytes) {
    auto &slots = b.variant().plan->slots;
    args.emplace_back(Buffer{fb::BufferKind::Workspace,
                             static_cast<uint32_t>(slots.size()), offset + 16});
    fb::SlotT &slot = *slots.emplace_back(std::make_unique<fb::SlotT>());
    slot.offset = offset;
    slot.capacity = capacity;
    slot.bytes = bytes.build();
  };
  addSlot(4096, 1024, n * 128);
  addSlot(0, 2048, n * 256);
  addSlot(2048, 2048, n * 256);
  addSlot(0, 3072, 3072);
  b.launch(b.cudaKernel("k", "", 32), {1}, args);
  auto layOut = [&](int64_t value) {
    rt::BoundPlan plan =
        *rt::BoundPlan::bind(b.module, b.variant(), {&value, 1});
    std::vector<int64_t> places;
    for (const rt::BoundArg &arg : plan.steps[0].asLaunch()->args)
      places.push_back(std::get<rt::BoundBuffer>(arg).offset - 16);
    places.push_back(plan.workspaceBytes);
    return places;
  };
  EXPECT_EQ(layOut(8), (std::vector<int64_t>{4096, 0, 2048, 0, 5120}));
  EXPECT_EQ(layOut(1), (std::vector<int64_t>{3072, 0, 256, 0, 3328}));
  EXPECT_EQ(layOut(16), (std::vector<int64_t>{8192, 0, 4096, 0, 10240}));
  // A sum of slots is too large, then one slot, and then its size overflows.
  for (int64_t value : {int64_t{1} << 52, int64_t{1} << 53, int64_t{1} << 62})
    EXPECT_EQ(
        rt::BoundPlan::bind(b.module, b.variant(), {&value, 1}).status().code(),
        rt::Code::OutOfMemory);
}

TEST(Plan, RefusesSizesThatDoNotFit) {
  ModuleBuilder b;
  Size n = b.dimension("n", 0, INT64_MAX);
  b.output("y", {n + -1});
  b.cudaVariant();
  b.launch(b.cudaKernel("k", "", 32), {1}, {n});
  b.copy(b.state(8), b.workspace(16), n);
  auto refusal = [&](int64_t value) {
    return rt::BoundPlan::bind(b.module, b.variant(), {&value, 1})
        .status()
        .message();
  };
  EXPECT_EQ(refusal(8), "");
  EXPECT_TRUE(contains(refusal(0), "'y' would have the extent -1"));
  EXPECT_TRUE(contains(refusal(9), "outside a buffer of 8 bytes"));
  EXPECT_TRUE(contains(refusal(int64_t{1} << 32), "does not fit 32 bits"));
  EXPECT_TRUE(contains(refusal(INT64_MAX), "the size of 'y' overflows"));
}

} // namespace
} // namespace atlas::test
