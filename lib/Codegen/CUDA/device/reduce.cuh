// Reductions over a team of threads. Every thread of the block calls them, and
// every member gets the same result, combined in a fixed order.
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
ATLAS_DEVICE T exchange(T value, int mask) {
  if constexpr (sizeof(T) < 4)
    return static_cast<T>(__shfl_xor_sync(~0U, static_cast<int>(value), mask));
  else
    return __shfl_xor_sync(~0U, value, mask);
}
ATLAS_LIFT(exchange)

/// Reduces over the lanes of a warp that differ only in the bits [First,
/// Limit).
template <typename Combiner, int First, int Limit, typename T>
ATLAS_DEVICE T reduceLanes(T value) {
#pragma unroll
  for (int mask = First; mask < Limit; mask *= 2)
    value = Combiner::apply(value, exchange(value, mask));
  return value;
}

/// Reduces one of Columns sets of Parts values, through shared memory. The
/// `writer` of a part holds its value.
template <typename Combiner, int Parts, int Columns, typename T>
ATLAS_DEVICE T reduceParts(T value, int part, int column, bool writer) {
  __shared__ T parts[Parts][Columns];
  __syncthreads(); // An earlier reduction may still be reading.
  if (writer)
    parts[part][column] = value;
  __syncthreads();
  value = parts[0][column];
#pragma unroll
  for (int other = 1; other < Parts; ++other)
    value = Combiner::apply(value, parts[other][column]);
  return value;
}

/// For teams of neighbouring threads: part of a warp, or whole warps.
template <typename Combiner, int Team, int Teams, typename T>
ATLAS_DEVICE T reduceAlong(T value) {
  value = reduceLanes<Combiner, 1, (Team < 32 ? Team : 32)>(value);
  if constexpr (Team > 32)
    value = reduceParts<Combiner, Team / 32, Teams>(
        value, threadIdx.x % Team / 32, threadIdx.x / Team,
        threadIdx.x % 32 == 0);
  return value;
}

/// For interleaved teams: thread t is in team t % Teams.
template <typename Combiner, int Team, int Teams, typename T>
ATLAS_DEVICE T reduceAcross(T value) {
  constexpr int span = Teams > 32 ? Teams : 32;
  value = reduceLanes<Combiner, Teams, 32>(value);
  return reduceParts<Combiner, Team * Teams / span, Teams>(
      value, threadIdx.x / span, threadIdx.x % Teams,
      threadIdx.x % span < Teams);
}

} // namespace atlas
