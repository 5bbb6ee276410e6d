// The contraction of a few rows, whose time is that of reading B once.
//
// A block takes tileN lines of B, and its threads share out k. Both operands go
// straight to registers, in vectors of one width along k. If B is constant, its
// first vectors are on their way before the kernel's producers have finished.
// The kernel is portable. Besides what contraction.cuh lists, Op has:
//
//   threads     the block's size, in whole warps
//   lineOfB(b, n)   if present, the address of a line that may be read early
//   rowSums     0, 1 or 2: the sums over a row that A is made with, as by a
//               norm. loadA then takes them too.
//   term(m, k), term(m, k, first)   what the vector at k adds to each
#pragma once

#include "contraction.cuh"
#include "reduce.cuh"

#if __CUDA_ARCH__ >= 900
#include "hopper.cuh"
#endif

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
class SkinnyRow {
  static constexpr int stride = Op::threads * Op::a.width;
  int line;
  float first, second;

  static ATLAS_DEVICE float sum(const Op &op, int m, auto... totals) {
    float own = 0;
#pragma unroll 4
    for (int k = threadIdx.x * Op::a.width; k < op.depth(); k += stride)
      own += op.term(m, k, totals...);
    return reduceAlong<Sum, Op::threads, 1>(own);
  }

public:
  ATLAS_DEVICE void prepare(const Operand<Op, Axis::M> &a, int m) {
    line = m;
    if constexpr (Op::rowSums > 0)
      first = sum(a.op, a.clamp(m));
    if constexpr (Op::rowSums > 1)
      second = sum(a.op, a.clamp(m), first);
  }

  ATLAS_DEVICE auto load(const Operand<Op, Axis::M> &a, int k) const {
    if constexpr (Op::rowSums == 0)
      return a.template load<stride>(line, k);
    else if constexpr (Op::rowSums == 1)
      return a.template load<stride>(line, k, first);
    else
      return a.template load<stride>(line, k, first, second);
  }
};

/// Waits for the kernel's producers, and loads the thread's first vector of
/// each line of B: beforehand, if it may.
template <typename Op, typename Vector>
ATLAS_DEVICE void loadFirstVectors(const Operand<Op, Axis::N> &b,
                                   Vector (&right)[Op::tileN]) {
  constexpr int stride = Op::threads * Op::b.width;
  int k = threadIdx.x * Op::b.width;
#if __CUDA_ARCH__ >= 900
  if constexpr (requires { b.op.lineOfB(0, 0); }) {
#pragma unroll
    for (int n = 0; n < Op::tileN; ++n)
      right[n] =
          isInside<stride>(k, b.op.depth())
              ? bitCast<Vector>(loadNow(b.op.lineOfB(b.batch, b.clamp(n)) + k))
              : Vector{};
    return waitForProducers();
  }
#endif
  waitForProducers();
#pragma unroll
  for (int n = 0; n < Op::tileN; ++n)
    right[n] = b.template load<stride>(n, k);
}

template <typename Op>
ATLAS_DEVICE void contractSkinny(const Op &op) {
  constexpr int width = Op::b.width, stride = Op::threads * width;
  constexpr int count = Op::tileM * Op::tileN;
  static_assert(Op::a.width == width && count <= 32);

  Tile tile = TileOrder<Op>(op)[blockIdx.x];
  Operand<Op, Axis::M> a(op, tile);
  Operand<Op, Axis::N> b(op, tile);
  int first = threadIdx.x * width;

  Vec<typename Op::Element, width> right[Op::tileN];
  releaseConsumers();
  loadFirstVectors(b, right);

  SharedEpilogue<Op, Op::tileM, Op::threads> epilogue(op, tile);
  SkinnyRow<Op> rows[Op::tileM];
#pragma unroll
  for (int m = 0; m < Op::tileM; ++m)
    rows[m].prepare(a, m);
  Vec<float, count> sums = {};
  for (int k = 0; k < op.depth(); k += stride) {
    Vec<float, width> left[Op::tileM];
#pragma unroll
    for (int m = 0; m < Op::tileM; ++m)
      left[m] = convert<float>(rows[m].load(a, k + first));
#pragma unroll
    for (int n = 0; n < Op::tileN; ++n) {
      Vec<float, width> line = convert<float>(right[n]);
      if (k + stride < op.depth())
        right[n] = b.template load<stride>(n, k + stride + first);
#pragma unroll
      for (int m = 0; m < Op::tileM; ++m)
#pragma unroll
        for (int i = 0; i < width; ++i)
          sums[m * Op::tileN + n] += left[m][i] * line[i];
    }
  }

  epilogue.template finish<Op::tileN, Op::threads / 32>(shareWarpTotals(sums));
}

} // namespace atlas
