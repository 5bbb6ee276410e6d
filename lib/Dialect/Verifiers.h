//===- Verifiers.h - Checks that several ops share ------------------------===//

#ifndef ATLAS_LIB_DIALECT_VERIFIERS_H
#define ATLAS_LIB_DIALECT_VERIFIERS_H

#include "lib/Dialect/Ops.h"
#include "llvm/Support/Error.h"

namespace atlas {

/// The result has the shape `wanted`.
mlir::LogicalResult verifyShape(mlir::Operation *op,
                                llvm::Expected<Shape> wanted);

/// The result has the element type of each of `inputs`.
mlir::LogicalResult verifyElements(mlir::Operation *op,
                                   mlir::ValueRange inputs);

/// Each list has `count` entries, all at least `least`.
mlir::LogicalResult verifyLists(mlir::Operation *op, llvm::StringRef names,
                                size_t count, int64_t least,
                                llvm::ArrayRef<llvm::ArrayRef<int64_t>> lists);

/// Unless it is `allowed`, reports that `kind` doesn't take the element type.
mlir::LogicalResult verifyKind(mlir::Operation *op, bool allowed,
                               llvm::StringRef kind);

} // namespace atlas

#endif // ATLAS_LIB_DIALECT_VERIFIERS_H
