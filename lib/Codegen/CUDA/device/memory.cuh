// Vector loads, stores and conversions.
#pragma once

#include "intrinsics.cuh"

namespace atlas {

/// A type of the given size that moves in whole registers.
template <int Bytes>
struct Word {
  using Type = Vec<u32, Bytes / 4>;
};
template <>
struct Word<2> {
  using Type = u16;
};
template <>
struct Word<1> {
  using Type = u8;
};

/// Reads N elements from an address that is aligned like Vec<T, N>.
template <int N, typename T>
ATLAS_DEVICE Vec<T, N> load(const T *address) {
  using Raw = typename Word<sizeof(T) * N>::Type;
  Raw raw = *reinterpret_cast<const Raw *>(address);
  return bitCast<Vec<T, N>>(raw);
}

template <int N, typename T>
ATLAS_DEVICE void store(T *address, const Vec<T, N> &value) {
  using Raw = typename Word<sizeof(T) * N>::Type;
  *reinterpret_cast<Raw *>(address) = bitCast<Raw>(value);
}

template <int N, typename T>
ATLAS_DEVICE Vec<T, N> splat(T value) {
  Vec<T, N> result;
#pragma unroll
  for (int i = 0; i < N; ++i)
    result[i] = value;
  return result;
}

/// A static_cast that knows the 16-bit floats.
template <typename To, typename From>
ATLAS_DEVICE To convert(From x) {
  if constexpr (isSame<To, From>)
    return x;
  else if constexpr (isSame<From, f16>)
    return convert<To>(widen(x));
  else if constexpr (isSame<From, bf16>)
    return convert<To>(bitCast<float>(u32(x.bits) << 16));
  else if constexpr (isSame<To, f16>)
    return roundToF16(static_cast<float>(x));
  else if constexpr (isSame<To, bf16>)
    return roundToBF16(static_cast<float>(x));
  else
    return static_cast<To>(x);
}

template <typename To, typename From, int N>
ATLAS_DEVICE Vec<To, N> convert(Vec<From, N> x) {
  if constexpr (is16BitFloat<To> && isSame<From, float> && N > 1) {
    Vec<u32, N / 2> pairs;
#pragma unroll
    for (int i = 0; i < N / 2; ++i)
      pairs[i] = roundPair<To>(x[2 * i], x[2 * i + 1]);
    return bitCast<Vec<To, N>>(pairs);
  } else {
    Vec<To, N> result;
#pragma unroll
    for (int i = 0; i < N; ++i)
      result[i] = convert<To>(x[i]);
    return result;
  }
}

} // namespace atlas
