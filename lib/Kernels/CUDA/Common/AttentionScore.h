//===- AttentionScore.h - An attention's score function as code -----------===//
//
// The score function runs once for every pair of a query and a key, where each
// instruction shows in the kernel's time. So where the types allow, constant
// factors are pushed towards the operands, until they merge with others or land
// on something that a whole row or column shares. With a and b such inputs,
//
//   exp(-0.5 * max(a + b - 2 * x, 0)) * 3
//
// becomes exp2(min(-0.72 a - 0.72 b + 1.44 x, 0)), and the 3 is left to the
// epilogue.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_COMMON_ATTENTIONSCORE_H
#define ATLAS_LIB_KERNELS_CUDA_COMMON_ATTENTIONSCORE_H

#include "lib/Codegen/ElementEmitter.h"

namespace atlas {

/// The score at `index` of `op`'s scores, from the unscaled `products` there.
mlir::Value emitScore(ElementEmitter &emitter, AttentionOp op,
                      llvm::ArrayRef<Expr> index, mlir::Value products);

/// `accumulators` times the factor that emitScore leaves out.
mlir::Value emitDeferredFactor(ElementEmitter &emitter, AttentionOp op,
                               mlir::Value accumulators);

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_COMMON_ATTENTIONSCORE_H
