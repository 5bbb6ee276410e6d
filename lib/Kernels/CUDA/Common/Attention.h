//===- Attention.h - The problem that attention kernels solve -------------===//
//
// Three kernel families compute an `atlas.attention` on a GPU. They share this
// view of the fusion, and one set of schedule parameters:
//
//   attention_wgmma   sm_90a; narrow operands that the copy engine can read
//   attention_mma     sm_75 and later; narrow or TF32 operands of any form
//   attention_simt    any GPU and any operands, in plain fp32 arithmetic
//
// A block takes a work item: `rows` rows of one batch, and goes through their
// keys a tile at a time. Where there are too few items to fill the GPU, each
// one's keys are shared out among `splits` blocks.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_COMMON_ATTENTION_H
#define ATLAS_LIB_KERNELS_CUDA_COMMON_ATTENTION_H

#include "lib/Kernels/Unported.h"

#include <array>
#include <optional>

namespace atlas {

/// The query, the key or the value: a batch of matrices of tokens by features.
/// Each matrix is a sequence of lines, along which elements are neighbours.
struct AttentionOperand {
  /// Where a stored operand's lines are, in elements.
  struct Placement {
    mlir::Value buffer;
    /// A matrix's first element, as a function of the flat batch `d0`.
    Expr origin;
    Expr lineStride;
  };

  mlir::Value tensor;
  Expr tokens, features;
  /// Whether lines run along the tokens.
  bool transposed = false;
  /// None if the operand isn't a view of lines in a stored tensor.
  std::optional<Placement> placement;

  static AttentionOperand of(mlir::Value tensor);

  const Expr &lines() const { return transposed ? features : tokens; }
  const Expr &lineLength() const { return transposed ? tokens : features; }
  /// The elements in 16 bytes.
  int64_t chunk() const;
  /// Whether the operand is stored, and each line starts on a chunk.
  bool hasAlignedLines() const;
  /// Whether attention_mma can move it in chunks with `cp.async`.
  bool copiesAsynchronously(const Device &target) const {
    return target.hasAsyncCopy && hasAlignedLines() &&
           lineLength().isMultipleOf(chunk());
  }
};

struct AttentionProblem {
  /// An op is a handle, whose accessors aren't const.
  mutable AttentionOp op;
  /// The query, the key and the value.
  std::array<AttentionOperand, 3> operands;
  Expr batches, rows, keys, depth, width;

  explicit AttentionProblem(AttentionOp op);
  /// None if the fusion's anchor isn't an attention.
  static std::optional<AttentionProblem> of(FusionOp fusion);

  /// The diagonal after which keys are left out, or mostly can be.
  std::optional<Expr> diagonal() const;

  mlir::Type element() const { return elementTypeOf(operands[0].tensor); }
  /// Whole tensor-core steps that cover the depth and the width.
  int64_t paddedDepth() const { return llvm::alignTo(depth.upperBound(), 16); }
  int64_t paddedWidth() const { return llvm::alignTo(width.upperBound(), 16); }
  bool fitsTensorCores() const {
    return !AttentionOp(op).getDistances() && paddedDepth() <= 256 &&
           paddedWidth() <= 256;
  }
  /// How many neighbouring keys a lane of a tensor-core kernel scores at once.
  int64_t scoreWidth() const { return keys.isMultipleOf(2) ? 2 : 1; }
  /// The registers that such a lane needs for the extras of `warpKeys` keys.
  int64_t extraRegisters(int64_t warpKeys) const;
};

/// The index of `tensor[batch][row][column]`, where `batch` is flat.
Index matrixIndex(mlir::Value tensor, const Expr &batch, const Expr &row,
                  const Expr &column);

/// A schedule's parameters. An attribute holds its family's, less the zeros.
struct AttentionSchedule {
  /// A work item's rows, and the keys in a tile.
  int64_t rows = 0, keys = 0;
  /// The blocks that share an item's keys, and whether they form a cluster.
  int64_t splits = 1, cluster = 0;
  /// The blocks that should fit on a multiprocessor.
  int64_t resident = 1;
  /// The tiles of keys and of values that shared memory holds.
  int64_t stages = 1;
  /// Causal items are ordered by cost within sections of this many batches.
  int64_t section = 0;

  /// attention_mma: the warps that share a tile's keys.
  int64_t keyWarps = 1;
  /// attention_simt: the result's columns that a block computes.
  int64_t columns = 0;
  /// attention_wgmma: whether blocks loop over items; whether a warp group's
  /// softmax overlaps its own products; whether the groups issue theirs in
  /// turn.
  int64_t persistent = 0, overlap = 0, turns = 0;
  /// attention_wgmma: the tiles of queries that shared memory holds.
  int64_t queryStages = 1;

  static AttentionSchedule of(ScheduleAttr attribute);
  ScheduleAttr toAttribute(mlir::MLIRContext *context,
                           llvm::StringRef family) const;

  int64_t parts() const { return splits * keyWarps; }
  bool mergesInGlobalMemory() const { return splits > 1 && !cluster; }
  Expr workItems(const AttentionProblem &problem) const {
    return problem.batches * ceilDiv(problem.rows, rows);
  }
};

/// A tensor-core kernel's block: its threads, and byte offsets in its shared
/// memory, which starts with the queries.
struct AttentionBlock {
  int64_t threads = 0;
  /// What each consumer's registers grow to; 0 if they stay as they are.
  int64_t consumerRegisters = 0;
  int64_t keyOffset = 0, valueOffset = 0, barrierOffset = 0, mergeOffset = 0;
  int64_t sharedBytes = 0;

  static AttentionBlock ofMma(const AttentionProblem &problem,
                              const AttentionSchedule &schedule);
  static AttentionBlock ofWgmma(const AttentionProblem &problem,
                                const AttentionSchedule &schedule);
};

/// The answers of absorbsComputation and readsInPlace for an attention on a
/// GPU.
bool attentionAbsorbsComputation(mlir::OpOperand &operand);
bool attentionReadsInPlace(mlir::OpOperand &operand);

/// Those of attention_wgmma and of attention_mma, in one order.
Schedules tensorCoreAttentionSchedules(FusionOp fusion, const Device &target);
Schedules simtAttentionSchedules(FusionOp fusion, const Device &target);
ExtraMemory attentionExtraMemory(FusionOp fusion, ScheduleAttr schedule);

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_COMMON_ATTENTION_H
