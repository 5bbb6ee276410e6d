// The contraction of a few rows, whose time is that of reading B once.
//
// Both operands go straight to registers, in vectors of one width along k. If B
// is constant, its first vectors are on their way before the kernel's producers
// have finished. The kernel is portable. Besides what gemv.cuh lists, Op has:
//
//   rowOfB(b, n)   if present, the address of a row that may be loaded early
#pragma once

#include "gemv.cuh"

#if __CUDA_ARCH__ >= 900
#include "hopper.cuh"
#endif

namespace atlas {

/// Waits for the kernel's producers, and loads the thread's first vector of
/// each row of B: beforehand, if it may.
template <typename Op, typename Vector>
ATLAS_DEVICE void loadFirstVectors(const Operand<Op, Axis::N> &b,
                                   Vector (&right)[Op::tileN]) {
  constexpr int stride = Op::threads * Op::b.width;
  int k = threadIdx.x * Op::b.width;
#if __CUDA_ARCH__ >= 900
  if constexpr (requires { b.op.rowOfB(0, 0); }) {
#pragma unroll
    for (int n = 0; n < Op::tileN; ++n)
      right[n] =
          isInside<stride>(k, b.op.depth())
              ? bitCast<Vector>(loadNow(b.op.rowOfB(b.batch, b.clamp(n)) + k))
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
  RowOfA<Op> rows[Op::tileM];
#pragma unroll
  for (int m = 0; m < Op::tileM; ++m)
    rows[m].prepare(a, m);
  Vec<float, count> accumulators = {};
  for (int k = 0; k < op.depth(); k += stride) {
    Vec<float, width> left[Op::tileM];
#pragma unroll
    for (int m = 0; m < Op::tileM; ++m)
      left[m] = convert<float>(rows[m].load(a, k + first));
#pragma unroll
    for (int n = 0; n < Op::tileN; ++n) {
      Vec<float, width> weights = convert<float>(right[n]);
      if (k + stride < op.depth())
        right[n] = b.template load<stride>(n, k + stride + first);
#pragma unroll
      for (int m = 0; m < Op::tileM; ++m)
#pragma unroll
        for (int i = 0; i < width; ++i)
          accumulators[m * Op::tileN + n] += left[m][i] * weights[i];
    }
  }

  epilogue.template finish<Op::tileN, Op::threads / 32>(
      shareWarpTotals(accumulators));
}

} // namespace atlas
