//===- Slots.cpp - A workspace that shrinks with its run ------------------===//

#include "runtime/core/Slots.h"

#include "runtime/format/Size.h"
#include "runtime/support/Memory.h"

#include <algorithm>
#include <numeric>
#include <queue>

namespace atlas::rt {

Result<PackedSlots> PackedSlots::pack(const fb::RegionT &region,
                                      Dimensions dimensions) {
  constexpr uint64_t alignment = 256;
  std::vector<size_t> order(region.slots.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {},
                    [&](size_t i) { return region.slots[i]->offset; });

  // The planned and the actual end of each slot that the sweep has not passed.
  using Ends = std::pair<int64_t, int64_t>;
  std::priority_queue<Ends, std::vector<Ends>, std::greater<>> open;
  PackedSlots packed{std::vector<int64_t>(order.size())};
  int64_t begin = 0;
  for (size_t index : order) {
    const fb::SlotT &slot = *region.slots[index];
    for (; !open.empty() && open.top().first <= slot.offset; open.pop())
      begin = std::max(begin, open.top().second);
    ATLAS_ASSIGN(int64_t bytes, evaluate(slot.bytes.get(), dimensions));
    bytes = std::clamp<int64_t>(bytes, 1, std::max<int64_t>(slot.capacity, 1));
    auto end = begin + static_cast<int64_t>(alignUp(bytes, alignment));
    open.emplace(slot.offset + slot.capacity, end);
    packed.shifts[index] = slot.offset - begin;
    packed.bytes = std::max(packed.bytes.value_or(0), end);
  }
  return packed;
}

} // namespace atlas::rt
