//===- Indexing.h - Which elements an op reads ----------------------------===//
//
// Fusion, tiling and emission all ask the same question: given an index into a
// value, what is the index into the tensor behind it? Composing the answers
// over a chain of views gives an address, from which strides can be read:
//
//   // %k = transpose [0, 2, 1, 3] (reshape %x : 1x128x768 -> 1x128x12x64)
//   Index index = identityIndex(shapeOf(k));       // 0, d1, d2, d3
//   Access access = resolveViews(k, index);        // %x at 0, d2, d1 * 64 + d3
//   access.offset().strideOf(index[2]);            // 768
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_ANALYSIS_INDEXING_H
#define ATLAS_LIB_ANALYSIS_INDEXING_H

#include "lib/Dialect/Ops.h"

namespace atlas {

/// The element of a view's input that is its result's element `index`.
Index inputIndex(mlir::Operation *view, llvm::ArrayRef<Expr> index);

/// Whether `op` is a view that keeps every element exactly once.
bool isRearrangement(mlir::Operation *op);
/// For a rearrangement, the inverse of inputIndex.
Index resultIndex(mlir::Operation *rearrangement, llvm::ArrayRef<Expr> index);

/// One element of a tensor.
struct Access {
  mlir::Value tensor;
  Index index;

  /// In elements, where the tensor is stored in row-major order.
  Expr offset() const { return linearize(index, shapeOf(tensor)); }
  bool operator==(const Access &other) const = default;
};

/// The element behind `value[index]`, through all views.
Access resolveViews(mlir::Value value, llvm::ArrayRef<Expr> index);

/// The elements of a stage's inputs that a point of its domain reads
/// through views and elementwise ops alone, each once. The search doesn't pass
/// anchors, nor ops that read at an index of their own making.
llvm::SmallVector<Access> pointwiseReads(Stage stage);

/// Whether the stage has only views and elementwise ops, so that those are all
/// of its reads.
bool isPointwise(Stage stage);

/// The stage's anchor or one of its reductions, if a point is seen to need its
/// value at another point, or in another row. No kernel has that at hand.
mlir::Operation *findReadAtAnotherPoint(Stage stage);

/// The most elements, a power of two, that one thread should move together:
/// they divide `extent`, and make at most 16 bytes of the narrowest large
/// tensor of `stage`.
int64_t vectorWidth(Stage stage, const Expr &extent);

/// The reductions of a stage, as the domain's axes that they keep and remove.
struct ReducedAxes {
  llvm::SmallVector<int64_t, 4> kept, reduced;
  Shape keptShape, reducedShape;

  /// None if the stage has no reduction.
  static std::optional<ReducedAxes> of(Stage stage);
  /// The domain's point at a row-major position among the kept axes, and one
  /// among the reduced.
  Index point(const Expr &row, const Expr &column) const;
  /// Whether result `result` has an element for each row, not for each point.
  static bool isPerRow(Stage stage, unsigned result);
};

} // namespace atlas

#endif // ATLAS_LIB_ANALYSIS_INDEXING_H
