//===- Slots.cpp - A workspace that follows its run's sizes ---------------===//

#include "runtime/core/Slots.h"

#include "runtime/format/Size.h"
#include "runtime/support/Memory.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <queue>

namespace atlas::rt {
namespace {

/// Beyond any address space. Two such sizes add without overflow.
constexpr int64_t maxBytes = int64_t{1} << 60;

Status beyondAnyMemory() {
  return failure(Code::OutOfMemory,
                 "at these sizes the run needs more than 2^60 bytes");
}

/// The next of four steps between two powers of two. A buffer that grows with a
/// cache then seldom moves its neighbours, whose launches need no patching.
int64_t withHeadroom(uint64_t bytes) {
  return static_cast<int64_t>(
      alignUp(bytes, std::max(std::bit_floor(bytes) / 4, workspaceAlignment)));
}

} // namespace

Result<int64_t> evaluateRoom(const fb::SizeT *bytes, Dimensions dimensions) {
  Result<int64_t> value = evaluate(bytes, dimensions);
  if (!value.ok() || *value > maxBytes)
    return beyondAnyMemory();
  // An empty buffer gets an address too: masked loads may be aimed at it.
  return static_cast<int64_t>(
      alignUp(std::max<int64_t>(*value, 1), workspaceAlignment));
}

Result<PackedSlots> PackedSlots::pack(const fb::ModuleT &module,
                                      const fb::RegionT &region,
                                      Dimensions dimensions) {
  std::vector<size_t> order(region.slots.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {},
                    [&](size_t i) { return region.slots[i]->offset; });
  auto isOfState = [&](size_t i) { return bool(module.dimensions[i]->next); };

  // The planned and the actual end of each slot that the sweep has not passed.
  using Ends = std::pair<int64_t, int64_t>;
  std::priority_queue<Ends, std::vector<Ends>, std::greater<>> open;
  PackedSlots packed{std::vector<int64_t>(order.size())};
  int64_t begin = 0;
  for (size_t index : order) {
    const fb::SlotT &slot = *region.slots[index];
    for (; !open.empty() && open.top().first <= slot.offset; open.pop())
      begin = std::max(begin, open.top().second);
    ATLAS_ASSIGN(int64_t bytes, evaluateRoom(slot.bytes.get(), dimensions));
    if (namesDimension(slot.bytes.get(), isOfState))
      bytes = withHeadroom(bytes);
    int64_t end = begin + bytes;
    if (end > maxBytes)
      return beyondAnyMemory();
    open.emplace(slot.offset + slot.capacity, end);
    packed.shifts[index] = slot.offset - begin;
    packed.bytes = std::max(packed.bytes.value_or(0), end);
  }
  return packed;
}

} // namespace atlas::rt
