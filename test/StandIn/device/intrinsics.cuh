// Replaces the compiler's header of the same name, which holds the only
// assembly in a portable kernel. That header documents these functions. They
// run for every element, so interpreting their PTX would be too slow.
#pragma once

#include "types.cuh"

namespace atlas {

inline float widen(f16 x) { return bitCast<_Float16>(x); }

inline f16 roundToF16(float x) {
  return bitCast<f16>(static_cast<_Float16>(x));
}

inline bf16 roundToBF16(float x) {
  u32 bits = bitCast<u32>(x);
  return {x != x ? u16(0x7fff) : u16((bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}

template <typename T>
u32 roundPair(float low, float high) {
  if constexpr (isSame<T, f16>)
    return roundToF16(low).bits | u32(roundToF16(high).bits) << 16;
  else
    return roundToBF16(low).bits | u32(roundToBF16(high).bits) << 16;
}

/// What an instruction's `.ftz` does to its operand and its result.
inline float flushSubnormal(float x) {
  return fabsf(x) < __FLT_MIN__ ? copysignf(0, x) : x;
}

inline float approxExp2(float x) { return flushSubnormal(exp2f(x)); }
inline float approxReciprocal(float x) {
  return flushSubnormal(1 / flushSubnormal(x));
}
inline float approxTanh(float x) { return tanhf(x); }
inline float approxSin(float x) { return sinf(x); }
inline float approxCos(float x) { return cosf(x); }

inline float maxOrNaN(float a, float b) { return a > b || a != a ? a : b; }
inline float minOrNaN(float a, float b) { return a < b || a != a ? a : b; }

inline u8 *sharedMemory() { return standin::machine->dynamicShared; }

inline void prefetchToL2(const void *) {}
inline void prefetchConstant(const void *, u32) {}

// Kernels never overlap here.
inline void waitForProducers() {}
inline void releaseConsumers() {}

} // namespace atlas
