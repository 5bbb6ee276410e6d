//===- Variance.h - A long row's variance, in the mean's pass -------------===//
//
// A sum of (x - mean)^2 has to wait for the mean, and so reads x again. But for
// a part of n elements with its own mean m, and for y = x - c with any c,
//
//   sum (x - mean)^2  =  sum y^2 - (sum y)^2 / n  +  n (m - mean)^2
//
// and the two sums need no mean. With c one of the part's elements, no term is
// much over n times the result, however far from 0 the elements lie. That
// bounds the digits that cancel.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_TRANSFORMS_FUSION_VARIANCE_H
#define ATLAS_LIB_TRANSFORMS_FUSION_VARIANCE_H

#include "lib/Dialect/Builders.h"

namespace atlas {

/// The operands of a sum of (x - mean)^2, both of the reduction's domain.
struct SquaredDeviations {
  /// None unless x is of 16-bit floats in f32, whose spare digits may cancel.
  static std::optional<SquaredDeviations> of(ReduceOp op);

  /// The sums over `axes`, once both operands are reshaped to `shape`. Null if
  /// such a part is too long.
  mlir::Value sumParts(TensorBuilder &b, llvm::ArrayRef<Expr> shape,
                       llvm::ArrayRef<int64_t> axes) const;

  mlir::Value x, mean;
};

} // namespace atlas

#endif // ATLAS_LIB_TRANSFORMS_FUSION_VARIANCE_H
