//===- Cost.h - The work that ops and fusions need ------------------------===//

#ifndef ATLAS_LIB_ANALYSIS_COST_H
#define ATLAS_LIB_ANALYSIS_COST_H

#include "lib/Dialect/Ops.h"

namespace atlas {

/// Roughly the instructions that one element of `op`'s result takes, given its
/// operands' elements.
int64_t elementCost(mlir::Operation *op);
/// How many of its operands' elements go into one element of `op`'s result.
int64_t readsPerElement(mlir::Operation *op);

/// The multiplications and additions of a contraction, or of those in a fusion
/// or a stage.
Expr contractionFlops(mlir::Operation *op);
/// The bytes that a fusion, or a stage of one, reads from global memory and
/// writes to it.
Expr trafficBytes(Stage stage);

} // namespace atlas

#endif // ATLAS_LIB_ANALYSIS_COST_H
