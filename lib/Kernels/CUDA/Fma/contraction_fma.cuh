// The portable contraction: shared-memory and register tiles, in any type.
//
// Each step's products are summed apart before they join the total, so rounding
// errors grow with the number of steps and not with k. Besides what
// contraction.cuh lists, Op has:
//
//   Sum                the type that products and sums are computed in
//   tileK              the step along k
//   threadM, threadN   each thread's tile of sums
//   padding            elements added to each row in shared memory
#pragma once

#include "contraction.cuh"

namespace atlas {

/// One operand's way from its hook, through registers, to a [k][line] tile.
template <typename Op, Axis Side, int Threads>
struct FmaLoader : Operand<Op, Side> {
  using Base = Operand<Op, Side>;
  using Base::Base;
  using Sum = typename Op::Sum;
  using Place =
      Deal<Base::lines, Op::tileK, Base::alongK, Base::width, Threads>;
  static constexpr int pitch = Base::lines + Op::padding;

  typename Base::Vector held[Place::turns];

  ATLAS_DEVICE void request(int k) {
#pragma unroll
    for (int turn = 0; turn < Place::turns; ++turn)
      if (Place at(turn); at.dealt)
        held[turn] = this->template load<Op::tileK>(at.row, k + at.column);
  }

  ATLAS_DEVICE void deposit(Sum *tile) const {
#pragma unroll
    for (int turn = 0; turn < Place::turns; ++turn)
      if (Place at(turn); at.dealt)
#pragma unroll
        for (int i = 0; i < Base::width; ++i)
          tile[at.column * pitch + at.row + i * (Base::alongK ? pitch : 1)] =
              convert<Sum>(held[turn][i]);
  }
};

/// A thread's Count lines of a tile's Lines: runs of up to four, spread out so
/// that neighbouring threads read neighbouring runs.
template <int Lines, int Count>
struct ThreadLines {
  static constexpr int run = smaller(Count, 4);
  int thread;

  ATLAS_DEVICE int operator[](int i) const {
    return i / run * (Lines / Count * run) + thread * run + i % run;
  }

  template <typename T>
  ATLAS_DEVICE Vec<T, Count> gather(const T *row) const {
    Vec<Vec<T, run>, Count / run> runs;
#pragma unroll
    for (int i = 0; i < Count / run; ++i)
      runs[i] = load<run>(row + (*this)[i * run]);
    return bitCast<Vec<T, Count>>(runs);
  }
};

template <typename Op>
ATLAS_DEVICE void contractWithFma(const Op &op) {
  using Sum = typename Op::Sum;
  constexpr int across = Op::tileN / Op::threadN;
  constexpr int threads = Op::tileM / Op::threadM * across;

  Tile tile = TileOrder<Op>(op)[blockIdx.x];
  FmaLoader<Op, Axis::M, threads> a(op, tile);
  FmaLoader<Op, Axis::N, threads> b(op, tile);
  ThreadLines<Op::tileM, Op::threadM> rows{int(threadIdx.x / across)};
  ThreadLines<Op::tileN, Op::threadN> columns{int(threadIdx.x % across)};
  Sum *tileA = reinterpret_cast<Sum *>(sharedMemory());
  Sum *tileB = tileA + Op::tileK * a.pitch;

  releaseConsumers();
  waitForProducers();
  a.request(0);
  b.request(0);
  Sum total[Op::threadM][Op::threadN] = {};
  for (int k = 0; k < op.depth(); k += Op::tileK) {
    a.deposit(tileA);
    b.deposit(tileB);
    __syncthreads();
    if (k + Op::tileK < op.depth()) {
      a.request(k + Op::tileK);
      b.request(k + Op::tileK);
    }
    Sum partial[Op::threadM][Op::threadN] = {};
#pragma unroll
    for (int step = 0; step < Op::tileK; ++step) {
      auto left = rows.gather(tileA + step * a.pitch);
      auto right = columns.gather(tileB + step * b.pitch);
#pragma unroll
      for (int i = 0; i < Op::threadM; ++i)
#pragma unroll
        for (int j = 0; j < Op::threadN; ++j)
          partial[i][j] += left[i] * right[j];
    }
#pragma unroll
    for (int i = 0; i < Op::threadM; ++i)
#pragma unroll
      for (int j = 0; j < Op::threadN; ++j)
        total[i][j] += partial[i][j];
    __syncthreads();
  }

  SharedEpilogue<Op, Op::tileM, threads> epilogue(op, tile);
  Sum *sums = tileA;
#pragma unroll
  for (int i = 0; i < Op::threadM; ++i)
#pragma unroll
    for (int j = 0; j < Op::threadN; ++j)
      sums[rows[i] * b.pitch + columns[j]] = total[i][j];
  __syncthreads();
  epilogue.template finish<Op::tileN + Op::padding>(sums);
}

} // namespace atlas
