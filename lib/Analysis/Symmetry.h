//===- Symmetry.h - Matrices that equal their transposes ------------------===//
//
// A matrix times its transpose is symmetric, and so are the square of a
// symmetric matrix and elementwise ops on such:
//
//   %a = matmul %x, (transpose %x)       symmetric
//   %b = add %a, (matmul %a, %a)         symmetric
//   %y = matmul %b, %x                   not known to be
//
// Symmetry is about the last two axes, and holds to the bit: an element and its
// mirror image are sums of the same products in the same order. A query walks
// back through a bounded number of values, so it takes constant time.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_ANALYSIS_SYMMETRY_H
#define ATLAS_LIB_ANALYSIS_SYMMETRY_H

#include "lib/Dialect/Ops.h"

namespace atlas {

/// Whether `value` is known to be symmetric. It may be inside a fusion or
/// outside, and the fusion need not be in a block.
bool isSymmetric(mlir::Value value);

/// Whether `stage` is a matmul whose one result is symmetric, and is stored in
/// the matmul's order. A kernel may then compute one triangle and mirror it.
bool hasSymmetricResult(Stage stage);

} // namespace atlas

#endif // ATLAS_LIB_ANALYSIS_SYMMETRY_H
