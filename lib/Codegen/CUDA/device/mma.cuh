// Warp-level tensor-core instructions, and the copies that feed them.
//
// With g = lane / 4 and t = lane % 4, a lane's share of `mma` is
//
//   a[0] = A[g][t]   a[1] = A[g + 8][t]   a[2] = A[g][t + 4]   a[3] = both
//   b[0] = B[t][g]   b[1] = B[t + 4][g]
//   d[0], d[1] = D[g][2t], D[g][2t + 1]   d[2], d[3] = the same of row g + 8
//
// where K is counted in 32-bit words: one TF32 value, two narrow ones or four
// of i8.
#pragma once

#include "memory.cuh"

namespace atlas {

/// The 32-bit form of a pointer into shared memory, which PTX takes.
ATLAS_DEVICE u32 sharedAddress(const void *pointer) {
  return static_cast<u32>(__cvta_generic_to_shared(pointer));
}

/// Where the byte at `offset` of a tile with rows of RowBytes (32, 64 or 128)
/// is kept, so that eight rows' 16-byte chunks fall in different banks. This is
/// TMA's swizzle if the tile is aligned to eight rows.
template <int RowBytes>
ATLAS_DEVICE u32 swizzle(u32 offset) {
  return offset ^ (offset >> 3 & (RowBytes - 16));
}

/// Starts copying Bytes (4, 8 or 16) to shared memory, or zeros if `valid` is
/// false, when `source` is not read. Needs sm_80.
template <int Bytes>
ATLAS_DEVICE void copyAsync(u32 destination, const void *source,
                            bool valid = true) {
  if constexpr (Bytes == 16)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(destination), "l"(source), "r"(valid ? 16 : 0)
                 : "memory");
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
                 :
                 : "r"(destination), "l"(source), "n"(Bytes),
                   "r"(valid ? Bytes : 0)
                 : "memory");
}

/// Closes a group of this thread's copyAsync calls.
ATLAS_DEVICE void commitCopies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// Waits until at most Pending of this thread's groups are unfinished.
template <int Pending>
ATLAS_DEVICE void waitForCopies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

/// Loads four 8x8 matrices of 16-bit elements. Lane i gives the address of row
/// i % 8 of matrix i / 8, and gets word t of row g of each (or of its
/// transpose).
template <bool Transpose = false>
ATLAS_DEVICE Vec<u32, 4> loadMatrices(u32 row) {
  Vec<u32, 4> r;
  if constexpr (Transpose)
    asm volatile(
        "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
        : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
        : "r"(row)
        : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(row)
                 : "memory");
  return r;
}

/// Rounds a float's bits to the nearest TF32; the tensor cores would truncate.
ATLAS_DEVICE u32 roundToTF32(u32 bits) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(bitCast<float>(bits)));
  return bits;
}

#define ATLAS_MMA(SHAPE, TYPE)                                                 \
  asm("mma.sync.aligned." SHAPE ".row.col.f32." TYPE "." TYPE ".f32 "          \
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"                  \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                         \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

/// D (16x8) += A (16 rows of 32 bytes) * B, in four floats at `d`. T is f16,
/// bf16, or float for TF32; sm_75 has f16 alone.
template <typename T>
ATLAS_DEVICE void mma(float *d, const Vec<u32, 4> &a, u32 b0, u32 b1) {
#if __CUDA_ARCH__ >= 800
  if constexpr (isSame<T, f16>)
    ATLAS_MMA("m16n8k16", "f16");
  else if constexpr (isSame<T, bf16>)
    ATLAS_MMA("m16n8k16", "bf16");
  else
    ATLAS_MMA("m16n8k8", "tf32");
#else
  static_assert(isSame<T, f16>);
#pragma unroll
  for (int half = 0; half < 2; ++half)
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
        "{%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half ? b1 : b0));
#endif
}

#undef ATLAS_MMA

/// The same for i8, whose sums wrap in i32. Needs sm_80.
template <typename T>
ATLAS_DEVICE void mma(i32 *d, const Vec<u32, 4> &a, u32 b0, u32 b1) {
  static_assert(isSame<T, i8>);
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

} // namespace atlas
