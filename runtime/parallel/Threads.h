//===- Threads.h - Ranks that are threads of this process -------*- C++ -*-===//

#ifndef ATLAS_RUNTIME_PARALLEL_THREADS_H
#define ATLAS_RUNTIME_PARALLEL_THREADS_H

#include "runtime/core/Communicator.h"
#include "runtime/core/Device.h"

#include <condition_variable>
#include <thread>

namespace atlas::rt {

/// A communicator for each device. They copy between the devices' memories:
/// directly from GPU to GPU in a send, ordered by an event, and through the
/// host in a collective.
Result<std::vector<std::unique_ptr<Communicator>>>
connectThreads(std::span<const DeviceName> devices);

/// A team of threads, each of which runs every job with its own index. The
/// caller is the first.
class Crew {
public:
  using Job = std::function<Status(size_t member)>;

  Crew() = default;
  Crew(const Crew &) = delete;
  ~Crew();

  /// Gives the failure of the first member to fail, which is the cause of any
  /// other.
  Status run(size_t members, const Job &job);

private:
  void serve(size_t member, uint64_t lastJob);
  void work(size_t member);

  std::mutex mutex;
  std::condition_variable started, finished;
  const Job *current = nullptr;
  uint64_t jobs = 0;
  size_t working = 0;
  bool closing = false;
  Status outcome;
  std::vector<std::thread> threads;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_PARALLEL_THREADS_H
