// The portable contraction: shared-memory and register tiles, in any type.
//
// Each step's products are summed apart before they join the total, so rounding
// errors grow with the number of steps and not with k. Besides what
// contraction.cuh lists, Op has:
//
//   Accumulator        the type that products and sums are computed in
//   tileK              the step along k
//   threadM, threadN   each thread's tile of C
//   padding            elements added to each row in shared memory
#pragma once

#include "contraction.cuh"

namespace atlas {

/// Loads one operand through registers into an M- or N-major tile.
template <typename Op, Axis Side, int Threads>
struct FmaLoader : Operand<Op, Side> {
  using Base = Operand<Op, Side>;
  using Base::Base;
  using Accumulator = typename Op::Accumulator;
  using Map =
      ThreadMap<Base::tileRows, Op::tileK, Base::alongK, Base::width, Threads>;
  static constexpr int pitch = Base::tileRows + Op::padding;

  typename Base::Vector staged[Map::iterations];

  ATLAS_DEVICE void startLoad(int k) {
#pragma unroll
    for (int iteration = 0; iteration < Map::iterations; ++iteration)
      if (Map at(iteration); at.active)
        staged[iteration] =
            this->template load<Op::tileK>(at.row, k + at.column);
  }

  ATLAS_DEVICE void finishLoad(Accumulator *tile) const {
#pragma unroll
    for (int iteration = 0; iteration < Map::iterations; ++iteration)
      if (Map at(iteration); at.active)
#pragma unroll
        for (int i = 0; i < Base::width; ++i)
          tile[at.column * pitch + at.row + i * (Base::alongK ? pitch : 1)] =
              convert<Accumulator>(staged[iteration][i]);
  }
};

/// A thread's Count rows or columns, of the tile's Extent. They come in vectors
/// of up to four, which are interleaved with other threads' to avoid bank
/// conflicts.
template <int Extent, int Count>
struct ThreadIndices {
  static constexpr int width = smaller(Count, 4);
  int thread;

  ATLAS_DEVICE int operator[](int i) const {
    return i / width * (Extent / Count * width) + thread * width + i % width;
  }

  template <typename T>
  ATLAS_DEVICE Vec<T, Count> gather(const T *row) const {
    Vec<Vec<T, width>, Count / width> vectors;
#pragma unroll
    for (int i = 0; i < Count / width; ++i)
      vectors[i] = load<width>(row + (*this)[i * width]);
    return bitCast<Vec<T, Count>>(vectors);
  }
};

template <typename Op>
ATLAS_DEVICE void contractWithFma(const Op &op) {
  using Accumulator = typename Op::Accumulator;
  constexpr int across = Op::tileN / Op::threadN;
  constexpr int threads = Op::tileM / Op::threadM * across;

  Tile tile = TileOrder<Op>(op)[blockIdx.x];
  FmaLoader<Op, Axis::M, threads> a(op, tile);
  FmaLoader<Op, Axis::N, threads> b(op, tile);
  ThreadIndices<Op::tileM, Op::threadM> rows{int(threadIdx.x / across)};
  ThreadIndices<Op::tileN, Op::threadN> columns{int(threadIdx.x % across)};
  Accumulator *tileA = reinterpret_cast<Accumulator *>(sharedMemory());
  Accumulator *tileB = tileA + Op::tileK * a.pitch;

  releaseConsumers();
  waitForProducers();
  a.startLoad(0);
  b.startLoad(0);
  Accumulator total[Op::threadM][Op::threadN] = {};
  for (int k = 0; k < op.depth(); k += Op::tileK) {
    a.finishLoad(tileA);
    b.finishLoad(tileB);
    __syncthreads();
    if (k + Op::tileK < op.depth()) {
      a.startLoad(k + Op::tileK);
      b.startLoad(k + Op::tileK);
    }
    Accumulator partial[Op::threadM][Op::threadN] = {};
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
  Accumulator *staging = tileA;
#pragma unroll
  for (int i = 0; i < Op::threadM; ++i)
#pragma unroll
    for (int j = 0; j < Op::threadN; ++j)
      staging[rows[i] * b.pitch + columns[j]] = total[i][j];
  __syncthreads();
  epilogue.template finish<Op::tileN + Op::padding>(staging);
}

} // namespace atlas
