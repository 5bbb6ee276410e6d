//===- Windows.h - A convolution's left matrix ----------------------------===//

#ifndef ATLAS_LIB_KERNELS_CPU_COMMON_WINDOWS_H
#define ATLAS_LIB_KERNELS_CPU_COMMON_WINDOWS_H

#include "lib/Analysis/MatrixProduct.h"
#include "lib/Codegen/CPU/KernelEmitter.h"

namespace atlas::cpu {

/// Part of a row of the matrix, which is the window of one pixel of the result.
struct WindowPart {
  Expr group, pixel;
  /// It starts at a multiple of `blockDepth`, and is no longer.
  Block depth;
  int64_t blockDepth;
};

/// Calls `write` on each element, or each vector of up to `lanes`, with its
/// place in the part. Padding is written as zeros.
void packWindow(KernelEmitter &e, const MatrixProduct &product,
                const WindowPart &source, int64_t lanes,
                llvm::function_ref<void(const Expr &, mlir::Value)> write);

/// The cycles that testing each tap for padding takes, in every group.
double paddingTestCycles(const MatrixProduct &conv);

} // namespace atlas::cpu

#endif // ATLAS_LIB_KERNELS_CPU_COMMON_WINDOWS_H
