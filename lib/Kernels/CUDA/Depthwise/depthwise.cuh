// The convolution in which each output channel reads one input channel.
//
// A thread computes a vector of channels at a run of neighbouring pixels, so
// that each pixel it loads serves every window of the run that covers it. A
// line is a position along all the result's axes before the last spatial one,
// and a tap row the same in the filter. The kernel is portable. Op has
// `output`, fetch, finish and columns() as in contraction.cuh, and:
//
//   run                       the pixels of a thread
//   taps, stride, dilation    the window along a line
//   tapRows, unrolled         their number, and how many are loaded together
//   lines(), width()          the result's lines, and the pixels in each
//   has(line, row, x)         false in the padding, where x starts
//   pixel(line, row, x, n)    a vector of the input
//   weight(row, tap, n)       a vector of the filter
#pragma once

#include "contraction.cuh"

namespace atlas {

template <typename Op>
ATLAS_DEVICE void convolveDepthwise(const Op &op) {
  constexpr int lanes = Op::output.width;
  constexpr int span =
      (Op::run - 1) * Op::stride + (Op::taps - 1) * Op::dilation + 1;
  using Stored = Vec<typename Op::Element, lanes>;

  u32 vectors = op.columns() / lanes, runs = ceilDiv<u32>(op.width(), Op::run);
  u32 thread = globalThread<u32>();
  int n = thread % vectors * lanes, first = thread / vectors % runs * Op::run;
  int line = thread / vectors / runs;
  releaseConsumers();
  waitForProducers();
  if (line >= op.lines())
    return;

  Vec<float, lanes> sums[Op::run] = {};
#pragma unroll(Op::unrolled)
  for (int row = 0; row < Op::tapRows; ++row) {
    Stored pixels[span];
#pragma unroll
    for (int i = 0; i < span; ++i) {
      int x = first * Op::stride + i;
      pixels[i] =
          op.has(line, row, x) ? toVec(op.pixel(line, row, x, n)) : Stored{};
    }
#pragma unroll
    for (int tap = 0; tap < Op::taps; ++tap) {
      auto weights = convert<float>(toVec(op.weight(row, tap, n)));
#pragma unroll
      for (int i = 0; i < Op::run; ++i)
        sums[i] = sums[i] +
                  weights * convert<float>(
                                pixels[i * Op::stride + tap * Op::dilation]);
    }
  }

  typename Op::Fetched fetched[Op::run];
  int m = line * op.width();
#pragma unroll
  for (int i = 0; i < Op::run; ++i)
    fetched[i] =
        op.fetch(0, m + clampInside<Op::run>(first + i, op.width()), n);
#pragma unroll
  for (int i = 0; i < Op::run; ++i)
    if (isInside<Op::run>(first + i, op.width()))
      op.finish(0, m + first + i, n, fromVec(sums[i]), fetched[i]);
}

} // namespace atlas
