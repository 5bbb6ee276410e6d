// Exclusive scans over the threads that share a line. Every thread of the block
// calls them, and the values are combined in a fixed order.
#pragma once

#include "reduce.cuh"

namespace atlas {

template <typename T>
struct Prefix {
  /// Of the threads before this one, and of them all.
  T before, total;
};

/// A block's threads, as Lines lines of ThreadsPerLine. A line has neighbouring
/// threads or, if the lines are Interleaved, every Lines'th. That is at
/// most 32.
template <int ThreadsPerLine, int Lines, bool Interleaved>
struct LineThreads {
  static constexpr int firstLaneBit = Interleaved ? Lines : 1;
  static constexpr int laneLimit =
      Interleaved || ThreadsPerLine > 32 ? 32 : ThreadsPerLine;
  /// The warps that a line is spread over.
  static constexpr int warps = ThreadsPerLine * firstLaneBit / laneLimit;

  static ATLAS_DEVICE int line() {
    return Interleaved ? threadIdx.x % Lines : threadIdx.x / ThreadsPerLine;
  }
  static ATLAS_DEVICE int rank() {
    return Interleaved ? threadIdx.x / Lines : threadIdx.x % ThreadsPerLine;
  }

  template <typename Combiner, typename T>
  static ATLAS_DEVICE Prefix<T> scan(T value, T identity) {
    Prefix<T> inWarp{identity, value};
#pragma unroll
    for (int bit = firstLaneBit; bit < laneLimit; bit *= 2) {
      T other = shuffleXor(inWarp.total, bit);
      if (threadIdx.x & bit)
        inWarp.before = Combiner::apply(other, inWarp.before);
      inWarp.total = Combiner::apply(inWarp.total, other);
    }
    if constexpr (warps == 1)
      return inWarp;
    else
      return acrossWarps<Combiner>(inWarp, identity);
  }

private:
  template <typename Combiner, typename T>
  static ATLAS_DEVICE Prefix<T> acrossWarps(Prefix<T> inWarp, T identity) {
    constexpr int ranksInWarp = ThreadsPerLine / warps;
    __shared__ T totals[warps][Lines];
    int warp = rank() / ranksInWarp;
    __syncthreads(); // An earlier scan may still be reading.
    if (rank() % ranksInWarp == 0)
      totals[warp][line()] = inWarp.total;
    __syncthreads();
    Prefix<T> result{identity, identity};
#pragma unroll
    for (int other = 0; other < warps; ++other) {
      if (other == warp)
        result.before = Combiner::apply(result.total, inWarp.before);
      result.total = Combiner::apply(result.total, totals[other][line()]);
    }
    return result;
  }
};

} // namespace atlas
