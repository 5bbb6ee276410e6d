// The portable contraction: shared-memory and register tiles, in any type. For
// f64, a warp may compute its threads' tiles together, on the tensor cores.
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

/// Loads one operand through registers into an M- or N-major tile. If its
/// reader `TakesKMajor`, an operand that lies along k stays so: transposing it
/// has bank conflicts.
template <typename Op, Axis Side, int Threads, bool TakesKMajor>
struct FmaLoader : Operand<Op, Side> {
  using Base = Operand<Op, Side>;
  using Base::Base;
  using Accumulator = typename Op::Accumulator;
  using Map =
      ThreadMap<Base::tileRows, Op::tileK, Base::alongK, Base::width, Threads>;
  static constexpr bool kMajor = TakesKMajor && Base::alongK;
  static constexpr int pitch =
      (kMajor ? Op::tileK : Base::tileRows) + Op::padding;
  static constexpr int size = (kMajor ? Base::tileRows : Op::tileK) * pitch;

  static ATLAS_DEVICE int offset(int row, int k) {
    return kMajor ? row * pitch + k : k * pitch + row;
  }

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
          tile[Base::alongK ? offset(at.row, at.column + i)
                            : offset(at.row + i, at.column)] =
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

/// A thread's tile of C, which it computes by itself.
template <typename Op>
struct FmaTile {
  static constexpr bool takesKMajor = false;
  using Accumulator = typename Op::Accumulator;
  static constexpr int across = Op::tileN / Op::threadN;

  ThreadIndices<Op::tileM, Op::threadM> rows{int(threadIdx.x / across)};
  ThreadIndices<Op::tileN, Op::threadN> columns{int(threadIdx.x % across)};
  Accumulator total[Op::threadM][Op::threadN] = {};

  template <typename A, typename B>
  ATLAS_DEVICE void addProduct(const Accumulator *a, const Accumulator *b) {
    Accumulator partial[Op::threadM][Op::threadN] = {};
#pragma unroll
    for (int step = 0; step < Op::tileK; ++step) {
      auto left = rows.gather(a + A::offset(0, step));
      auto right = columns.gather(b + B::offset(0, step));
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
  }
};

/// The same as its share of a warp's fragments of f64. With g = lane / 4 and
/// t = lane % 4, a lane has A[g][t], B[t][g], and C[g][2t] and C[g][2t + 1] of
/// each 8x8x4 product.
template <typename Op>
struct MmaTile {
  static constexpr bool takesKMajor = true;
  static constexpr int height = 8 * Op::threadM, width = 4 * Op::threadN;

  /// Runs of Run neighbours, 8 apart.
  template <int Run>
  struct Indices {
    int first;
    ATLAS_DEVICE int operator[](int i) const {
      return first + i / Run * 8 + i % Run;
    }
  };

  int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  int top = threadIdx.x / 32 / (Op::tileN / width) * height;
  int left = threadIdx.x / 32 % (Op::tileN / width) * width;
  Indices<1> rows{top + g};
  Indices<2> columns{left + 2 * t};
  double total[Op::threadM][Op::threadN] = {};

  template <typename A, typename B>
  ATLAS_DEVICE void addProduct(const double *a, const double *b) {
#pragma unroll
    for (int k = 0; k < Op::tileK; k += 4)
#pragma unroll
      for (int i = 0; i < Op::threadM; i += 2)
#pragma unroll
        for (int j = 0; j < Op::threadN; j += 2)
          multiply(total[i] + j, total[i + 1] + j, a[A::offset(rows[i], k + t)],
                   a[A::offset(rows[i + 1], k + t)],
                   b[B::offset(left + 4 * j + g, k + t)]);
  }

private:
  /// Two such products, one above the other. Only together do they get the full
  /// rate of sm_90.
  static ATLAS_DEVICE void multiply(double *upper, double *lower, double a0,
                                    double a1, double b) {
#if __CUDA_ARCH__ >= 900
    asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 "
        "{%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+d"(upper[0]), "+d"(upper[1]), "+d"(lower[0]), "+d"(lower[1])
        : "d"(a0), "d"(a1), "d"(b));
#else
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      double *c = half ? lower : upper;
      asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 "
          "{%0,%1}, {%2}, {%3}, {%0,%1};"
          : "+d"(c[0]), "+d"(c[1])
          : "d"(half ? a1 : a0), "d"(b));
    }
#endif
  }
};

template <template <typename> class ThreadTile, typename Op>
ATLAS_DEVICE void contractWithFma(const Op &op) {
  using Accumulator = typename Op::Accumulator;
  constexpr int threads = Op::tileM / Op::threadM * (Op::tileN / Op::threadN);
  using LoaderA = FmaLoader<Op, Axis::M, threads, ThreadTile<Op>::takesKMajor>;
  using LoaderB = FmaLoader<Op, Axis::N, threads, ThreadTile<Op>::takesKMajor>;

  Tile tile = TileOrder<Op>(op)[blockIdx.x];
  LoaderA a(op, tile);
  LoaderB b(op, tile);
  ThreadTile<Op> own;
  Accumulator *tileA = reinterpret_cast<Accumulator *>(sharedMemory());
  Accumulator *tileB = tileA + LoaderA::size;

  releaseConsumers();
  waitForProducers();
  a.startLoad(0);
  b.startLoad(0);
  for (int k = 0; k < op.depth(); k += Op::tileK) {
    a.finishLoad(tileA);
    b.finishLoad(tileB);
    __syncthreads();
    if (k + Op::tileK < op.depth()) {
      a.startLoad(k + Op::tileK);
      b.startLoad(k + Op::tileK);
    }
    own.template addProduct<LoaderA, LoaderB>(tileA, tileB);
    __syncthreads();
  }

  SharedEpilogue<Op, Op::tileM, threads> epilogue(op, tile);
  Accumulator *staging = tileA;
  constexpr int pitch = Op::tileN + Op::padding;
#pragma unroll
  for (int i = 0; i < Op::threadM; ++i)
#pragma unroll
    for (int j = 0; j < Op::threadN; ++j)
      staging[own.rows[i] * pitch + own.columns[j]] = own.total[i][j];
  __syncthreads();
  epilogue.template finish<pitch>(staging);
}

} // namespace atlas
