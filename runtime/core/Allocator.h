//===- Allocator.h - The memory that one context holds ----------*- C++ -*-===//

#ifndef ATLAS_RUNTIME_CORE_ALLOCATOR_H
#define ATLAS_RUNTIME_CORE_ALLOCATOR_H

#include "runtime/core/Request.h"

#include <unordered_map>

namespace atlas::rt {

/// Memory that grows on demand.
struct Arena {
  Address address = 0;
  size_t capacity = 0;
  /// The most that has been reserved since the last Allocator::trim.
  size_t needed = 0;
};

/// Borrows from the device's pools for the work of one executor, which must be
/// destroyed, and so be idle, before the allocator is.
class Allocator {
public:
  enum class Kind : uint8_t { Device, Pinned };

  /// Pinned memory counts only among `allocations`.
  struct Counts {
    size_t bytes = 0;
    size_t peakBytes = 0;
    uint64_t allocations = 0;
  };

  /// When a deallocated block goes back to its pool.
  enum class Return : uint8_t {
    /// Once the executor has finished its work.
    WhenIdle,
    /// With the allocator, as the work is a graph that may run until then.
    AtEnd
  };

  Allocator(const Program &program, Executor &executor, Return policy)
      : program(program), executor(executor), policy(policy) {}

  Result<Address> allocate(size_t bytes, Kind kind = Kind::Device);
  Status deallocate(Address address);

  /// Makes room for `bytes`. Growing discards the contents.
  Status reserve(Arena &arena, size_t bytes, Kind kind = Kind::Device) {
    Status outcome =
        bytes <= arena.capacity ? Status() : grow(arena, bytes, kind);
    arena.needed = std::max(arena.needed, bytes);
    return outcome;
  }
  /// As reserve(), but it keeps the first `used` bytes, and at least doubles
  /// the capacity, so that the copies cost a constant for each byte. A failure
  /// leaves the arena as it was.
  Status extend(Arena &arena, size_t used, size_t bytes);
  Status release(Arena &arena);
  /// Releases an arena that is far larger than it has needed to be of late.
  Status trim(Arena &arena);

  /// Fails unless the system has the memory for a run's outputs on the host,
  /// beside the allocator's blocks. Later allocations leave room for them.
  Status expectOutputs(const Request &request,
                       std::span<const int64_t> outputBytes);

  const Counts &counts() const { return totals; }

private:
  struct Loan {
    MemoryPool::Block block;
    size_t countedBytes;
  };

  Status checkHost(size_t newBytes) const;
  Status grow(Arena &arena, size_t bytes, Kind kind);
  /// Takes less `headroom` where that much is not free.
  Result<Arena> allocateArena(size_t bytes, size_t headroom, Kind kind);

  const Program &program;
  Executor &executor;
  Return policy;
  std::unordered_map<Address, Loan> loans;
  std::vector<Bytes> hostOutputs;
  Counts totals;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CORE_ALLOCATOR_H
