//===- Rewriting.h - What several passes need -----------------------------===//

#ifndef ATLAS_LIB_TRANSFORMS_REWRITING_H
#define ATLAS_LIB_TRANSFORMS_REWRITING_H

#include "lib/Dialect/Builders.h"
#include "lib/Dialect/Constants.h"
#include "lib/Support/Permutation.h"
#include "lib/Transforms/Passes.h"

namespace atlas {

/// The ops of `function`, less its return, as a list that rewriting won't
/// upset.
llvm::SmallVector<mlir::Operation *> opsOf(mlir::func::FuncOp function);

void eraseUnusedOps(mlir::func::FuncOp function);

/// Calls `visit` on each use of `value`, or of a view of it, that isn't a view.
void forEachConsumer(mlir::Value value,
                     llvm::function_ref<void(mlir::OpOperand &)> visit);

/// Whether `test` holds for one of those uses. It looks no further than that.
bool anyConsumer(mlir::Value value,
                 llvm::function_ref<bool(mlir::OpOperand &)> test);

/// An index that is longer than this, by `lengthOf`, costs more to compute than
/// the tensor behind it would to store, and soon costs the compiler more too.
constexpr int64_t longestIndex = 160;

/// Applies the views that lead from `stripViews(view)` to `view` to `base`,
/// which may have another element type.
mlir::Value replayViews(TensorBuilder &builder, mlir::Value view,
                        mlir::Value base);

} // namespace atlas

#endif // ATLAS_LIB_TRANSFORMS_REWRITING_H
