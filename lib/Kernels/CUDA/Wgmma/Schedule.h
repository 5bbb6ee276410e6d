//===- Schedule.h - The contraction family of sm_90a ----------------------===//
//
// The schedule's parameters; device/contraction_wgmma.cuh shows them at work.
//
//   tile_m, tile_n   the tile of sums
//   groups           the warp groups that share a tile's rows
//   teams            2 to work on two tiles in turn
//   multicast        2 for pairs of blocks that share B's loads
//   splits           the blocks that share out a tile's k
//   resident         2 to leave half of a multiprocessor to another block, of
//                    this kernel or of the next
//   triangle         1 to skip the tiles above the diagonal of a symmetric
//                    result, and store the others twice
//   stages           the steps that shared memory holds
//   vector           the epilogue's width
//   slabs            each group's buffers for the copy engine to store from
//   batch_axes       see Contraction::batchAxes
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_WGMMA_SCHEDULE_H
#define ATLAS_LIB_KERNELS_CUDA_WGMMA_SCHEDULE_H

#include "lib/Kernels/CUDA/Wgmma/TmaLayout.h"

namespace atlas {

/// Marks a matmul whose fusion's one result is symmetric in its last two axes.
constexpr llvm::StringLiteral symmetricAttribute = "atlas.symmetric";

/// A "wgmma" schedule, and the block that follows from it.
struct WgmmaConfig {
  int64_t tileM, tileN, groups, teams;
  int64_t multicast = 1, splits = 1, resident = 1;
  int64_t triangle = 0, stages = 0, vector = 1, slabs = 0, batchAxes = 0;

  static WgmmaConfig from(ScheduleAttr schedule);
  ScheduleAttr toAttr(mlir::MLIRContext *context) const;

  int64_t cluster() const { return multicast * splits; }
  /// Whether B's lines are reordered to give each thread eight neighbours.
  bool dealsColumns() const { return vector == 8; }
  /// The columns of a tile that one block finishes.
  int64_t ownedColumns() const { return tileN / splits; }
  /// A slab holds up to 64 columns, as boxes of this many.
  int64_t boxColumns() const;

  int64_t sumsPerThread() const { return tileM / groups * tileN / 128; }
  /// The registers that consumers trade up to; 0 if they need no more.
  int64_t tradedRegisters() const;
  /// Those that the epilogue's early loads may take.
  int64_t lookaheadRegisters() const;
  int64_t threads() const;

  /// Shared memory holds the stages, then slabs or others' sums, then barriers.
  int64_t stageBytes() const { return (tileM + tileN) * wgmmaStepBytes; }
  int64_t scratchOffset() const { return stages * stageBytes(); }
  int64_t barrierOffset() const;
  int64_t sharedBytes() const;

  /// The tiles of a contraction, counting a cluster's as one.
  Expr tiles(const Contraction &contraction) const;
  /// The same for one triangle of a square matrix.
  int64_t tilesInTriangle(int64_t size) const;
};

/// One contraction of a kernel.
struct WgmmaProblem {
  CopyLayouts layouts;
  /// The kernel's, with an epilogue that suits this contraction.
  WgmmaConfig config;
};

/// The contraction of a scheduled fusion, or one for each of its parts.
llvm::SmallVector<WgmmaProblem, 1> wgmmaProblems(FusionOp fusion,
                                                 const Device &target);

/// Whether this family computes `fusion`, which may then be a part of another.
bool mayShareLaunch(FusionOp fusion, const Device &target);
/// The estimated microseconds of one launch for such fusions; infinite if no
/// schedule suits them all.
double wgmmaTime(llvm::ArrayRef<FusionOp> fusions, const Device &target);

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_WGMMA_SCHEDULE_H
