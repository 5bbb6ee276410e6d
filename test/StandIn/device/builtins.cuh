// What NVRTC gives a kernel without an #include, for a host compiler.
// No system header is read, so that a kernel compiles in a blink.
#pragma once

#include "KernelAbi.h"

#define __device__
#define __host__
#define __global__
#define __grid_constant__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __constant__ static
// Blocks run one at a time, so one copy serves them all.
#define __shared__ __attribute__((section(STANDIN_SHARED_SECTION))) static

#define threadIdx (standin::machine->threadIndex)
#define blockIdx (standin::machine->blockIndex)
#define blockDim (standin::machine->blockSize)
#define gridDim (standin::machine->gridSize)

#define assert(condition)                                                      \
  ((condition) ? void()                                                        \
               : standin::machine->abandon(#condition, __FILE__, __LINE__))
#define memcpy __builtin_memcpy
#define memset __builtin_memset

using size_t = decltype(sizeof 0);
constexpr int warpSize = standin::warpThreads;
extern "C" int printf(const char *, ...);

namespace standin {

static const Machine *machine;

inline unsigned lane() { return threadIdx.x % warpSize; }

template <typename T>
T shuffle(unsigned mask, T value, unsigned source) {
  static_assert(sizeof(T) <= sizeof(Exchange::value));
  Exchange offer = {};
  memcpy(&offer.value, &value, sizeof value);
  Exchange answer = machine->meetWarp(mask, source, offer);
  memcpy(&value, &answer.value, sizeof value);
  return value;
}

/// The sanitizer overlooks the alignment of a structure that is copied, as a
/// vector is, but checks that of a reference.
template <typename Pointer>
Pointer alignedCast(auto address) {
  auto &checked = *reinterpret_cast<Pointer>(address);
  return &checked;
}

template <typename T>
struct Identity {
  using Type = T;
};

template <typename T>
T readParameter(const void *address) {
  T value;
  memcpy(&value, address, sizeof value);
  return value;
}

/// Calls `kernel` with `values`, then with what is left of `parameters`.
template <typename Next = void, typename... Rest>
void unpack(auto kernel, void *const *parameters, auto... values) {
  if constexpr (__is_same(Next, void))
    kernel(values...);
  else
    unpack<Rest...>(kernel, parameters + 1, values...,
                    readParameter<Next>(*parameters));
}

template <auto Kernel, typename... Parameters>
KernelInfo describe(const char *name, void (*)(Parameters...)) {
  static const unsigned bytes[] = {sizeof(Parameters)..., 0};
  return {name, sizeof...(Parameters), bytes,
          [](const Machine *current, void *const *parameters) {
            machine = current;
            unpack<Parameters...>(Kernel, parameters);
          }};
}

} // namespace standin

#define STANDIN_EXPORT(kernel)                                                 \
  extern "C" __attribute__((visibility("default")))                            \
  const standin::KernelInfo standinKernel =                                    \
      standin::describe<kernel>(#kernel, kernel);

// Synchronisation. Only one thread runs at a time, so fences have no work.

inline void __syncthreads() { standin::machine->meetBlock(false); }
inline int __syncthreads_count(int vote) {
  return standin::machine->meetBlock(vote);
}
inline int __syncthreads_or(int vote) { return __syncthreads_count(vote) != 0; }
inline int __syncthreads_and(int vote) { return !__syncthreads_or(!vote); }
inline void __threadfence() {}
inline void __threadfence_block() {}
inline void __trap() { standin::machine->abandon(nullptr, nullptr, 0); }
inline void __assertfail(const char *message, const char *file, unsigned line,
                         const char *function, size_t characterBytes) {
  standin::machine->abandon(message, file, line);
}

inline unsigned __ballot_sync(unsigned mask, int vote) {
  return standin::machine->meetWarp(mask, standin::lane(), {0, vote != 0})
      .votes;
}
inline int __any_sync(unsigned mask, int vote) {
  return __ballot_sync(mask, vote) != 0;
}
inline int __all_sync(unsigned mask, int vote) {
  return !__any_sync(mask, !vote);
}
inline void __syncwarp(unsigned mask = ~0u) { __ballot_sync(mask, 0); }

template <typename T>
T __shfl_sync(unsigned mask, T value, int source, unsigned width = warpSize) {
  unsigned first = standin::lane() & ~(width - 1);
  return standin::shuffle(mask, value, first + (source & (width - 1)));
}

template <typename T>
T __shfl_up_sync(unsigned mask, T value, unsigned delta,
                 unsigned width = warpSize) {
  unsigned lane = standin::lane();
  return standin::shuffle(mask, value,
                          lane % width >= delta ? lane - delta : lane);
}

template <typename T>
T __shfl_down_sync(unsigned mask, T value, unsigned delta,
                   unsigned width = warpSize) {
  unsigned lane = standin::lane();
  return standin::shuffle(mask, value,
                          lane % width + delta < width ? lane + delta : lane);
}

/// A lane may read from an earlier segment, but not from a later one.
template <typename T>
T __shfl_xor_sync(unsigned mask, T value, unsigned flip,
                  unsigned width = warpSize) {
  unsigned lane = standin::lane();
  unsigned source = lane ^ flip;
  return standin::shuffle(mask, value,
                          source / width <= lane / width ? source : lane);
}

// Memory.

#define STANDIN_ATOMIC(name, update)                                           \
  template <typename T>                                                        \
  T name(T *address, typename standin::Identity<T>::Type operand) {            \
    T old = *address;                                                          \
    *address = update;                                                         \
    return old;                                                                \
  }
STANDIN_ATOMIC(atomicAdd, old + operand)
STANDIN_ATOMIC(atomicExch, operand)
STANDIN_ATOMIC(atomicInc, old >= operand ? 0 : old + 1)
STANDIN_ATOMIC(atomicMax, old > operand ? old : operand)
STANDIN_ATOMIC(atomicMin, old < operand ? old : operand)

template <typename T>
T atomicCAS(T *address, T expected, T desired) {
  return *address == expected ? atomicExch(address, desired) : *address;
}

template <typename T>
T __ldg(const T *address) {
  return *address;
}

template <typename T>
T __ldcg(const T *address) {
  return *address;
}

template <typename T>
void __stcg(T *address, T value) {
  *address = value;
}

#define STANDIN_VECTORS(name, T)                                               \
  struct alignas(8) name##2 { T x, y; };                                       \
  struct alignas(16) name##4 { T x, y, z, w; };                                \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                   \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
STANDIN_VECTORS(float, float)
STANDIN_VECTORS(int, int)
STANDIN_VECTORS(uint, unsigned)

inline size_t __cvta_generic_to_shared(const void *pointer) {
  return standin::machine->sharedAddress(pointer);
}

#include "builtin_math.cuh"
#include "inline_asm.cuh"
