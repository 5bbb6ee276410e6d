// What the contraction skeletons share.
//
// Each computes C[b][m][n] = A[b][m][:] . B[b][n][:] and hands the accumulators
// to an epilogue. A convolution is an implicit GEMM, with pixels for m, output
// channels for n, and taps by input channels for k. A skeleton takes a
// generated `Op` with:
//
//   Element, Total                 the operands' type, and the epilogue's
//   tileM, tileN, band             the tile of C, and the order of tiles
//   batches(), rows(), columns()   the extents of b, m and n
//   output                         the Access of the epilogue's vectors
//   Fetched fetch(b, m, n)         the epilogue's loads, to be issued early
//   finish(b, m, n, accumulators, fetched)   the rest of the epilogue
//
// and with what its own header lists. Hooks are only called in bounds.
#pragma once

#include "math.cuh"

namespace atlas {

enum class Axis { M, N, K };

/// A hook moves `width` neighbours along `axis`. The width divides the extent.
struct Access {
  Axis axis;
  int width;
};

__host__ __device__ constexpr int smaller(int a, int b) {
  return b < a ? b : a;
}

/// The batch and the first row and column of a tile of C.
struct Tile {
  int b, m, n;
};

/// The tile scheduler. So that concurrent tiles share operands in L2, it goes
/// down a band of Op::band tiles, and then across it. Height is a tile's
/// height.
template <typename Op, int Height = Op::tileM>
struct TileOrder {
  u32 down, across, count;

  ATLAS_DEVICE explicit TileOrder(const Op &op)
      : down(ceilDiv<u32>(op.rows(), Height)),
        across(ceilDiv<u32>(op.columns(), Op::tileN)),
        count(op.batches() * down * across) {}

  ATLAS_DEVICE Tile operator[](u32 index) const {
    u32 batch = index / (down * across), inBatch = index % (down * across);
    u32 top = inBatch / (Op::band * across) * Op::band;
    u32 inBand = inBatch % (Op::band * across);
    u32 height = down % Op::band ? smaller(Op::band, down - top) : Op::band;
    return {int(batch), int((top + inBand % height) * Height),
            int(inBand / height * Op::tileN)};
  }
};

/// Whether `index`, from a tile of TileSize, is less than `extent`. This folds
/// to true for a static extent that the tiles divide.
template <int TileSize>
ATLAS_DEVICE bool isInside(int index, int extent) {
  return (extent > 0 && extent % TileSize == 0) || index < extent;
}

/// `index`, or the last vector's if that is outside. Loads at a clamped index
/// need no branch, so that many can be in flight.
template <int TileSize, int Width = 1>
ATLAS_DEVICE int clampInside(int index, int extent) {
  return extent % TileSize == 0 ? index : smaller(index, extent - Width);
}

/// Assigns the vectors of a Rows x Columns tile to Threads threads, in several
/// iterations, so that their accesses coalesce.
template <int Rows, int Columns, bool AlongRow, int Width, int Threads>
struct ThreadMap {
  static constexpr int vectors = Rows * Columns / Width;
  static constexpr int contiguous = (AlongRow ? Columns : Rows) / Width;
  static constexpr int iterations = ceilDiv(vectors, Threads);

  int row, column;
  /// False for the threads that the last iteration leaves out.
  bool active;

  ATLAS_DEVICE explicit ThreadMap(int iteration) {
    u32 thread = threadIdx.x % Threads, index = iteration * Threads + thread;
    bool even = Threads % contiguous == 0;
    int outer = even ? iteration * (Threads / contiguous) + thread / contiguous
                     : index / contiguous;
    int inner = (even ? thread : index) % contiguous * Width;
    row = AlongRow ? outer : inner;
    column = AlongRow ? inner : outer;
    active = vectors % Threads == 0 || index < vectors;
  }
};

/// One operand as a matrix of rows (m for A, n for B) by k. It needs from Op:
///
///   depth()                         the extent of k
///   a, b                            the Access of each operand
///   loadA(b, m, k), loadB(b, n, k)  a vector of Element
///   hasA(b, m, k)                   optional: false in a convolution's padding
template <typename Op, Axis Side>
struct Operand {
  static constexpr Access access = Side == Axis::M ? Op::a : Op::b;
  static constexpr int width = access.width;
  static constexpr bool alongK = access.axis == Axis::K;
  static constexpr int tileRows = Side == Axis::M ? Op::tileM : Op::tileN;
  using Vector = Vec<typename Op::Element, width>;

  const Op &op;
  int batch, first;

  ATLAS_DEVICE Operand(const Op &op, Tile tile)
      : op(op), batch(tile.b), first(Side == Axis::M ? tile.m : tile.n) {}

  ATLAS_DEVICE int extent() const {
    return Side == Axis::M ? op.rows() : op.columns();
  }

  ATLAS_DEVICE bool hasRow(int row) const {
    return isInside<tileRows>(first + row, extent());
  }

  /// Rows past the edge repeat the last ones; nothing uses their accumulators.
  ATLAS_DEVICE int clamp(int row) const {
    return clampInside<tileRows, alongK ? 1 : width>(first + row, extent());
  }

  /// False where there are zeros: in padding, and past the end of k, which is
  /// walked in steps of TileK.
  template <int TileK>
  ATLAS_DEVICE bool has(int row, int k) const {
    bool inside = isInside<TileK>(k, op.depth());
    if constexpr (Side == Axis::M && requires { op.hasA(0, 0, 0); })
      return inside && op.hasA(batch, clamp(row), k);
    else
      return inside;
  }

  template <int TileK>
  ATLAS_DEVICE Vector load(int row, int k, auto... totals) const {
    if (!has<TileK>(row, k))
      return {};
    if constexpr (Side == Axis::M)
      return toVec(op.loadA(batch, clamp(row), k, totals...));
    else
      return toVec(op.loadB(batch, clamp(row), k));
  }
};

/// The epilogue of Rows rows of accumulators that are in shared memory, where
/// any thread can take any vector. Constructing it issues the first loads.
template <typename Op, int Rows, int Threads>
class SharedEpilogue {
  static constexpr int width = Op::output.width;
  static constexpr bool alongN = Op::output.axis == Axis::N;
  using Map = ThreadMap<Rows, Op::tileN, alongN, width, Threads>;
  static constexpr int batch = smaller(Map::iterations, 4);

  const Op &op;
  Tile tile;
  typename Op::Fetched fetched[batch];

  ATLAS_DEVICE void fetch(int firstIteration) {
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      Map at(firstIteration + i);
      int m = smaller(tile.m + at.row, op.rows() - (alongN ? 1 : width));
      int n = smaller(tile.n + at.column, op.columns() - (alongN ? width : 1));
      fetched[i] = op.fetch(tile.b, m, n);
    }
  }

public:
  ATLAS_DEVICE SharedEpilogue(const Op &op, Tile tile) : op(op), tile(tile) {
    fetch(0);
  }

  /// The accumulators' rows are Pitch apart. There are Parts partial tiles, one
  /// after another, which are added in order.
  template <int Pitch, int Parts = 1, typename Accumulator>
  ATLAS_DEVICE void finish(const Accumulator *accumulators) {
#pragma unroll 1
    for (int iteration = 0; iteration < Map::iterations; iteration += batch) {
      if (iteration > 0)
        fetch(iteration);
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        Map at(iteration + i);
        int m = tile.m + at.row, n = tile.n + at.column;
        if (iteration + i < Map::iterations && at.active && m < op.rows() &&
            n < op.columns())
          op.finish(
              tile.b, m, n,
              total<Pitch, Parts>(accumulators + at.row * Pitch + at.column),
              fetched[i]);
      }
    }
  }

private:
  template <int Pitch, int Parts, typename Accumulator>
  static ATLAS_DEVICE auto total(const Accumulator *first) {
    Vec<Accumulator, width> result;
#pragma unroll
    for (int part = 0; part < Parts; ++part, first += Rows * Pitch) {
      Vec<Accumulator, width> values;
      if constexpr (alongN)
        values = load<width>(first);
#pragma unroll
      for (int i = 0; i < width; ++i) {
        Accumulator value = alongN ? values[i] : first[i * Pitch];
        result[i] = part ? result[i] + value : value;
      }
    }
    return fromVec(convert<typename Op::Total>(result));
  }
};

} // namespace atlas
