//===- ThreadTest.cpp - Many threads on one model, and the batcher --------===//

#include "Images.h"

#include <deque>
#include <thread>

namespace atlas::test {
namespace {

using runtime::Batcher;
using runtime::Shape;

void onThreads(int count, const std::function<void(int)> &body) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int id = 0; id < count; ++id)
    threads.emplace_back(body, id);
}

using ThreadTest = DeviceTest;
ATLAS_ON_EACH_DEVICE(ThreadTest);

TEST_P(ThreadTest, SixteenShareAModel) {
  Model model = load();
  runtime::Trace trace;
  onThreads(16, [&](int id) {
    for (int life = 0; life < 3; ++life) {
      Context context(model);
      for (int turn = 0; turn < 6; ++turn) {
        Images images({1 + turn % 3, 8, 1 + id}, id, turn);
        images.run(context);
        EXPECT_TRUE(images.areRight());
      }
      device.releaseMemory();
      if (id == 0 && life == 0)
        trace.write("/dev/null");
    }
  });
  EXPECT_EQ(device.memory().used_bytes, 0U);
}

TEST_P(ThreadTest, ModelsComeAndGo) {
  std::vector<std::byte> artifact = makeImageModel().bytes();
  onThreads(4, [&](int id) {
    for (int turn = 0; turn < 3; ++turn) {
      Context context{Model(artifact, GetParam())};
      Images images({1, 4, 4}, id);
      images.run(context);
      EXPECT_TRUE(images.areRight());
    }
  });
}

//===----------------------------------------------------------------------===//
// The batcher
//===----------------------------------------------------------------------===//

class BatcherTest : public DeviceTest {
protected:
  /// With so long a delay, only a full batch, or the batcher's end, starts one.
  static atlas_batcher_options patient(int64_t rows, size_t queue = 0) {
    return {sizeof(atlas_batcher_options), rows, 600'000'000, queue, 1};
  }

  void submit(const Batcher &batcher, Images &images) {
    futures.push_back(batcher.submit(images.inputs, images.outputs));
  }

  template <typename... Arguments>
  Images &make(Shape shape, Arguments... arguments) {
    return requests.emplace_back(std::move(shape), 100 * requests.size(),
                                 arguments...);
  }

  void expectAllRight() {
    for (std::future<void> &future : std::exchange(futures, {}))
      future.get();
    for (const Images &images : requests)
      EXPECT_TRUE(images.areRight());
  }

  std::deque<Images> requests;
  std::vector<std::future<void>> futures;
};
ATLAS_ON_EACH_DEVICE(BatcherTest);

TEST_P(BatcherTest, MergesUpToItsSize) {
  Batcher batcher(load(), patient(6));
  for (int64_t rows : {1, 3, 2, 4, 9})
    submit(batcher, make({rows, 3, 5}));
  expectAllRight();
  atlas_batcher_counters counters = batcher.counters();
  EXPECT_EQ(counters.requests, 5U);
  EXPECT_EQ(counters.rows, 19U);
  EXPECT_EQ(counters.batches, 3U);
}

TEST_P(BatcherTest, StartsAShortBatchAfterItsDelay) {
  atlas_batcher_options options = runtime::defaultBatcherOptions;
  options.max_delay_microseconds = 20'000;
  Batcher batcher(load(), options);
  Images &images = make({1, 3, 5});
  auto start = std::chrono::steady_clock::now();
  batcher.run(images.inputs, images.outputs);
  EXPECT_GE(std::chrono::steady_clock::now() - start,
            std::chrono::milliseconds(20));
  expectAllRight();
}

TEST_P(BatcherTest, MergesOnlyWhatDiffersInItsRows) {
  Batcher batcher(load(), patient(2));
  for (int pass = 0; pass < 2; ++pass) {
    submit(batcher, make({1, 3, 5}));
    submit(batcher, make({1, 5, 3}));
    submit(batcher, make({1, 3, 5}, 7));
  }
  expectAllRight();
  EXPECT_EQ(batcher.counters().batches, 3U);
}

TEST_P(BatcherTest, MergesDeviceBuffers) {
  Model model = load();
  Context context(model);
  Batcher batcher(model, patient(3));
  for (int i = 0; i < 3; ++i) {
    make({1, 3, 5}).moveToDevice(context);
    submit(batcher, requests.back());
  }
  for (size_t i = 0; i < requests.size(); ++i) {
    futures[i].wait();
    requests[i].fetch(context);
  }
  expectAllRight();
  EXPECT_EQ(batcher.counters().batches, 1U);
}

TEST_P(BatcherTest, PushesBackAndServesWhatItTook) {
  {
    Batcher batcher(load(), patient(8, 2));
    submit(batcher, make({1, 3, 5}));
    submit(batcher, make({1, 3, 5}));
    Images extra({1, 3, 5});
    atlas_status *status = atlas_batcher_run(batcher.get(), extra.inputs.data(),
                                             2, extra.outputs.data(), 1);
    EXPECT_EQ(atlas_status_get_code(status), ATLAS_BUSY);
    atlas_status_free(status);
    EXPECT_EQ(batcher.counters().refused, 1U);
    EXPECT_EQ(batcher.counters().queued, 2U);
  }
  expectAllRight();
}

TEST_P(BatcherTest, ServesEachAloneIfTheBatchDoesNotFit) {
  Batcher batcher(load(), patient(64));
  device.setMemoryLimit(16 << 10);
  for (int i = 0; i < 32; ++i)
    submit(batcher, make({2, 16, 16}));
  expectAllRight();

  device.setMemoryLimit(0);
  Images large({64, 64, 64});
  EXPECT_ERROR(batcher.submit(large.inputs, large.outputs).get(),
               "out of memory");
}

TEST_P(BatcherTest, RefusesWhatItCannotServe) {
  EXPECT_ERROR(Batcher(load(), patient(65)), "'batch' goes up to 64");
  ModuleBuilder b = makeImageModel();
  b.module.batch_dimension = -1;
  EXPECT_ERROR(Batcher(load(std::move(b))), "requests cannot be merged");
  Batcher batcher(load(), patient(2));
  Images images({1, 3, 5});
  images.outputs[0].bytes = 59;
  EXPECT_ERROR(submit(batcher, images), "needs 60 bytes");
  EXPECT_EQ(batcher.counters().queued, 0U);
}

TEST_P(BatcherTest, ServesManyClients) {
  atlas_batcher_options options = runtime::defaultBatcherOptions;
  options.workers = 3;
  Batcher batcher(load(), options);
  onThreads(16, [&](int id) {
    for (int turn = 0; turn < 20; ++turn) {
      Images images({1 + turn % 2, 4, 4 + id % 2}, 1000 * id + turn);
      batcher.run(images.inputs, images.outputs);
      EXPECT_TRUE(images.areRight());
    }
  });
  EXPECT_EQ(batcher.counters().requests, 320U);
  EXPECT_LT(batcher.counters().batches, 320U);
}

} // namespace
} // namespace atlas::test
