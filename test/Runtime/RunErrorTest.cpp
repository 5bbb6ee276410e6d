//===- RunErrorTest.cpp - Runs that meet bad data -------------------------===//

#include "Lookups.h"

namespace atlas::test {
namespace {

using runtime::detail::check;

Floats stateOf(Context &context, size_t index) {
  std::array<int64_t, 2> shape = {1, 1};
  check(atlas_context_get_state_shape(context.get(), index, shape.data()));
  Floats values(shape[0] * shape[1]);
  check(atlas_context_read_state(context.get(), index, values.data(),
                                 values.size() * sizeof(float)));
  return values;
}

class RunErrorTest : public DeviceTest {
protected:
  Indices good{{0, 1, 2, 3}};
  Indices bad{{1, 2, 4, 0}};
  Floats once = {0, 10, 20, 30};
  Floats twice = {0, 20, 40, 60};
};
ATLAS_ON_EACH_DEVICE(RunErrorTest);

TEST_P(RunErrorTest, FailsTheRunByName) {
  Context context(load(makeLookup()));
  atlas_status *status = atlas_context_run(context.get(), bad.inputs.data(), 1,
                                           bad.outputs.data(), 1);
  EXPECT_EQ(atlas_status_get_code(status), ATLAS_INVALID_ARGUMENT);
  EXPECT_STREQ(atlas_status_get_message(status), badLookup);
  atlas_status_free(status);
  EXPECT_EQ(good.run(context), once);
}

TEST_P(RunErrorTest, AnEnqueuedRunIsReportedOnce) {
  Context context(load(makeLookup()));
  void *device = context.allocate(4);
  float host = 0;
  const std::function<void()> laterCalls[] = {
      [&] { context.synchronize(); },
      [&] { context.check(); },
      [&] { good.run(context); },
      [&] { context.download(&host, device, 4); },
      [&] { context.releaseMemory(); },
      [&] { context.run({}, {}); },
      [&] {
        context.setStream(nullptr);
        good.enqueue(context);
        context.synchronize();
      }};
  for (const auto &call : laterCalls) {
    bad.enqueue(context);
    EXPECT_ERROR(call(), badLookup);
    EXPECT_EQ(good.run(context), once);
  }
}

TEST_P(RunErrorTest, OneThatNoCallReportsGetsANote) {
  {
    Context context(load(makeLookup()));
    bad.enqueue(context);
  }
  ASSERT_EQ(notes.size(), 1U);
  EXPECT_TRUE(contains(notes[0], badLookup));
}

TEST_P(RunErrorTest, LeavesTheStateAsItWas) {
  Context context(load(makeLookup(Lookup::Stateful)));
  EXPECT_ERROR(bad.run(context), badLookup);
  EXPECT_EQ(stateOf(context, 1), Floats());
  EXPECT_EQ(good.run(context), once);
  EXPECT_ERROR(bad.run(context), badLookup);
  EXPECT_ERROR(context.time(bad.inputs, bad.outputs, 1), badLookup);
  EXPECT_EQ(stateOf(context, 0), once);
  EXPECT_EQ(stateOf(context, 1), once);
  EXPECT_EQ(good.run(context), twice);
}

TEST_P(RunErrorTest, NoLaterRunOverwritesTheState) {
  Context context(load(makeLookup(Lookup::Stateful)));
  good.enqueue(context);
  bad.enqueue(context);
  EXPECT_ERROR(good.enqueue(context), "that was in an earlier run");
  EXPECT_EQ(stateOf(context, 0), once);
  bad.enqueue(context);
  EXPECT_ERROR(stateOf(context, 1), badLookup);
  EXPECT_EQ(stateOf(context, 1), once);
  EXPECT_EQ(good.run(context), twice);
}

TEST_P(RunErrorTest, AResetIsNotUndone) {
  Context context(load(makeLookup(Lookup::Stateful)));
  good.enqueue(context);
  bad.enqueue(context);
  atlas_context_reset_state(context.get());
  EXPECT_ERROR(context.synchronize(), badLookup);
  EXPECT_EQ(good.run(context), once);
}

TEST_P(RunErrorTest, IsReportedBeforeTheStateIsWritten) {
  Context context(load(makeLookup(Lookup::Stateful)));
  std::array<int64_t, 2> rows = {1, 4};
  std::array<atlas_tensor, 2> state = {
      {{once.data(), ATLAS_HOST_MEMORY, ATLAS_FLOAT32, 1, &rows[1]},
       {once.data(), ATLAS_HOST_MEMORY, ATLAS_FLOAT32, 2, rows.data()}}};
  auto write = [&](size_t count) {
    check(atlas_context_write_state(context.get(), state.data(), count));
  };
  bad.enqueue(context);
  EXPECT_ERROR(write(2), badLookup);
  EXPECT_ERROR(write(1), "it has 2 tensors, not 1");
  state[1].memory = ATLAS_DEVICE_MEMORY;
  EXPECT_ERROR(write(2), "must have its data in host memory");
  EXPECT_EQ(stateOf(context, 0), Floats(4));
  state[1].memory = ATLAS_HOST_MEMORY;
  write(2);
  EXPECT_ERROR(bad.run(context), badLookup);
  EXPECT_EQ(stateOf(context, 1), once);
  EXPECT_EQ(good.run(context), twice);
}

TEST_P(RunErrorTest, EndsALoop) {
  Context context(load(makeLookup(Lookup::Looping)));
  EXPECT_ERROR(Indices({7}).run(context), badLookup);
  EXPECT_EQ(Indices({2}).run(context), Floats{20});
}

TEST_P(RunErrorTest, MeasurementsReportIt) {
  Context context(load(makeLookup()));
  EXPECT_ERROR(context.time(bad.inputs, bad.outputs, 2), badLookup);
  EXPECT_ERROR(context.profile(bad.inputs, bad.outputs), badLookup);
  context.setTiming(true);
  EXPECT_ERROR(bad.run(context), badLookup);
  runtime::Trace trace;
  EXPECT_ERROR(bad.run(context), badLookup);
  EXPECT_EQ(good.run(context), once);
}

TEST_P(RunErrorTest, AnyPartOfASplitRunFailsIt) {
  Context context(load(makeLookup()));
  device.setMemoryLimit(device.memory().used_bytes + 200);
  Indices many(Floats(64, 1));
  for (size_t position : {0, 63}) {
    many.i[position] = -1;
    EXPECT_ERROR(many.run(context), badLookup);
    many.i[position] = 1;
    EXPECT_EQ(many.run(context), Floats(64, 10));
  }
  EXPECT_GT(context.counters().shortages, 0U);
}

TEST_P(RunErrorTest, FailsOneRequestOfABatch) {
  runtime::Batcher batcher(load(makeLookup()), {sizeof(atlas_batcher_options),
                                                8, 600'000'000, 0, 1});
  std::future<void> failed = batcher.submit(bad.inputs, bad.outputs);
  batcher.run(good.inputs, good.outputs);
  EXPECT_ERROR(failed.get(), badLookup);
  EXPECT_EQ(good.y, once);
  EXPECT_EQ(batcher.counters().batches, 1U);
}

TEST_P(RunErrorTest, OneDeviceFailsAGroupsRun) {
  Context context{Model(makeLookup().bytes(), rt::concat("cpu,", GetParam()))};
  EXPECT_EQ(errorOf([&] { bad.run(context); }), badLookup);
  EXPECT_EQ(good.run(context), once);
}

} // namespace
} // namespace atlas::test
