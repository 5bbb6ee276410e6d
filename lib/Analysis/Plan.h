//===- Plan.h - Reading a planned function --------------------------------===//

#ifndef ATLAS_LIB_ANALYSIS_PLAN_H
#define ATLAS_LIB_ANALYSIS_PLAN_H

#include "lib/Dialect/Ops.h"

namespace atlas {

/// Every buffer of the workspace starts at a multiple of this.
constexpr int64_t bufferAlignment = 256;

/// The room that the plan reserves for a buffer of `bytes`: enough for every
/// run, and aligned. Sizes stay expressions until they get here.
int64_t reservedBytes(const Expr &bytes);

/// A buffer that a fusion writes, in the order of its `buffers` attribute.
struct WrittenBuffer {
  /// Aligned, and enough for the largest shape.
  int64_t bytes;
  /// Null for scratch memory and counters.
  mlir::Value result;
  bool isCounters = false;
};

llvm::SmallVector<WrittenBuffer> writtenBuffers(FusionOp fusion);

} // namespace atlas

#endif // ATLAS_LIB_ANALYSIS_PLAN_H
