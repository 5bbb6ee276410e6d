// Serves many clients through one batcher: serve MNIST.atlas

#include "digits.h"

#include <array>
#include <atlas/runtime.hpp>
#include <iostream>
#include <thread>

using namespace atlas::runtime;

/// What a request handler does: one row in, one row out.
static int classify(const Batcher &batcher, std::span<const float> image) {
  const int64_t shape[] = {1, Pixels};
  std::array<float, Classes> probabilities{};
  atlas_tensor input = {image.data(), ATLAS_HOST_MEMORY, ATLAS_FLOAT32, 2,
                        shape};
  atlas_buffer output = {probabilities.data(), ATLAS_HOST_MEMORY,
                         sizeof probabilities};
  while (true) {
    try {
      batcher.run({&input, 1}, {&output, 1});
      return likeliest(probabilities.data());
    } catch (const Error &error) {
      if (error.code() != ATLAS_BUSY)
        throw;
      // A real service might answer "503" here instead.
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }
}

/// Returns how many answers were right.
static int runClient(const Batcher &batcher, bool seven) {
  std::array<float, Pixels> image{};
  drawDigit(image.data(), seven);
  int right = 0;
  for (int request = 0; request < 50; ++request)
    right += classify(batcher, image) == (seven ? 7 : 1);
  return right;
}

static void serve(const char *path) {
  Model model(path);
  if (const char *reason = model.info().fallback_reason)
    std::cerr << "running on the CPU: " << reason << '\n';
  Device(model.info().device).setMemoryLimit(size_t{256} << 20);

  atlas_batcher_options options = defaultBatcherOptions;
  options.max_delay_microseconds = 500;
  Batcher batcher(model, options);

  std::array<std::future<int>, 32> clients;
  for (size_t i = 0; i < clients.size(); ++i)
    clients[i] = std::async(std::launch::async, runClient, std::cref(batcher),
                            i % 2 == 1);
  int right = 0;
  for (std::future<int> &client : clients)
    right += client.get();

  atlas_batcher_counters counters = batcher.counters();
  std::cout << right << " of " << counters.requests
            << " answers were right, in " << counters.batches << " batches on "
            << model.info().device << '\n';
}

int main(int argc, char **argv) {
  if (argc != 2) {
    std::cerr << "usage: serve MNIST.atlas\n";
    return 2;
  }
  try {
    serve(argv[1]);
  } catch (const std::exception &error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}
