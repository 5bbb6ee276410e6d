// Scalar types and the small vector that generated code computes with.
#pragma once

#define ATLAS_DEVICE __device__ __forceinline__

namespace atlas {

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned;
using i64 = long long;
using u64 = unsigned long long;

/// The 16-bit floats are for storage only: arithmetic is done in float.
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

template <typename A, typename B>
inline constexpr bool isSame = false;
template <typename A>
inline constexpr bool isSame<A, A> = true;

template <typename T>
inline constexpr bool is16BitFloat = isSame<T, f16> || isSame<T, bf16>;

/// N neighbouring elements in registers, moved in accesses of up to 16 bytes.
/// N is a power of two.
template <typename T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vec {
  T lanes[N];

  ATLAS_DEVICE T &operator[](int i) { return lanes[i]; }
  ATLAS_DEVICE const T &operator[](int i) const { return lanes[i]; }
};

template <typename To, typename From>
ATLAS_DEVICE To bitCast(const From &from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

template <typename T>
__host__ __device__ constexpr T ceilDiv(T a, T b) {
  return (a + b - 1) / b;
}

} // namespace atlas
