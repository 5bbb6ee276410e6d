//===- Schedule.h - Contractions with weights of 4 or 8 bits --------------===//
//
// Any family that reads its operands through hooks can widen such weights as it
// goes. For a few rows, where the time is that of reading the weights, the
// "narrow_weights" family does so in fewer instructions.
//
//   tile_m, tile_n   the tile of sums
//   threads          in a block, which share out k
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_QUANTIZEDGEMV_SCHEDULE_H
#define ATLAS_LIB_KERNELS_CUDA_QUANTIZEDGEMV_SCHEDULE_H

#include "lib/Kernels/Unported.h"

namespace atlas {

/// The neighbours along k that a thread widens together.
constexpr int64_t narrowWeightsRun = 16;

/// The op that `value` is a view of, or null.
inline DequantizeOp narrowWeightsOf(mlir::Value value) {
  return stripViews(value).getDefiningOp<DequantizeOp>();
}

/// Whether this operand is narrow weights that its kernel should widen itself.
/// For many rows it pays to widen them once, into the workspace.
bool widensInKernel(mlir::OpOperand &operand, const Device &target);

Schedules narrowWeightsSchedules(FusionOp fusion, const Device &target);

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_QUANTIZEDGEMV_SCHEDULE_H
