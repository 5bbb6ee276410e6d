//===- TensorCoreAttention.h - Attention on mma.sync or wgmma -------------===//
//
// What the two tensor-core families share. Each lists its tile shapes, drops
// those whose registers or shared memory don't fit, and tries the rest with
// several amounts of split-KV: where there are too few work items to fill the
// GPU, several blocks share out the keys of each, as in Flash-Decoding.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_COMMON_TENSORCOREATTENTION_H
#define ATLAS_LIB_KERNELS_CUDA_COMMON_TENSORCOREATTENTION_H

#include "lib/Kernels/CUDA/Common/AttentionEmitter.h"

namespace atlas {

struct TensorCoreTiling : AttentionTiling {
  /// The blocks that share out an item's keys.
  int64_t splitKv = 1;
  /// Whether they form a cluster, and merge their results in shared memory.
  bool cluster = false;
  int64_t blocksPerSm = 1;
  /// The depth of the shared-memory pipelines of K and V.
  int64_t stages = 1;
  /// The same for Q. Only attention_wgmma varies it.
  int64_t queryStages = 1;
  /// The warps that share out each tile of keys. Only attention_mma varies it.
  int64_t keyWarps = 1;

  /// The partial results that are merged into each row.
  int64_t parts() const { return splitKv * keyWarps; }
  int64_t warpKeys() const { return keys / keyWarps; }
  int64_t clusterSize() const { return cluster ? splitKv : 1; }
  bool mergesInGlobalMemory() const { return splitKv > 1 && !cluster; }
  /// The tiles of keys that a block goes through, at the upper bound.
  int64_t maxKeyTiles(const AttentionProblem &problem) const {
    return llvm::divideCeilSigned(problem.keys.upperBound(), keys * splitKv);
  }
};

//===----------------------------------------------------------------------===//
// Candidates
//===----------------------------------------------------------------------===//

/// Why no tensor-core kernel computes the problem, if none does.
std::optional<Refusal> findTensorCoreRefusal(const AttentionProblem &problem);

/// Sets `splitKv` and `cluster` to each useful choice in turn, and calls
/// `visit`.
void forEachSplit(const AttentionProblem &problem, TensorCoreTiling &tiling,
                  llvm::function_ref<void()> visit);

/// The most batches whose keys and values stay in L2; 0 unless it is causal.
int64_t largestSection(const AttentionProblem &problem);

/// The registers that a thread needs for its scores, its accumulators and the
/// score function, but not for addresses and counters.
int64_t liveRegisters(const AttentionProblem &problem, int64_t warpKeys);

//===----------------------------------------------------------------------===//
// Resources
//===----------------------------------------------------------------------===//

/// Byte offsets in a block's shared memory, which starts with Q.
struct AttentionLayout {
  int64_t keyOffset, valueOffset, barrierOffset, mergeOffset, bytes;

  /// Gives the bytes of one tile of an operand, from the tile's extents.
  using TileBytes =
      llvm::function_ref<int64_t(size_t operand, int64_t outer, int64_t inner)>;

  AttentionLayout(const AttentionProblem &problem,
                  const TensorCoreTiling &tiling, int64_t barrierBytes,
                  TileBytes tileBytes);

  /// How many blocks an SM's shared memory holds.
  int64_t maxBlocksPerSm(const Device &device) const;
};

Resources tensorCoreResources(const AttentionProblem &problem,
                              const TensorCoreTiling &tiling,
                              const AttentionLayout &layout, int64_t threads);

//===----------------------------------------------------------------------===//
// Estimates
//===----------------------------------------------------------------------===//

/// What one block costs, in cycles.
struct BlockCycles {
  /// What a tile of keys takes of its SM's throughput, and what a work item
  /// takes beyond its tiles.
  double tileWork, itemWork;
  /// How long the same take a block that has the SM to itself.
  double tileLatency, itemLatency;
};

/// The cycles of an SM for 64 rows and `keys` keys of 16-bit operands, given
/// its tensor cores' rate, and how many times the instructions that a warp
/// group needs for the softmax it issues.
double tileCycles(const AttentionProblem &problem, int64_t keys,
                  double flopsPerCycle, double softmaxScale);

/// The tiles of keys that one block of the item at `firstRow` goes through.
int64_t keyTilesOfBlock(const AttentionProblem &problem,
                        const TensorCoreTiling &tiling, int64_t firstRow);

Estimate estimateTensorCoreAttention(const AttentionProblem &problem,
                                     const TensorCoreTiling &tiling,
                                     const BlockCycles &cycles);

//===----------------------------------------------------------------------===//
// Code
//===----------------------------------------------------------------------===//

/// Adds the problem, and what attention_rows.cuh and attention_merge.cuh need.
void beginTensorCoreKernel(KernelWriter &writer,
                           const AttentionProblem &problem,
                           const TensorCoreTiling &tiling,
                           const AttentionLayout &layout);

/// Adds the score function, the epilogue, and a call of `skeleton` on
/// `arguments` and any scratch memory.
Launch finishTensorCoreKernel(KernelWriter &writer,
                              const AttentionProblem &problem,
                              const TensorCoreTiling &tiling,
                              llvm::StringRef skeleton,
                              llvm::StringRef arguments);

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_COMMON_TENSORCOREATTENTION_H
