// Stockham's fast Fourier transform, on the chip.
//
// A team of threads holds a line in registers: member m has the elements
// m + Team * i. A pass multiplies them by twiddles, does butterflies of radix
// 16 or less, and sorts the results back into that order through shared memory.
// The last pass leaves them in it by itself, so 4096 points need two exchanges,
// and global memory is read and written by neighbouring threads.
//
//   Index lines(), inputLength(), resultLength()
//   Value read(line, position)
//   void write(line, position, Value)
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
  ATLAS_DEVICE Complex turned(int steps) const {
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
      Complex a = even[i], b = odd[i].turned(i * 16 / N);
      x[i] = {a.re + b.re, a.im + b.im};
      x[i + N / 2] = {a.re - b.re, a.im - b.im};
    }
  }
}

/// Where the lines are Interleaved in memory, so are the threads of their
/// teams.
template <int Length, int Held, int Lines, bool Interleaved>
class FourierTransform {
  static constexpr int Team = Length / Held;

public:
  template <bool Inverse, bool ComplexResult, typename Op>
  ATLAS_DEVICE void run(const Op &op) {
    // The inverse transform is the conjugate of that of the conjugate.
    constexpr float sign = Inverse ? -1 : 1;
    auto line = blockIndex<typename Op::Index>() * Lines + slot;
    releaseConsumers();
    waitForProducers();
#pragma unroll
    for (int i = 0; i < Held; ++i) {
      x[i] = {0, 0};
      if (line >= op.lines() || member + Team * i >= op.inputLength())
        continue;
      auto value = toVec(op.read(line, member + Team * i));
      x[i].re = value[0];
      if constexpr (sizeof value == sizeof(Complex))
        x[i].im = sign * value[1];
    }
    pass<1>();
#pragma unroll
    for (int i = 0; i < Held; ++i) {
      if (line >= op.lines() || member + Team * i >= op.resultLength())
        continue;
      if constexpr (ComplexResult)
        op.write(line, member + Team * i, {{x[i].re, sign * x[i].im}});
      else
        op.write(line, member + Team * i, x[i].re);
    }
  }

private:
  /// Joins transforms of Done points into longer ones, and goes on to the end.
  template <int Done>
  ATLAS_DEVICE void pass() {
    constexpr int Radix = Length / Done < Held ? Length / Done : Held;
    constexpr int Butterflies = Held / Radix;
#pragma unroll
    for (int b = 0; b < Butterflies; ++b) {
      Complex wing[Radix];
#pragma unroll
      for (int r = 0; r < Radix; ++r)
        wing[r] = x[b + Butterflies * r];
      if constexpr (Done > 1)
        twiddle(wing, float((member + Team * b) % Done) / (Done * Radix));
      butterfly(wing);
#pragma unroll
      for (int r = 0; r < Radix; ++r)
        x[b + Butterflies * r] = wing[r];
    }
    if constexpr (Done * Radix < Length) {
      exchange<Done>();
      pass<Done * Radix>();
    }
  }

  /// Multiplies element r by exp(-2 pi i r turns). Each factor is the product
  /// of two of half its angle, which keeps the errors small.
  template <int Radix>
  static ATLAS_DEVICE void twiddle(Complex (&wing)[Radix], float turns) {
    Complex factors[Radix];
    sincospif(-2 * turns, &factors[1].im, &factors[1].re);
#pragma unroll
    for (int r = 1; r < Radix; ++r) {
      if (r > 1)
        factors[r] = factors[r / 2].times(factors[r - r / 2]);
      wing[r] = wing[r].times(factors[r]);
    }
  }

  /// Follows a pass of the largest radix.
  template <int Done>
  ATLAS_DEVICE void exchange() {
    if constexpr (Done > 1)
      __syncthreads();
#pragma unroll
    for (int r = 0; r < Held; ++r)
      shared(member / Done * Done * Held + member % Done + r * Done) = x[r];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < Held; ++i)
      x[i] = shared(member + Team * i);
  }

  /// The padding spreads the first pass's stride over the banks.
  ATLAS_DEVICE Complex &shared(u32 position) const {
    position += position / Held;
    return reinterpret_cast<Complex *>(
        sharedMemory())[Interleaved ? position * Lines + slot
                                    : slot * (Length + Team) + position];
  }

  const int member = (Interleaved ? threadIdx.x / Lines : threadIdx.x) % Team;
  const int slot = (Interleaved ? threadIdx.x : threadIdx.x / Team) % Lines;
  Complex x[Held];
};

} // namespace atlas
