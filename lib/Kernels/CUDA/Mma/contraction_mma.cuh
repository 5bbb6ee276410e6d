// The contraction on mma.sync, for sm_75 and later.
//
// Operands pass through a ring of swizzled tiles in shared memory. An operand
// that lies in memory as it is needed goes there by cp.async; any other is
// computed by its hook into registers, during the step before. Besides what
// contraction.cuh lists, Op has:
//
//   tileK, stages    the step along k (64 or 128 bytes), and the ring's length
//   warpsM, warpsN   how the warps share the tile
//   copyA, copyB     whether to use cp.async, with these in place of the loads:
//   addressA(b, m, k), addressB(b, n, k)   a vector's address, if it has one
//   padding          floats added to each row of sums in shared memory
#pragma once

#include "contraction.cuh"
#include "mma.cuh"

namespace atlas {

/// One operand's tiles: how they are filled, and read back as fragments.
template <typename Op, Axis Side>
struct MmaOperand : Operand<Op, Side> {
  using Base = Operand<Op, Side>;
  using Base::alongK, Base::Base, Base::lines, Base::width;
  using Element = typename Op::Element;
  using Place =
      Deal<lines, Op::tileK, alongK, width, Op::warpsM * Op::warpsN * 32>;
  static constexpr int size = sizeof(Element);
  static constexpr int tileBytes = lines * Op::tileK * size;
  static constexpr bool copied = Side == Axis::M ? Op::copyA : Op::copyB;
  /// Whether a tile has a row for each k. ldmatrix transposes only narrow
  /// types.
  static constexpr bool transposed = !alongK && isNarrow<Element>;

  typename Base::Vector held[Place::turns];

  static ATLAS_DEVICE u32 offsetOf(u32 line, u32 k) {
    if constexpr (transposed) {
      constexpr int panel = smaller(lines, 64);
      return swizzle<panel * size>(
          ((line / panel * Op::tileK + k) * panel + line % panel) * size);
    } else {
      return swizzle<Op::tileK * size>((line * Op::tileK + k) * size);
    }
  }

  ATLAS_DEVICE const Element *address(int line, int k) const {
    if constexpr (Side == Axis::M)
      return this->op.addressA(this->batch, this->clamp(line), k);
    else
      return this->op.addressB(this->batch, this->clamp(line), k);
  }

  /// Starts filling `tile` with the step at k; deposit() completes it.
  ATLAS_DEVICE void request(u8 *tile, int k) {
#pragma unroll
    for (int turn = 0; turn < Place::turns; ++turn) {
      Place at(turn);
      if (!at.dealt)
        continue;
      if constexpr (copied) {
        copyAsync<width * size>(
            sharedAddress(tile) + offsetOf(at.row, at.column),
            address(at.row, k + at.column),
            this->template has<Op::tileK>(at.row, k + at.column));
      } else {
        held[turn] = this->template load<Op::tileK>(at.row, k + at.column);
      }
    }
  }

  ATLAS_DEVICE void deposit(u8 *tile) const {
    auto place = [&](int line, int k) {
      return reinterpret_cast<Element *>(tile + offsetOf(line, k));
    };
#pragma unroll
    for (int turn = 0; turn < Place::turns; ++turn) {
      Place at(turn);
      if (copied || !at.dealt)
        continue;
      if constexpr (alongK || transposed)
        store(place(at.row, at.column), held[turn]);
      else
#pragma unroll
        for (int i = 0; i < width; ++i)
          *place(at.row + i, at.column) = held[turn][i];
    }
  }

  /// Sixteen lines by 32 bytes of k, laid out as mma's A. As B, that is two
  /// operands: words 0 and 2, and words 1 and 3.
  static ATLAS_DEVICE Vec<u32, 4> fragment(const u8 *tile, int line, int k) {
    u32 lane = threadIdx.x % 32;
    u32 offset = transposed
                     ? offsetOf(line + (lane & 8), k + lane / 16 * 8 + lane % 8)
                     : offsetOf(line + lane % 16, k + lane / 16 * (16 / size));
    Vec<u32, 4> words = loadMatrices<transposed>(sharedAddress(tile) + offset);
    if constexpr (isSame<Element, float>)
#pragma unroll
      for (int i = 0; i < 4; ++i)
        words[i] = roundToTF32(words[i]);
    return words;
  }
};

/// A warp's share of the sums.
template <typename Op>
struct MmaSums {
  using A = MmaOperand<Op, Axis::M>;
  using B = MmaOperand<Op, Axis::N>;
  static constexpr int down = Op::tileM / Op::warpsM / 16;
  static constexpr int across = Op::tileN / Op::warpsN / 8;

  int row = threadIdx.x / 32 / Op::warpsN * down * 16;
  int column = threadIdx.x / 32 % Op::warpsN * across * 8;
  using Sum = typename Op::Total;
  Sum sums[down][across][4] = {};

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
          mma<typename Op::Element>(sums[i][j], left[i], right[0], right[2]);
          mma<typename Op::Element>(sums[i][j + 1], left[i], right[1],
                                    right[3]);
        }
      }
    }
  }

  template <int Pitch>
  ATLAS_DEVICE void spill(Sum *tile) const {
    int lane = threadIdx.x % 32;
    tile += (row + lane / 4) * Pitch + column + lane % 4 * 2;
#pragma unroll
    for (int i = 0; i < 2 * down; ++i)
#pragma unroll
      for (int j = 0; j < across; ++j) {
        const Sum *pair = sums[i / 2][j] + i % 2 * 2;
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
  MmaSums<Op> sums;
  // The first rounds only fill the ring, and the last ones only drain it.
  int filling = 0;
#pragma unroll 1
  for (int step = 1 - Op::stages; step < steps; ++step) {
    int ahead = step + Op::stages - 1;
    int reading = filling + 1 == Op::stages ? 0 : filling + 1;
    waitForCopies<Op::stages - 2>();
    __syncthreads();
    if (ahead < steps) {
      a.request(tileA(filling), ahead * Op::tileK);
      b.request(tileB(filling), ahead * Op::tileK);
    }
    commitCopies();
    if (step >= 0)
      sums.accumulate(tileA(reading), tileB(reading));
    if (ahead < steps) {
      a.deposit(tileA(filling));
      b.deposit(tileB(filling));
    }
    filling = reading;
  }

  constexpr int pitch = Op::tileN + Op::padding;
  auto *spilled = reinterpret_cast<typename Op::Total *>(sharedMemory());
  __syncthreads();
  sums.template spill<pitch>(spilled);
  SharedEpilogue<Op, Op::tileM, Op::warpsM * Op::warpsN * 32> epilogue(op,
                                                                       tile);
  __syncthreads();
  epilogue.template finish<pitch>(spilled);
}

} // namespace atlas
