// A contraction of tens of rows on mma.sync, with the operands swapped: B's
// rows are the instruction's 16, and A's its 8.
//
// No element is used by two warps that split k, so both operands go straight to
// registers. The order of k is free as long as they agree on it, so a thread
// loads 16 bytes of a row, and uses them as its fragments of two instructions.
// A quad thus takes a slice of 64 bytes. In a round, each warp takes `stages`
// slices, and refills each as soon as it has used it. The warps' partial sums
// meet in shared memory. Besides what contraction.cuh lists, Op has:
//
//   warpsN, warpsK   the warps that share the tile's columns, and its k
//   stages           the slices that a warp has in flight
//   splitK           the blocks that share a tile's k
//   rowOfB(b, n)     if present, the address of a row that may be loaded early
//   prefetchB        whether to bring the rest of it into L2 meanwhile
#pragma once

#include "contraction.cuh"
#include "mma.cuh"

#if __CUDA_ARCH__ >= 900
#include "hopper.cuh"
#endif

namespace atlas {

template <typename Op>
class SkinnyMma {
  using Words = Vec<u32, 4>;
  using Four = Vec<float, 4>;
  static constexpr int threads = 32 * Op::warpsN * Op::warpsK;
  static constexpr int sliceK = 4 * Op::b.width, warpK = Op::stages * sliceK;
  static constexpr int roundK = Op::warpsK * warpK;
  /// The rows of A and of B that a thread loads: one of every eight.
  static constexpr int rowsA = Op::tileM / 8;
  static constexpr int rowsB = Op::tileN / Op::warpsN / 8;
  /// Of the partial sums in shared memory; it avoids bank conflicts.
  static constexpr int pitch = Op::tileN + 4;
  static constexpr bool loadsEarly = requires(Op op) { op.rowOfB(0, 0); };

  const Op &op;
  u32 part = blockIdx.x % Op::splitK, number = blockIdx.x / Op::splitK;
  Tile tile = TileOrder<Op>(op)[number];
  Operand<Op, Axis::M> a{op, tile};
  Operand<Op, Axis::N> b{op, tile};
  int quad = threadIdx.x % 32 / 4, warp = threadIdx.x / 32 % Op::warpsK;
  int firstRowB = threadIdx.x / 32 / Op::warpsK * rowsB * 8 + quad;
  int partK = ceilDiv<u32>(op.depth(), Op::splitK *warpK) * warpK;
  int endK = smaller((part + 1) * partK, op.depth());

  Words left[Op::stages][rowsA], right[Op::stages][rowsB];
  float accumulators[rowsB / 2][rowsA][4] = {};

  ATLAS_DEVICE bool has(int k) const {
    return (op.depth() > 0 && op.depth() % (Op::splitK * roundK) == 0) ||
           k < endK;
  }

  ATLAS_DEVICE void loadA(int stage, int k) {
#pragma unroll
    for (int i = 0; i < rowsA; ++i)
      left[stage][i] =
          has(k) ? bitCast<Words>(op.loadA(tile.b, a.clamp(i * 8 + quad), k))
                 : Words{};
  }

  ATLAS_DEVICE void loadB(int stage, int k) {
#pragma unroll
    for (int i = 0; i < rowsB; ++i) {
      int row = b.clamp(firstRowB + i * 8);
      right[stage][i] = {};
      if (!has(k))
        continue;
#if __CUDA_ARCH__ >= 900
      if constexpr (loadsEarly)
        right[stage][i] = loadNow(op.rowOfB(tile.b, row) + k);
      else
#endif
        right[stage][i] = bitCast<Words>(op.loadB(tile.b, row, k));
    }
  }

  ATLAS_DEVICE void prefetchB() const {
#if __CUDA_ARCH__ >= 900
    if constexpr (Op::prefetchB) {
      int from = part * partK + roundK;
      if (threadIdx.x < Op::tileN && from < endK && tile.m == 0)
        prefetchRange(op.rowOfB(tile.b, b.clamp(threadIdx.x)) + from,
                      (endK - from) * sizeof(typename Op::Element));
    }
#endif
  }

  static ATLAS_DEVICE u32 operand(u32 word) {
    if constexpr (isSame<typename Op::Element, float>)
      return roundToTF32(word);
    else
      return word;
  }

  ATLAS_DEVICE void multiply(int stage) {
#pragma unroll
    for (int word = 0; word < 4; word += 2)
#pragma unroll
      for (int n = 0; n < rowsB / 2; ++n) {
        const Words &upper = right[stage][2 * n];
        const Words &lower = right[stage][2 * n + 1];
        Words weights{operand(upper[word]), operand(lower[word]),
                      operand(upper[word + 1]), operand(lower[word + 1])};
#pragma unroll
        for (int m = 0; m < rowsA; ++m)
          mma<typename Op::Element>(accumulators[n][m], weights,
                                    operand(left[stage][m][word]),
                                    operand(left[stage][m][word + 1]));
      }
  }

  /// B's first slices have been loaded.
  ATLAS_DEVICE void accumulate(int k) {
#pragma unroll
    for (int stage = 0; stage < Op::stages; ++stage)
      loadA(stage, k + stage * sliceK);
#pragma unroll 1
    for (int done = roundK; done < partK; done += roundK)
#pragma unroll
      for (int stage = 0; stage < Op::stages; ++stage) {
        multiply(stage);
        loadB(stage, k + done + stage * sliceK);
        loadA(stage, k + done + stage * sliceK);
      }
#pragma unroll
    for (int stage = 0; stage < Op::stages; ++stage)
      multiply(stage);
  }

  /// Returns a tile of partial sums for each of the warps along k.
  ATLAS_DEVICE float *shareAccumulators() const {
    float *sums = reinterpret_cast<float *>(sharedMemory());
    float *own =
        sums + (warp * Op::tileM + threadIdx.x % 4 * 2) * pitch + firstRowB;
#pragma unroll
    for (int n = 0; n < rowsB / 2; ++n)
#pragma unroll
      for (int m = 0; m < rowsA; ++m)
#pragma unroll
        for (int i = 0; i < 4; ++i)
          own[(m * 8 + i % 2) * pitch + n * 16 + i / 2 * 8] =
              accumulators[n][m][i];
    __syncthreads();
    return sums;
  }

  /// Calls `send(row, column, four)` with the block's sums.
  static ATLAS_DEVICE void forEachSum(const float *sums, auto send) {
    using Map = ThreadMap<Op::tileM, Op::tileN, true, 4, threads>;
#pragma unroll
    for (int iteration = 0; iteration < Map::iterations; ++iteration) {
      Map at(iteration);
      if (!at.active)
        continue;
      Four total = load<4>(sums + at.row * pitch + at.column);
#pragma unroll
      for (int i = 1; i < Op::warpsK; ++i)
        total = total +
                load<4>(sums + (i * Op::tileM + at.row) * pitch + at.column);
      send(at.row, at.column, total);
    }
  }

public:
  ATLAS_DEVICE explicit SkinnyMma(const Op &op) : op(op) {}

  ATLAS_DEVICE void run(u8 *scratch = nullptr, u32 *counters = nullptr) {
    constexpr int ownedRows = Op::tileM / (Op::cluster ? Op::splitK : 1);
    constexpr int tileSize = Op::tileM * Op::tileN;
    int k = part * partK + warp * warpK + threadIdx.x % 4 * Op::b.width;
    float *received = reinterpret_cast<float *>(sharedMemory()) +
                      Op::warpsK * Op::tileM * pitch;
    releaseConsumers();
    if constexpr (!loadsEarly)
      waitForProducers();
#pragma unroll
    for (int stage = 0; stage < Op::stages; ++stage)
      loadB(stage, k + stage * sliceK);
#if __CUDA_ARCH__ >= 900
    Barrier arrived{sharedAddress(received) + tileSize * 4};
    if constexpr (Op::cluster) {
      if (threadIdx.x == 0) {
        arrived.initialize(1);
        arrived.arriveExpecting(tileSize * sizeof(float));
        publishBarriers();
      }
      __syncwarp();
      arriveCluster</*Relaxed=*/true>();
    }
#endif
    if constexpr (loadsEarly) {
      prefetchB();
      waitForProducers();
    }
    SharedEpilogue<Op, ownedRows, threads> epilogue(
        op, {tile.b, tile.m + int(Op::cluster ? part : 0) * ownedRows, tile.n});
    accumulate(k);
    const float *sums = shareAccumulators();

    if constexpr (Op::splitK == 1) {
      epilogue.template finish<pitch, Op::warpsK>(sums);
    } else if constexpr (Op::cluster) {
#if __CUDA_ARCH__ >= 900
      waitForCluster();
      forEachSum(sums, [&](int row, int column, Four four) {
        storeToBlock(
            row / ownedRows,
            sharedAddress(received +
                          (part * ownedRows + row % ownedRows) * Op::tileN +
                          column),
            four, arrived);
      });
      arrived.wait(0);
      epilogue.template finish<Op::tileN, Op::splitK>(received);
#endif
    } else {
      float *parts =
          reinterpret_cast<float *>(scratch) + number * Op::splitK * tileSize;
      forEachSum(sums, [&](int row, int column, Four four) {
        store(parts + part * tileSize + row * Op::tileN + column, four);
      });
      __syncthreads();
      if (threadIdx.x == 0) {
        __threadfence();
        *received = atomicInc(counters + number, Op::splitK - 1);
        __threadfence();
      }
      __syncthreads();
      if (*received == Op::splitK - 1)
        epilogue.template finish<Op::tileN, Op::splitK>(parts);
    }
  }
};

} // namespace atlas
