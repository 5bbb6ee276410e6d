//===- Cluster.h - The threads and blocks that run together -----*- C++ -*-===//
//
// A launch without clusters has clusters of one block. As on the hardware, a
// 32-bit shared address has its block's rank in the top byte, and dynamic
// shared memory starts 1 KiB into the block's window.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_TEST_STANDIN_CLUSTER_H
#define ATLAS_TEST_STANDIN_CLUSTER_H

#include "Fiber.h"
#include "Kernel.h"

#include <array>
#include <cstdint>
#include <cstdlib>
#include <deque>
#include <functional>
#include <map>
#include <optional>

namespace standin {

namespace ptx {
class Call;
} // namespace ptx

struct Block;
struct Cluster;

/// Asynchronous operations in commit groups. Each is put off until a wait
/// demands it.
class AsyncGroups {
public:
  void add(std::function<void()> operation);
  void commit() { ++committed; }
  /// Completes all but the latest `pending` committed groups.
  void wait(uint64_t pending);
  bool empty() const { return operations.empty(); }

private:
  struct Operation {
    uint64_t group;
    std::function<void()> complete;
  };
  std::vector<Operation> operations;
  uint64_t committed = 0;
};

/// A copy to shared memory that an mbarrier counts.
struct Transfer {
  uint32_t bytes;
  std::function<void()> land;
};

/// A barrier that counts threads.
struct Rendezvous {
  /// Starts the next phase, and returns true, if enough threads have arrived.
  bool advanceAt(unsigned expected);

  unsigned arrived = 0;
  unsigned phase = 0;
};

struct Warp {
  /// What the lanes have brought so far to an instruction of the whole warp.
  std::array<const ptx::Call *, warpThreads> calls{};
  unsigned arrived = 0;
  AsyncGroups wgmmas;
};

struct Thread {
  enum class State : unsigned char { Ready, AtWarp, Waiting, Yielding, Done };

  unsigned lane() const { return index % warpThreads; }
  Warp &warp() const;

  // These run on the thread's own fiber.

  /// Waits for the lanes in `lanes`. Returns the value of lane `from`.
  Exchange meetWarp(unsigned lanes, unsigned from, Exchange value);
  /// Waits until `until`, which the scheduler calls, returns true. `what` names
  /// the wait in a report of a deadlock.
  void wait(std::string_view what, const std::function<bool()> &until);
  /// Goes on only when no other thread can.
  void yield();
  void suspendAs(State next);

  Block *block = nullptr;
  unsigned index = 0;
  State state = State::Ready;
  /// Only from its start to its end, so threads that never wait share one.
  std::unique_ptr<Fiber> fiber;

  // While AtWarp.
  unsigned mask = 0;
  unsigned source = 0;
  Exchange offer{};
  Exchange answer{};

  // While Waiting.
  std::string_view awaited;
  const std::function<bool()> *condition = nullptr;

  /// The phase of the cluster's barrier, from an arrival until the wait.
  std::optional<unsigned> clusterPhase;
  AsyncGroups copies;
  AsyncGroups bulkStores;
};

struct Block {
  static constexpr unsigned namedBarrierCount = 16;

  /// Readies every thread, on freshly poisoned shared memory.
  void start(Index at);

  uint32_t addressOf(const void *pointer) const;
  /// This block's counterpart of an address in any block of the cluster.
  uint32_t counterpart(uint32_t address) const;
  /// The bytes at an address of this block's. Faults if they are misaligned, or
  /// not all in its dynamic shared memory.
  std::byte *shared(uint32_t address, size_t bytes, size_t alignment) const;

  Cluster *cluster = nullptr;
  unsigned rank = 0;
  Index index{};
  std::vector<Thread> threads;
  std::vector<Warp> warps;
  /// The threads that have not exited.
  unsigned running = 0;

  std::unique_ptr<std::byte, decltype(&std::free)> dynamicShared{nullptr,
                                                                 &std::free};
  size_t sharedBytes = 0;
  /// Its `__shared__` variables, while another block of the cluster runs.
  std::vector<std::byte> savedVariables;

  /// That of __syncthreads, with the votes of this phase and of the last.
  Rendezvous barrier;
  int votes = 0;
  int lastVotes = 0;
  std::array<Rendezvous, namedBarrierCount> namedBarriers;
  /// By the address of the mbarrier that counts them.
  std::map<uint32_t, std::deque<Transfer>> inFlight;
};

struct Cluster {
  explicit Cluster(const Launch &launch);
  Cluster(const Cluster &) = delete;

  /// These fault if there is no such block, or if it has exited.
  Block &block(unsigned rank);
  Block &owner(uint32_t address);

  /// The threads that have not exited.
  unsigned running() const;

  std::vector<Block> blocks;
  Rendezvous barrier;
};

} // namespace standin

#endif // ATLAS_TEST_STANDIN_CLUSTER_H
