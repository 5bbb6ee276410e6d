// The contraction on `mma.sync`.
//
// Operands pass through a shared-memory pipeline of swizzled tiles. `cp.async`
// copies an operand whose layout suits. Any other is computed by its hook into
// registers, one step ahead. Besides what contraction.cuh lists, Op has:
//
//   tileK, stages    the step along k (64 or 128 bytes), and the pipeline's
//   depth warpsM, warpsN   the grid of warps that covers the tile copyA, copyB
//   whether to use cp.async, with these in place of the loads: addressA(b, m,
//   k), addressB(b, n, k)   a vector's address padding          floats added to
//   each row of accumulators in shared memory
#pragma once

#include "contraction.cuh"
#include "mma.cuh"

namespace atlas {

/// One operand's tiles: how they are filled, and read back as fragments.
template <typename Op, Axis Side>
struct MmaOperand : Operand<Op, Side> {
  using Base = Operand<Op, Side>;
  using Base::alongK, Base::Base, Base::tileRows, Base::width;
  using Element = typename Op::Element;
  using Map = ThreadMap<tileRows, Op::tileK, alongK, width,
                        Op::warpsM * Op::warpsN * 32>;
  static constexpr int size = sizeof(Element);
  static constexpr int tileBytes = tileRows * Op::tileK * size;
  static constexpr bool copied = Side == Axis::M ? Op::copyA : Op::copyB;
  /// Whether the tile is M- or N-major. `ldmatrix` transposes only 16-bit
  /// types.
  static constexpr bool transposed = !alongK && is16BitFloat<Element>;

  typename Base::Vector staged[Map::iterations];

  static ATLAS_DEVICE u32 offsetOf(u32 row, u32 k) {
    if constexpr (transposed) {
      constexpr int panel = smaller(tileRows, 64);
      return swizzle<panel * size>(
          ((row / panel * Op::tileK + k) * panel + row % panel) * size);
    } else {
      return swizzle<Op::tileK * size>((row * Op::tileK + k) * size);
    }
  }

  ATLAS_DEVICE const Element *address(int row, int k) const {
    if constexpr (Side == Axis::M)
      return this->op.addressA(this->batch, this->clamp(row), k);
    else
      return this->op.addressB(this->batch, this->clamp(row), k);
  }

  /// Starts filling `tile` with the step at k; finishLoad() completes it.
  ATLAS_DEVICE void startLoad(u8 *tile, int k) {
#pragma unroll
    for (int iteration = 0; iteration < Map::iterations; ++iteration) {
      Map at(iteration);
      if (!at.active)
        continue;
      if constexpr (copied) {
        // Rows past the edge are not read. These copies bypass L1, so repeating
        // the last row would queue them all at one slice of L2.
        copyAsync<width * size>(
            sharedAddress(tile) + offsetOf(at.row, at.column),
            address(at.row, k + at.column),
            this->hasRow(at.row) &&
                this->template has<Op::tileK>(at.row, k + at.column));
      } else {
        staged[iteration] =
            this->template load<Op::tileK>(at.row, k + at.column);
      }
    }
  }

  ATLAS_DEVICE void finishLoad(u8 *tile) const {
    auto place = [&](int row, int k) {
      return reinterpret_cast<Element *>(tile + offsetOf(row, k));
    };
#pragma unroll
    for (int iteration = 0; iteration < Map::iterations; ++iteration) {
      Map at(iteration);
      if (copied || !at.active)
        continue;
      if constexpr (alongK || transposed)
        store(place(at.row, at.column), staged[iteration]);
      else
#pragma unroll
        for (int i = 0; i < width; ++i)
          *place(at.row + i, at.column) = staged[iteration][i];
    }
  }

  /// Sixteen rows by 32 bytes of k, as an A operand of `mma`. It also serves as
  /// two B operands: words 0 and 2, and words 1 and 3.
  static ATLAS_DEVICE Vec<u32, 4> fragment(const u8 *tile, int row, int k) {
    u32 lane = threadIdx.x % 32;
    u32 offset = transposed
                     ? offsetOf(row + (lane & 8), k + lane / 16 * 8 + lane % 8)
                     : offsetOf(row + lane % 16, k + lane / 16 * (16 / size));
    Vec<u32, 4> words = loadMatrices<transposed>(sharedAddress(tile) + offset);
    if constexpr (isSame<Element, float>)
#pragma unroll
      for (int i = 0; i < 4; ++i)
        words[i] = roundToTF32(words[i]);
    return words;
  }
};

/// A warp's part of the tile of C.
template <typename Op>
struct MmaAccumulators {
  using A = MmaOperand<Op, Axis::M>;
  using B = MmaOperand<Op, Axis::N>;
  static constexpr int down = Op::tileM / Op::warpsM / 16;
  static constexpr int across = Op::tileN / Op::warpsN / 8;

  int row = threadIdx.x / 32 / Op::warpsN * down * 16;
  int column = threadIdx.x / 32 % Op::warpsN * across * 8;
  using Accumulator = typename Op::Total;
  Accumulator values[down][across][4] = {};

  ATLAS_DEVICE void accumulate(const u8 *tileA, const u8 *tileB) {
#pragma unroll
    for (int k = 0; k < Op::tileK; k += 32 / A::size) {
      Vec<u32, 4> left[down];
#pragma unroll
      for (int i = 0; i < down; ++i)
        left[i] = A::fragment(tileA, row + 16 * i, k);
#pragma unroll
      for (int j = 0; j < across; j += 2) {
        Vec<u32, 4> right = B::fragment(tileB, column + 8 * j, k);
#pragma unroll
        for (int i = 0; i < down; ++i) {
          mma<typename Op::Element>(values[i][j], left[i], right[0], right[2]);
          mma<typename Op::Element>(values[i][j + 1], left[i], right[1],
                                    right[3]);
        }
      }
    }
  }

  template <int Pitch>
  ATLAS_DEVICE void storeTo(Accumulator *tile) const {
    int lane = threadIdx.x % 32;
    tile += (row + lane / 4) * Pitch + column + lane % 4 * 2;
#pragma unroll
    for (int i = 0; i < 2 * down; ++i)
#pragma unroll
      for (int j = 0; j < across; ++j) {
        const Accumulator *pair = values[i / 2][j] + i % 2 * 2;
        store<2>(tile + 8 * i * Pitch + 8 * j, {pair[0], pair[1]});
      }
  }
};

template <typename Op>
ATLAS_DEVICE void contractWithMma(const Op &op) {
  Tile tile = TileOrder<Op>(op)[blockIdx.x];
  MmaOperand<Op, Axis::M> a(op, tile);
  MmaOperand<Op, Axis::N> b(op, tile);
  auto tileA = [&](int stage) {
    return sharedMemory() + stage * (a.tileBytes + b.tileBytes);
  };
  auto tileB = [&](int stage) { return tileA(stage) + a.tileBytes; };
  int steps = ceilDiv<int>(op.depth(), Op::tileK);

  releaseConsumers();
  waitForProducers();
  MmaAccumulators<Op> accumulators;
  // The first iterations only fill the pipeline, and the last ones only drain
  // it.
  int filling = 0;
#pragma unroll 1
  for (int step = 1 - Op::stages; step < steps; ++step) {
    int ahead = step + Op::stages - 1;
    int reading = filling + 1 == Op::stages ? 0 : filling + 1;
    waitForCopies<Op::stages - 2>();
    __syncthreads();
    if (ahead < steps) {
      a.startLoad(tileA(filling), ahead * Op::tileK);
      b.startLoad(tileB(filling), ahead * Op::tileK);
    }
    commitCopies();
    if (step >= 0)
      accumulators.accumulate(tileA(reading), tileB(reading));
    if (ahead < steps) {
      a.finishLoad(tileA(filling));
      b.finishLoad(tileB(filling));
    }
    filling = reading;
  }

  constexpr int pitch = Op::tileN + Op::padding;
  auto *staging = reinterpret_cast<typename Op::Total *>(sharedMemory());
  __syncthreads();
  accumulators.template storeTo<pitch>(staging);
  SharedEpilogue<Op, Op::tileM, Op::warpsM * Op::warpsN * 32> epilogue(op,
                                                                       tile);
  __syncthreads();
  epilogue.template finish<pitch>(staging);
}

} // namespace atlas
