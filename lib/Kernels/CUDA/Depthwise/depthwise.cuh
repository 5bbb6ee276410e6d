// The depthwise convolution, in which each output channel reads one input
// channel.
//
// A thread computes a vector of channels at several neighbouring pixels of a
// row, so that each pixel it loads serves all the windows that cover it. A row
// is a position along all the result's axes before the last spatial one, and a
// filter row is the same in the filter. The kernel is portable. Op has
// Total, `output`, fetch, finish and columns() as in contraction.cuh, and:
//
//   pixelsPerThread
//   taps, stride, dilation        the window along a row
//   filterRows, unrolledRows      their number, and how many load together
//   outputRows(), width()         the result's rows, and the pixels in each
//   planar, rowsPerImage()        whether the input is stored channels first.
//                                 Neighbouring threads then share a channel
//   has(row, filterRow, x)        false in the padding, where x starts
//   pixel(row, filterRow, x, n)   a vector of the input
//   weight(filterRow, tap, n)     a vector of the filter
#pragma once

#include "contraction.cuh"

namespace atlas {

template <typename Op>
ATLAS_DEVICE void convolveDepthwise(const Op &op) {
  constexpr int lanes = Op::output.width;
  constexpr int span = (Op::pixelsPerThread - 1) * Op::stride +
                       (Op::taps - 1) * Op::dilation + 1;
  using Total = typename Op::Total;
  using Stored = Vec<typename Op::Element, lanes>;

  u32 vectors = op.columns() / lanes,
      threadsAlongRow = ceilDiv<u32>(op.width(), Op::pixelsPerThread);
  u32 thread = globalThread<u32>();
  int n = thread % vectors * lanes,
      first = thread / vectors % threadsAlongRow * Op::pixelsPerThread;
  int row = thread / vectors / threadsAlongRow;
  if constexpr (Op::planar) {
    u32 line = thread / threadsAlongRow, plane = line / op.rowsPerImage();
    first = thread % threadsAlongRow * Op::pixelsPerThread;
    n = plane % vectors * lanes;
    row = plane / vectors * op.rowsPerImage() + line % op.rowsPerImage();
  }
  waitForProducers();
  releaseConsumers();
  if (row >= op.outputRows())
    return;

  Vec<Total, lanes> accumulators[Op::pixelsPerThread] = {};
#pragma unroll(Op::unrolledRows)
  for (int filterRow = 0; filterRow < Op::filterRows; ++filterRow) {
    Stored pixels[span];
#pragma unroll
    for (int i = 0; i < span; ++i) {
      int x = first * Op::stride + i;
      pixels[i] = op.has(row, filterRow, x)
                      ? toVec(op.pixel(row, filterRow, x, n))
                      : Stored{};
    }
#pragma unroll
    for (int tap = 0; tap < Op::taps; ++tap) {
      auto weights = convert<Total>(toVec(op.weight(filterRow, tap, n)));
#pragma unroll
      for (int i = 0; i < Op::pixelsPerThread; ++i)
        accumulators[i] =
            accumulators[i] +
            weights *
                convert<Total>(pixels[i * Op::stride + tap * Op::dilation]);
    }
  }

  typename Op::Fetched fetched[Op::pixelsPerThread];
  int m = row * op.width();
#pragma unroll
  for (int i = 0; i < Op::pixelsPerThread; ++i)
    fetched[i] = op.fetch(
        0, m + clampInside<Op::pixelsPerThread>(first + i, op.width()), n);
#pragma unroll
  for (int i = 0; i < Op::pixelsPerThread; ++i)
    if (isInside<Op::pixelsPerThread>(first + i, op.width()))
      op.finish(0, m + first + i, n, fromVec(accumulators[i]), fetched[i]);
}

} // namespace atlas
