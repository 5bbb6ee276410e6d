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

Status Allocator::grow(Arena &arena, size_t bytes, Kind kind) {
  // With headroom, a sequence that grows in every run seldom reallocates. If
  // that much is not free, the exact size will do.
  size_t capacity = std::max(bytes, arena.capacity + arena.capacity / 4);
  ATLAS_TRY(release(arena));
  Result<Address> address = allocate(capacity, kind);
  if (address.status().code() == Code::OutOfMemory && capacity != bytes)
    address = allocate(capacity = bytes, kind);
  ATLAS_TRY(address.status());
  arena = {*address, capacity};
  return {};
}

} // namespace atlas::rt
