//===- Layout.h - How a recurrence is spread over blocks and warps --------===//
//
// recurrence.cuh describes the kernel. For an LSTM of 512 units in f16, with
// `cluster=16,sequences=8,warps=8,warps_k=4`:
//
//  - A block has 32 units, and so 128 rows of weights: 8 tiles of 16 rows.
//  - A row has 16 chunks of 64 bytes.
//  - A warp takes 4 tiles by 4 chunks, which is 128 registers in each thread.
//  - The block has 8 x 32 points, one for each thread.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_RECURRENCE_LAYOUT_H
#define ATLAS_LIB_KERNELS_CUDA_RECURRENCE_LAYOUT_H

#include "lib/Kernels/CUDA/Common/Roofline.h"
#include "lib/Kernels/KernelFamily.h"

namespace atlas {

struct RecurrenceProblem : Problem {
  RecurrenceProblem(const StageGraph &graph, const Device &device);

  RecurrenceOp op() const {
    return llvm::cast<RecurrenceOp>(kernelOwner(fusion()));
  }

  bool onTensorCores = false;
  /// What the products take: the weights' type on tensor cores, or else f32.
  mlir::Type operand;
  /// For each point and step: the elements that it loads and stores, and the
  /// instructions of its cells and its epilogue.
  int64_t accesses = 0, instructions = 0;
};

struct RecurrenceSchedule {
  /// The blocks that share a direction's units, and the sequences they take.
  int64_t cluster = 0, sequences = 0;
  /// A block's warps, and how many of them split k.
  int64_t warps = 0, warpsK = 0;

  int64_t threads() const { return warps * warpSize; }

  static constexpr auto fields() {
    using S = RecurrenceSchedule;
    return std::array{Field("cluster", &S::cluster),
                      Field("sequences", &S::sequences),
                      Field("warps", &S::warps), Field("warps_k", &S::warpsK)};
  }
};

struct RecurrenceLayout {
  static constexpr int64_t tileRows = 16, chunkBytes = 64;

  RecurrenceLayout(const RecurrenceProblem &problem,
                   const RecurrenceSchedule &schedule);

  /// Whether a thread has the registers to work in, whatever weights it holds.
  bool fitsRegisters = false;
  int64_t blockUnits = 0, pointsPerThread = 0;
  int64_t tilesPerWarp = 0, chunksPerWarp = 0;
  /// Where a warp's chunks are, and how many it loads from L2 at once.
  int64_t registerChunks = 0, sharedChunks = 0, streamedChunks = 0,
          chunksInFlight = 0;
  /// A warp with few accumulators has two sets, to overlap more instructions.
  int64_t chains = 0;
  /// A thread's, by estimate.
  int64_t registers = 0;

  /// Shared memory has the state's two buffers, the partial sums, two barriers
  /// and the weights. `sumStride` is in floats, from a sequence to the next.
  int64_t stateBytes = 0, sumStride = 0;
  int64_t sumsOffset = 0, barriersOffset = 0, weightsOffset = 0,
          sharedBytes = 0;
};

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_RECURRENCE_LAYOUT_H
