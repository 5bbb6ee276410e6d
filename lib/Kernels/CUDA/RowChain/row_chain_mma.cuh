// A chain's product on tensor cores. It is computed transposed, with the
// weights as `mma`'s A, so that eight rows fill an instruction. The order of k
// within a k-tile is whichever both operands' 16-byte loads give.
#pragma once

#include "mma.cuh"
#include "row_chain.cuh"

namespace atlas {

ATLAS_DEVICE float nearestTF32(float x) {
  return bitCast<float>(roundToTF32(bitCast<u32>(x)));
}
ATLAS_LIFT(nearestTF32)

template <typename Shape>
class MmaProduct : public RowProduct<Shape> {
  using Base = RowProduct<Shape>;
  using T = typename Base::T;
  using Words = typename Base::Words;
  static constexpr int Groups = ceilDiv(Base::Rows, 8);

public:
  using Base::Base;

  ATLAS_DEVICE void multiply() const {
    if (Base::isActive()) {
      float acc[Base::Tiles][Groups][4] = {};
#pragma unroll
      for (int kTile = 0; kTile < Base::KTiles; ++kTile)
        multiplyKTile(acc, kTile);
#pragma unroll
      for (int i = 0; i < Base::Tiles * Groups * 4; ++i) {
        int tile = i / 4 / Groups, group = i / 4 % Groups;
        int row = 8 * group + threadIdx.x % 4 * 2 + i % 2;
        if (Base::Rows % 8 == 0 || row < Base::Rows)
          *Base::part(Base::kWarp(), row, Base::column(tile) + i / 2 % 2 * 8) =
              acc[tile][group][i % 4];
      }
    }
    __syncthreads();
  }

private:
  static ATLAS_DEVICE Words rounded(Words words) {
    if constexpr (!is16BitFloat<T> && !Shape::IsOperandRounded) {
#pragma unroll
      for (u32 &word : words.lanes)
        word = roundToTF32(word);
    }
    return words;
  }

  ATLAS_DEVICE void multiplyKTile(float (&acc)[Base::Tiles][Groups][4],
                                  int kTile) const {
#pragma unroll
    for (int group = 0; group < Groups; ++group) {
      int row = (8 * group + threadIdx.x % 32 / 4) % Base::Rows;
      Words x = rounded(Base::operand(row, kTile));
#pragma unroll
      for (int i = 0; i < 2 * Base::Tiles; ++i) {
        int tile = i % Base::Tiles, half = i / Base::Tiles;
        mma<T>(acc[tile][group], this->fragment(tile, kTile, half), x[2 * half],
               x[2 * half + 1]);
      }
    }
  }
};

} // namespace atlas
