//===- Kernel.h - The kernel of `cpu_reduction` ---------------------------===//

#ifndef ATLAS_LIB_KERNELS_CPU_REDUCTION_KERNEL_H
#define ATLAS_LIB_KERNELS_CPU_REDUCTION_KERNEL_H

#include "lib/Codegen/CPU/KernelEmitter.h"
#include "lib/Kernels/CPU/Common/Footprint.h"
#include "lib/Kernels/Schedule.h"

namespace atlas::cpu {

/// The loops over a reduction's domain. Vectors run along the inner reduced
/// axes or, if `across`, along the inner kept ones, with a row in each lane.
struct ReductionNest {
  AxisGroup outerKept, innerKept, outerReduced, innerReduced;
  bool across = false;
  /// Whether every vector is contiguous in memory, or a broadcast.
  bool isDense = false;

  const AxisGroup &vectorized() const {
    return across ? innerKept : innerReduced;
  }
};

struct ReductionSchedule {
  /// The elements in a vector.
  int64_t vector = 0;
  /// The vectors in one step, each with its own accumulator.
  int64_t unroll = 0;
  /// The steps of the inner kept axes in a task.
  int64_t rows = 0;

  static constexpr auto fields() {
    using S = ReductionSchedule;
    return std::array{Field("vector", &S::vector), Field("unroll", &S::unroll),
                      Field("rows", &S::rows)};
  }
};

void emitReductionKernel(KernelEmitter &e, FusionOp fusion,
                         const ReductionNest &nest,
                         const ReductionSchedule &schedule);

} // namespace atlas::cpu

#endif // ATLAS_LIB_KERNELS_CPU_REDUCTION_KERNEL_H
