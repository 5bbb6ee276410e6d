//===- Placement.h - Offsets for buffers that come and go -----------------===//

#ifndef ATLAS_LIB_TRANSFORMS_PLAN_PLACEMENT_H
#define ATLAS_LIB_TRANSFORMS_PLAN_PLACEMENT_H

#include "llvm/ADT/ArrayRef.h"

#include <vector>

namespace atlas {

/// A buffer that is needed from the time `first` to the time `last`, inclusive.
struct Lifetime {
  int64_t bytes, first, last;
};

struct Placement {
  std::vector<int64_t> offsets;
  /// Where the highest buffer ends.
  int64_t bytes = 0;
  /// The most bytes that are live at once, which no placement can go below.
  int64_t lowerBound = 0;
};

/// Gives disjoint bytes to buffers whose lives overlap. They must be listed by
/// their first times.
Placement placeBuffers(llvm::ArrayRef<Lifetime> buffers);

/// As above, but two buffers share bytes only if they start at one offset. What
/// is at each offset can then be allocated, and grow, by itself. No buffer may
/// be empty.
Placement placeInSeparateBlocks(llvm::ArrayRef<Lifetime> buffers);

} // namespace atlas

#endif // ATLAS_LIB_TRANSFORMS_PLAN_PLACEMENT_H
