//===- AttentionEmitter.h - The hooks that attention kernels share --------===//
//
// attention.cuh says what each of them means.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_COMMON_ATTENTIONEMITTER_H
#define ATLAS_LIB_KERNELS_CUDA_COMMON_ATTENTIONEMITTER_H

#include "lib/Kernels/CUDA/Common/Attention.h"

namespace atlas {

class AttentionEmitter {
public:
  /// The hooks of Q, K and V.
  static constexpr std::array<llvm::StringLiteral, 3> operandNames = {
      "query", "key", "value"};

  AttentionEmitter(KernelWriter &writer, const AttentionProblem &problem)
      : writer(writer), problem(problem), op(problem.op) {}

  /// Add `static constexpr` members to `Op`.
  void addIntegers(llvm::ArrayRef<std::pair<llvm::StringRef, int64_t>> values);
  void addFlags(llvm::ArrayRef<std::pair<llvm::StringRef, bool>> values);

  /// Adds the sizes, the flags and the tiling.
  void addProblem(const AttentionTiling &tiling, int64_t splitKv);

  /// An operand's hook returns one of these: a vector of up to `maxLanes`, the
  /// address of 16 bytes, or the chunk at which a batch's matrix starts.
  void addLoadHook(size_t operand, int64_t maxLanes);
  void addAddressHook(size_t operand);
  void addOriginHook(size_t operand);

  /// Adds the score function, if there is one, for `lanes` keys at a time.
  void addScoreHooks(int64_t lanes);
  void addEpilogue(int64_t maxLanes);

private:
  /// Without a softmax, the scale alone is a score function too.
  bool isScored() { return op.getYieldedScore() || !op.getSoftmax(); }
  /// The signature of a hook that takes `lanes` elements along the inner axis.
  Hook operandHook(size_t operand, int64_t lanes) const;
  void addKeyMask();

  KernelWriter &writer;
  const AttentionProblem &problem;
  AttentionOp op;
};

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_COMMON_ATTENTIONEMITTER_H
