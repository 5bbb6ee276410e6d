//===- Threads.cpp - Ranks that are threads of this process ---------------===//

#include "runtime/parallel/Threads.h"

#include "runtime/cuda/Gpu.h"
#include "runtime/support/Memory.h"

#include <deque>

namespace atlas::rt {
namespace {

struct Message {
  Address from = 0;
  bool isOnHost = true;
  /// Follows the work that writes the data.
  CUevent ready = nullptr;
  /// Holds the data that a GPU has sent to the CPU.
  HostBuffer copy;
};

/// What the ranks share.
struct Hub {
  explicit Hub(std::span<const DeviceName> devices)
      : devices(devices.begin(), devices.end()), offers(devices.size()),
        mail(devices.size() * devices.size()) {}

  std::vector<DeviceName> devices;
  /// Each rank's part of the collective under way.
  std::vector<HostBuffer> offers;

  std::mutex mutex;
  std::condition_variable changed;
  /// By receiver and sender.
  std::vector<std::deque<Message>> mail;
  size_t arrived = 0, ended = 0;
  uint64_t meetings = 0, runs = 0;
  /// The run's first failure, and the last run's.
  Status failed, lastOutcome;
};

class ThreadCommunicator final : public Communicator {
public:
  ThreadCommunicator(size_t rank, std::shared_ptr<Hub> shared)
      : Communicator(rank, shared->devices.size()), hub(std::move(shared)) {}

  ~ThreadCommunicator() override {
    if (events.empty())
      return;
    Gpu::Scope scope(gpu);
    events.clear();
  }

  Status open() {
    std::optional<int> ordinal = hub->devices[rank()].gpu;
    return ordinal ? gpu.open(*ordinal) : Status();
  }

  Status allReduce(Executor &queue, Address to, Address from,
                   size_t bytes) override;
  Status allGather(Executor &queue, Address to, Address from,
                   size_t bytes) override;
  Status broadcast(Executor &queue, size_t root, Address data,
                   size_t bytes) override;
  Status send(Executor &queue, size_t peer, Address from,
              size_t bytes) override;
  Status receive(Executor &queue, size_t peer, Address to,
                 size_t bytes) override;

  Status exchange(Executor &, Address, Bytes own,
                  std::span<std::byte> all) override;

  Status beginRun() override { return {}; }
  Status endRun(Executor &queue, Status outcome) override;

private:
  bool isOnGpu(size_t which) const {
    return hub->devices[which].gpu != std::nullopt;
  }
  /// Waits for every rank, or for one to fail.
  Status meet();
  /// Puts data where all ranks can read it, and waits for theirs.
  Status offer(Executor &queue, Address from, size_t bytes);
  /// Waits until no rank needs the offers.
  Status withdraw(Executor &queue);

  std::shared_ptr<Hub> hub;
  Gpu gpu;
  HostBuffer sums;
  /// One for each send of a run.
  std::vector<Event> events;
  size_t eventsUsed = 0;
};

Status ThreadCommunicator::meet() {
  std::unique_lock lock(hub->mutex);
  uint64_t meeting = hub->meetings;
  if (++hub->arrived == ranks()) {
    hub->arrived = 0;
    ++hub->meetings;
    hub->changed.notify_all();
  }
  hub->changed.wait(
      lock, [&] { return hub->meetings != meeting || !hub->failed.ok(); });
  return hub->failed;
}

Status ThreadCommunicator::offer(Executor &queue, Address from, size_t bytes) {
  if (bytes > 0) {
    record(bytes);
    ATLAS_TRY(hub->offers[rank()].reserve(bytes));
    ATLAS_TRY(queue.download(hub->offers[rank()].data(), from, bytes));
  }
  ATLAS_TRY(queue.synchronize());
  return meet();
}

Status ThreadCommunicator::withdraw(Executor &queue) {
  ATLAS_TRY(queue.synchronize());
  return meet();
}

Status ThreadCommunicator::allReduce(Executor &queue, Address to, Address from,
                                     size_t bytes) {
  ATLAS_TRY(sums.reserve(bytes));
  ATLAS_TRY(offer(queue, from, bytes));
  // Each rank adds in the same order, and so gets the same bits.
  std::span total(reinterpret_cast<float *>(sums.data()),
                  bytes / sizeof(float));
  std::ranges::fill(total, -0.0F);
  for (const HostBuffer &part : hub->offers)
    std::transform(total.begin(), total.end(),
                   reinterpret_cast<const float *>(part.data()), total.begin(),
                   std::plus());
  ATLAS_TRY(queue.upload(to, sums.data(), bytes));
  return withdraw(queue);
}

Status ThreadCommunicator::allGather(Executor &queue, Address to, Address from,
                                     size_t bytes) {
  ATLAS_TRY(offer(queue, from, bytes));
  for (size_t peer = 0; peer < ranks(); ++peer)
    ATLAS_TRY(queue.upload(to + peer * bytes, hub->offers[peer].data(), bytes));
  return withdraw(queue);
}

Status ThreadCommunicator::broadcast(Executor &queue, size_t root, Address data,
                                     size_t bytes) {
  ATLAS_TRY(offer(queue, data, root == rank() ? bytes : 0));
  if (root != rank())
    ATLAS_TRY(queue.upload(data, hub->offers[root].data(), bytes));
  return withdraw(queue);
}

Status ThreadCommunicator::exchange(Executor &, Address, Bytes own,
                                    std::span<std::byte> all) {
  ATLAS_TRY(hub->offers[rank()].reserve(own.size()));
  std::ranges::copy(own, hub->offers[rank()].data());
  ATLAS_TRY(meet());
  for (size_t peer = 0; peer < ranks(); ++peer)
    std::copy_n(hub->offers[peer].data(), own.size(), &all[peer * own.size()]);
  return meet();
}

Status ThreadCommunicator::send(Executor &queue, size_t peer, Address from,
                                size_t bytes) {
  record(bytes);
  Message message{from};
  if (isOnGpu(rank()) && isOnGpu(peer)) {
    Gpu::Scope scope(gpu);
    ATLAS_TRY(scope.status());
    if (eventsUsed == events.size()) {
      Event event;
      ATLAS_TRY(
          ATLAS_CUDA(cuEventCreate, event.receive(), CU_EVENT_DISABLE_TIMING));
      events.push_back(std::move(event));
    }
    message.isOnHost = false;
    message.ready = events[eventsUsed++].get();
    ATLAS_TRY(ATLAS_CUDA(cuEventRecord, message.ready,
                         static_cast<CUstream>(queue.nativeStream())));
  } else if (isOnGpu(rank())) {
    ATLAS_TRY(message.copy.reserve(bytes));
    ATLAS_TRY(queue.download(message.copy.data(), from, bytes));
    ATLAS_TRY(queue.synchronize());
    message.from = addressOf(message.copy.data());
  }
  std::scoped_lock lock(hub->mutex);
  hub->mail[peer * ranks() + rank()].push_back(std::move(message));
  hub->changed.notify_all();
  return {};
}

Status ThreadCommunicator::receive(Executor &queue, size_t peer, Address to,
                                   size_t bytes) {
  std::unique_lock lock(hub->mutex);
  std::deque<Message> &box = hub->mail[rank() * ranks() + peer];
  hub->changed.wait(lock, [&] { return !box.empty() || !hub->failed.ok(); });
  ATLAS_TRY(hub->failed);
  Message message = std::move(box.front());
  box.pop_front();
  lock.unlock();

  if (message.isOnHost)
    return queue.upload(to, pointerTo(message.from), bytes);
  Gpu::Scope scope(gpu);
  ATLAS_TRY(scope.status());
  ATLAS_TRY(ATLAS_CUDA(cuStreamWaitEvent,
                       static_cast<CUstream>(queue.nativeStream()),
                       message.ready, 0));
  return queue.copy(to, message.from, bytes);
}

/// The last rank to end a run clears up after it, so the next starts afresh.
Status ThreadCommunicator::endRun(Executor &queue, Status outcome) {
  outcome.update(queue.synchronize());
  eventsUsed = 0;
  std::unique_lock lock(hub->mutex);
  hub->failed.update(std::move(outcome));
  uint64_t run = hub->runs;
  if (++hub->ended == ranks()) {
    hub->lastOutcome = std::exchange(hub->failed, {});
    hub->arrived = hub->ended = 0;
    ++hub->runs;
    for (std::deque<Message> &box : hub->mail)
      box.clear();
  }
  hub->changed.notify_all();
  hub->changed.wait(lock, [&] { return hub->runs != run; });
  return hub->lastOutcome;
}

} // namespace

Result<std::vector<std::unique_ptr<Communicator>>>
connectThreads(std::span<const DeviceName> devices) {
  auto hub = std::make_shared<Hub>(devices);
  std::vector<std::unique_ptr<Communicator>> communicators;
  for (size_t rank = 0; rank < devices.size(); ++rank) {
    auto communicator = std::make_unique<ThreadCommunicator>(rank, hub);
    ATLAS_TRY(communicator->open());
    communicators.push_back(std::move(communicator));
  }
  return communicators;
}

//===----------------------------------------------------------------------===//
// Crew
//===----------------------------------------------------------------------===//

Crew::~Crew() {
  {
    std::scoped_lock lock(mutex);
    closing = true;
  }
  started.notify_all();
  for (std::thread &thread : threads)
    thread.join();
}

void Crew::work(size_t member) {
  Status status = catchExceptions([&] { return (*current)(member); });
  std::scoped_lock lock(mutex);
  outcome.update(std::move(status));
  if (--working == 0)
    finished.notify_one();
}

void Crew::serve(size_t member, uint64_t lastJob) {
  while (true) {
    std::unique_lock lock(mutex);
    started.wait(lock, [&] { return closing || jobs != lastJob; });
    if (closing)
      return;
    lastJob = jobs;
    lock.unlock();
    work(member);
  }
}

Status Crew::run(size_t members, const Job &job) {
  std::unique_lock lock(mutex);
  while (threads.size() + 1 < members)
    threads.emplace_back(&Crew::serve, this, threads.size() + 1, jobs);
  current = &job;
  working = threads.size() + 1;
  ++jobs;
  lock.unlock();
  started.notify_all();
  work(0);
  lock.lock();
  finished.wait(lock, [&] { return working == 0; });
  return std::exchange(outcome, {});
}

} // namespace atlas::rt
