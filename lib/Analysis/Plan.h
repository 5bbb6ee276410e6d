//===- Plan.h - Reading a planned function --------------------------------===//

#ifndef ATLAS_LIB_ANALYSIS_PLAN_H
#define ATLAS_LIB_ANALYSIS_PLAN_H

#include "lib/Dialect/Ops.h"

namespace atlas {

/// Every buffer of the workspace starts at a multiple of this.
constexpr int64_t bufferAlignment = 256;

/// The value that memory is planned for: the maximum, or where there is none,
/// the greatest with each open dimension at its hint. It is positive if `size`
/// can be.
int64_t nominalValue(const Expr &size);

/// The aligned room that the plan reserves for a buffer of `bytes`. It is 0
/// only if the buffer is always empty. A run resizes each buffer, and keeps
/// apart those that are apart in the plan, so a plan that is right for these
/// sizes is right for all. See runtime/core/Slots.h.
int64_t reservedBytes(const Expr &bytes);

/// Whether a tensor of `function` has no maximum, so that its plan's totals are
/// those at the hints.
bool hasOpenSizes(mlir::Operation *function);

/// A buffer that a fusion writes, in the order of its `buffers` attribute.
struct WrittenBuffer {
  /// See reservedBytes.
  int64_t bytes;
  /// Null for scratch memory and counters.
  mlir::Value result;
  bool isCounters = false;
};

llvm::SmallVector<WrittenBuffer> writtenBuffers(FusionOp fusion);

} // namespace atlas

#endif // ATLAS_LIB_ANALYSIS_PLAN_H
