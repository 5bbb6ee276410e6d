//===- Gemv.h - What the families for a few rows share --------------------===//
//
// Each block of such a kernel reads all of A's few rows in any case, and has
// time to spare while its weights are on their way. So it can compute A itself,
// even where that is a norm with reductions of its own. gemv.cuh has the device
// code.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_COMMON_GEMV_H
#define ATLAS_LIB_KERNELS_CUDA_COMMON_GEMV_H

#include "lib/Kernels/CUDA/CudaFamily.h"

namespace atlas {

/// A contraction, and perhaps a stage before it that normalises A's rows.
struct GemvProblem : Problem {
  GemvProblem(const StageGraph &graph, const Device &device,
              Contraction contraction);

  static MergeRole mergeRole(Stage stage);
  static Match match(const StageGraph &graph, const Device &device);

  Contraction c;
  /// The reductions that a block runs before its main loop.
  int64_t reductions = 0;
};

/// A block computes `tileM` by `tileN` accumulators, and its threads split k.
struct GemvTile {
  int64_t tileM, tileN, threads;

  /// Each warp's partial sums meet in shared memory.
  Resources resources() const {
    return {.threads = threads,
            .sharedBytes = threads / 32 * tileM * tileN * 4};
  }
  /// The time of reading B, which fewer than `busyBlocks` blocks can't do at
  /// full speed.
  Estimate estimate(const GemvProblem &problem, int64_t busyBlocks) const;
  /// Adds the types, the tile and the extents.
  void begin(KernelWriter &writer, const GemvProblem &problem) const;
};

/// Adds the hook `rowOfB`, if the kernel can load B's first vectors of 16 bytes
/// before it waits for its producers. Returns whether it can.
bool addRowOfB(KernelWriter &writer, const Contraction &contraction);

/// Moves to the end the schedules that leave SMs idle, those with the most
/// blocks first.
template <typename Schedule>
void demoteSparse(llvm::MutableArrayRef<Schedule> schedules,
                  const Contraction &c, int64_t busyBlocks) {
  auto sparseness = [&](const Schedule &schedule) {
    return c.tiles(schedule.tileM, schedule.tileN).hint() < busyBlocks
               ? schedule.tileN
               : 0;
  };
  llvm::stable_sort(schedules, [&](const Schedule &a, const Schedule &b) {
    return sparseness(a) < sparseness(b);
  });
}

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_COMMON_GEMV_H
