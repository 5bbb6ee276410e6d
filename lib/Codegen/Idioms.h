//===- Idioms.h - Runs of ops that have a well-known name -----------------===//
//
// The dialect has no op for a softmax or a SiLU. These patterns find them
// again, to name kernels. They look through views and casts, and don't check
// every constant or axis, so no rewrite may rest on them.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_CODEGEN_IDIOMS_H
#define ATLAS_LIB_CODEGEN_IDIOMS_H

#include "lib/Dialect/Ops.h"

namespace atlas {

struct Idiom {
  llvm::StringRef name;
  /// The ops that it consists of, less views and casts.
  llvm::SmallVector<mlir::Operation *> ops;
};

/// The largest idiom whose result is `value`.
std::optional<Idiom> matchIdiom(mlir::Value value);

/// Whether `op` only changes a value's shape, type or place.
bool isTransparent(mlir::Operation *op);

} // namespace atlas

#endif // ATLAS_LIB_CODEGEN_IDIOMS_H
