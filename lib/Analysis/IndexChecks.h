//===- IndexChecks.h - Indices that follow from the dimensions ------------===//
//
// A gather clamps an index that is out of range. But some indices are not data:
// a decoder reads its table of positions at `past`, ..., `past + seq - 1`.
// Ranges for `past` and `seq` alone cannot keep those within the table, so the
// function lists them, and the runtime checks them once for each shape:
//
//   atlas.index_checks = [{node = "embed", sizes = #atlas.sizes<
//       "past[0:1023] + seq[1:64] - 1, 1024, seq[1:64]">}]
//
// The sizes are those of IndexCheck, in order.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_ANALYSIS_INDEXCHECKS_H
#define ATLAS_LIB_ANALYSIS_INDEXCHECKS_H

#include "lib/Dialect/Ops.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace atlas {

/// Unless `count` is 0, `index` must be from `-extent` to `extent - 1`.
struct IndexCheck {
  mlir::StringAttr node;
  Expr index, extent;
  /// How many indices the node reads.
  Expr count;
};

/// Does nothing if the function has a check of the same sizes.
void addIndexCheck(mlir::func::FuncOp function, const IndexCheck &check);

llvm::SmallVector<IndexCheck> indexChecks(mlir::func::FuncOp function);

} // namespace atlas

#endif // ATLAS_LIB_ANALYSIS_INDEXCHECKS_H
