//===- Distances.h - Pairwise distances in the place of a product ---------===//
//
// The squared distances between two sets of points,
//
//   reduce sum ((x[i, d] - y[j, d])^2) over d
//
// have the shape and the loops of a product of x and y. So while chains are
// matched and built, such a product stands in for them.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_TRANSFORMS_GRAPH_ATTENTION_DISTANCES_H
#define ATLAS_LIB_TRANSFORMS_GRAPH_ATTENTION_DISTANCES_H

#include "lib/Dialect/Ops.h"

namespace atlas {

/// Replaces the distances in a block by products, for as long as it lives.
class DistanceStandIns {
public:
  explicit DistanceStandIns(mlir::Block &body);
  DistanceStandIns(const DistanceStandIns &) = delete;
  DistanceStandIns &operator=(const DistanceStandIns &) = delete;
  ~DistanceStandIns();

  bool empty() const { return originals.empty(); }
  bool contains(MatmulOp product) const { return originals.contains(product); }

private:
  llvm::DenseMap<mlir::Operation *, mlir::Value> originals;
};

} // namespace atlas

#endif // ATLAS_LIB_TRANSFORMS_GRAPH_ATTENTION_DISTANCES_H
