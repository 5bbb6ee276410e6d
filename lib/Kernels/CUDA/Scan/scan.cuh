// Running totals. A line's threads take a chunk of it at a time, each a run of
// Items elements, and carry the total on to the next chunk. Op has:
//
//   lines(), length()
//   identity()
//   read(line, position)           Vector elements
//   write(line, position, totals)  likewise
#pragma once

#include "prefix.cuh"

namespace atlas {

template <typename Combiner, int ThreadsPerLine, int Lines, bool Interleaved,
          int Items, int Vector, typename Op>
ATLAS_DEVICE void scanLines(const Op &op) {
  using Index = typename Op::Index;
  using Threads = LineThreads<ThreadsPerLine, Lines, Interleaved>;
  using T = decltype(op.identity());
  constexpr int accesses = Items / Vector;
  releaseConsumers();
  waitForProducers();

  Index line = blockIndex<Index>() * Lines + Threads::line();
  Index length = line < op.lines() ? op.length() : 0;
  T carried = op.identity();
  for (Index chunk = 0; chunk < op.length(); chunk += ThreadsPerLine * Items) {
    Index first = chunk + Threads::rank() * Items;
    Vec<T, Vector> run[accesses];
#pragma unroll
    for (int i = 0; i < accesses; ++i)
      run[i] = first + i * Vector < length
                   ? toVec(op.read(line, first + i * Vector))
                   : splat<Vector>(op.identity());

    T total = run[0][0];
#pragma unroll
    for (int i = 1; i < Items; ++i) {
      T &element = run[i / Vector][i % Vector];
      element = total = Combiner::apply(total, element);
    }
    Prefix<T> prefix = Threads::template scan<Combiner>(total, op.identity());
    auto before = splat<Vector>(Combiner::apply(carried, prefix.before));
    carried = Combiner::apply(carried, prefix.total);

#pragma unroll
    for (int i = 0; i < accesses; ++i)
      if (first + i * Vector < length)
        op.write(line, first + i * Vector,
                 fromVec(Combiner::apply(before, run[i])));
  }
}

} // namespace atlas
