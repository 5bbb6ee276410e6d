//===- Slots.h - A workspace that shrinks with its run ----------*- C++ -*-===//
//
// The compiler places buffers for the largest dimensions. A smaller run slides
// each down, until it meets the highest of those that lay wholly below it:
//
//   planned   [a.......][b.......][d...]      a run of half the rows
//             [c............]                 [a...][b...][d]
//                                             [c.....]
//
// Buffers that were apart stay apart, so the plan's order still holds. This is
// what makes a split batch, or a tile, need less memory.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_CORE_SLOTS_H
#define ATLAS_RUNTIME_CORE_SLOTS_H

#include "runtime/core/Shapes.h"

namespace atlas::rt {

struct PackedSlots {
  /// Leaves `bytes` unset if there are no slots.
  static Result<PackedSlots> pack(const fb::RegionT &region,
                                  Dimensions dimensions);

  /// How far each slot has moved down.
  std::vector<int64_t> shifts;
  std::optional<int64_t> bytes;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CORE_SLOTS_H
