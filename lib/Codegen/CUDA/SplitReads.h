//===- SplitReads.h - Takes a function's reads out of it ------------------===//

#ifndef ATLAS_LIB_CODEGEN_CUDA_SPLITREADS_H
#define ATLAS_LIB_CODEGEN_CUDA_SPLITREADS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace atlas {

/// Erases the ops whose results are unused and that have no effect.
void eraseUnusedCode(mlir::Block &block);

/// Returns a function of the same arguments that does those of `function`'s
/// reads that depend on none of the `excluded` arguments, and returns what they
/// read. `function` gets those values as further arguments instead.
mlir::func::FuncOp splitReads(mlir::func::FuncOp function,
                              llvm::ArrayRef<mlir::Value> excluded);

} // namespace atlas

#endif // ATLAS_LIB_CODEGEN_CUDA_SPLITREADS_H
