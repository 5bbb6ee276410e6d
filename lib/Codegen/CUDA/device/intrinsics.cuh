// The PTX that every target may use. Portable kernels hold no other assembly.
#pragma once

#include "types.cuh"

namespace atlas {

ATLAS_DEVICE float widen(f16 x) {
  float y;
  asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits));
  return y;
}

ATLAS_DEVICE f16 roundToF16(float x) {
  f16 y;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y.bits) : "f"(x));
  return y;
}

ATLAS_DEVICE bf16 roundToBF16(float x) {
#if __CUDA_ARCH__ >= 800
  bf16 y;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(y.bits) : "f"(x));
  return y;
#else
  u32 bits = bitCast<u32>(x);
  return {x != x ? u16(0x7fff) : u16((bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
#endif
}

/// Rounds two floats to the 16-bit float type T; `low` lands in the low half.
template <typename T>
ATLAS_DEVICE u32 roundPair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  u32 pair;
  if constexpr (isSame<T, f16>)
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  else
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  if constexpr (isSame<T, f16>)
    return roundToF16(low).bits | u32(roundToF16(high).bits) << 16;
  else
    return roundToBF16(low).bits | u32(roundToBF16(high).bits) << 16;
#endif
}

/// The special-function unit's approximations.
ATLAS_DEVICE float approxExp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

ATLAS_DEVICE float approxReciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// Good to about 2^-11, relatively.
ATLAS_DEVICE float approxTanh(float x) {
#if __CUDA_ARCH__ >= 750
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return tanhf(x);
#endif
}

/// Good to about 2^-21, absolutely, for x in [-pi, pi].
ATLAS_DEVICE float approxSin(float x) { return __sinf(x); }
ATLAS_DEVICE float approxCos(float x) { return __cosf(x); }

/// The larger or smaller value, or NaN if either is NaN.
ATLAS_DEVICE float maxOrNaN(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a > b || a != a ? a : b;
#endif
}

ATLAS_DEVICE float minOrNaN(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a < b || a != a ? a : b;
#endif
}

/// The block's dynamic shared memory.
ATLAS_DEVICE u8 *sharedMemory() {
  extern __shared__ __align__(1024) u8 dynamicShared[];
  return dynamicShared;
}

ATLAS_DEVICE void prefetchToL2(const void *address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

#if __CUDA_ARCH__ >= 900
/// Has one thread of the grid bring a constant into L2. A bias or a scale is
/// read late, when a trip to memory would hold everything up.
ATLAS_DEVICE void prefetchConstant(const void *address, u32 bytes) {
  if (blockIdx.x + blockIdx.y + blockIdx.z + threadIdx.x == 0)
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address),
                 "r"(bytes));
}
#endif

/// Blocks until the kernels that this one depends on have finished. Every
/// kernel calls it; before it, a kernel writes no global memory and reads only
/// weights. Read other buffers with plain loads, never through `__restrict__`
/// or `ld.global.nc`, which the compiler may move above the wait.
ATLAS_DEVICE void waitForProducers() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Lets the kernels that depend on this one start, and run up to their wait.
/// Before this kernel's own wait, it lets several start, so that they load
/// their weights sooner. But waiting blocks take room, and the later kernels'
/// blocks then crowd onto the SMs that are left. So recurrences and depthwise
/// convolutions, which lose most by that, call it after their wait.
ATLAS_DEVICE void releaseConsumers() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

} // namespace atlas
