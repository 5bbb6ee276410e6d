//===- Schedule.h - Loops that read across the grain ----------------------===//
//
// Where a loop's results run along one axis of the domain and a large input
// along another, either its loads or its stores would be scattered. The
// transpose family passes that input through a tile of shared memory.
//
//   read_vector, write_vector    elements in one access of either phase
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_TRANSPOSE_SCHEDULE_H
#define ATLAS_LIB_KERNELS_CUDA_TRANSPOSE_SCHEDULE_H

#include "lib/Analysis/Indexing.h"

namespace atlas {

/// The domain as [outer, rows, columns]. The staged input is dense along
/// the rows, and the results along the columns.
struct Transposition {
  /// The side of a tile, and the threads that move one.
  static constexpr int64_t tile = 64, threads = 256;

  Access staged;
  Expr outer, rows, columns;

  /// None if the fusion has no such input.
  static std::optional<Transposition> of(FusionOp fusion);
};

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_TRANSPOSE_SCHEDULE_H
