//===- RowChain.h - Small layers, one after another, in one kernel --------===//
//
// The family `row_chain` computes a chain (see Dialect/Chain.h). A cluster of
// blocks takes a few rows through all the stages, and holds what is between
// them in shared memory. Each block keeps its share of every product's weights
// in registers, and loads it while the previous kernel still runs.
//
// With 8 rows and a cluster of 4, a feed-forward layer goes like this:
//
//   stage             a block computes           and hands that to
//   x                 8 rows x 128               itself
//   h = relu(x W1)    8 rows x 128 of the 512    all four blocks
//   z = x + h W2      8 rows x 32 of the 128     the owner of each row
//   y = norm(z)       the 2 rows that it owns    global memory
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_ROWCHAIN_ROWCHAIN_H
#define ATLAS_LIB_KERNELS_CUDA_ROWCHAIN_ROWCHAIN_H

#include "lib/Kernels/CUDA/RowChain/PackedWeights.h"
#include "lib/Kernels/Unported.h"

#include <optional>

namespace atlas {

/// An element needs the stage's one product, or its reductions, or neither.
struct RowStage {
  /// The result of the stage's `atlas.materialize`.
  mlir::Value tensor;
  int64_t columns = 0;
  /// An op is a handle, whose accessors aren't const.
  mutable MatmulOp product;
  /// The stage that is the product's left operand.
  size_t operand = 0;
  PackedWeights weights;
  /// The number of the argument that holds them.
  unsigned weightArgument = 0;
  llvm::SmallVector<ReduceOp> reductions;
  /// The earlier stages that it reads, apart from `operand`.
  llvm::SmallVector<size_t> reads;
  /// The instructions for one element, and the bytes that it loads from global
  /// memory.
  int64_t instructions = 0, loadedBytes = 0;
};

struct RowChain {
  Expr rows;
  llvm::SmallVector<RowStage, 0> stages;

  /// None if the body isn't a chain that the family computes. It need not
  /// have its terminator yet.
  static std::optional<RowChain> of(mlir::Block &body);

  /// The index of an element of `tensor`, whose leading axes are the rows.
  Index indexOf(mlir::Value tensor, const Expr &row, const Expr &column) const;
  /// The inverse of that: a row and a column.
  std::pair<Expr, Expr> placeOf(mlir::Value tensor,
                                llvm::ArrayRef<Expr> index) const;
};

struct RowChainSchedule {
  /// The rows of a cluster, its blocks, and the warps of each.
  int64_t rows = 0, cluster = 0, warps = 0;
  /// Every block computes the whole of a product with weights of up to this
  /// many KiB, which saves an exchange.
  int64_t whole = 0;

  static RowChainSchedule of(ScheduleAttr attribute);
  int64_t threads() const { return 32 * warps; }
};

/// How a block's warps share out a product's tiles and steps.
struct ProductLayout {
  int64_t columnWarps = 0, depthWarps = 0;
  /// Those of each warp.
  int64_t tiles = 0, steps = 0;
  /// Those that a thread holds its weights in.
  int64_t registers = 0;
  bool onTensorCores = false;
  /// Where the depth warps' partial sums are in shared memory.
  int64_t partsOffset = 0;
};

struct StageLayout {
  /// Whether the cluster's blocks share out the columns; and a block's columns.
  bool isSplit = false;
  int64_t blockColumns = 0;
  /// Whether later stages read it, and whether each block then needs all rows.
  /// If not, block b needs the rows r that it owns: r % cluster == b.
  bool isHeld = false, needsAllRows = false;
  /// Whether only TF32 instructions read it, so that it is held rounded.
  bool isTF32 = true;
  /// The rows that a block computes: all, or those that it owns.
  bool computesAllRows = false;
  int64_t blockRows = 0;
  /// Where it is held: a byte offset, and the elements from row to row.
  int64_t offset = 0, pitch = 0;
  /// `teams` rows at a time, a `team` of threads each, take `lanes` columns a
  /// thread.
  int64_t lanes = 0, team = 0, teams = 0;
  ProductLayout product;

  int64_t chunks() const {
    return llvm::divideCeil(blockColumns, lanes * team);
  }
  int64_t passes() const { return llvm::divideCeil(blockRows, teams); }
};

/// Shared memory starts with a barrier for each stage.
struct RowChainLayout {
  llvm::SmallVector<StageLayout, 0> stages;
  int64_t sharedBytes = 0;

  /// None if the schedule can't compute the chain.
  static std::optional<RowChainLayout> of(const RowChain &chain,
                                          const RowChainSchedule &schedule,
                                          const Device &target);
};

Schedules rowChainSchedules(FusionOp fusion, const Device &target);

/// The nanoseconds that the chain's best schedule is estimated to add to a run,
/// if it has any. `followsKernel` says whether another kernel hides its loads.
std::optional<double> estimateRowChain(const RowChain &chain,
                                       const Device &target,
                                       bool followsKernel);

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_ROWCHAIN_ROWCHAIN_H
