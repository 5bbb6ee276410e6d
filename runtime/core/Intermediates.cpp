//===- Intermediates.cpp - The memory of a plan with control flow ---------===//

#include "runtime/core/Intermediates.h"

#include <bit>

namespace atlas::rt {

Status Intermediates::begin(std::span<const int64_t> forecast,
                            Address callers) {
  own.resize(forecast.size());
  current.resize(forecast.size());
  for (size_t i = 0; size_t bytes : forecast) {
    if (callers) {
      current[i] = {std::exchange(callers, callers + bytes), bytes};
    } else {
      ATLAS_TRY(allocator.reserve(own[i], bytes));
      current[i] = own[i];
    }
    ++i;
  }
  return {};
}

Status Intermediates::reserve(size_t index, size_t bytes, size_t used) {
  Arena &arena = own[index], &place = current[index];
  bool isOwn = place.address == arena.address;
  if (bytes <= place.capacity) {
    if (isOwn)
      arena.needed = std::max(arena.needed, bytes);
    return {};
  }
  // Counts from data vary between runs, and each move costs a wait.
  constexpr size_t smallBytes = 64 << 10;
  if (bytes > arena.capacity && bytes < smallBytes)
    bytes = std::bit_ceil(bytes);
  used = std::min(used, place.capacity);
  ATLAS_TRY(isOwn && used != 0 ? allocator.extend(arena, used, bytes)
                               : allocator.reserve(arena, bytes));
  if (!isOwn && used != 0)
    ATLAS_TRY(executor.copy(arena.address, place.address, used));
  place = arena;
  return {};
}

} // namespace atlas::rt
