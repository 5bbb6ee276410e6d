//===- Scatters.h - The scatters that a GPU runs as they are --------------===//

#ifndef ATLAS_LIB_ANALYSIS_SCATTERS_H
#define ATLAS_LIB_ANALYSIS_SCATTERS_H

#include "lib/Dialect/Ops.h"

namespace atlas {

/// Whether `op` replaces slices, and has so few in a batch that one block can
/// note the last update of each in shared memory.
inline bool canReplaceInBlock(ScatterOp op) {
  constexpr int64_t maxSlices = 1 << 13;
  return !op.getKind() && provablyAtMost(op.getSliceShape()[1], maxSlices);
}

} // namespace atlas

#endif // ATLAS_LIB_ANALYSIS_SCATTERS_H
