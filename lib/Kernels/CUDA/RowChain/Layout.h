//===- Layout.h - A row chain's threads and shared memory -----------------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_ROWCHAIN_LAYOUT_H
#define ATLAS_LIB_KERNELS_CUDA_ROWCHAIN_LAYOUT_H

#include "lib/Device/Device.h"
#include "lib/Kernels/CUDA/RowChain/RowChain.h"
#include "lib/Kernels/Schedule.h"

namespace atlas {

struct RowChainSchedule {
  /// The rows of a cluster, its blocks, and the warps of each.
  int64_t rows = 0, cluster = 0, warps = 0;
  /// Every block computes the whole of a matmul with up to this many KiB of
  /// weights, which saves an exchange.
  int64_t replicatedKib = 0;

  static constexpr auto fields() {
    using S = RowChainSchedule;
    return std::array{Field("rows", &S::rows), Field("cluster", &S::cluster),
                      Field("warps", &S::warps),
                      Field("replicated_kib", &S::replicatedKib)};
  }
  bool operator==(const RowChainSchedule &) const = default;
  int64_t threads() const { return 32 * warps; }
};

/// How a block's warps split a matmul: tiles of 16 columns, by k-tiles of 64
/// bytes.
struct ProductLayout {
  int64_t columnWarps = 0, kWarps = 0;
  /// Those of each warp.
  int64_t tiles = 0, kTiles = 0;
  /// Those that a thread holds its weights in.
  int64_t registers = 0;
  bool onTensorCores = false;
  /// Where the k-warps' partial sums are in shared memory.
  int64_t partsOffset = 0;
};

struct StepLayout {
  /// Whether the cluster's blocks split the columns; and a block's columns.
  bool isSplit = false;
  int64_t blockColumns = 0;
  /// Whether later steps read it, and whether each block then needs all rows.
  /// If not, block b needs the rows r that it owns: r % cluster == b.
  bool isHeld = false, needsAllRows = false;
  /// Whether only TF32 instructions read it, so that it is held rounded.
  bool isTF32 = true;
  /// The rows that a block computes: all, or those that it owns.
  bool computesAllRows = false;
  int64_t blockRows = 0;
  /// Where it is held: a byte offset, and the elements from row to row.
  int64_t offset = 0, pitch = 0;
  /// The columns that a thread takes at once, and how the threads cover rows.
  int64_t lanes = 0, threadsPerRow = 0, rowsPerPass = 0;
  ProductLayout product;

  int64_t chunks() const {
    return llvm::divideCeil(blockColumns, lanes * threadsPerRow);
  }
  int64_t passes() const { return llvm::divideCeil(blockRows, rowsPerPass); }
};

/// Shared memory starts with a barrier for each step.
struct RowChainLayout {
  llvm::SmallVector<StepLayout, 0> steps;
  int64_t sharedBytes = 0;

  /// Whether any step's rows go from block to block.
  bool exchanges() const {
    return llvm::any_of(steps, [](const StepLayout &step) {
      return step.isSplit && step.isHeld;
    });
  }

  /// None if the schedule can't compute the chain.
  static std::optional<RowChainLayout> of(const RowChain &chain,
                                          const RowChainSchedule &schedule,
                                          const Device &device);
};

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_ROWCHAIN_LAYOUT_H
