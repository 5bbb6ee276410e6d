// The parts of a kernel that takes a few rows through several small layers.
//
// A step's rows are held in shared memory for the later ones. A product's
// weights are held in registers, all of them from the kernel's start, so that
// no step waits for global memory.
#pragma once

#include "reduce.cuh"

namespace atlas {

/// A step's rows. Its threads put() their elements, and then all wait().
template <typename T, int RowCount, int ColumnCount, int Pitch, int Offset>
struct HeldRows {
  using Element = T;
  static constexpr int Rows = RowCount, Columns = ColumnCount;

  static ATLAS_DEVICE T *data() {
    return reinterpret_cast<T *>(sharedMemory() + Offset);
  }

  static ATLAS_DEVICE T *at(int row, int column) {
    return data() + row * Pitch + column;
  }

  /// Products read whole k-tiles of 64 bytes, so those end in zeros. The first
  /// step's wait() publishes them.
  static ATLAS_DEVICE void prepare() {
    constexpr int KTile = 64 / sizeof(T);
    constexpr int Padding = ceilDiv(Columns, KTile) * KTile - Columns;
    if constexpr (Padding > 0)
      for (int i = threadIdx.x; i < Rows * Padding; i += blockDim.x)
        *at(i / Padding, Columns + i % Padding) = T{};
  }

  template <typename Value>
  static ATLAS_DEVICE void put(int row, int column, Value value) {
    store(at(row, column), toVec(value));
  }

  static ATLAS_DEVICE void wait() { __syncthreads(); }
};

/// A block's share of a product's weights: Shape::BlockColumns of its Columns.
///
/// The warps form a grid, ColumnWarps by KWarps. Each has Tiles of 16
/// columns by KTiles of 64 bytes of the operand's row. Of each such piece, lane
/// 4g + t has the t-th quarter of the columns g and g + 8, a word of each in
/// turn. They are stored in that order, as Weights that lack the Factor. The
/// k-warps' partial sums meet in shared memory.
template <typename Shape>
class RowProduct {
protected:
  using Operand = typename Shape::Operand;
  using T = typename Operand::Element;
  using Weight = typename Shape::Weight;
  using Words = Vec<u32, 4>;
  static constexpr int Rows = Operand::Rows, Depth = Operand::Columns;
  static constexpr int Tiles = Shape::Tiles, KTiles = Shape::KTiles;
  static constexpr int Chunk = 16 / sizeof(T), KTile = 4 * Chunk;
  static constexpr int AllKTiles = ceilDiv(Depth, KTile);
  static constexpr int Loads = 2 * sizeof(Weight) / sizeof(T);

public:
  ATLAS_DEVICE RowProduct(const Weight *packed, int rank) {
    if (!isActive())
      return;
#pragma unroll
    for (int i = 0; i < Tiles * KTiles * Loads; ++i) {
      int tile = i / Loads / KTiles, kTile = i / Loads % KTiles;
      int piece = min((rank * Shape::BlockColumns + column(tile)) / 16,
                      (Shape::Columns - 1) / 16) *
                      AllKTiles +
                  kWarp() * KTiles + kTile;
      const u32 *words = reinterpret_cast<const u32 *>(packed) +
                         (piece * Loads + i % Loads) * 128 +
                         threadIdx.x % 32 * 4;
      weights[tile][kTile][i % Loads] =
          exists(kTile) ? load<4>(words) : Words{};
    }
  }

  /// Keeps the compiler from putting the loads off until they are needed.
  ATLAS_DEVICE void pin() {
#if __CUDA_ARCH__ >= 750
#pragma unroll
    for (int i = 0; i < Tiles * KTiles * Loads; ++i) {
      Words &words = weights[i / Loads / KTiles][i / Loads % KTiles][i % Loads];
      asm volatile(""
                   : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]),
                     "+r"(words[3])
                   :
                   : "memory");
    }
#endif
  }

  /// N elements of the product, once it is multiplied, from one of the block's
  /// columns on.
  template <int N>
  static ATLAS_DEVICE auto sum(int row, int column) {
    Vec<float, N> total = load<N>(part(0, row, column));
#pragma unroll
    for (int warp = 1; warp < Shape::KWarps; ++warp)
      total = total + load<N>(part(warp, row, column));
    return fromVec(total * Shape::Factor);
  }

protected:
  static ATLAS_DEVICE int kWarp() {
    return threadIdx.x / 32 / Shape::ColumnWarps;
  }

  static ATLAS_DEVICE bool isActive() { return kWarp() < Shape::KWarps; }

  /// This lane's first column in a tile.
  static ATLAS_DEVICE int column(int tile) {
    return (threadIdx.x / 32 % Shape::ColumnWarps * Tiles + tile) * 16 +
           threadIdx.x % 32 / 4;
  }

  static ATLAS_DEVICE bool exists(int kTile) {
    return (Shape::KWarps - 1) * KTiles + kTile < AllKTiles ||
           kWarp() * KTiles + kTile < AllKTiles;
  }

  /// The part of an operand's row that goes with this lane's weights.
  static ATLAS_DEVICE Words operand(int row, int kTile) {
    int k = (kWarp() * KTiles + kTile) * KTile + threadIdx.x % 4 * Chunk;
    return exists(kTile) ? bitCast<Words>(load<Chunk>(Operand::at(row, k)))
                         : Words{};
  }

  /// The first or the second half of this lane's weights of a piece, as Ts.
  ATLAS_DEVICE Words fragment(int tile, int kTile, int half) const {
    if constexpr (Loads == 2) {
      return weights[tile][kTile][half];
    } else {
      const Words &words = weights[tile][kTile][0];
      Vec<u32, 2> pair{words[2 * half], words[2 * half + 1]};
      return bitCast<Words>(convert<T>(bitCast<Vec<Weight, 4>>(pair)));
    }
  }

  static ATLAS_DEVICE float *part(int warp, int row, int column) {
    constexpr int Pitch = Shape::ColumnWarps * Tiles * 16 + 4;
    return reinterpret_cast<float *>(sharedMemory() + Shape::PartsOffset) +
           (warp * Rows + row) * Pitch + column;
  }

private:
  Words weights[Tiles][KTiles][Loads];
};

/// The product in plain fp32 arithmetic.
template <typename Shape>
class PlainProduct : public RowProduct<Shape> {
  using Base = RowProduct<Shape>;
  static constexpr int PerWord = Base::Chunk / 4;

public:
  using Base::Base;

  ATLAS_DEVICE void multiply() const {
    if (Base::isActive()) {
#pragma unroll 2
      for (int row = 0; row < Base::Rows; ++row)
        multiplyRow(row);
    }
    __syncthreads();
  }

private:
  static ATLAS_DEVICE auto upcast(typename Base::Words words) {
    return convert<float>(bitCast<Vec<typename Base::T, Base::Chunk>>(words));
  }

  ATLAS_DEVICE void multiplyRow(int row) const {
    float acc[2 * Base::Tiles] = {};
#pragma unroll
    for (int kTile = 0; kTile < Base::KTiles; ++kTile) {
      auto x = upcast(Base::operand(row, kTile));
#pragma unroll
      for (int i = 0; i < 2 * Base::Tiles; ++i) {
        auto w = upcast(this->fragment(i / 2, kTile, i % 2));
#pragma unroll
        for (int j = 0; j < Base::Chunk; ++j) {
          int word = j / PerWord,
              k = (i % 2 * 2 + word / 2) * PerWord + j % PerWord;
          acc[i / 2 * 2 + word % 2] += w[j] * x[k];
        }
      }
    }
#pragma unroll
    for (int i = 0; i < 2 * Base::Tiles; ++i) {
      float total = reduceLanes<Sum, 1, 4>(acc[i]);
      if (threadIdx.x % 4 == 0)
        *Base::part(Base::kWarp(), row, Base::column(i / 2) + i % 2 * 8) =
            total;
    }
  }
};

} // namespace atlas
