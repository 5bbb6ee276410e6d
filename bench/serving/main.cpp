//===- main.cpp - What embedding the runtime costs, on a GPU --------------===//
//
// atlas-serving-bench overhead MODEL.atlas
// atlas-serving-bench batcher  DYNAMIC.atlas ONE_ROW.atlas
// atlas-serving-bench overlap  MODEL.atlas
// atlas-serving-bench soak     MODEL.atlas
//
// docs/embedding.md has the method and the figures.
//
//===----------------------------------------------------------------------===//

#include "runtime/arrays/Array.h"
#include "runtime/arrays/Failure.h"
#include "runtime/support/System.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cuda.h>
#include <fstream>
#include <thread>
#include <unistd.h>

using namespace atlas::run;
using atlas::runtime::Batcher;
using atlas::runtime::Context;
using atlas::runtime::Model;

static thread_local size_t mallocCalls;

// NOLINTBEGIN: the C library's names. The runtime's `new` comes here too.
extern "C" void *__libc_malloc(size_t bytes);
extern "C" [[gnu::visibility("default")]] void *malloc(size_t bytes) noexcept {
  ++mallocCalls;
  return __libc_malloc(bytes);
}
// NOLINTEND

/// Binds one of the driver's functions, under the name that cuda.h gives it.
#define DRIVER(function) bindDriver<decltype(function)>(QUOTE(function))
#define QUOTE(symbol) #symbol

namespace {

template <typename Function>
auto bindDriver(const char *name) {
  Function *function = nullptr;
  check(take(atlas::rt::SharedLibrary::open("libcuda.so.1"))
            .bind(name, function));
  return [=](auto... arguments) {
    if (CUresult error = function(arguments...))
      fail(name, " failed with ", static_cast<int>(error));
  };
}

double secondsOf(auto body) {
  auto start = std::chrono::steady_clock::now();
  body();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start)
      .count();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

/// Random inputs, and room for the outputs, with every dimension at its least.
struct Buffers {
  Buffers(const Model &model, unsigned seed) {
    atlas::runtime::Dimensions dimensions;
    for (size_t i = 0; i < model.info().dimension_count; ++i)
      dimensions.push_back(model.dimension(i).min);
    for (size_t i = 0; i < model.info().input_count; ++i) {
      Shape shape = model.inputShape(i, dimensions);
      arrays.push_back(Array::random(model.input(i).type, shape, seed));
      inputs.push_back(arrays.back().asInput());
    }
    for (size_t i = 0; i < model.info().output_count; ++i) {
      arrays.emplace_back(model.output(i).type,
                          model.outputShape(i, dimensions));
      outputs.push_back(arrays.back().asOutput());
    }
  }

  void moveToDevice(Context &context) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      void *data = context.allocate(arrays[i].bytes().size());
      context.upload(data, inputs[i].data, arrays[i].bytes().size());
      inputs[i].data = data;
      inputs[i].memory = ATLAS_DEVICE_MEMORY;
    }
    for (atlas_buffer &output : outputs)
      output = {context.allocate(output.bytes), ATLAS_DEVICE_MEMORY,
                output.bytes};
  }

  Array lastOutput() const { return arrays.back().convertTo(ATLAS_FLOAT32); }

  std::vector<Array> arrays;
  std::vector<atlas_tensor> inputs;
  std::vector<atlas_buffer> outputs;
};

std::vector<Buffers> makeBuffers(const Model &model, unsigned count) {
  std::vector<Buffers> sets;
  sets.reserve(count);
  for (unsigned seed = 0; seed < count; ++seed)
    sets.emplace_back(model, seed);
  return sets;
}

//===----------------------------------------------------------------------===//
// Host time a run
//===----------------------------------------------------------------------===//

/// Times short bursts, which never fill the driver's queue.
double reportHostTime(const char *what, Context &context, auto launch) {
  constexpr int burst = 8;
  constexpr int bursts = 41;
  std::vector<double> times(bursts);
  size_t before = 0;
  for (int round = -bursts / 2; round < bursts; ++round) {
    if (round == 0)
      before = mallocCalls;
    times[std::max(round, 0)] = secondsOf([&] {
      for (int i = 0; i < burst; ++i)
        launch();
    });
    context.synchronize();
  }
  double calls = static_cast<double>(mallocCalls - before) / (burst * bursts);
  double microseconds = 1e6 * median(times) / burst;
  std::printf("  %-36s %7.2f us %8.2f mallocs\n", what, microseconds, calls);
  return microseconds;
}

void measureOverhead(const Model &model) {
  Context context(model);
  std::vector<Buffers> sets = makeBuffers(model, 3);
  for (Buffers &set : sets) {
    set.moveToDevice(context);
    context.run(set.inputs, set.outputs);
  }
  size_t turn = 0;
  auto rotate = [&](size_t count) {
    return [&, count] {
      const Buffers &set = sets[turn++ % count];
      context.enqueue(set.inputs, set.outputs);
    };
  };

  // The bare graph is a capture of the same kernels.
  CUcontext primary = nullptr;
  CUstream stream = nullptr;
  CUgraph graph = nullptr;
  CUgraphExec bare = nullptr;
  DRIVER(cuDevicePrimaryCtxRetain)(&primary, 0);
  DRIVER(cuCtxSetCurrent)(primary);
  DRIVER(cuStreamCreate)(&stream, CU_STREAM_NON_BLOCKING);
  context.setStream(stream);
  DRIVER(cuStreamBeginCapture)(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
  rotate(1)();
  DRIVER(cuStreamEndCapture)(stream, &graph);
  DRIVER(cuGraphInstantiate)(&bare, graph, 0ULL);
  auto launchGraph = DRIVER(cuGraphLaunch);

  uint64_t allocations = context.counters().allocations;
  reportHostTime("cuGraphLaunch", context, [&] { launchGraph(bare, stream); });
  reportHostTime("enqueue", context, rotate(1));
  reportHostTime("enqueue, two sets in turn", context, rotate(2));
  context.setCachedPlans(2);
  reportHostTime("enqueue, uncached addresses each run", context, rotate(3));
  std::printf("  %lu device allocations\n",
              context.counters().allocations - allocations);
}

//===----------------------------------------------------------------------===//
// Throughput
//===----------------------------------------------------------------------===//

/// Calls `serve` for about that long, and returns how many times.
size_t repeatFor(double seconds, auto serve) {
  size_t count = 0;
  for (double spent = 0; spent < seconds; ++count)
    spent += secondsOf([&] { serve(count); });
  return count;
}

double ratePerSecond(auto serve) {
  constexpr double seconds = 0.3;
  repeatFor(seconds / 3, serve);
  size_t count = 0;
  double spent = secondsOf([&] { count = repeatFor(seconds, serve); });
  return static_cast<double>(count) / spent;
}

float largestDifference(const Array &a, const Array &b) {
  float largest = 0;
  for (size_t i = 0; i < a.count(); ++i) {
    float difference = std::abs(a.as<float>()[i] - b.as<float>()[i]);
    largest = std::isnan(difference) ? INFINITY : std::max(largest, difference);
  }
  return largest;
}

void measureBatcher(const Model &dynamic, const Model &oneRow) {
  constexpr unsigned clientCount = 64;
  std::vector<Buffers> alone = makeBuffers(oneRow, clientCount);
  Context context(oneRow);
  double inTurn = ratePerSecond([&](size_t turn) {
    context.run(alone[turn % clientCount].inputs,
                alone[turn % clientCount].outputs);
  });
  std::printf("  one context, in turn  %8.0f requests/s\n", inTurn);

  std::vector<Buffers> clients = makeBuffers(dynamic, clientCount);
  Batcher batcher(dynamic);
  auto serveFor = [&](double seconds) {
    std::vector<std::jthread> threads;
    for (const Buffers &client : clients)
      threads.emplace_back([&] {
        repeatFor(seconds,
                  [&](size_t) { batcher.run(client.inputs, client.outputs); });
      });
  };
  serveFor(0.5);
  atlas_batcher_counters before = batcher.counters();
  double seconds = secondsOf([&] { serveFor(1); });
  auto requests =
      static_cast<double>(batcher.counters().requests - before.requests);
  auto batches =
      static_cast<double>(batcher.counters().batches - before.batches);
  float difference = 0;
  for (unsigned i = 0; i < clientCount; ++i)
    difference =
        std::max(difference, largestDifference(alone[i].lastOutput(),
                                               clients[i].lastOutput()));
  std::printf("  the batcher           %8.0f requests/s, %.2fx, %.1f rows a "
              "batch; results differ by at most %.3g\n",
              requests / seconds, requests / seconds / inTurn,
              requests / batches, difference);
}

void measureOverlap(const Model &model) {
  constexpr size_t depth = 32;
  Context context(model);
  std::vector<Buffers> sets = makeBuffers(model, 2);
  auto report = [&](const char *what, bool waits) {
    double rate = ratePerSecond([&](size_t) {
      for (size_t i = 0; i < depth; ++i) {
        const Buffers &set = sets[i % 2];
        if (waits)
          context.run(set.inputs, set.outputs);
        else
          context.enqueue(set.inputs, set.outputs);
      }
      context.synchronize();
    });
    std::printf("  %-24s %9.1f us a run\n", what, 1e6 / rate / depth);
  };
  report("host buffers, run", true);
  report("host buffers, enqueue", false);
  for (Buffers &set : sets)
    set.moveToDevice(context);
  report("device buffers, enqueue", false);
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

void reportMemory(const char *when, size_t count) {
  long pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  atlas_device_properties gpu = atlas::runtime::Device("cuda").properties();
  std::printf("  after %6zu %-5s %8ld KiB resident, %8zu KiB on the GPU\n",
              count, when, pages * getpagesize() >> 10,
              (gpu.total_bytes - gpu.free_bytes) >> 10);
}

void soak(const char *path, const Model &model) {
  Buffers set(model, 0);
  Context context(model);
  for (size_t run = 1; run <= 100'000; ++run) {
    context.run(set.inputs, set.outputs);
    if (run == 1000 || run % 50'000 == 0)
      reportMemory("runs", run);
  }
  for (size_t load = 1; load <= 1000; ++load) {
    Context(Model(path, "cuda")).run(set.inputs, set.outputs);
    if (load == 10 || load % 500 == 0)
      reportMemory("loads", load);
  }
}

} // namespace

int main(int argc, char **argv) {
  std::string mode = argc > 1 ? argv[1] : "";
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  try {
    if (argc != (mode == "batcher" ? 4 : 3))
      fail("usage: atlas-serving-bench overhead|overlap|soak MODEL.atlas\n"
           "       atlas-serving-bench batcher DYNAMIC.atlas ONE_ROW.atlas");
    Model model(argv[2], "cuda");
    std::printf("%s of %s on %s\n", argv[1], argv[2], model.info().device_name);
    if (mode == "overhead")
      measureOverhead(model);
    else if (mode == "batcher")
      measureBatcher(model, Model(argv[3], "cuda"));
    else if (mode == "overlap")
      measureOverlap(model);
    else if (mode == "soak")
      soak(argv[2], model);
    else
      fail("unknown mode '", mode, "'");
    return 0;
  } catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
