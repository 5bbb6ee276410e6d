//===- Slots.h - A workspace that follows its run's sizes -------*- C++ -*-===//
//
// The compiler places buffers for one value of each dimension. A run gives each
// its real size, and starts it at the end of the highest of those that lay
// wholly below it:
//
//   planned   [a...][b...][d]      twice the rows   [a.......][b.......][d...]
//             [c.....]                              [c............]
//
// Buffers that were apart stay apart, whether they grow or shrink, so the
// plan's order of launches still holds.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_CORE_SLOTS_H
#define ATLAS_RUNTIME_CORE_SLOTS_H

#include "runtime/core/Shapes.h"

namespace atlas::rt {

/// Every buffer of a workspace starts on a multiple of this.
inline constexpr size_t workspaceAlignment = 256;

struct PackedSlots {
  /// Leaves `bytes` unset if there are no slots.
  static Result<PackedSlots> pack(const fb::ModuleT &module,
                                  const fb::RegionT &region,
                                  Dimensions dimensions);

  /// How far each slot has moved down; negative if it has moved up.
  std::vector<int64_t> shifts;
  std::optional<int64_t> bytes;
};

/// The bytes of a buffer, aligned. Those beyond any memory are a shortage.
Result<int64_t> evaluateRoom(const fb::SizeT *bytes, Dimensions dimensions);

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CORE_SLOTS_H
