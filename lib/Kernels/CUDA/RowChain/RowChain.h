//===- RowChain.h - Small layers, one after another, in one kernel --------===//
//
// A row chain is a graph of stages that all have the same rows, and read each
// other only in the row that they compute. A cluster of blocks takes a few rows
// through all of them, and holds what is between them in shared memory. Each
// block keeps its share of every matmul's weights in registers, and loads it
// while the previous kernel still runs.
//
// The kernel works in steps, with a barrier after each. A step computes one
// tensor: a stage's result, or a matmul's operand that no stage yields. With 8
// rows and a cluster of 4, a feed-forward layer goes like this:
//
//   step              a block computes           and sends that to
//   x                 8 rows x 128               itself
//   h = relu(x W1)    8 rows x 128 of the 512    all four blocks
//   z = x + h W2      8 rows x 32 of the 128     the owner of each row
//   y = norm(z)       the 2 rows that it owns    global memory
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_ROWCHAIN_ROWCHAIN_H
#define ATLAS_LIB_KERNELS_CUDA_ROWCHAIN_ROWCHAIN_H

#include "lib/Analysis/StageGraph.h"
#include "lib/Kernels/CUDA/RowChain/PackedWeights.h"

namespace atlas {

/// An element of a step needs its one matmul, or its one depthwise convolution
/// of a tensor in global memory, or its reductions, or none of them.
struct Step {
  /// What it computes, and the value that later steps read for that, if any.
  mlir::Value computed, held;
  int64_t columns = 0;
  /// An op is a handle, whose accessors aren't const.
  mutable MatmulOp product;
  /// The step that is the matmul's left operand.
  size_t operand = 0;
  PackedWeights weights;
  mutable ConvOp depthwise;
  llvm::SmallVector<ReduceOp> reductions;
  /// The earlier steps that it reads, apart from `operand`.
  llvm::SmallVector<size_t> reads;
  /// The instructions for one element, and the bytes that it loads from global
  /// memory.
  int64_t instructions = 0, loadedBytes = 0;
};

struct RowChain {
  Expr rows;
  llvm::SmallVector<Step, 0> steps;

  /// None if the stages aren't a row chain. `formOf` says how a matmul's
  /// weights are stored, or will be.
  static std::optional<RowChain>
  of(const StageGraph &graph,
     llvm::function_ref<PackedWeights(MatmulOp)> formOf);

  /// The index of an element of `tensor`, whose leading axes are the rows.
  Index indexOf(mlir::Value tensor, const Expr &row, const Expr &column) const;
  /// The inverse of that: a row and a column.
  std::pair<Expr, Expr> placeOf(mlir::Value tensor,
                                llvm::ArrayRef<Expr> index) const;
};

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_ROWCHAIN_ROWCHAIN_H
