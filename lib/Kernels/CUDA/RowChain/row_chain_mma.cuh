// A chain's product on tensor cores. It is computed transposed, with the
// weights as `mma`'s A, so that eight rows fill an instruction. The order of k
// within a step is whichever both operands' 16-byte loads give.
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
      float sums[Base::Tiles][Groups][4] = {};
#pragma unroll
      for (int step = 0; step < Base::Steps; ++step)
        multiplyStep(sums, step);
#pragma unroll
      for (int i = 0; i < Base::Tiles * Groups * 4; ++i) {
        int tile = i / 4 / Groups, group = i / 4 % Groups;
        int row = 8 * group + threadIdx.x % 4 * 2 + i % 2;
        if (Base::Rows % 8 == 0 || row < Base::Rows)
          *Base::part(Base::depthWarp(), row,
                      Base::column(tile) + i / 2 % 2 * 8) =
              sums[tile][group][i % 4];
      }
    }
    __syncthreads();
  }

private:
  static ATLAS_DEVICE Words rounded(Words words) {
    if constexpr (!isNarrow<T> && !Shape::IsOperandRounded) {
#pragma unroll
      for (u32 &word : words.lanes)
        word = roundToTF32(word);
    }
    return words;
  }

  ATLAS_DEVICE void multiplyStep(float (&sums)[Base::Tiles][Groups][4],
                                 int step) const {
#pragma unroll
    for (int group = 0; group < Groups; ++group) {
      int row = (8 * group + threadIdx.x % 32 / 4) % Base::Rows;
      Words x = rounded(Base::operand(row, step));
#pragma unroll
      for (int i = 0; i < 2 * Base::Tiles; ++i) {
        int tile = i % Base::Tiles, half = i / Base::Tiles;
        mma<T>(sums[tile][group], this->fragment(tile, step, half), x[2 * half],
               x[2 * half + 1]);
      }
    }
  }
};

} // namespace atlas
