//===- OverlapAdd.h - Overlapping windows, summed into an image -----------===//
//
// Tap t of the window at position q lands on `q * stride + t`. So with taps in
// rows of `stride`, each phase of the result sums a diagonal. For a stride of
// 2:
//
//   window 0    a0 a1 | a2 a3
//   window 1          | b0 b1 | b2 b3
//   result      y0 y1 | y2 y3 | y4 y5       y2 = a2 + b0
//
// Once positions and rows of taps are one axis, that diagonal is a dilated
// pool. Each element is read once, and nothing is scattered.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_DIALECT_OVERLAPADD_H
#define ATLAS_LIB_DIALECT_OVERLAPADD_H

#include "lib/Dialect/Builders.h"

namespace atlas {

/// One spatial axis. Tap t at position q is added to the result's element
/// `q * stride + t * dilation - skipped`, if that is from 0 to below `extent`.
struct Overlap {
  int64_t stride, dilation;
  Expr skipped, extent;
};

/// The greatest number of spatial axes, for which no tensor has too many.
constexpr size_t maxOverlapAxes = (maxRank - 2) / 3;

/// From `[N, C, taps..., positions...]` to `[N, C, extents...]`. The numbers of
/// taps are fixed, and `skipped` is never negative. The sums run along the axis
/// in which `windows` is stored: C if `channelsLast`, else the last.
mlir::Value overlapAdd(TensorBuilder &b, mlir::Value windows,
                       llvm::ArrayRef<Overlap> axes, bool channelsLast);

} // namespace atlas

#endif // ATLAS_LIB_DIALECT_OVERLAPADD_H
