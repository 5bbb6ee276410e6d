// What the kernels for a few rows of A share.
//
// A block takes tileN rows of B, its threads split k, and their partial sums
// meet in shared memory. Besides what contraction.cuh lists, Op has:
//
//   threads      the block's size, in whole warps
//   reductions   0, 1 or 2: the sums over a row that A is computed with, as by
//                a norm. loadA then takes them too.
//   term(m, k), term(m, k, first)   what the vector at k adds to each
#pragma once

#include "contraction.cuh"
#include "reduce.cuh"

namespace atlas {

/// Sums each of Count values over a warp, halving the values that a lane keeps
/// at each exchange. Lane l gets the total of value l * Count / 32.
template <int Count, int Distance = 16>
ATLAS_DEVICE float sumEachOverWarp(const Vec<float, Count> &values) {
  if constexpr (Distance == 0) {
    return values[0];
  } else if constexpr (Count == 1) {
    return sumEachOverWarp<1, Distance / 2>(
        {values[0] + __shfl_xor_sync(~0u, values[0], Distance)});
  } else {
    bool upper = threadIdx.x & Distance;
    Vec<float, Count / 2> kept;
#pragma unroll
    for (int i = 0; i < Count / 2; ++i) {
      float low = values[i], high = values[i + Count / 2];
      kept[i] = (upper ? high : low) +
                __shfl_xor_sync(~0u, upper ? low : high, Distance);
    }
    return sumEachOverWarp<Count / 2, Distance / 2>(kept);
  }
}

/// Puts each warp's Count totals in shared memory, for the whole block to read.
template <int Count>
ATLAS_DEVICE float *shareWarpTotals(const Vec<float, Count> &values) {
  float *parts = reinterpret_cast<float *>(sharedMemory());
  float total = sumEachOverWarp(values);
  if (threadIdx.x % (32 / Count) == 0)
    parts[threadIdx.x / (32 / Count)] = total;
  __syncthreads();
  return parts;
}

/// One row of A. The whole block prepares it together.
template <typename Op>
class RowOfA {
  static constexpr int stride = Op::threads * Op::a.width;
  int row;
  float first, second;

  static ATLAS_DEVICE float sum(const Op &op, int m, auto... totals) {
    float own = 0;
#pragma unroll 4
    for (int k = threadIdx.x * Op::a.width; k < op.depth(); k += stride)
      own += op.term(m, k, totals...);
    return reduceRowMajor<Sum, Op::threads, 1>(own);
  }

public:
  ATLAS_DEVICE void prepare(const Operand<Op, Axis::M> &a, int m) {
    row = m;
    if constexpr (Op::reductions > 0)
      first = sum(a.op, a.clamp(m));
    if constexpr (Op::reductions > 1)
      second = sum(a.op, a.clamp(m), first);
  }

  ATLAS_DEVICE auto load(const Operand<Op, Axis::M> &a, int k) const {
    if constexpr (Op::reductions == 0)
      return a.template load<stride>(row, k);
    else if constexpr (Op::reductions == 1)
      return a.template load<stride>(row, k, first);
    else
      return a.template load<stride>(row, k, first, second);
  }
};

} // namespace atlas
