//===- Communicator.h - Moves data between ranks ----------------*- C++ -*-===//
//
// A rank is one device's part in a run. It may be a thread or a process, and
// the code that it runs is the same either way.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_CORE_COMMUNICATOR_H
#define ATLAS_RUNTIME_CORE_COMMUNICATOR_H

#include "runtime/core/Backend.h"
#include "runtime/support/Memory.h"

namespace atlas::rt {

/// Addresses are in the memory of `queue`'s device, and each operation takes
/// its turn in that queue. All ranks call the collective ones in the same
/// order.
class Communicator {
public:
  /// What a rank has put on the wire, or asked a collective to combine.
  struct Counts {
    uint64_t operations = 0;
    uint64_t bytes = 0;
  };

  Communicator(size_t rank, size_t ranks) : position(rank), count(ranks) {}
  Communicator(const Communicator &) = delete;
  virtual ~Communicator() = default;

  size_t rank() const { return position; }
  size_t ranks() const { return count; }
  const Counts &counts() const { return totals; }

  /// Adds the ranks' arrays of floats.
  virtual Status allReduce(Executor &queue, Address to, Address from,
                           size_t bytes) = 0;
  /// `to` gets each rank's `bytes` in turn.
  virtual Status allGather(Executor &queue, Address to, Address from,
                           size_t bytes) = 0;
  virtual Status broadcast(Executor &queue, size_t root, Address data,
                           size_t bytes) = 0;
  /// The data must stay as it is until the run ends.
  virtual Status send(Executor &queue, size_t peer, Address from,
                      size_t bytes) = 0;
  virtual Status receive(Executor &queue, size_t peer, Address to,
                         size_t bytes) = 0;

  /// As allGather, for a few bytes of host memory, and waits. `scratch` has
  /// room for one rank more than `all`.
  virtual Status exchange(Executor &queue, Address scratch, Bytes own,
                          std::span<std::byte> all) {
    ATLAS_TRY(queue.upload(scratch + all.size(), own.data(), own.size()));
    ATLAS_TRY(allGather(queue, scratch, scratch + all.size(), own.size()));
    ATLAS_TRY(queue.download(all.data(), scratch, all.size()));
    return queue.synchronize();
  }

  /// Every run opens with a handshake, the greeting: an exchange of this many
  /// bytes. All bits set is reserved for a rank that is leaving.
  static constexpr size_t greetingBytes = 16;

  /// A run lies between these two. If another rank fails, dies or is late, this
  /// one's waits end, and `endRun` gives the cause in place of `outcome`.
  virtual Status beginRun() = 0;
  virtual Status endRun(Executor &queue, Status outcome) = 0;

protected:
  void record(size_t bytes) {
    ++totals.operations;
    totals.bytes += bytes;
  }

private:
  size_t position, count;
  Counts totals;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CORE_COMMUNICATOR_H
