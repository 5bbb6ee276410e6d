//===- Mpi.cpp - Ranks that talk through Open MPI -------------------------===//
//
// Only MPI's non-blocking calls are used, so that every wait can time out. In
// Open MPI's binary interface each handle is a pointer.
//
//===----------------------------------------------------------------------===//

#include "runtime/parallel/Mpi.h"

#include "runtime/support/System.h"

#include <array>
#include <atomic>
#include <future>
#include <pthread.h>

namespace atlas::rt {
namespace {

using Handle = void *;
using In = const void *;
using Out = void *;

struct Library {
  Status load();
  Status check(int result) const;

  int (*initialized)(int *) = nullptr;
  int (*initThread)(int *, char ***, int, int *) = nullptr;
  int (*finalize)() = nullptr;
  int (*errorString)(int, char *, int *) = nullptr;
  int (*commIdup)(Handle, Handle *, Handle *) = nullptr;
  int (*commRank)(Handle, int *) = nullptr;
  int (*commSize)(Handle, int *) = nullptr;
  int (*commSetErrhandler)(Handle, Handle) = nullptr;
  int (*iallreduce)(In, Out, int, Handle, Handle, Handle, Handle *) = nullptr;
  int (*ibcast)(Out, int, Handle, int, Handle, Handle *) = nullptr;
  int (*isend)(In, int, Handle, int, int, Handle, Handle *) = nullptr;
  int (*irecv)(Out, int, Handle, int, int, Handle, Handle *) = nullptr;
  int (*test)(Handle *, int *, void *) = nullptr;
  Handle world = nullptr, byte = nullptr, real = nullptr, sum = nullptr,
         errorsReturn = nullptr;
};

Library mpi;
/// Set once a wait has failed, and in a child of fork. MPI is then left alone,
/// also at exit.
std::atomic<bool> isBroken;

Status Library::load() {
  std::string name = environment("ATLAS_MPI_LIBRARY");
  Result<SharedLibrary> file = SharedLibrary::open(
      name.empty() ? "libmpi.so.40" : name, /*exportsSymbols=*/true);
  ATLAS_TRY(file.status().within("cannot load Open MPI"));
  for (const Status &bound :
       {file->bind("MPI_Initialized", initialized),
        file->bind("MPI_Init_thread", initThread),
        file->bind("MPI_Finalize", finalize),
        file->bind("MPI_Error_string", errorString),
        file->bind("MPI_Comm_idup", commIdup),
        file->bind("MPI_Comm_rank", commRank),
        file->bind("MPI_Comm_size", commSize),
        file->bind("MPI_Comm_set_errhandler", commSetErrhandler),
        file->bind("MPI_Iallreduce", iallreduce),
        file->bind("MPI_Ibcast", ibcast), file->bind("MPI_Isend", isend),
        file->bind("MPI_Irecv", irecv), file->bind("MPI_Test", test)})
    ATLAS_TRY(bound);
  // A program that links MPI has its own copies of these objects.
  for (auto [handle, symbol] : {std::pair(&world, "ompi_mpi_comm_world"),
                                {&byte, "ompi_mpi_byte"},
                                {&real, "ompi_mpi_float"},
                                {&sum, "ompi_mpi_op_sum"},
                                {&errorsReturn, "ompi_mpi_errors_return"}}) {
    *handle = SharedLibrary::findInProcess(symbol);
    if (!*handle)
      return failure(Code::Unavailable, name, " is not Open MPI");
  }
  return {};
}

Status Library::check(int result) const {
  if (result == 0)
    return {};
  std::array<char, 1024> text{};
  int length = 0;
  errorString(result, text.data(), &length);
  return failure(Code::Unavailable, "MPI: ", text.data());
}

/// MPI_Init and MPI_Finalize wait for every rank, so they run on a thread that
/// can be abandoned after the time-out.
Status callWithin(Seconds timeout, std::string_view whatFailed, int (*call)()) {
  std::packaged_task<int()> task(call);
  std::future<int> result = task.get_future();
  Deadline deadline(timeout);
  std::thread(std::move(task)).detach();
  if (result.wait_for(timeout) == std::future_status::ready)
    return mpi.check(result.get());
  isBroken = true;
  return deadline.missed(whatFailed);
}

Status await(Handle &request, const Deadline &deadline,
             std::string_view whatFailed) {
  Status status = deadline.poll(whatFailed, [&]() -> Result<bool> {
    int done = 0;
    ATLAS_TRY(mpi.check(mpi.test(&request, &done, nullptr)));
    return done != 0;
  });
  if (!status.ok())
    isBroken = true;
  return status;
}

/// Returns a communicator that is separate from the program's own.
Result<Handle> start(Seconds timeout) {
  ATLAS_TRY(mpi.load());
  pthread_atfork(nullptr, nullptr, [] { isBroken = true; });
  int started = 0;
  ATLAS_TRY(mpi.check(mpi.initialized(&started)));
  if (!started) {
    ATLAS_TRY(callWithin(timeout, notJoined, [] {
      constexpr int threadSerialized = 2;
      int provided = 0;
      return mpi.initThread(nullptr, nullptr, threadSerialized, &provided);
    }));
    static Seconds patience = timeout;
    // If this fails, mpirun says that the rank ended without it.
    (void)std::atexit([] {
      if (!isBroken)
        (void)callWithin(patience, noAnswer, mpi.finalize);
    });
  }
  Handle own = nullptr, request = nullptr;
  ATLAS_TRY(mpi.check(mpi.commIdup(mpi.world, &own, &request)));
  ATLAS_TRY(await(request, Deadline(timeout), notJoined));
  ATLAS_TRY(mpi.check(mpi.commSetErrhandler(own, mpi.errorsReturn)));
  return own;
}

Result<Handle> processCommunicator(Seconds timeout) {
  if (isBroken)
    return failure(Code::Unavailable,
                   "MPI has lost a rank, or this is a rank's child");
  static const Result<Handle> once = start(timeout);
  return once;
}

/// Calls `begin(offset, bytes, request)` on pieces that an int can count.
template <typename Begin>
Status inPieces(size_t bytes, Seconds timeout, Begin begin) {
  constexpr size_t longest = 1 << 30;
  for (size_t offset = 0; offset < bytes; offset += longest) {
    Handle request = nullptr;
    auto piece = static_cast<int>(std::min(longest, bytes - offset));
    ATLAS_TRY(mpi.check(begin(offset, piece, &request)));
    ATLAS_TRY(await(request, Deadline(timeout), noAnswer));
  }
  return {};
}

Status broadcastBytes(Handle peers, Seconds timeout, size_t root,
                      std::span<std::byte> data) {
  return inPieces(data.size(), timeout, [&](size_t at, int n, Handle *request) {
    return mpi.ibcast(&data[at], n, mpi.byte, static_cast<int>(root), peers,
                      request);
  });
}

/// The CPU's queue does its work at once, so these need not wait for it.
class MpiCommunicator final : public Communicator {
public:
  MpiCommunicator(int rank, int ranks, Handle peers, Seconds timeout)
      : Communicator(rank, ranks), peers(peers), timeout(timeout) {}

  Status allReduce(Executor &, Address to, Address from,
                   size_t bytes) override {
    record(bytes);
    return inPieces(bytes, timeout, [&](size_t at, int n, Handle *request) {
      return mpi.iallreduce(pointerTo(from + at), pointerTo(to + at),
                            n / static_cast<int>(sizeof(float)), mpi.real,
                            mpi.sum, peers, request);
    });
  }

  Status allGather(Executor &queue, Address to, Address from,
                   size_t bytes) override {
    ATLAS_TRY(queue.copy(to + rank() * bytes, from, bytes));
    for (size_t root = 0; root < ranks(); ++root)
      ATLAS_TRY(broadcast(queue, root, to + root * bytes, bytes));
    return {};
  }

  Status broadcast(Executor &, size_t root, Address data,
                   size_t bytes) override {
    if (root == rank())
      record(bytes);
    return broadcastBytes(peers, timeout, root, {pointerTo(data), bytes});
  }

  Status send(Executor &, size_t peer, Address from, size_t bytes) override {
    record(bytes);
    return inPieces(bytes, timeout, [&](size_t at, int n, Handle *request) {
      return mpi.isend(pointerTo(from + at), n, mpi.byte,
                       static_cast<int>(peer), 0, peers, request);
    });
  }

  Status receive(Executor &, size_t peer, Address to, size_t bytes) override {
    return inPieces(bytes, timeout, [&](size_t at, int n, Handle *request) {
      return mpi.irecv(pointerTo(to + at), n, mpi.byte, static_cast<int>(peer),
                       0, peers, request);
    });
  }

  Status beginRun() override { return processCommunicator(timeout).status(); }

  /// After a failure the ranks are out of step for good.
  Status endRun(Executor &, Status outcome) override {
    if (!outcome.ok())
      isBroken = true;
    return outcome;
  }

private:
  Handle peers;
  Seconds timeout;
};

} // namespace

Result<std::unique_ptr<Communicator>> joinMpi(Seconds timeout) {
  ATLAS_ASSIGN(Handle peers, processCommunicator(timeout));
  int rank = 0, ranks = 0;
  ATLAS_TRY(mpi.check(mpi.commRank(peers, &rank)));
  ATLAS_TRY(mpi.check(mpi.commSize(peers, &ranks)));
  return std::make_unique<MpiCommunicator>(rank, ranks, peers, timeout);
}

Status broadcastThroughMpi(std::span<std::byte> data, Seconds timeout) {
  ATLAS_ASSIGN(Handle peers, processCommunicator(timeout));
  return broadcastBytes(peers, timeout, 0, data);
}

} // namespace atlas::rt
