//===- Reduction.h - Softmaxes, norms and other reductions ----------------===//
//
// The domain is seen as a matrix, with a row for each element of a reduction's
// result. Some threads share each row. They make a pass over it for each
// reduction, and a last one to store.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_REDUCTION_REDUCTION_H
#define ATLAS_LIB_KERNELS_CUDA_REDUCTION_REDUCTION_H

#include "lib/Kernels/CUDA/CudaFamily.h"

namespace atlas {

struct ReductionProblem : Problem {
  using Problem::Problem;

  ReducedAxes axes;
};

struct ReductionSchedule {
  int64_t threadsPerRow = 0, rowsPerBlock = 0;
  /// The neighbouring elements that a thread loads at once.
  int64_t vector = 0;
  /// Whether neighbours in memory lie in different rows. A vector then spans
  /// rows, and counts as one; and neighbouring threads take different rows.
  bool columnMajor = false;
  /// The vectors that each thread keeps in registers, so that the row is read
  /// once; 0 if the row is too long, and is read again in each pass.
  int64_t cachedVectors = 0;

  static constexpr auto fields() {
    using S = ReductionSchedule;
    return std::array{Field("threads_per_row", &S::threadsPerRow),
                      Field("rows_per_block", &S::rowsPerBlock),
                      Field("vector", &S::vector),
                      Field("column_major", &S::columnMajor),
                      Field("cached_vectors", &S::cachedVectors)};
  }

  int64_t threads() const { return threadsPerRow * rowsPerBlock; }
  /// The rows and the columns that one vector spans.
  int64_t rowLanes() const { return columnMajor ? vector : 1; }
  int64_t columnLanes() const { return columnMajor ? 1 : vector; }
};

Launch emitReduction(const ReductionProblem &problem,
                     const ReductionSchedule &schedule, KernelWriter &writer);

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_REDUCTION_REDUCTION_H
