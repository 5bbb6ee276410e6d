//===- IntegerRanges.h - Bounds on the elements of integer tensors --------===//
//
// Interval arithmetic whose bounds are sizes. It proves, for instance, that the
// positions `iota(seq) + past` lie within a table of `past + seq` rows, so that
// no run has to check them.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_ANALYSIS_INTEGERRANGES_H
#define ATLAS_LIB_ANALYSIS_INTEGERRANGES_H

#include "lib/Dialect/Ops.h"

namespace atlas {

/// True only if no element of a Boolean tensor is ever false. It looks a
/// bounded number of ops back.
bool isAlwaysTrue(mlir::Value condition);

} // namespace atlas

#endif // ATLAS_LIB_ANALYSIS_INTEGERRANGES_H
