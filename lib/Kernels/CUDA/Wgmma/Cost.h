//===- Cost.h - How long a "wgmma" kernel takes ---------------------------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_WGMMA_COST_H
#define ATLAS_LIB_KERNELS_CUDA_WGMMA_COST_H

#include "lib/Kernels/CUDA/Wgmma/Schedule.h"

namespace atlas {

/// What the time of a contraction depends on, at its largest size.
struct WgmmaWork {
  int64_t batches, rows, columns, steps;
  /// The bytes of all its tensors.
  int64_t traffic;
  /// For each sum: the epilogue's instructions, and the bytes that it reads.
  int64_t epilogueCost = 0, sideBytes = 0;
  /// Whether A is read as pixels, and whether its runs straddle lines of L2.
  bool readsPixels = false, straddles = false;

  static WgmmaWork of(const CopyLayouts &layouts);
  /// Counts those too that a cluster has beyond the last row.
  int64_t tiles(const WgmmaConfig &config) const;
};

/// A contraction with its schedule.
struct WgmmaJob {
  WgmmaWork work;
  WgmmaConfig config;
};

/// Large clusters leave some of each GPC's multiprocessors unused.
int64_t usableMultiprocessors(const WgmmaConfig &config, const Device &target);

/// The microseconds of a launch that does these jobs.
double estimateWgmma(llvm::ArrayRef<WgmmaJob> jobs, const Device &target);

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_WGMMA_COST_H
