//===- Projections.h - A matmul by weights, with its bias -----------------===//

#ifndef ATLAS_LIB_TRANSFORMS_GRAPH_PROJECTIONS_H
#define ATLAS_LIB_TRANSFORMS_GRAPH_PROJECTIONS_H

#include "lib/Dialect/Builders.h"

namespace atlas {

/// `result = input x weight`, plus a constant `bias` for each column, if any.
struct Projection {
  static Projection of(MatmulOp matmul);

  MatmulOp matmul;
  mlir::Value bias, result;
};

/// A copy, where `b` inserts, of a view of a constant that may come later.
mlir::Value copyConstant(TensorBuilder &b, mlir::Value view);

} // namespace atlas

#endif // ATLAS_LIB_TRANSFORMS_GRAPH_PROJECTIONS_H
