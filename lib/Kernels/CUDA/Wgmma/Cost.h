//===- Cost.h - How long a wgmma kernel takes -----------------------------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_WGMMA_COST_H
#define ATLAS_LIB_KERNELS_CUDA_WGMMA_COST_H

#include "lib/Kernels/CUDA/Wgmma/RowEpilogue.h"
#include "lib/Kernels/CUDA/Wgmma/Schedule.h"
#include "lib/Kernels/CostModel.h"

namespace atlas {

/// What the time of a contraction depends on, at its hinted size.
struct WgmmaWork {
  int64_t batches = 0, rows = 0, columns = 0, steps = 0;
  /// The bytes of all its tensors.
  int64_t trafficBytes = 0;
  /// For each accumulator: the epilogue's instructions, and the bytes that it
  /// reads.
  int64_t epilogueCost = 0, sideBytes = 0;
  /// A row epilogue's reductions, and the bytes of an element that it takes.
  int64_t reductions = 0, edgeBytes = 0;
  /// The tensors of the result's size that the threads store.
  int64_t stores = 1;
  /// Whether A is read in im2col mode, and whether its rows straddle cache
  /// lines.
  bool isIm2col = false, straddles = false;
  /// The fraction of the steps whose rows TMA has to fill up with zeros.
  double filledShare = 0;

  static WgmmaWork of(const TmaOperands &operands);
  void addRowEpilogue(const RowEpilogue &epilogue,
                      const Contraction &contraction);
  void addPairEpilogue(Stage stage, const Contraction &contraction);

  /// Counts those too that a cluster has beyond the last row.
  int64_t tiles(const WgmmaSchedule &schedule) const;

private:
  void addEpilogue(Stage stage, const Contraction &contraction);
};

/// A contraction with its schedule.
struct WgmmaJob {
  WgmmaWork work;
  WgmmaSchedule schedule;
};

/// For a launch that does these jobs.
Estimate estimateWgmma(llvm::ArrayRef<WgmmaJob> jobs, const Device &device);

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_WGMMA_COST_H
