//===- Schedule.h - The schedules of the wgmma family ---------------------===//
//
// contraction_wgmma.cuh shows them at work.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_WGMMA_SCHEDULE_H
#define ATLAS_LIB_KERNELS_CUDA_WGMMA_SCHEDULE_H

#include "lib/Kernels/CUDA/Wgmma/TmaLayout.h"
#include "lib/Kernels/Schedule.h"

namespace atlas {

struct WgmmaSchedule {
  /// The tile of accumulators, and the warp groups that share its rows.
  int64_t tileM = 0, tileN = 0, warpGroups = 1;
  /// Whether two sets of consumers take tiles in turn, so that one's epilogue
  /// overlaps the other's main loop.
  bool pingPong = false;
  /// 2 for pairs of blocks that each load half of B for both.
  int64_t multicast = 1;
  /// The blocks of a cluster that share a tile's k.
  int64_t splitK = 1;
  /// 2 leaves half of an SM to another block, of this kernel or of the next.
  int64_t blocksPerSm = 1;
  /// Whether to skip the tiles above the diagonal of a symmetric result, and
  /// store the others twice.
  bool triangle = false;
  /// The depth of the shared-memory pipeline.
  int64_t stages = 0;
  /// The columns that the epilogue takes at once.
  int64_t vector = 1;
  /// Each warp group's buffers for TMA to store from; 0 to store from
  /// registers.
  int64_t stagingBuffers = 0;
  /// See Contraction::batchAxes.
  int64_t batchAxes = 0;
  /// See StepShape. Without a halo, `haloTaps` is 0.
  int64_t stepBytes = wgmmaStepBytes, halo = 0, haloTaps = 0;

  static constexpr auto fields() {
    using S = WgmmaSchedule;
    return std::array{Field("tile_m", &S::tileM),
                      Field("tile_n", &S::tileN),
                      Field("warp_groups", &S::warpGroups),
                      Field("ping_pong", &S::pingPong),
                      Field("multicast", &S::multicast),
                      Field("split_k", &S::splitK),
                      Field("blocks_per_sm", &S::blocksPerSm),
                      Field("triangle", &S::triangle),
                      Field("stages", &S::stages),
                      Field("vector", &S::vector),
                      Field("staging_buffers", &S::stagingBuffers),
                      Field("batch_axes", &S::batchAxes),
                      Field("step_bytes", &S::stepBytes),
                      Field("halo", &S::halo),
                      Field("halo_taps", &S::haloTaps)};
  }

  StepShape step() const { return {stepBytes, halo > 0 ? haloTaps : 1, halo}; }
  void setStep(StepShape shape);

  int64_t clusterSize() const { return multicast * splitK; }
  int64_t consumerGroups() const { return warpGroups * (pingPong ? 2 : 1); }
  /// Whether TMA permutes B along N so that each thread's accumulators cover
  /// eight consecutive columns.
  bool permutesN() const { return vector == 8; }
  /// The columns of a tile whose epilogue one block runs.
  int64_t ownedColumns() const { return tileN / splitK; }
  /// A staging buffer holds up to 64 columns, as TMA boxes of this many.
  int64_t boxColumns() const;

  int64_t accumulatorsPerThread() const {
    return tileM / warpGroups * tileN / 128;
  }
  /// What `setmaxnreg` raises a consumer's registers to; 0 if it needs no more.
  int64_t consumerRegisters() const;
  /// The registers that a consumer has, either way.
  int64_t registerLimit() const;
  /// The registers that the epilogue's early loads may take.
  int64_t lookaheadRegisters() const;
  int64_t threads() const;

  /// Shared memory holds the pipeline, then the staging buffers or split-K's
  /// partial sums, then the barriers.
  int64_t stageBytes() const;
  int64_t scratchOffset() const;
  int64_t barrierOffset() const;
  int64_t sharedBytes() const;

  /// The tiles of a contraction, counting a cluster's as one.
  Expr tiles(const TmaOperands &operands) const;
  /// The same for one triangle of a square matrix.
  int64_t tilesInTriangle(int64_t size) const;
};

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_WGMMA_SCHEDULE_H
