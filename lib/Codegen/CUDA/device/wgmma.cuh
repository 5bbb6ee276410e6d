// The warp-group tensor-core instruction of sm_90a.
//
// Four warps compute D (64 x N) = A (64 rows of 32 bytes) * B [+ D] together,
// asynchronously. N is a multiple of 8 up to 256, deduced from the accumulator,
// a float[N / 2]. Warp w has rows 16w to 16w + 15, and d[4j] to d[4j + 3] are
// columns 8j to 8j + 7 as `mma` lays them out. A in registers is mma's too.
//
// A kernel defines the N that it uses, since all 32 would double the time that
// NVRTC takes to parse it:
//
//   ATLAS_DEFINE_WGMMA(128)
//   ...
//   beginWgmma();
//   wgmma<f16>(d, describeKMajor<128>(a), describeKMajor<128>(b), true);
//   commitWgmma();
//   waitForWgmma<0>();
//   pinRegisters(d);
#pragma once

#include "hopper.cuh"

namespace atlas {

/// Which index of an operand is contiguous in shared memory. TF32 operands must
/// be K-major.
enum class Major { K, MN };

/// Where an operand lies in shared memory.
struct MatrixDescriptor {
  u32 low, high;

  /// The operand that starts `bytes` further on. The next step along K is 32
  /// bytes away in a K-major tile, and 16 rows away in an MN-major one.
  ATLAS_DEVICE MatrixDescriptor operator+(u32 bytes) const {
    return {low + (bytes >> 4), high};
  }

  ATLAS_DEVICE u64 bits() const { return u64(high) << 32 | low; }
};

/// A tile made of swizzled panels, `panelBytes` apart. A panel has one row for
/// each k, with RowBytes (32, 64 or 128) of M or N in it.
template <int RowBytes>
ATLAS_DEVICE MatrixDescriptor describeMNMajor(u32 address, u32 panelBytes) {
  constexpr u32 mode = RowBytes == 128 ? 1 : RowBytes == 64 ? 2 : 3;
  return {(address & 0x3ffff) >> 4 | panelBytes >> 4 << 16,
          8 * RowBytes >> 4 | mode << 30};
}

/// A swizzled tile with one row for each m or n, with RowBytes of K in it.
template <int RowBytes>
ATLAS_DEVICE MatrixDescriptor describeKMajor(u32 address) {
  return describeMNMajor<RowBytes>(address, 16);
}

/// Precedes a batch of wgmma, after their registers were last touched.
ATLAS_DEVICE void beginWgmma() {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

ATLAS_DEVICE void commitWgmma() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

/// Waits until at most Pending committed batches are unfinished.
template <int Pending>
ATLAS_DEVICE void waitForWgmma() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Keeps the compiler from moving uses of an accumulator across this point.
template <int Size>
ATLAS_DEVICE void pinRegisters(float (&d)[Size]) {
#pragma unroll
  for (int i = 0; i < Size; ++i)
    asm volatile("" : "+f"(d[i])::"memory");
}

/// The part of the instruction's text that names the operands' type.
template <typename T>
struct WgmmaTypes {
  static constexpr char text[] = "k8.f32.tf32.tf32";
};
template <>
struct WgmmaTypes<f16> {
  static constexpr char text[] = "k16.f32.f16.f16";
};
template <>
struct WgmmaTypes<bf16> {
  static constexpr char text[] = "k16.f32.bf16.bf16";
};

/// The part that says whether an operand is transposed. TF32 has none.
template <typename T, Major Layout>
struct WgmmaLayout {
  static_assert(is16BitFloat<T> || Layout == Major::K);
  static constexpr char text[] = {is16BitFloat<T> ? ',' : ' ',
                                  !is16BitFloat<T>     ? ' '
                                  : Layout == Major::K ? '0'
                                                       : '1',
                                  0};
};

// Inline assembly numbers its operands, and has no arrays. ATLAS_N<n>(F)
// applies F to the numbers of all but the first of the accumulators for that N.
// clang-format off
#define ATLAS_N8(F) F(1) F(2) F(3)
#define ATLAS_N16(F) ATLAS_N8(F) F(4) F(5) F(6) F(7)
#define ATLAS_N24(F) ATLAS_N16(F) F(8) F(9) F(10) F(11)
#define ATLAS_N32(F) ATLAS_N24(F) F(12) F(13) F(14) F(15)
#define ATLAS_N40(F) ATLAS_N32(F) F(16) F(17) F(18) F(19)
#define ATLAS_N48(F) ATLAS_N40(F) F(20) F(21) F(22) F(23)
#define ATLAS_N56(F) ATLAS_N48(F) F(24) F(25) F(26) F(27)
#define ATLAS_N64(F) ATLAS_N56(F) F(28) F(29) F(30) F(31)
#define ATLAS_N72(F) ATLAS_N64(F) F(32) F(33) F(34) F(35)
#define ATLAS_N80(F) ATLAS_N72(F) F(36) F(37) F(38) F(39)
#define ATLAS_N88(F) ATLAS_N80(F) F(40) F(41) F(42) F(43)
#define ATLAS_N96(F) ATLAS_N88(F) F(44) F(45) F(46) F(47)
#define ATLAS_N104(F) ATLAS_N96(F) F(48) F(49) F(50) F(51)
#define ATLAS_N112(F) ATLAS_N104(F) F(52) F(53) F(54) F(55)
#define ATLAS_N120(F) ATLAS_N112(F) F(56) F(57) F(58) F(59)
#define ATLAS_N128(F) ATLAS_N120(F) F(60) F(61) F(62) F(63)
#define ATLAS_N136(F) ATLAS_N128(F) F(64) F(65) F(66) F(67)
#define ATLAS_N144(F) ATLAS_N136(F) F(68) F(69) F(70) F(71)
#define ATLAS_N152(F) ATLAS_N144(F) F(72) F(73) F(74) F(75)
#define ATLAS_N160(F) ATLAS_N152(F) F(76) F(77) F(78) F(79)
#define ATLAS_N168(F) ATLAS_N160(F) F(80) F(81) F(82) F(83)
#define ATLAS_N176(F) ATLAS_N168(F) F(84) F(85) F(86) F(87)
#define ATLAS_N184(F) ATLAS_N176(F) F(88) F(89) F(90) F(91)
#define ATLAS_N192(F) ATLAS_N184(F) F(92) F(93) F(94) F(95)
#define ATLAS_N200(F) ATLAS_N192(F) F(96) F(97) F(98) F(99)
#define ATLAS_N208(F) ATLAS_N200(F) F(100) F(101) F(102) F(103)
#define ATLAS_N216(F) ATLAS_N208(F) F(104) F(105) F(106) F(107)
#define ATLAS_N224(F) ATLAS_N216(F) F(108) F(109) F(110) F(111)
#define ATLAS_N232(F) ATLAS_N224(F) F(112) F(113) F(114) F(115)
#define ATLAS_N240(F) ATLAS_N232(F) F(116) F(117) F(118) F(119)
#define ATLAS_N248(F) ATLAS_N240(F) F(120) F(121) F(122) F(123)
#define ATLAS_N256(F) ATLAS_N248(F) F(124) F(125) F(126) F(127)
#define ATLAS_NAME(I) ",%" #I
#define ATLAS_BIND(I) , "+f"(d[I])

// Defines both forms for one N. I0 to I7 number the operands after D.
#define ATLAS_WGMMA(N, I0, I1, I2, I3, I4, I5, I6, I7)                         \
  template <typename T, Major A = Major::K, Major B = Major::K>                \
  ATLAS_DEVICE void wgmma(float (&d)[N / 2], MatrixDescriptor a,               \
                          MatrixDescriptor b, bool accumulate) {               \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #I2 ", 0;\n"               \
                 "wgmma.mma_async.sync.aligned.m64n" #N "%" #I3                \
                 " {%0" ATLAS_N##N(ATLAS_NAME) "}, %" #I0 ", %" #I1            \
                 ", p, 1, 1 %" #I4 " %" #I5 "; }"                              \
                 : "+f"(d[0]) ATLAS_N##N(ATLAS_BIND)                           \
                 : "l"(a.bits()), "l"(b.bits()), "r"(int(accumulate)),         \
                   "C"(WgmmaTypes<T>::text), "C"(WgmmaLayout<T, A>::text),     \
                   "C"(WgmmaLayout<T, B>::text));                              \
  }                                                                            \
  template <typename T, Major B = Major::K>                                    \
  ATLAS_DEVICE void wgmma(float (&d)[N / 2], const Vec<u32, 4> &a,             \
                          MatrixDescriptor b, bool accumulate) {               \
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %" #I5 ", 0;\n"               \
                 "wgmma.mma_async.sync.aligned.m64n" #N "%" #I6                \
                 " {%0" ATLAS_N##N(ATLAS_NAME) "}, {%" #I0 ",%" #I1 ",%" #I2   \
                 ",%" #I3 "}, %" #I4 ", p, 1, 1 %" #I7 "; }"                   \
                 : "+f"(d[0]) ATLAS_N##N(ATLAS_BIND)                           \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.bits()),  \
                   "r"(int(accumulate)), "C"(WgmmaTypes<T>::text),             \
                   "C"(WgmmaLayout<T, B>::text));                              \
  }

#define ATLAS_WGMMA_8 ATLAS_WGMMA(8, 4, 5, 6, 7, 8, 9, 10, 11)
#define ATLAS_WGMMA_16 ATLAS_WGMMA(16, 8, 9, 10, 11, 12, 13, 14, 15)
#define ATLAS_WGMMA_24 ATLAS_WGMMA(24, 12, 13, 14, 15, 16, 17, 18, 19)
#define ATLAS_WGMMA_32 ATLAS_WGMMA(32, 16, 17, 18, 19, 20, 21, 22, 23)
#define ATLAS_WGMMA_40 ATLAS_WGMMA(40, 20, 21, 22, 23, 24, 25, 26, 27)
#define ATLAS_WGMMA_48 ATLAS_WGMMA(48, 24, 25, 26, 27, 28, 29, 30, 31)
#define ATLAS_WGMMA_56 ATLAS_WGMMA(56, 28, 29, 30, 31, 32, 33, 34, 35)
#define ATLAS_WGMMA_64 ATLAS_WGMMA(64, 32, 33, 34, 35, 36, 37, 38, 39)
#define ATLAS_WGMMA_72 ATLAS_WGMMA(72, 36, 37, 38, 39, 40, 41, 42, 43)
#define ATLAS_WGMMA_80 ATLAS_WGMMA(80, 40, 41, 42, 43, 44, 45, 46, 47)
#define ATLAS_WGMMA_88 ATLAS_WGMMA(88, 44, 45, 46, 47, 48, 49, 50, 51)
#define ATLAS_WGMMA_96 ATLAS_WGMMA(96, 48, 49, 50, 51, 52, 53, 54, 55)
#define ATLAS_WGMMA_104 ATLAS_WGMMA(104, 52, 53, 54, 55, 56, 57, 58, 59)
#define ATLAS_WGMMA_112 ATLAS_WGMMA(112, 56, 57, 58, 59, 60, 61, 62, 63)
#define ATLAS_WGMMA_120 ATLAS_WGMMA(120, 60, 61, 62, 63, 64, 65, 66, 67)
#define ATLAS_WGMMA_128 ATLAS_WGMMA(128, 64, 65, 66, 67, 68, 69, 70, 71)
#define ATLAS_WGMMA_136 ATLAS_WGMMA(136, 68, 69, 70, 71, 72, 73, 74, 75)
#define ATLAS_WGMMA_144 ATLAS_WGMMA(144, 72, 73, 74, 75, 76, 77, 78, 79)
#define ATLAS_WGMMA_152 ATLAS_WGMMA(152, 76, 77, 78, 79, 80, 81, 82, 83)
#define ATLAS_WGMMA_160 ATLAS_WGMMA(160, 80, 81, 82, 83, 84, 85, 86, 87)
#define ATLAS_WGMMA_168 ATLAS_WGMMA(168, 84, 85, 86, 87, 88, 89, 90, 91)
#define ATLAS_WGMMA_176 ATLAS_WGMMA(176, 88, 89, 90, 91, 92, 93, 94, 95)
#define ATLAS_WGMMA_184 ATLAS_WGMMA(184, 92, 93, 94, 95, 96, 97, 98, 99)
#define ATLAS_WGMMA_192 ATLAS_WGMMA(192, 96, 97, 98, 99, 100, 101, 102, 103)
#define ATLAS_WGMMA_200 ATLAS_WGMMA(200, 100, 101, 102, 103, 104, 105, 106, 107)
#define ATLAS_WGMMA_208 ATLAS_WGMMA(208, 104, 105, 106, 107, 108, 109, 110, 111)
#define ATLAS_WGMMA_216 ATLAS_WGMMA(216, 108, 109, 110, 111, 112, 113, 114, 115)
#define ATLAS_WGMMA_224 ATLAS_WGMMA(224, 112, 113, 114, 115, 116, 117, 118, 119)
#define ATLAS_WGMMA_232 ATLAS_WGMMA(232, 116, 117, 118, 119, 120, 121, 122, 123)
#define ATLAS_WGMMA_240 ATLAS_WGMMA(240, 120, 121, 122, 123, 124, 125, 126, 127)
#define ATLAS_WGMMA_248 ATLAS_WGMMA(248, 124, 125, 126, 127, 128, 129, 130, 131)
#define ATLAS_WGMMA_256 ATLAS_WGMMA(256, 128, 129, 130, 131, 132, 133, 134, 135)
// clang-format on

#define ATLAS_DEFINE_WGMMA(N)                                                  \
  namespace atlas {                                                            \
  ATLAS_WGMMA_##N                                                              \
  }

} // namespace atlas
