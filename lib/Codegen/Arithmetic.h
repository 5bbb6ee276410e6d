//===- Arithmetic.h - What each elementwise op computes -------------------===//
//
// The one definition of the dialect's element semantics, as `arith` and `math`
// ops, for every back end and for constant folding.
//
// An element is held in its compute type: f32 for the 16-bit floats, a signless
// integer for an unsigned one. It is a scalar or a vector, and where operands
// mix the two, the scalars are broadcast.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_CODEGEN_ARITHMETIC_H
#define ATLAS_LIB_CODEGEN_ARITHMETIC_H

#include "lib/Dialect/Ops.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"

namespace atlas {

using CodeBuilder = mlir::ImplicitLocOpBuilder;

/// The scalar types in which a tensor's element is computed, and stored.
mlir::Type computeType(mlir::Type element);
mlir::Type storageType(mlir::Type element);

/// Convert between the two. `element` is the tensor's element type.
mlir::Value fromStorage(CodeBuilder &b, mlir::Value stored, mlir::Type element);
mlir::Value toStorage(CodeBuilder &b, mlir::Value value, mlir::Type element);

/// `value` as a vector of `lanes`, if it is a scalar and `lanes` is over 1.
mlir::Value broadcastLanes(CodeBuilder &b, mlir::Value value, int64_t lanes);
/// 1 for a scalar.
int64_t laneCount(mlir::Value value);

/// A scalar in the compute type of the attribute's type.
mlir::Value emitConstant(CodeBuilder &b, mlir::TypedAttr value);

/// One element of an elementwise op's result, from its operands' elements.
mlir::Value emitElementwise(CodeBuilder &b, mlir::Operation *op,
                            mlir::ValueRange operands);
mlir::Value emitBinary(CodeBuilder &b, BinaryKind kind, mlir::Type element,
                       mlir::Value lhs, mlir::Value rhs);
mlir::Value emitSelect(CodeBuilder &b, mlir::Value condition,
                       mlir::Value onTrue, mlir::Value onFalse);

/// A reduction's starting value, and one step of it.
mlir::Value emitIdentity(CodeBuilder &b, ReduceKind kind, mlir::Type element);
mlir::Value emitCombine(CodeBuilder &b, ReduceKind kind, mlir::Type element,
                        mlir::Value lhs, mlir::Value rhs);
/// Combines the lanes of `value` into a scalar, in a fixed order.
mlir::Value emitCombineLanes(CodeBuilder &b, ReduceKind kind,
                             mlir::Type element, mlir::Value value);

} // namespace atlas

#endif // ATLAS_LIB_CODEGEN_ARITHMETIC_H
