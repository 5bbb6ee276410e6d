//===- Matcher.h - Finding matmul, elementwise ops, matmul ----------------===//
//
// A chain is read backwards from its second product:
//
//   products = matmul(q, k)
//   scores   = elementwise ops of products, and of other tensors
//   weights  = scores, or their softmax, perhaps with NaN replaced by zero
//   result   = matmul(weights, v)
//
// Between the products there may also be reshapes that regroup the batch axes
// and, without a softmax, transposes of the matrix.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_TRANSFORMS_GRAPH_ATTENTION_MATCHER_H
#define ATLAS_LIB_TRANSFORMS_GRAPH_ATTENTION_MATCHER_H

#include "lib/Dialect/Ops.h"
#include "llvm/ADT/SetVector.h"

#include <optional>

namespace atlas {

struct Chain {
  MatmulOp first, second;
  mlir::Value scores;
  bool softmax = false, zeroUndefined = false;
  /// Whether the first product's matrices are transposed on their way.
  bool transposed = false;
  /// Whether the first product stands in for distances; see Distances.h.
  bool distances = false;
  /// The ops from the first product up to the weights.
  llvm::SetVector<mlir::Operation *> interior;

  bool dependsOnProducts(mlir::Value value) const {
    return interior.contains(value.getDefiningOp());
  }
};

/// The chain that ends in `second`, whoever else uses its values.
std::optional<Chain> matchChain(MatmulOp second);

/// Whether `op` is a cast between floats that need not round.
bool keepsPrecision(mlir::Operation *op);
/// Whether `op` is a reshape that leaves the last two axes alone.
bool regroupsBatches(mlir::Operation *op);

} // namespace atlas

#endif // ATLAS_LIB_TRANSFORMS_GRAPH_ATTENTION_MATCHER_H
