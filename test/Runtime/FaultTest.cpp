//===- FaultTest.cpp - Injected failures, and long lives ------------------===//
//
// This program holds its own copy of the runtime, whose allocations the linker
// sends through here. AddressSanitizer counts the heap's bytes exactly.
//
//===----------------------------------------------------------------------===//

#include "Images.h"

#include "test/StandIn/Control.h"

#include <sanitizer/allocator_interface.h>
#include <thread>

namespace {

/// How many more of this thread's allocations succeed; negative for all.
thread_local long allocationsLeft = -1;
thread_local size_t allocationCount = 0;

bool mayAllocate() {
  ++allocationCount;
  return allocationsLeft < 0 || allocationsLeft-- > 0;
}

} // namespace

// NOLINTBEGIN: the linker's --wrap chooses these names.
extern "C" {
void *__real__Znwm(size_t bytes);
int __real_posix_memalign(void **memory, size_t alignment, size_t bytes);

void *__wrap__Znwm(size_t bytes) {
  return mayAllocate() ? __real__Znwm(bytes) : throw std::bad_alloc();
}

int __wrap_posix_memalign(void **memory, size_t alignment, size_t bytes) {
  return mayAllocate() ? __real_posix_memalign(memory, alignment, bytes)
                       : ENOMEM;
}
}
// NOLINTEND

namespace atlas::test {
namespace {

size_t heapBytes() {
  standin::takeTrace();
  return __sanitizer_get_current_allocated_bytes();
}

class FaultTest : public DeviceTest {
protected:
  /// Uses each part of the runtime that works on the caller's thread. It
  /// allocates nothing of its own, and returns the first failure.
  atlas_status *exercise() {
    atlas_model *model = nullptr;
    atlas_context *context = nullptr;
    atlas_batcher *batcher = nullptr;
    atlas_counters counters{sizeof counters};
    atlas_tiling tiling = {sizeof tiling, 4};
    atlas_status *status = nullptr;
    auto step = [&](auto function, auto... arguments) {
      if (!status)
        status = function(arguments...);
    };
    auto enqueue = [&](const Images &images) {
      step(atlas_context_enqueue, context, images.inputs.data(), 2,
           images.outputs.data(), 1);
    };
    step(atlas_model_load_memory, artifact.data(), artifact.size(), GetParam(),
         &model);
    step(atlas_context_create, model, &context);
    step(atlas_context_set_cached_plans, context, 1);
    step(atlas_context_set_timing, context, 1);
    enqueue(small);
    enqueue(large);
    step(atlas_context_set_stream, context, nullptr);
    step(atlas_context_run_tiled, context, &tiling, tiled.inputs.data(), 2,
         tiled.outputs.data(), 1);
    step(atlas_context_get_counters, context, &counters);
    step(atlas_context_release_memory, context);
    step(atlas_batcher_create, model, nullptr, &batcher);
    atlas_batcher_free(batcher);
    atlas_context_free(context);
    atlas_model_free(model);
    return status;
  }

  /// `arm` makes the Nth operation fail, and `disarm` says whether it did. The
  /// runtime may get round a failure, but must then be right.
  void failEachInTurn(auto arm, auto disarm, atlas_status_code expected) {
    atlas_set_note_handler([](void *, const char *) {}, nullptr);
    ASSERT_EQ(exercise(), nullptr);
    size_t bytes = heapBytes();
    long errors = 0;
    for (long n = 1;; ++n) {
      for (Images *images : {&small, &large, &tiled})
        std::ranges::fill(images->y, 0);
      arm(n);
      atlas_status *status = exercise();
      bool failed = disarm();
      if (status) {
        ++errors;
        ASSERT_EQ(atlas_status_get_code(status), expected)
            << n << ": " << atlas_status_get_message(status);
      } else {
        ASSERT_TRUE(small.areRight() && large.areRight() && tiled.areRight())
            << n;
      }
      atlas_status_free(status);
      ASSERT_EQ(standin::liveObjects(), 0U) << n;
      // It can be less: a registry keeps its last dead entry until next asked.
      ASSERT_LE(heapBytes(), bytes) << n;
      if (!failed)
        break;
    }
    EXPECT_GT(errors, 100);
    RecordProperty("errors", static_cast<int>(errors));
  }

  std::vector<std::byte> artifact = makeImageModel().bytes();
  Images small{{1, 2, 2}};
  Images large{{2, 3, 5}};
  Images tiled{{1, 4, 8}};
};
ATLAS_ON_EACH_DEVICE(FaultTest);

TEST_P(FaultTest, EachAllocationCanFailWithoutALeak) {
  failEachInTurn([](long n) { allocationsLeft = n - 1; },
                 [] { return std::exchange(allocationsLeft, -1) < 0; },
                 ATLAS_OUT_OF_MEMORY);
}

using DriverFaultTest = FaultTest;
INSTANTIATE_TEST_SUITE_P(, DriverFaultTest, testing::Values("cuda"));

TEST_P(DriverFaultTest, EachCallCanFailWithoutALeak) {
  failEachInTurn(
      standin::failAt, [] { return !standin::failAt(0); }, ATLAS_DEVICE_ERROR);
}

TEST_P(FaultTest, RunsOnAlternatingBuffersAllocateNothing) {
  Context context(load());
  auto runBoth = [&] {
    for (Images *images : {&small, &large})
      context.enqueue(images->inputs, images->outputs);
    context.synchronize();
  };
  small.moveToDevice(context);
  for (int turn = 0; turn < 3; ++turn)
    runBoth();
  size_t before = allocationCount;
  runBoth();
  EXPECT_EQ(allocationCount, before);
}

TEST_P(FaultTest, MemoryIsFlatOverRunsAndLoads) {
  // The stand-in takes too long over a kernel, so the runs are of copies.
  ModuleBuilder b = makeImageModel();
  b.variant().plan->steps.pop_back();
  Context context(load(std::move(b)));
  context.setCachedPlans(2);
  auto expectFlat = [](int count, auto body) {
    for (int turn = 0; turn < 10; ++turn)
      body(turn);
    // Let the pool's workers start: each holds 32 bytes while it does.
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    size_t bytes = heapBytes();
    size_t objects = standin::liveObjects();
    for (int turn = 0; turn < count; ++turn)
      body(turn);
    EXPECT_EQ(heapBytes(), bytes);
    EXPECT_EQ(standin::liveObjects(), objects);
  };
  // Every tenth run is of a shape that has left the cache.
  expectFlat(100'000, [&](int turn) {
    if (turn % 10 == 0)
      large.run(context);
    else
      (turn % 10 == 5 ? tiled : small).run(context);
  });
  expectFlat(1000, [&](int) {
    Context fresh{Model(artifact, GetParam())};
    small.run(fresh);
  });
}

} // namespace
} // namespace atlas::test
