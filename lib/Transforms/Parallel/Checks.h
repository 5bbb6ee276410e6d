//===- Checks.h - Which functions can be split between devices ------------===//

#ifndef ATLAS_LIB_TRANSFORMS_PARALLEL_CHECKS_H
#define ATLAS_LIB_TRANSFORMS_PARALLEL_CHECKS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace atlas {

/// Reports why `function` can't give that one of so many parts, if it can't.
mlir::LogicalResult checkPartition(mlir::func::FuncOp function, int64_t part,
                                   int64_t parts);

} // namespace atlas

#endif // ATLAS_LIB_TRANSFORMS_PARALLEL_CHECKS_H
