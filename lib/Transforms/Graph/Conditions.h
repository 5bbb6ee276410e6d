//===- Conditions.h - What a rewrite needs of parameters ------------------===//
//
// Some rewrites are accurate only for weights in a certain range. Of a constant
// they just look. Of parameters they build a condition, and rewrite if the
// first values meet it, as they would for constants. Preparation::require then
// makes `prepare` refuse later values that don't.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_TRANSFORMS_GRAPH_CONDITIONS_H
#define ATLAS_LIB_TRANSFORMS_GRAPH_CONDITIONS_H

#include "mlir/IR/Value.h"

namespace atlas {

enum class Verdict : uint8_t {
  Holds,
  Fails,
  /// A parameter has no first value.
  Unknown
};

/// Evaluates Boolean scalars that depend on parameters and constants alone.
mlir::FailureOr<llvm::SmallVector<Verdict>>
judgeFirstValues(llvm::ArrayRef<mlir::Value> conditions);

} // namespace atlas

#endif // ATLAS_LIB_TRANSFORMS_GRAPH_CONDITIONS_H
