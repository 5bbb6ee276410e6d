//===- Allocator.cpp - The memory that one context holds ------------------===//

#include "runtime/core/Allocator.h"

#include "runtime/support/HostMemory.h"

namespace atlas::rt {

Status Allocator::checkHost(size_t newBytes) const {
  std::vector<Bytes> ranges = hostOutputs;
  if (executor.sharesHostMemory())
    for (const auto &[address, loan] : loans)
      ranges.emplace_back(pointerTo(address), loan.block.bytes());
  return checkHostRoom(newBytes, ranges);
}

Status Allocator::expectOutputs(const Request &request,
                                std::span<const int64_t> outputBytes) {
  hostOutputs.clear();
  request.findHostOutputs(outputBytes, hostOutputs);
  size_t total = 0;
  for (Bytes range : hostOutputs)
    total += range.size();
  return total < largeHostBytes ? Status() : checkHost(0);
}

Result<Address> Allocator::allocate(size_t bytes, Kind kind) {
  bool pinned = kind == Kind::Pinned;
  if (bytes >= largeHostBytes && (pinned || executor.sharesHostMemory()))
    ATLAS_TRY(checkHost(bytes));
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

Status Allocator::trim(Arena &arena) {
  constexpr size_t leastWaste = 1 << 20;
  size_t needed = std::exchange(arena.needed, 0);
  return arena.capacity / 4 > needed && arena.capacity - needed > leastWaste
             ? release(arena)
             : Status();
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
  return Arena{*address, bytes + headroom, bytes};
}

Status Allocator::grow(Arena &arena, size_t bytes, Kind kind) {
  // With headroom, a sequence that grows in every run seldom reallocates.
  size_t capacity = std::max(bytes, arena.capacity + arena.capacity / 4);
  ATLAS_TRY(release(arena));
  ATLAS_ASSIGN(arena, allocateArena(bytes, capacity - bytes, kind));
  return {};
}

Status Allocator::extend(Arena &arena, size_t used, size_t bytes) {
  arena.needed = std::max(arena.needed, bytes);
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
