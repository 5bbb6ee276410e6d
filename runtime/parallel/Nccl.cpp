//===- Nccl.cpp - Ranks on GPUs, which talk through NCCL ------------------===//
//
// A kernel of NCCL's spins until its peers answer, and whatever waits for the
// card waits with it. Only ncclCommAbort ends that, so a watchdog thread calls
// it when a run has failed or is late. The communicator is a non-blocking one:
// no thread is ever stuck inside NCCL, and a mutex keeps the two apart.
//
//===----------------------------------------------------------------------===//

#include "runtime/parallel/Nccl.h"

#include "runtime/cuda/Gpu.h"
#include "runtime/support/System.h"

#include <climits>
#include <condition_variable>
#include <set>
#include <unistd.h>

namespace atlas::rt {
namespace {

using Comm = void *;
using In = const void *;
using Out = void *;

constexpr int inProgress = 7, typeUint8 = 1, typeFloat32 = 7, sumOperation = 0;
constexpr int oldestVersion = 21800;

/// ncclConfig_t as of that version. Later ones take it by its size.
struct Config {
  size_t size = sizeof(Config);
  unsigned magic = 0xcafebeef;
  unsigned version = oldestVersion;
  int blocking = 0;
  int clusterSize = INT_MIN, leastBlocks = INT_MIN, mostBlocks = INT_MIN;
  const char *network = nullptr;
  int splitShare = INT_MIN, padding = INT_MIN;
};

struct Library {
  Status load();
  Status check(int result) const {
    if (result == 0 || result == inProgress)
      return {};
    const char *detail = lastError(nullptr);
    return failure(Code::Unavailable, "NCCL: ", errorString(result),
                   detail && *detail ? concat(": ", detail) : "");
  }

  int (*getVersion)(int *) = nullptr;
  int (*getUniqueId)(NcclId *) = nullptr;
  int (*initRank)(Comm *, int, NcclId, int, Config *) = nullptr;
  int (*getAsyncError)(Comm, int *) = nullptr;
  int (*finalize)(Comm) = nullptr;
  int (*abort)(Comm) = nullptr;
  const char *(*errorString)(int) = nullptr;
  const char *(*lastError)(Comm) = nullptr;
  int (*allReduce)(In, Out, size_t, int, int, Comm, void *) = nullptr;
  int (*allGather)(In, Out, size_t, int, Comm, void *) = nullptr;
  int (*broadcast)(In, Out, size_t, int, int, Comm, void *) = nullptr;
  int (*send)(In, size_t, int, int, Comm, void *) = nullptr;
  int (*receive)(Out, size_t, int, int, Comm, void *) = nullptr;
};

Library nccl;

Status Library::load() {
  std::string name = environment("ATLAS_NCCL_LIBRARY");
  Result<SharedLibrary> file =
      SharedLibrary::open(name.empty() ? "libnccl.so.2" : name);
  ATLAS_TRY(file.status().within("cannot load NCCL"));
  ATLAS_TRY(file->bind("ncclGetVersion", getVersion));
  if (int version = 0; getVersion(&version) != 0 || version < oldestVersion)
    return failure(Code::Unavailable, "NCCL must be 2.18 or later");
  for (const Status &bound :
       {file->bind("ncclGetUniqueId", getUniqueId),
        file->bind("ncclCommInitRankConfig", initRank),
        file->bind("ncclCommGetAsyncError", getAsyncError),
        file->bind("ncclCommFinalize", finalize),
        file->bind("ncclCommAbort", abort),
        file->bind("ncclGetErrorString", errorString),
        file->bind("ncclGetLastError", lastError),
        file->bind("ncclAllReduce", allReduce),
        file->bind("ncclAllGather", allGather),
        file->bind("ncclBroadcast", broadcast), file->bind("ncclSend", send),
        file->bind("ncclRecv", receive)})
    ATLAS_TRY(bound);
  return {};
}

Status loadOnce() {
  static const Status loaded = nccl.load();
  return loaded;
}

class NcclCommunicator final : public Communicator {
public:
  NcclCommunicator(size_t rank, size_t ranks, Seconds timeout)
      : Communicator(rank, ranks), timeout(timeout) {}
  ~NcclCommunicator() override;

  /// Sends what NCCL still holds, which another process may be waiting for.
  void flush();

  Status join(const NcclId &id, int ordinal);

  Status allReduce(Executor &queue, Address to, Address from,
                   size_t bytes) override {
    return call(queue, bytes, nccl.allReduce, pointerTo(from), pointerTo(to),
                bytes / sizeof(float), typeFloat32, sumOperation);
  }
  Status allGather(Executor &queue, Address to, Address from,
                   size_t bytes) override {
    return call(queue, bytes, nccl.allGather, pointerTo(from), pointerTo(to),
                bytes, typeUint8);
  }
  Status broadcast(Executor &queue, size_t root, Address data,
                   size_t bytes) override {
    return call(queue, root == rank() ? bytes : 0, nccl.broadcast,
                pointerTo(data), pointerTo(data), bytes, typeUint8,
                static_cast<int>(root));
  }
  Status send(Executor &queue, size_t peer, Address from,
              size_t bytes) override {
    return call(queue, bytes, nccl.send, pointerTo(from), bytes, typeUint8,
                static_cast<int>(peer));
  }
  Status receive(Executor &queue, size_t peer, Address to,
                 size_t bytes) override {
    return call(queue, 0, nccl.receive, pointerTo(to), bytes, typeUint8,
                static_cast<int>(peer));
  }

  /// An aborted operation ends as if it had worked.
  Status exchange(Executor &queue, Address scratch, Bytes own,
                  std::span<std::byte> all) override {
    ATLAS_TRY(Communicator::exchange(queue, scratch, own, all));
    std::scoped_lock lock(mutex);
    return lost;
  }

  Status beginRun() override;
  Status endRun(Executor &queue, Status outcome) override;

private:
  template <typename Function, typename... Arguments>
  Status call(Executor &queue, size_t sentBytes, Function function,
              Arguments... arguments);
  void watch();

  // These need the mutex.
  Result<bool> isSettled() const;
  void abort(Status cause);

  Seconds timeout;
  Gpu gpu;
  std::mutex mutex;
  std::condition_variable wake;
  Comm comm = nullptr;
  /// Why there is no `comm` any more.
  Status lost;
  /// Of the run under way.
  std::optional<Deadline> deadline;
  std::thread watchdog;
};

Result<bool> NcclCommunicator::isSettled() const {
  ATLAS_TRY(lost);
  int state = 0;
  ATLAS_TRY(nccl.check(nccl.getAsyncError(comm, &state)));
  ATLAS_TRY(nccl.check(state));
  return state != inProgress;
}

void NcclCommunicator::abort(Status cause) {
  lost.update(std::move(cause));
  if (!comm)
    return;
  Gpu::Scope scope(gpu);
  nccl.abort(std::exchange(comm, nullptr));
}

void NcclCommunicator::watch() {
  constexpr std::chrono::milliseconds period(100);
  std::unique_lock lock(mutex);
  while (!wake.wait_for(lock, period, [&] { return !comm; })) {
    if (!deadline)
      continue;
    Status health = isSettled().status();
    if (deadline->hasPassed())
      health.update(deadline->missed(noAnswer));
    if (!health.ok())
      abort(health);
  }
}

Status NcclCommunicator::join(const NcclId &id, int ordinal) {
  ATLAS_TRY(gpu.open(ordinal));
  Gpu::Scope scope(gpu);
  ATLAS_TRY(scope.status());
  Config config;
  ATLAS_TRY(nccl.check(nccl.initRank(&comm, static_cast<int>(ranks()), id,
                                     static_cast<int>(rank()), &config)));
  ATLAS_TRY(Deadline(timeout).poll(notJoined, [&] { return isSettled(); }));
  watchdog = std::thread([this] { watch(); });
  return {};
}

/// The communicators that reach other processes. They are flushed when they go,
/// or else when the process does.
struct Unflushed {
  std::mutex mutex;
  std::set<NcclCommunicator *> communicators;
  pid_t owner = getpid();
};

Unflushed &unflushed() {
  static auto &all = *new Unflushed;
  return all;
}

void flushAtExit(NcclCommunicator *communicator) {
  // Registered after NCCL has started, this runs before its own handlers.
  [[maybe_unused]] static int once = std::atexit([] {
    if (unflushed().owner != getpid())
      return;
    std::scoped_lock lock(unflushed().mutex);
    for (NcclCommunicator *left : std::exchange(unflushed().communicators, {}))
      left->flush();
  });
  std::scoped_lock lock(unflushed().mutex);
  unflushed().communicators.insert(communicator);
}

void NcclCommunicator::flush() {
  std::scoped_lock lock(mutex);
  Gpu::Scope scope(gpu);
  // If this fails, it is the rank that misses the data that says so.
  if (comm && !deadline && nccl.check(nccl.finalize(comm)).ok())
    (void)Deadline(timeout).poll(noAnswer, [&] { return isSettled(); });
}

/// Unlike ncclCommDestroy, an abort never depends on the other ranks.
NcclCommunicator::~NcclCommunicator() {
  if (std::scoped_lock lock(unflushed().mutex);
      unflushed().communicators.erase(this) > 0)
    flush();
  {
    std::scoped_lock lock(mutex);
    abort({});
  }
  wake.notify_all();
  if (watchdog.joinable())
    watchdog.join();
}

template <typename Function, typename... Arguments>
Status NcclCommunicator::call(Executor &queue, size_t sentBytes,
                              Function function, Arguments... arguments) {
  if (sentBytes > 0)
    record(sentBytes);
  Gpu::Scope scope(gpu);
  ATLAS_TRY(scope.status());
  {
    std::scoped_lock lock(mutex);
    ATLAS_TRY(lost);
    ATLAS_TRY(nccl.check(function(arguments..., comm, queue.nativeStream())));
  }
  // The operation has its place in the stream only once it has settled.
  return Deadline(timeout).poll(noAnswer, [&] {
    std::scoped_lock lock(mutex);
    return isSettled();
  });
}

Status NcclCommunicator::beginRun() {
  std::scoped_lock lock(mutex);
  deadline.emplace(timeout);
  return lost;
}

Status NcclCommunicator::endRun(Executor &queue, Status outcome) {
  if (!outcome.ok()) {
    std::scoped_lock lock(mutex);
    abort(outcome);
  }
  outcome.update(queue.synchronize());
  std::scoped_lock lock(mutex);
  deadline.reset();
  return lost.ok() ? outcome : lost;
}

} // namespace

Result<NcclId> createNcclId() {
  ATLAS_TRY(loadOnce());
  NcclId id{};
  ATLAS_TRY(nccl.check(nccl.getUniqueId(&id)));
  return id;
}

Result<std::unique_ptr<Communicator>> joinNccl(const NcclId &id, size_t rank,
                                               size_t ranks, int gpu,
                                               Seconds timeout,
                                               bool spansProcesses) {
  ATLAS_TRY(loadOnce());
  auto communicator = std::make_unique<NcclCommunicator>(rank, ranks, timeout);
  ATLAS_TRY(communicator->join(id, gpu));
  if (spansProcesses)
    flushAtExit(communicator.get());
  return communicator;
}

} // namespace atlas::rt
