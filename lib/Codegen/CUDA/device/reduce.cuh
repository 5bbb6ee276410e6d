// All-reduces over the threads that share a row. Every thread of the block
// calls them, and all those of a row get the same result, combined in a fixed
// order.
#pragma once

#include "math.cuh"

namespace atlas {

#define ATLAS_COMBINER(Name, onReals, onIntegers)                              \
  struct Name {                                                                \
    template <typename T>                                                      \
    static ATLAS_DEVICE T apply(T a, T b) {                                    \
      using Lane = decltype(laneOf(a, 0));                                     \
      if constexpr (isSame<Lane, float> || isSame<Lane, double>)               \
        return onReals;                                                        \
      else                                                                     \
        return onIntegers;                                                     \
    }                                                                          \
  };

ATLAS_COMBINER(Sum, a + b, wrappingAdd(a, b))
ATLAS_COMBINER(Product, (a * b), wrappingMul(a, b))
ATLAS_COMBINER(Maximum, maximum(a, b), maximum(a, b))
ATLAS_COMBINER(Minimum, minimum(a, b), minimum(a, b))
ATLAS_COMBINER(MaximumUnsigned, maximum(a, b), maximumUnsigned(a, b))
ATLAS_COMBINER(MinimumUnsigned, minimum(a, b), minimumUnsigned(a, b))

/// The value of the thread whose lane differs from this one's by `mask`.
template <Scalar T>
ATLAS_DEVICE T shuffleXor(T value, int mask) {
  if constexpr (sizeof(T) < 4)
    return static_cast<T>(__shfl_xor_sync(~0U, static_cast<int>(value), mask));
  else
    return __shfl_xor_sync(~0U, value, mask);
}
ATLAS_LIFT(shuffleXor)

/// Reduces over the lanes of a warp that differ only in the bits [First,
/// Limit).
template <typename Combiner, int First, int Limit, typename T>
ATLAS_DEVICE T reduceLanes(T value) {
#pragma unroll
  for (int mask = First; mask < Limit; mask *= 2)
    value = Combiner::apply(value, shuffleXor(value, mask));
  return value;
}

/// Reduces each of Rows rows over Warps warps, through shared memory. The
/// `writer` of a row in a warp holds that warp's value.
template <typename Combiner, int Warps, int Rows, typename T>
ATLAS_DEVICE T reduceWarps(T value, int warp, int row, bool writer) {
  __shared__ T partials[Warps][Rows];
  __syncthreads(); // An earlier reduction may still be reading.
  if (writer)
    partials[warp][row] = value;
  __syncthreads();
  // Long vectors would keep shared memory busy if every thread read them all.
  constexpr bool sharesTotal = Warps > 2 && sizeof(T) >= 16;
  if (!sharesTotal || (writer && warp == 0)) {
    value = partials[0][row];
#pragma unroll
    for (int other = 1; other < Warps; ++other)
      value = Combiner::apply(value, partials[other][row]);
    if constexpr (!sharesTotal)
      return value;
    partials[0][row] = value;
  }
  __syncthreads();
  return partials[0][row];
}

/// For rows that have neighbouring threads: part of a warp, or whole warps.
template <typename Combiner, int ThreadsPerRow, int Rows, typename T>
ATLAS_DEVICE T reduceRowMajor(T value) {
  value = reduceLanes<Combiner, 1, (ThreadsPerRow < 32 ? ThreadsPerRow : 32)>(
      value);
  if constexpr (ThreadsPerRow > 32)
    value = reduceWarps<Combiner, ThreadsPerRow / 32, Rows>(
        value, threadIdx.x % ThreadsPerRow / 32, threadIdx.x / ThreadsPerRow,
        threadIdx.x % 32 == 0);
  return value;
}

/// For rows that have interleaved threads: thread t is in row t % Rows.
template <typename Combiner, int ThreadsPerRow, int Rows, typename T>
ATLAS_DEVICE T reduceColumnMajor(T value) {
  constexpr int span = Rows > 32 ? Rows : 32;
  value = reduceLanes<Combiner, Rows, 32>(value);
  return reduceWarps<Combiner, ThreadsPerRow * Rows / span, Rows>(
      value, threadIdx.x / span, threadIdx.x % Rows, threadIdx.x % span < Rows);
}

} // namespace atlas
