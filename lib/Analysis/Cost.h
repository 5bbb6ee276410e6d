//===- Cost.h - The work that ops and fusions need ------------------------===//

#ifndef ATLAS_LIB_ANALYSIS_COST_H
#define ATLAS_LIB_ANALYSIS_COST_H

#include "lib/Device/Device.h"
#include "lib/Dialect/Ops.h"

namespace atlas {

/// Roughly the instructions that one element of `op`'s result takes, given its
/// operands' elements.
int64_t elementCost(mlir::Operation *op);
/// How many of its operands' elements go into one element of `op`'s result.
int64_t readsPerElement(mlir::Operation *op);

/// The multiplications and additions of a fusion's contractions.
Expr contractionFlops(FusionOp fusion);
/// The bytes of a fusion's results, and of the parts of its inputs that it
/// reads.
Expr trafficBytes(FusionOp fusion);

/// What a launch adds, and the speed of the link between two devices.
constexpr double launchSeconds = 1.5e-6, linkBytesPerSecond = 450e9;

/// The time of a fusion, or of an op once it is fused, at the largest sizes. It
/// is good enough to weigh one part of a model against another.
double estimateSeconds(mlir::Operation *op, const Device &target);

} // namespace atlas

#endif // ATLAS_LIB_ANALYSIS_COST_H
