//===- Nccl.cpp - Ranks on GPUs, which talk through NCCL ------------------===//
//
// A kernel of NCCL's spins until its peers answer, and whatever waits for the
// card waits with it. Only ncclCommAbort ends that, so a watchdog thread calls
// it when a run has failed or is late. The communicator is a non-blocking one:
// no thread is ever stuck inside NCCL, and a mutex keeps the two apart.
//
// A rank's last operation ends before its peers have the data, and closing its
// sockets then would cut them off. So ranks in several processes end with one
// more all-gather, whose own failure is ignored. It takes the place of the
// handshake that opens a run, and so tells a rank that starts another run that
// its peer has left.
//
//===----------------------------------------------------------------------===//

#include "runtime/parallel/Nccl.h"

#include "runtime/cuda/Gpu.h"
#include "runtime/support/System.h"

#include <climits>
#include <condition_variable>
#include <set>

namespace atlas::rt {
namespace {

using Comm = void *;
using In = const void *;
using Out = void *;

constexpr int inProgress = 7, typeUint8 = 1, typeFloat32 = 7, sumOperation = 0;
constexpr int minVersion = 21800;
constexpr unsigned char farewell = 0xff;

/// ncclConfig_t as of that version. Later ones take it by its size.
struct Config {
  size_t size = sizeof(Config);
  unsigned magic = 0xcafebeef;
  unsigned version = minVersion;
  int blocking = 0;
  int clusterSize = INT_MIN, minBlocks = INT_MIN, maxBlocks = INT_MIN;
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
  if (int version = 0; getVersion(&version) != 0 || version < minVersion)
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

  /// Waits, up to the time-out, until the other ranks have ended their runs,
  /// and closes the connection.
  void part();

  Status join(const NcclId &id, int ordinal);

  Status allReduce(Executor &queue, Address to, Address from,
                   size_t bytes) override {
    return call(queue.nativeStream(), bytes, nccl.allReduce, pointerTo(from),
                pointerTo(to), bytes / sizeof(float), typeFloat32,
                sumOperation);
  }
  Status allGather(Executor &queue, Address to, Address from,
                   size_t bytes) override {
    ATLAS_TRY(call(queue.nativeStream(), bytes, nccl.allGather, pointerTo(from),
                   pointerTo(to), bytes, typeUint8));
    return std::exchange(isGreeting, false) ? awaitRanks(queue) : Status();
  }
  Status broadcast(Executor &queue, size_t root, Address data,
                   size_t bytes) override {
    return call(queue.nativeStream(), root == rank() ? bytes : 0,
                nccl.broadcast, pointerTo(data), pointerTo(data), bytes,
                typeUint8, static_cast<int>(root));
  }
  Status send(Executor &queue, size_t peer, Address from,
              size_t bytes) override {
    return call(queue.nativeStream(), bytes, nccl.send, pointerTo(from), bytes,
                typeUint8, static_cast<int>(peer));
  }
  Status receive(Executor &queue, size_t peer, Address to,
                 size_t bytes) override {
    return call(queue.nativeStream(), 0, nccl.receive, pointerTo(to), bytes,
                typeUint8, static_cast<int>(peer));
  }

  Status exchange(Executor &queue, Address scratch, Bytes own,
                  std::span<std::byte> all) override;
  Status beginRun() override;
  Status endRun(Executor &queue, Status outcome) override;

private:
  template <typename Function, typename... Arguments>
  Status call(void *stream, size_t sentBytes, Function function,
              Arguments... arguments);
  /// Waits for the queue in a way that can be cancelled.
  Status awaitRanks(Executor &queue) const;
  Status gatherFarewells();
  void watch();

  // These need the mutex.
  Result<bool> isSettled() const;
  void abort(Status cause);

  Seconds timeout;
  Gpu gpu;
  /// Whether the next all-gather opens a run, and so waits for any late rank.
  bool isGreeting = false;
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

/// The communicators that reach other processes. Each closes its connection
/// when it is destroyed, or else at exit.
struct Joined {
  std::mutex mutex;
  std::set<NcclCommunicator *> communicators;
};

Joined &joined() { return perProcess<Joined>(); }

void partAtExit(NcclCommunicator *communicator) {
  // Registered after NCCL has started, this runs before its own handlers.
  [[maybe_unused]] static int once = std::atexit([] {
    std::scoped_lock lock(joined().mutex);
    for (NcclCommunicator *left : std::exchange(joined().communicators, {}))
      left->part();
  });
  std::scoped_lock lock(joined().mutex);
  joined().communicators.insert(communicator);
}

Status NcclCommunicator::gatherFarewells() {
  Stream stream;
  Owned<CUdeviceptr, &Driver::cuMemFree> all;
  size_t bytes = ranks() * greetingBytes;
  ATLAS_TRY(
      ATLAS_CUDA(cuStreamCreate, stream.receive(), CU_STREAM_NON_BLOCKING));
  ATLAS_TRY(ATLAS_CUDA(cuMemAlloc, all.receive(), bytes));
  ATLAS_TRY(
      ATLAS_CUDA(cuMemsetD8Async, all.get(), farewell, bytes, stream.get()));
  ATLAS_TRY(beginRun());
  Status outcome = call(stream.get(), 0, nccl.allGather,
                        pointerTo(all.get() + rank() * greetingBytes),
                        pointerTo(all.get()), greetingBytes, typeUint8);
  outcome.update(ATLAS_CUDA(cuStreamSynchronize, stream.get()));
  return outcome;
}

void NcclCommunicator::part() {
  if (std::scoped_lock lock(mutex); !comm || deadline)
    return;
  Gpu::Scope scope(gpu);
  bool met = scope.status().ok() && gatherFarewells().ok();
  std::scoped_lock lock(mutex);
  // The others need not wait out their time-outs for what NCCL still holds.
  if (met && comm && nccl.check(nccl.finalize(comm)).ok())
    (void)Deadline(timeout).poll(noAnswer, [&] { return isSettled(); });
  // NCCL's threads and the watchdog must not outlast NCCL's exit handlers.
  abort(failure(Code::Unavailable, "this rank has left"));
}

/// Unlike ncclCommDestroy, an abort never depends on the other ranks.
NcclCommunicator::~NcclCommunicator() {
  if (std::scoped_lock lock(joined().mutex);
      joined().communicators.erase(this) > 0)
    part();
  {
    std::scoped_lock lock(mutex);
    abort({});
  }
  wake.notify_all();
  if (watchdog.joinable())
    watchdog.join();
}

template <typename Function, typename... Arguments>
Status NcclCommunicator::call(void *stream, size_t sentBytes, Function function,
                              Arguments... arguments) {
  if (sentBytes > 0)
    record(sentBytes);
  Gpu::Scope scope(gpu);
  ATLAS_TRY(scope.status());
  {
    std::scoped_lock lock(mutex);
    ATLAS_TRY(lost);
    ATLAS_TRY(nccl.check(function(arguments..., comm, stream)));
  }
  // The operation has its place in the stream only once it is no longer
  // ncclInProgress.
  return Deadline(timeout).poll(noAnswer, [&] {
    std::scoped_lock lock(mutex);
    return isSettled();
  });
}

Status NcclCommunicator::awaitRanks(Executor &queue) const {
  Gpu::Scope scope(gpu);
  ATLAS_TRY(scope.status());
  auto *stream = static_cast<CUstream>(queue.nativeStream());
  return Deadline(timeout).poll(noAnswer, [&] {
    return Driver::get().cuStreamQuery(stream) != CUDA_ERROR_NOT_READY;
  });
}

Status NcclCommunicator::exchange(Executor &queue, Address scratch, Bytes own,
                                  std::span<std::byte> all) {
  ATLAS_TRY(Communicator::exchange(queue, scratch, own, all));
  // An aborted operation ends as if it had worked.
  std::scoped_lock lock(mutex);
  ATLAS_TRY(lost);
  for (size_t peer = 0; own.size() == greetingBytes && peer < ranks(); ++peer)
    if (std::ranges::count(all.subspan(peer * own.size(), own.size()),
                           std::byte{farewell}) == greetingBytes)
      return failure(Code::Unavailable, "rank ", peer, " has left");
  return {};
}

Status NcclCommunicator::beginRun() {
  std::scoped_lock lock(mutex);
  deadline.emplace(timeout);
  isGreeting = true;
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
    partAtExit(communicator.get());
  return communicator;
}

} // namespace atlas::rt
