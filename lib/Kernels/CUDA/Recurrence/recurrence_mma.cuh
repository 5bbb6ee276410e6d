// A recurrence's products on tensor cores. The operands are swapped: weights
// are A, and the few sequences are the columns of B.
#pragma once

#include "mma.cuh"
#include "recurrence.cuh"

namespace atlas {

/// See FmaProducts. A sum doesn't care for the order of k, so a lane's 16
/// neighbouring bytes of a chunk serve as its operands of two instructions.
template <typename Op>
struct MmaProducts {
  using Operand = typename Op::Operand;
  static constexpr bool isTf32 = isSame<Operand, float>;
  /// Of 8 sequences each.
  static constexpr int groups = ceilDiv(Op::sequences, 8);

  float sums[Op::chains][Op::tilesPerWarp][groups][4] = {};

  static ATLAS_DEVICE Operand round(float state) {
    if constexpr (isTf32)
      return bitCast<float>(roundToTF32(bitCast<u32>(state)));
    else
      return convert<Operand>(state);
  }

  static ATLAS_DEVICE WeightFragment arrange(Quarter upper, Quarter lower) {
    WeightFragment fragment;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      u32 word = i % 2 ? lower[i / 2] : upper[i / 2];
      if constexpr (isTf32)
        word = roundToTF32(word);
      fragment.halves[i / 4][i % 4] = word;
    }
    return fragment;
  }

  template <typename Fragments>
  ATLAS_DEVICE void add(const u8 *chunk, Fragments fragment) {
    int lane = threadIdx.x % 32;
    Quarter states[groups];
#pragma unroll
    for (int group = 0; group < groups; ++group) {
      int sequence = min(8 * group + lane / 4, Op::sequences - 1);
      states[group] = load<4>(reinterpret_cast<const u32 *>(
          chunk + sequence * chunkBytes + lane % 4 * sizeof(Quarter)));
    }
#pragma unroll
    for (int tile = 0; tile < Op::tilesPerWarp; ++tile) {
      WeightFragment weights = fragment(tile);
#pragma unroll
      for (int half = 0; half < 2; ++half)
#pragma unroll
        for (int group = 0; group < groups; ++group)
          mma<Operand>(sums[half % Op::chains][tile][group],
                       weights.halves[half], states[group][2 * half],
                       states[group][2 * half + 1]);
    }
  }

  template <typename Put>
  ATLAS_DEVICE void drain(Put put) const {
    int lane = threadIdx.x % 32;
#pragma unroll
    for (int tile = 0; tile < Op::tilesPerWarp; ++tile)
#pragma unroll
      for (int i = 0; i < 4 * groups; ++i) {
        float sum = sums[0][tile][i / 4][i % 4];
        if constexpr (Op::chains == 2)
          sum += sums[1][tile][i / 4][i % 4];
        int sequence = i / 4 * 8 + lane % 4 * 2 + i % 2;
        if (sequence < Op::sequences)
          put(16 * tile + i % 4 / 2 * 8 + lane / 4, sequence, sum);
      }
  }
};

} // namespace atlas
