//===- SizeLimits.h - What a kernel may assume of open sizes --------------===//
//
// Bounds prove nothing of a size that an open dimension sets. A kernel that
// needs a limit on one records a guard with KernelWriter::guard, and the
// runtime takes the first plan whose guards all hold. The last plan has no
// other behind it, so there a guard refuses the run. It has only those that no
// real input fails.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_ANALYSIS_SIZELIMITS_H
#define ATLAS_LIB_ANALYSIS_SIZELIMITS_H

#include "lib/Dialect/Ops.h"

namespace atlas {

/// Whether `op` is in a plan that has another behind it.
bool isGuarded(mlir::Operation *op);

/// Whether `size` is at most `limit`, or may be guarded to be in any plan. The
/// limit must be far above what an input that fits in memory is likely to give.
bool isWithinHardLimit(const Expr &size, int64_t limit);

/// Whether `size` is at most `limit`, or may be guarded to be in `op`'s plan.
bool mayAssumeAtMost(const Expr &size, int64_t limit, mlir::Operation *op);

/// Whether an element of the integer type `element` can hold `value` with no
/// wrapping, and `value` is likely to fit `bits` bits with its sign.
bool isSmallInteger(const Expr &value, mlir::Type element, unsigned bits);

/// The value of `size` for `op`'s kernel to reserve room for: its maximum, or
/// in a guarded plan a few times its hint. None in the last plan of an open
/// size.
std::optional<int64_t> capacityFor(const Expr &size, mlir::Operation *op);

} // namespace atlas

#endif // ATLAS_LIB_ANALYSIS_SIZELIMITS_H
