// The arithmetic of generated code. Every function here takes scalars, or Vecs
// lane by lane; scalars among Vecs stand for all lanes.
#pragma once

#include "memory.cuh"

/// Stops the kernel with an error that the host sees.
#define ATLAS_CHECK(condition, message)                                        \
  do {                                                                         \
    if (!(condition))                                                          \
      __assertfail(message, __FILE__, __LINE__, __func__, 1);                  \
  } while (false)

namespace atlas {

template <typename Index>
ATLAS_DEVICE Index blockIndex() {
  return blockIdx.x;
}
/// Blocks start in their order. A kernel that counts them from the last begins
/// on the end of its input, which the producer has left in L2.
template <typename Index>
ATLAS_DEVICE Index blockIndexFromEnd() {
  return gridDim.x - 1 - blockIdx.x;
}
template <typename Index>
ATLAS_DEVICE Index threadIndex() {
  return threadIdx.x;
}
template <typename Index>
ATLAS_DEVICE Index globalThread() {
  return Index(blockIdx.x) * blockDim.x + threadIdx.x;
}
template <typename T, typename Index>
ATLAS_DEVICE const T *addressOf(const T *buffer, Index offset) {
  return buffer + offset;
}

//===----------------------------------------------------------------------===//
// Lanes
//===----------------------------------------------------------------------===//

/// The lanes of the Vec among Ts; 0 if there is none.
template <typename... Ts>
inline constexpr int lanesOf = (lanesOf<Ts> | ...);
template <typename T>
inline constexpr int lanesOf<T> = 0;
template <typename T, int N>
inline constexpr int lanesOf<Vec<T, N>> = N;

template <typename T>
ATLAS_DEVICE T laneOf(T scalar, int) {
  return scalar;
}
template <typename T, int N>
ATLAS_DEVICE T laneOf(Vec<T, N> vector, int lane) {
  return vector[lane];
}

/// A hook takes and gives one lane as a scalar. These convert, for any width.
template <typename T>
ATLAS_DEVICE auto toVec(T value) {
  if constexpr (lanesOf<T> > 0)
    return value;
  else
    return Vec<T, 1>{{value}};
}
template <typename T, int N>
ATLAS_DEVICE auto fromVec(Vec<T, N> vector) {
  if constexpr (N == 1)
    return vector[0];
  else
    return vector;
}

/// Extends the scalar function `name` to Vecs.
#define ATLAS_LIFT(name)                                                       \
  template <typename... Ts>                                                    \
    requires(lanesOf<Ts...> > 0)                                               \
  ATLAS_DEVICE auto name(Ts... x) {                                            \
    Vec<decltype(name(laneOf(x, 0)...)), lanesOf<Ts...>> result;               \
    _Pragma("unroll") for (int i = 0; i < lanesOf<Ts...>; ++i) result[i] =     \
        name(laneOf(x, i)...);                                                 \
    return result;                                                             \
  }

#define ATLAS_LIFT_OPERATOR(symbol)                                            \
  template <typename A, typename B>                                            \
    requires(lanesOf<A, B> > 0)                                                \
  ATLAS_DEVICE auto operator symbol(A a, B b) {                                \
    Vec<decltype(laneOf(a, 0) symbol laneOf(b, 0)), lanesOf<A, B>> result;     \
    _Pragma("unroll") for (int i = 0; i < lanesOf<A, B>; ++i) result[i] =      \
        laneOf(a, i) symbol laneOf(b, i);                                      \
    return result;                                                             \
  }

ATLAS_LIFT_OPERATOR(+)
ATLAS_LIFT_OPERATOR(-)
ATLAS_LIFT_OPERATOR(*)
ATLAS_LIFT_OPERATOR(/)
ATLAS_LIFT_OPERATOR(==)
ATLAS_LIFT_OPERATOR(!=)
ATLAS_LIFT_OPERATOR(<)
ATLAS_LIFT_OPERATOR(<=)
ATLAS_LIFT_OPERATOR(>)
ATLAS_LIFT_OPERATOR(>=)

template <typename T, int N>
ATLAS_DEVICE Vec<T, N> operator-(Vec<T, N> x) {
#pragma unroll
  for (int i = 0; i < N; ++i)
    x[i] = -x[i];
  return x;
}

template <typename T>
concept Scalar = lanesOf<T> == 0;

template <Scalar T>
ATLAS_DEVICE T choose(bool condition, T onTrue, T onFalse) {
  return condition ? onTrue : onFalse;
}
ATLAS_LIFT(choose)

//===----------------------------------------------------------------------===//
// Integers. As in MLIR, the function and not the type says which are unsigned.
//===----------------------------------------------------------------------===//

ATLAS_DEVICE bool asUnsigned(bool x) { return x; }
ATLAS_DEVICE u8 asUnsigned(i8 x) { return x; }
ATLAS_DEVICE u16 asUnsigned(i16 x) { return x; }
ATLAS_DEVICE u32 asUnsigned(i32 x) { return x; }
ATLAS_DEVICE u64 asUnsigned(i64 x) { return x; }
ATLAS_LIFT(asUnsigned)

template <typename T>
using Unsigned = decltype(asUnsigned(T()));

/// Defines `name(a, b)`. The expression also has ua and ub, zero-extended to 32
/// bits at least.
#define ATLAS_BINARY(name, ...)                                                \
  template <Scalar T>                                                          \
  ATLAS_DEVICE T name(T a, T b) {                                              \
    [[maybe_unused]] auto ua = asUnsigned(a) + 0U, ub = asUnsigned(b) + 0U;    \
    return static_cast<T>(__VA_ARGS__);                                        \
  }                                                                            \
  ATLAS_LIFT(name)

ATLAS_BINARY(wrappingAdd, ua + ub)
ATLAS_BINARY(wrappingSub, ua - ub)
ATLAS_BINARY(wrappingMul, (ua * ub))
ATLAS_BINARY(divideSigned, a / b)
ATLAS_BINARY(divideUnsigned, ua / ub)
ATLAS_BINARY(divideDown, a / b - (a % b < 0))
ATLAS_BINARY(moduloSigned, a % b)
ATLAS_BINARY(moduloUnsigned, ua % ub)
ATLAS_BINARY(bitAnd, (ua & ub))
ATLAS_BINARY(bitOr, ua | ub)
ATLAS_BINARY(bitXor, ua ^ ub)
ATLAS_BINARY(shiftLeft, ua << ub)
ATLAS_BINARY(shiftRight, a >> ub)
ATLAS_BINARY(shiftRightUnsigned, ua >> ub)
ATLAS_BINARY(maximumUnsigned, ua > ub ? a : b)
ATLAS_BINARY(minimumUnsigned, ua < ub ? a : b)

//===----------------------------------------------------------------------===//
// Floats
//===----------------------------------------------------------------------===//

template <typename T>
ATLAS_DEVICE T infinity() {
  return bitCast<float>(0x7f800000);
}
template <typename T>
ATLAS_DEVICE T notANumber() {
  return bitCast<float>(0x7fc00000);
}

/// Sums and products that round to nearest, and that the compiler never
/// contracts into an FMA. It would do so for some readers of a product and not
/// for others, which would then disagree about its value.
#define ATLAS_ROUNDED(name)                                                    \
  ATLAS_DEVICE float name##RN(float a, float b) {                              \
    return __f##name##_rn(a, b);                                               \
  }                                                                            \
  ATLAS_DEVICE double name##RN(double a, double b) {                           \
    return __d##name##_rn(a, b);                                               \
  }                                                                            \
  ATLAS_LIFT(name##RN)

ATLAS_ROUNDED(add)
ATLAS_ROUNDED(sub)
ATLAS_ROUNDED(mul)

/// These two take integers too, and propagate NaN.
template <Scalar T>
ATLAS_DEVICE T maximum(T a, T b) {
  if constexpr (isSame<T, float>)
    return maxOrNaN(a, b);
  else
    return a > b || a != a ? a : b;
}
template <Scalar T>
ATLAS_DEVICE T minimum(T a, T b) {
  if constexpr (isSame<T, float>)
    return minOrNaN(a, b);
  else
    return a < b || a != a ? a : b;
}
template <Scalar T>
ATLAS_DEVICE bool notLess(T a, T b) {
  return !(a < b);
}
ATLAS_LIFT(maximum)
ATLAS_LIFT(minimum)
ATLAS_LIFT(notLess)

/// CUDA's library functions, good to a few units in the last place.
namespace exact {

#define ATLAS_EXACT(name)                                                      \
  template <Scalar T, Scalar... Ts>                                            \
  ATLAS_DEVICE T name(T x, Ts... rest) {                                       \
    if constexpr (isSame<T, float>)                                            \
      return ::name##f(x, rest...);                                            \
    else                                                                       \
      return ::name(x, rest...);                                               \
  }                                                                            \
  ATLAS_LIFT(name)

ATLAS_EXACT(fabs)
ATLAS_EXACT(floor)
ATLAS_EXACT(ceil)
ATLAS_EXACT(rint)
ATLAS_EXACT(sqrt)
ATLAS_EXACT(rsqrt)
ATLAS_EXACT(exp)
ATLAS_EXACT(log)
ATLAS_EXACT(expm1)
ATLAS_EXACT(log1p)
ATLAS_EXACT(sin)
ATLAS_EXACT(cos)
ATLAS_EXACT(tan)
ATLAS_EXACT(asin)
ATLAS_EXACT(acos)
ATLAS_EXACT(atan)
ATLAS_EXACT(sinh)
ATLAS_EXACT(cosh)
ATLAS_EXACT(tanh)
ATLAS_EXACT(asinh)
ATLAS_EXACT(acosh)
ATLAS_EXACT(atanh)
ATLAS_EXACT(erf)
ATLAS_EXACT(pow)
ATLAS_EXACT(fmod)
ATLAS_EXACT(fma)

} // namespace exact

/// Functions whose error is below that of rounding the result to f16.
namespace fast {

ATLAS_DEVICE float exp(float x) { return approxExp2(x * 1.44269504f); }
ATLAS_DEVICE float tanh(float x) { return approxTanh(x); }
ATLAS_DEVICE float divide(float a, float b) {
  return mulRN(a, approxReciprocal(b));
}

/// The polynomial is a minimax fit to atanh(erf x), and leaves an error of
/// 4e-5. By x = 4 the result is 1, and the fit would soon turn back.
ATLAS_DEVICE float erf(float x) {
  float square = fminf(x * x, 16.0f);
  return approxTanh(
      x * (1.12814338f + square * (0.104081187f - square * 0.00178647510f)));
}

/// x less the nearest multiple of 2 pi, for |x| up to about 10^7. Adding and
/// taking away 1.5 * 2^23 rounds to an integer, without the SFU.
ATLAS_DEVICE float reduceAngle(float x) {
  float turns = fmaf(x, 0.159154943f, 12582912.0f) - 12582912.0f;
  return fmaf(turns, 1.74845553e-7f, fmaf(turns, -6.28318548f, x));
}
ATLAS_DEVICE float sin(float x) { return approxSin(reduceAngle(x)); }
ATLAS_DEVICE float cos(float x) { return approxCos(reduceAngle(x)); }

ATLAS_LIFT(exp)
ATLAS_LIFT(tanh)
ATLAS_LIFT(divide)
ATLAS_LIFT(erf)
ATLAS_LIFT(sin)
ATLAS_LIFT(cos)

} // namespace fast
} // namespace atlas
