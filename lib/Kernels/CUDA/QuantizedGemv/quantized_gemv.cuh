// A few rows times weights of 4 or 8 bits, which are dequantised in registers.
//
// There is time for only about four instructions a weight. So a weight becomes
// a float by a byte permute into the mantissa of a constant, and the scale and
// the zero point are applied once to each run. The kernel is portable. Besides
// what gemv.cuh lists, Op has:
//
//   bits                     of a weight
//   run                      the weights along k that a thread takes at once
//   weights(n, k)            their address
//   scale(n, k), zero(n, k)  what a run of them is dequantised with
#pragma once

#include "gemv.cuh"

namespace atlas {

/// One thread's part of a row of B.
template <typename Op>
struct WeightRun {
  static constexpr int perWord = 32 / Op::bits, wordCount = Op::run / perWord;

  Vec<u32, wordCount> words;
  float scale, zero;

  ATLAS_DEVICE void read(const Op &op, int n, int k) {
    words = load<wordCount>(reinterpret_cast<const u32 *>(op.weights(n, k)));
    scale = op.scale(n, k);
    zero = op.zero(n, k);
  }

  /// Weight i, less its zero point, plus offset().
  ATLAS_DEVICE float operator[](int i) const {
    u32 word = words[i / perWord];
    if constexpr (Op::bits == 4) {
      u32 bytes = word >> i % 2 * 4 & 0x0f0f0f0f;
      return bitCast<float>(
          __byte_perm(bytes, bitCast<u32>(128.0f), 0x7044 | i % 8 / 2 << 8));
    } else {
      // An offset this large would cost the sums too much precision.
      return bitCast<float>(__byte_perm(word, bitCast<u32>(32768.0f),
                                        0x7404 | i % 4 << 4)) -
             32768.0f;
    }
  }
  ATLAS_DEVICE float offset() const {
    return Op::bits == 4 ? zero + 128 : zero;
  }
};

/// One thread's part of a row of A, and its sum.
template <typename Op>
struct ActivationRun {
  float values[Op::run], total;

  ATLAS_DEVICE void read(const Operand<Op, Axis::M> &a, const RowOfA<Op> &row,
                         int k) {
    constexpr int width = Op::a.width;
    total = 0;
#pragma unroll
    for (int first = 0; first < Op::run; first += width) {
      Vec<float, width> part = convert<float>(row.load(a, k + first));
#pragma unroll
      for (int i = 0; i < width; ++i)
        total += values[first + i] = part[i];
    }
  }
};

template <typename Op>
ATLAS_DEVICE void contractQuantized(const Op &op) {
  constexpr int stride = Op::threads * Op::run, count = Op::tileM * Op::tileN;
  Tile tile = TileOrder<Op>(op)[blockIdx.x];
  Operand<Op, Axis::M> a(op, tile);
  auto column = [&](int n) {
    return clampInside<Op::tileN>(tile.n + n, op.columns());
  };
  int k = threadIdx.x * Op::run;

  releaseConsumers();
  if constexpr (!Op::constantB)
    waitForProducers();
  WeightRun<Op> right[Op::tileN];
#pragma unroll
  for (int n = 0; n < Op::tileN; ++n)
    right[n].read(op, column(n), clampInside<stride, Op::run>(k, op.depth()));
  if constexpr (Op::constantB)
    waitForProducers();
  SharedEpilogue<Op, Op::tileM, Op::threads> epilogue(op, tile);
  RowOfA<Op> rows[Op::tileM];
#pragma unroll
  for (int m = 0; m < Op::tileM; ++m)
    rows[m].prepare(a, m);

  Vec<float, count> accumulators = {};
// Counted from 0, a loop of one round is seen to be none. Otherwise the
// compiler would convert every weight ahead of it, and run out of registers.
#pragma unroll 1
  for (int done = 0; done < op.depth(); done += stride, k += stride) {
    if (!isInside<stride>(k, op.depth()))
      break;
    ActivationRun<Op> left[Op::tileM];
#pragma unroll
    for (int m = 0; m < Op::tileM; ++m)
      left[m].read(a, rows[m], k);
#pragma unroll
    for (int n = 0; n < Op::tileN; ++n) {
      WeightRun<Op> weights = right[n];
      if (stride < op.depth() && k + stride < op.depth())
        right[n].read(op, column(n), k + stride);
#pragma unroll
      for (int m = 0; m < Op::tileM; ++m) {
        float sum = -weights.offset() * left[m].total;
#pragma unroll
        for (int i = 0; i < Op::run; ++i)
          sum += left[m].values[i] * weights[i];
        accumulators[m * Op::tileN + n] += sum * weights.scale;
      }
    }
  }

  epilogue.template finish<Op::tileN, Op::threads / 32>(
      shareWarpTotals(accumulators));
}

} // namespace atlas
