//===- SegmentPlans.cpp - The bound segments of a plan --------------------===//

#include "runtime/core/SegmentPlans.h"

#include "runtime/core/Slots.h"

#include <algorithm>

namespace atlas::rt {

Result<const BoundPlan *> SegmentPlans::bind(const fb::SegmentT &segment,
                                             Dimensions dimensions) {
  constexpr size_t plansOfASegment = 8;
  key.clear();
  for (uint32_t dimension : segment.dimensions)
    key.push_back(dimensions[dimension]);
  auto make = [&] {
    return BoundPlan::bind(module, variant, dimensions, &segment);
  };
  auto &cache = plans.try_emplace(&segment, plansOfASegment).first->second;
  ATLAS_ASSIGN(const BoundPlan *plan, cache.get(key, make));
  return plan;
}

void SegmentPlans::forecast(const fb::RegionT &region, Dimensions dimensions,
                            Branches branches, std::span<int64_t> bytes) {
  auto isKnown = [&](uint32_t index) { return dimensions[index] >= 0; };
  for (const auto &step : region.steps) {
    const fb::ActionUnion &action = step->action;
    if (const fb::ReserveT *reserve = action.AsReserve()) {
      for (const auto &entry : reserve->buffers)
        if (Result<int64_t> room = evaluateRoom(entry->bytes.get(), dimensions);
            room.ok() && !awaitsData(entry->bytes.get(), dimensions))
          bytes[entry->buffer] = std::max(bytes[entry->buffer], *room);
    } else if (const fb::SegmentT *segment = action.AsSegment();
               segment && std::ranges::all_of(segment->dimensions, isKnown)) {
      if (Result<const BoundPlan *> plan = bind(*segment, dimensions);
          plan.ok())
        bytes.back() = std::max(bytes.back(), (*plan)->workspaceBytes);
    } else if (const fb::LoopT *loop = action.AsLoop()) {
      forecast(*loop->body, dimensions, branches, bytes);
    } else if (const fb::BranchT *branch = action.AsBranch();
               branch && branches == Branches::Included) {
      forecast(*branch->on_true, dimensions, branches, bytes);
      forecast(*branch->on_false, dimensions, branches, bytes);
    }
  }
}

std::vector<int64_t> SegmentPlans::forecast(Dimensions dimensions,
                                            Branches branches) {
  std::vector<int64_t> bytes(variant.intermediate_count + 1);
  forecast(*variant.plan, dimensions, branches, bytes);
  return bytes;
}

size_t totalBytes(std::span<const int64_t> forecast) {
  size_t total = 0;
  for (size_t bytes : forecast)
    total += std::min(bytes, SIZE_MAX - total);
  return total;
}

} // namespace atlas::rt
