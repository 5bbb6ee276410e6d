//===- Types.h - Tensors whose extents are Exprs --------------------------===//
//
// ATLAS uses MLIR's ranked tensors. A dynamic one keeps its extents in its
// encoding, so read and build types through these functions alone.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_DIALECT_TYPES_H
#define ATLAS_LIB_DIALECT_TYPES_H

#include "lib/Support/Expr.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Value.h"

namespace atlas {

/// The most axes that a tensor may have, and the most elements.
constexpr size_t maxRank = 16;
constexpr int64_t maxElements = unbounded;

/// Whether `shape` may be over that limit. Open extents count at their least:
/// memory limits them first.
bool exceedsMaxElements(llvm::ArrayRef<Expr> shape);

mlir::RankedTensorType tensorType(llvm::ArrayRef<Expr> shape,
                                  mlir::Type element);

Shape shapeOf(mlir::Type tensor);
Shape shapeOf(mlir::Value tensor);
int64_t rankOf(mlir::Value tensor);
mlir::Type elementTypeOf(mlir::Value tensor);
Expr elementCount(mlir::Value tensor);
/// The size of the tensor when stored.
Expr byteCount(mlir::Value tensor);

/// f16, bf16, f32, f64, i1, and signless or unsigned integers of 8 to 64 bits.
bool isSupportedElement(mlir::Type element);
/// f16 or bf16.
bool is16BitFloat(mlir::Type element);
int64_t byteWidth(mlir::Type element);
/// As the source of a custom op spells it: `float`, `f16`, `u8`, `bool`...
std::string sourceTypeName(mlir::Type element);

bool isValidTensor(mlir::Type type);
/// The tensor type of the same shape with i1 elements.
mlir::Type asBoolean(mlir::Type tensor);

} // namespace atlas

#endif // ATLAS_LIB_DIALECT_TYPES_H
