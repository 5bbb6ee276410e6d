//===- ShapeRules.h - Result shapes, for builders and verifiers -----------===//
//
// Each rule gives an op's result shape, or says why its operands don't fit.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_DIALECT_SHAPERULES_H
#define ATLAS_LIB_DIALECT_SHAPERULES_H

#include "lib/Dialect/Types.h"
#include "mlir/IR/ValueRange.h"
#include "llvm/Support/Error.h"

namespace atlas {

llvm::Expected<Shape> transposedShape(mlir::Value input,
                                      llvm::ArrayRef<int64_t> permutation);
llvm::Expected<Shape> concatenatedShape(mlir::ValueRange inputs, int64_t axis);
llvm::Expected<Shape> gatheredShape(mlir::Value input, mlir::Value indices,
                                    int64_t axis);
llvm::Expected<Shape> reducedShape(mlir::Value input,
                                   llvm::ArrayRef<int64_t> axes);
llvm::Expected<Shape> matmulShape(mlir::Value lhs, mlir::Value rhs);
llvm::Expected<Shape> convShape(mlir::Value input, mlir::Value filter,
                                int64_t groups, llvm::ArrayRef<Expr> spatial);

/// Whether `axes` increases strictly, within [0, rank).
bool areIncreasingAxes(llvm::ArrayRef<int64_t> axes, int64_t rank);

} // namespace atlas

#endif // ATLAS_LIB_DIALECT_SHAPERULES_H
