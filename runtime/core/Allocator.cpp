//===- Allocator.cpp - The memory that one context holds ------------------===//

#include "runtime/core/Allocator.h"

namespace atlas::rt {

Result<Address> Allocator::allocate(size_t bytes, Kind kind) {
  bool pinned = kind == Kind::Pinned;
  MemoryPool &pool = pinned ? program.pinnedPool() : program.devicePool();
  ATLAS_ASSIGN(MemoryPool::Block block,
               pool.allocate(std::max<size_t>(bytes, 1)));
  Address address = block.address();
  size_t counted = pinned ? 0 : block.bytes();
  loans.emplace(address, Loan{std::move(block), counted});
  totals.bytes += counted;
  totals.peakBytes = std::max(totals.peakBytes, totals.bytes);
  ++totals.allocations;
  return address;
}

Status Allocator::deallocate(Address address) {
  auto loan = loans.find(address);
  if (loan == loans.end())
    return failure(Code::InvalidArgument,
                   "the memory does not belong to this context");
  if (policy == Return::AtEnd)
    return {};
  ATLAS_TRY(executor.synchronize());
  ATLAS_TRY(executor.outdateGraphs());
  totals.bytes -= loan->second.countedBytes;
  loans.erase(loan);
  return {};
}

Status Allocator::release(Arena &arena) {
  if (arena.address)
    ATLAS_TRY(deallocate(arena.address));
  arena = {};
  return {};
}

Result<Arena> Allocator::allocateArena(size_t bytes, size_t headroom,
                                       Kind kind) {
  constexpr size_t leastHeadroom = 64 << 10;
  Result<Address> address = allocate(bytes + headroom, kind);
  while (address.status().code() == Code::OutOfMemory && headroom != 0) {
    headroom = headroom > leastHeadroom ? headroom / 4 : 0;
    address = allocate(bytes + headroom, kind);
  }
  ATLAS_TRY(address.status());
  return Arena{*address, bytes + headroom};
}

Status Allocator::grow(Arena &arena, size_t bytes, Kind kind) {
  // With headroom, a sequence that grows in every run seldom reallocates.
  size_t capacity = std::max(bytes, arena.capacity + arena.capacity / 4);
  ATLAS_TRY(release(arena));
  ATLAS_ASSIGN(arena, allocateArena(bytes, capacity - bytes, kind));
  return {};
}

Status Allocator::extend(Arena &arena, size_t used, size_t bytes) {
  if (bytes <= arena.capacity)
    return {};
  constexpr size_t minHeadroom = 256 << 10;
  size_t capacity = std::max(bytes + minHeadroom, 2 * arena.capacity);
  ATLAS_ASSIGN(Arena larger,
               allocateArena(bytes, capacity - bytes, Kind::Device));
  Status outcome =
      used == 0 ? Status() : executor.copy(larger.address, arena.address, used);
  if (outcome.ok())
    std::swap(arena, larger);
  outcome.update(release(larger));
  return outcome;
}

} // namespace atlas::rt
