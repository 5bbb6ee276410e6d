//===- Marking.h - Puts what flags say of a model into its IR -------------===//

#ifndef ATLAS_LIB_COMPILER_MARKING_H
#define ATLAS_LIB_COMPILER_MARKING_H

#include "lib/Compiler/CompileRequest.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace atlas {

/// Ties the tensors of `--state`, and checks those and the model's own.
mlir::LogicalResult markState(mlir::func::FuncOp function,
                              const CompileRequest &request);

/// Lists the nodes of `--keep-fp32` for the precision pass.
mlir::LogicalResult markKeptNodes(mlir::func::FuncOp function,
                                  const CompileRequest &request);

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_MARKING_H
