//===- ParameterTest.cpp - Swaps through the C API, on the stand-in -------===//

#include "CudaModels.h"
#include "Testing.h"

namespace atlas::test {
namespace {

constexpr std::array<int64_t, 1> three{3};

/// y = x + first + second.
ModuleBuilder makeSum() {
  ModuleBuilder b;
  Buffer x = b.input("x", {3});
  Buffer y = b.output("y", {3});
  Buffer first = b.parameter("first", Floats(3, 10));
  Buffer second = b.parameter("second", Floats(3, 100));
  addCudaVariant(b);
  addAddKernel(b);
  Buffer between = b.workspace(3 * sizeof(float));
  launchAdd(b, between, second, y, 3, {launchAdd(b, x, first, between, 3)});
  return b;
}

atlas_weight onHost(const char *name, const Floats &values) {
  return {name,
          {values.data(), ATLAS_HOST_MEMORY, ATLAS_FLOAT32, 1, three.data()}};
}

TEST(Parameters, ASwapReachesARecordedGraph) {
  Model model(makeSum().bytes(), "cuda");
  Context context(model);
  ASSERT_EQ(model.info().parameter_count, 2U);
  EXPECT_STREQ(model.parameter(1).name, "second");
  EXPECT_EQ(runFloats(model, context, ramp(3)), ramp(3, 110));
  Floats values(3, 20);
  model.setWeights(std::array{onHost("first", values)});
  EXPECT_EQ(runFloats(model, context, ramp(3)), ramp(3, 120));
  EXPECT_EQ(context.counters().graphs_built, 1U);
  EXPECT_EQ(context.counters().graphs_updated, 0U);
}

TEST(Parameters, MayComeFromTheModelsOwnMemory) {
  Model model(makeSum().bytes(), "cuda");
  Context context(model);
  model.setWeights(std::array{atlas_weight{"first", model.viewWeight(1)},
                              atlas_weight{"second", model.viewWeight(0)}});
  Floats zeros(3);
  model.setWeights(std::array{onHost("first", zeros)});
  EXPECT_EQ(runFloats(model, context, ramp(3)), ramp(3, 10));
}

TEST(Parameters, ARefusedSwapChangesNothing) {
  Model model(makeSum().bytes(), "cuda");
  Context context(model);
  Floats zeros(3);
  auto refusal = [&](const std::function<void(atlas_weight &)> &spoil) {
    std::array weights{onHost("first", zeros), onHost("second", zeros)};
    spoil(weights[1]);
    return errorOf([&] { model.setWeights(weights); });
  };
  EXPECT_TRUE(contains(refusal([](atlas_weight &w) { w.name = "third"; }),
                       "no parameter 'third'"));
  EXPECT_TRUE(contains(refusal([](atlas_weight &w) { w.name = "first"; }),
                       "given twice"));
  EXPECT_TRUE(contains(refusal([](atlas_weight &w) { w.value.rank = 0; }),
                       "'second': it has the shape []"));
  EXPECT_TRUE(
      contains(refusal([](atlas_weight &w) { w.value.type = ATLAS_INT32; }),
               "'second': it is int32"));
  EXPECT_TRUE(contains(refusal([](atlas_weight &w) { w.value.data = nullptr; }),
                       "null"));
  EXPECT_EQ(runFloats(model, context, ramp(3)), ramp(3, 110));
}

} // namespace
} // namespace atlas::test
