//===- Masks.h - Attention masks as predicates on indices -----------------===//
//
// Exporters spell a mask as a tensor: a constant, or a comparison of ranges,
// under any views. A kernel wants it as a predicate, so that it can skip blocks
// and load nothing. For a [4, 6] mask that is
//
//   1 1 1 0 0 0
//   1 1 1 1 0 0      the analysis finds the diagonal 2: row i keeps the columns
//   1 1 1 1 1 0      up to i + 2, and it is exact. Joined by `and` to a padding
//   1 1 1 1 1 1      mask, it has the same diagonal, but is no longer exact.
//
// The analysis is an abstract interpretation of the ops that make the mask,
// once for each side of the diagonal. So it needs no pattern for each way to
// join two masks: a sum, a product, a minimum, a choice or a conjunction.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_ANALYSIS_MASKS_H
#define ATLAS_LIB_ANALYSIS_MASKS_H

#include "lib/Dialect/Ops.h"

#include <limits>
#include <optional>

namespace atlas {

/// What is known of a mask over the last two axes. The default is nothing.
struct Mask {
  /// Row i drops every column after i + diagonal.
  std::optional<Expr> diagonal;
  /// Whether everything else is kept. With no diagonal, the mask does nothing.
  bool exact = false;
  /// Whether the rest is the same in every row, as padding is.
  bool rowsAlike = false;
  /// The most that an additive mask holds where the diagonal drops.
  double fill = -std::numeric_limits<double>::infinity();
};

/// Reads each constant's data once, however many layers share it.
class MaskAnalysis {
public:
  /// A Boolean mask that keeps the elements equal to `keep`.
  Mask ofCondition(mlir::Value condition, bool keep);
  /// A mask that is added to the scores, and keeps where it is zero.
  Mask ofBias(mlir::Value bias);

private:
  /// A constant that holds `below` up to a diagonal of the axes `row` and
  /// `column`, and `above` after it. The two are equal if it is uniform.
  struct Triangle {
    size_t row = 0, column = 0;
    int64_t diagonal = 0;
    double below = 0, above = 0;
  };

  class Query;

  static std::optional<Triangle> findTriangle(ConstantOp constant);

  llvm::DenseMap<mlir::Attribute, std::optional<Triangle>> triangles;
};

} // namespace atlas

#endif // ATLAS_LIB_ANALYSIS_MASKS_H
