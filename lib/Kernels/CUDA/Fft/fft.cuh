// Stockham's fast Fourier transform, within one block.
//
// Some threads hold a transform in registers: thread t has the points
// t + Threads * i. A pass multiplies them by twiddle factors, does butterflies
// of radix 16 or less, and restores that order through shared memory. The last
// pass leaves them in order by itself, so 4096 points need two exchanges, and
// global loads and stores coalesce.
//
//   Index transforms(), inputLength(), resultLength()
//   Value read(transform, position)
//   void write(transform, position, Value)
//
// A Value is a Vec<float, 2>, or a float for the real part alone.
#pragma once

#include "math.cuh"

namespace atlas {

struct alignas(8) Complex {
  float re, im;

  ATLAS_DEVICE Complex times(Complex z) const {
    return {re * z.re - im * z.im, re * z.im + im * z.re};
  }

  /// Times exp(-2 pi i steps / 16), for a constant below 8.
  ATLAS_DEVICE Complex rotated(int steps) const {
    constexpr float cosines[] = {1, 0.92387953f, 0.70710678f, 0.38268343f, 0};
    Complex z = steps < 4 ? *this : Complex{im, -re};
    steps %= 4;
    return steps == 0 ? z : z.times({cosines[steps], -cosines[4 - steps]});
  }
};

/// Transforms up to 16 numbers in registers.
template <int N>
ATLAS_DEVICE void butterfly(Complex (&x)[N]) {
  if constexpr (N > 1) {
    Complex even[N / 2], odd[N / 2];
#pragma unroll
    for (int i = 0; i < N / 2; ++i) {
      even[i] = x[2 * i];
      odd[i] = x[2 * i + 1];
    }
    butterfly(even);
    butterfly(odd);
#pragma unroll
    for (int i = 0; i < N / 2; ++i) {
      Complex a = even[i], b = odd[i].rotated(i * 16 / N);
      x[i] = {a.re + b.re, a.im + b.im};
      x[i + N / 2] = {a.re - b.re, a.im - b.im};
    }
  }
}

/// A block does several Transforms. Where those are Interleaved in memory, so
/// are their threads.
template <int Length, int MaxRadix, int Transforms, bool Interleaved>
class FourierTransform {
  static constexpr int Threads = Length / MaxRadix;

public:
  template <bool Inverse, bool ComplexResult, typename Op>
  ATLAS_DEVICE void run(const Op &op) {
    // The inverse transform is the conjugate of that of the conjugate.
    constexpr float sign = Inverse ? -1 : 1;
    auto transform = blockIndex<typename Op::Index>() * Transforms + slot;
    releaseConsumers();
    waitForProducers();
#pragma unroll
    for (int i = 0; i < MaxRadix; ++i) {
      x[i] = {0, 0};
      if (transform >= op.transforms() ||
          thread + Threads * i >= op.inputLength())
        continue;
      auto value = toVec(op.read(transform, thread + Threads * i));
      x[i].re = value[0];
      if constexpr (sizeof value == sizeof(Complex))
        x[i].im = sign * value[1];
    }
    pass<1>();
#pragma unroll
    for (int i = 0; i < MaxRadix; ++i) {
      if (transform >= op.transforms() ||
          thread + Threads * i >= op.resultLength())
        continue;
      if constexpr (ComplexResult)
        op.write(transform, thread + Threads * i, {{x[i].re, sign * x[i].im}});
      else
        op.write(transform, thread + Threads * i, x[i].re);
    }
  }

private:
  /// Joins transforms of Done points into longer ones, and goes on to the end.
  template <int Done>
  ATLAS_DEVICE void pass() {
    constexpr int Radix = Length / Done < MaxRadix ? Length / Done : MaxRadix;
    constexpr int Butterflies = MaxRadix / Radix;
#pragma unroll
    for (int b = 0; b < Butterflies; ++b) {
      Complex points[Radix];
#pragma unroll
      for (int r = 0; r < Radix; ++r)
        points[r] = x[b + Butterflies * r];
      if constexpr (Done > 1)
        twiddle(points, float((thread + Threads * b) % Done) / (Done * Radix));
      butterfly(points);
#pragma unroll
      for (int r = 0; r < Radix; ++r)
        x[b + Butterflies * r] = points[r];
    }
    if constexpr (Done * Radix < Length) {
      exchange<Done>();
      pass<Done * Radix>();
    }
  }

  /// Multiplies element r by exp(-2 pi i r turns). Each factor is the product
  /// of two of half its angle, which keeps the errors small.
  template <int Radix>
  static ATLAS_DEVICE void twiddle(Complex (&points)[Radix], float turns) {
    Complex factors[Radix];
    sincospif(-2 * turns, &factors[1].im, &factors[1].re);
#pragma unroll
    for (int r = 1; r < Radix; ++r) {
      if (r > 1)
        factors[r] = factors[r / 2].times(factors[r - r / 2]);
      points[r] = points[r].times(factors[r]);
    }
  }

  /// Follows a pass of the largest radix.
  template <int Done>
  ATLAS_DEVICE void exchange() {
    if constexpr (Done > 1)
      __syncthreads();
#pragma unroll
    for (int r = 0; r < MaxRadix; ++r)
      shared(thread / Done * Done * MaxRadix + thread % Done + r * Done) = x[r];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < MaxRadix; ++i)
      x[i] = shared(thread + Threads * i);
  }

  /// The padding spreads the first pass's stride over the banks.
  ATLAS_DEVICE Complex &shared(u32 position) const {
    position += position / MaxRadix;
    return reinterpret_cast<Complex *>(
        sharedMemory())[Interleaved ? position * Transforms + slot
                                    : slot * (Length + Threads) + position];
  }

  const int thread =
      (Interleaved ? threadIdx.x / Transforms : threadIdx.x) % Threads;
  const int slot =
      (Interleaved ? threadIdx.x : threadIdx.x / Threads) % Transforms;
  Complex x[MaxRadix];
};

} // namespace atlas
