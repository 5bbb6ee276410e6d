// A norm or a softmax of a contraction's rows, in its epilogue.
//
// The tile covers all of N, so the four threads of a quad hold a whole row.
// Each reduction is a pass over a thread's registers, and two shuffles. Op has:
//
//   rowLength, reductions
//   combiner(totals...)           the combiner of the reduction after those
//   term(b, m, n, x, totals...)   what the vector x at n adds to it
//   fetchPoints(b, m, n)          the loads of storePoints, to issue early
//   storePoints(b, m, n, x, totals..., fetched)
//                                 stores the results that have elements for x
//   storeRow(b, m, n, x, totals...)
//                                 stores those that have one for the whole row
#pragma once

#include "contraction.cuh"
#include "reduce.cuh"

namespace atlas {

/// One thread's quarter of a row. Every thread of the warp must call finish().
template <typename Op, typename Values>
class RowEpilogue {
  static constexpr int width = Op::output.width;

public:
  using Vector = Values;
  static constexpr int runs = Op::rowLength / (4 * width);
  Vector values[runs];

  /// A row past the last is computed as the last, and stores nothing.
  ATLAS_DEVICE void start(const Op &op, int batch, int row) {
    b = batch;
    exists = Op::wholeM || row < op.rows();
    m = exists ? row : op.rows() - 1;
#pragma unroll
    for (int run = 0; run < runs; ++run)
      fetched[run] = op.fetchPoints(b, m, column(run));
  }

  ATLAS_DEVICE void finish(const Op &op, auto... totals) const {
    if constexpr (sizeof...(totals) < Op::reductions) {
      using Combiner = decltype(Op::combiner(totals...));
      float own = op.term(b, m, column(0), values[0], totals...);
#pragma unroll
      for (int run = 1; run < runs; ++run)
        own = Combiner::apply(
            own, op.term(b, m, column(run), values[run], totals...));
      finish(op, totals..., reduceLanes<Combiner, 1, 4>(own));
    } else if (exists) {
#pragma unroll
      for (int run = 0; run < runs; ++run)
        op.storePoints(b, m, column(run), values[run], totals..., fetched[run]);
      if (threadIdx.x % 4 == 0)
        op.storeRow(b, m, 0, values[0], totals...);
    }
  }

private:
  static ATLAS_DEVICE int column(int run) {
    return (run * 4 + threadIdx.x % 4) * width;
  }

  int b, m;
  bool exists;
  typename Op::FetchedPoints fetched[runs];
};

} // namespace atlas
