// Stockham's fast Fourier transform, within one block.
//
// A pass multiplies the points by twiddle factors, and does butterflies in
// registers, of the largest radix that divides what is left of the length.
// Passes exchange their points through shared memory, so 4096 points need two
// exchanges and 400 need one. In the first pass and the last, neighbouring
// threads have neighbouring points, so global loads and stores coalesce.
//
//   Index transforms(), inputLength(), resultLength()
//   Value read(transform, position)
//   void write(transform, position, Value)
//
// A Value is a Vec<float, 2>, or a float for the real part alone.
#pragma once

#include "math.cuh"

namespace atlas {

/// The cosines and sines of the multiples of an Nth of a turn.
template <int N>
struct Roots {
  float cosines[N] = {}, sines[N] = {};

  /// By the power series of exp(i x).
  __host__ __device__ constexpr Roots() {
    for (int k = 0; k < N; ++k) {
      double x = 6.283185307179586 * k / N, term = 1, sums[4] = {};
      for (int power = 0; power < 48; term *= x / ++power)
        sums[power % 4] += term;
      cosines[k] = float(sums[0] - sums[2]);
      sines[k] = float(sums[1] - sums[3]);
    }
  }
};

struct alignas(8) Complex {
  float re, im;

  ATLAS_DEVICE Complex operator+(Complex z) const {
    return {re + z.re, im + z.im};
  }
  ATLAS_DEVICE Complex operator-(Complex z) const {
    return {re - z.re, im - z.im};
  }
  ATLAS_DEVICE Complex operator*(float x) const { return {re * x, im * x}; }
  ATLAS_DEVICE Complex operator*(Complex z) const {
    return {re * z.re - im * z.im, re * z.im + im * z.re};
  }

  /// Times exp(-2 pi i steps / N), for a constant below N.
  template <int N>
  ATLAS_DEVICE Complex rotated(int steps) const {
    constexpr Roots<N> roots;
    if (steps == 0)
      return *this;
    if (4 * steps == N)
      return {im, -re};
    return *this * Complex{roots.cosines[steps], -roots.sines[steps]};
  }
};

__host__ __device__ constexpr int leastFactor(int n, int first = 2) {
  return n % first == 0 ? first : leastFactor(n, first + 1);
}

__host__ __device__ constexpr int largestDivisor(int n, int limit) {
  return n % limit == 0 ? limit : largestDivisor(n, limit - 1);
}

/// For an odd N. The bins k and N - k share their products.
template <int N>
ATLAS_DEVICE void transformDirectly(Complex (&x)[N]) {
  constexpr Roots<N> roots;
  Complex first = x[0], sums[N / 2], differences[N / 2];
#pragma unroll
  for (int i = 0; i < N / 2; ++i) {
    sums[i] = x[i + 1] + x[N - 1 - i];
    differences[i] = x[i + 1] - x[N - 1 - i];
    x[0] = x[0] + sums[i];
  }
#pragma unroll
  for (int k = 1; k <= N / 2; ++k) {
    Complex even = first + sums[0] * roots.cosines[k];
    Complex odd = differences[0] * roots.sines[k];
#pragma unroll
    for (int i = 1; i < N / 2; ++i) {
      even = even + sums[i] * roots.cosines[(i + 1) * k % N];
      odd = odd + differences[i] * roots.sines[(i + 1) * k % N];
    }
    x[k] = even + odd.rotated<4>(1);
    x[N - k] = even - odd.rotated<4>(1);
  }
}

/// Transforms a few numbers in registers.
template <int N>
ATLAS_DEVICE void butterfly(Complex (&x)[N]) {
  constexpr int Prime = leastFactor(N), Rest = N / Prime;
  if constexpr (N == 2) {
    Complex difference = x[0] - x[1];
    x[0] = x[0] + x[1];
    x[1] = difference;
  } else if constexpr (N == Prime) {
    transformDirectly(x);
  } else {
    Complex parts[Prime][Rest];
#pragma unroll
    for (int i = 0; i < N; ++i)
      parts[i % Prime][i / Prime] = x[i];
#pragma unroll
    for (int p = 0; p < Prime; ++p)
      butterfly(parts[p]);
#pragma unroll
    for (int k = 0; k < Rest; ++k) {
      Complex joined[Prime];
#pragma unroll
      for (int p = 0; p < Prime; ++p)
        joined[p] = parts[p][k].template rotated<N>(p * k);
      butterfly(joined);
#pragma unroll
      for (int p = 0; p < Prime; ++p)
        x[k + Rest * p] = joined[p];
    }
  }
}

/// A block does several Transforms. Where those are interleaved in memory, so
/// are the threads that read or write them.
template <int Length, int MaxRadix, int Transforms, bool ReadsInterleaved,
          bool WritesInterleaved, bool Inverse, bool ComplexResult>
class FourierTransform {
public:
  template <typename Op>
  static ATLAS_DEVICE void run(const Op &op) {
    releaseConsumers();
    waitForProducers();
    pass<1>(op);
  }

private:
  static constexpr int Threads = Length / MaxRadix;
  /// The inverse transform is the conjugate of that of the conjugate.
  static constexpr float sign = Inverse ? -1 : 1;

  /// Joins transforms of Done points into longer ones, and goes on to the end.
  template <int Done, typename Op>
  static ATLAS_DEVICE void pass(const Op &op) {
    constexpr int Radix = largestDivisor(Length / Done, MaxRadix);
    constexpr int Butterflies = Length / Radix;
    constexpr int Each = ceilDiv(Butterflies, Threads);
    constexpr bool isLast = Done == Butterflies;
    constexpr bool interleaves =
        isLast && Done > 1 ? WritesInterleaved : ReadsInterleaved;
    int thread =
        (interleaves ? threadIdx.x / Transforms : threadIdx.x) % Threads;
    int slot = (interleaves ? threadIdx.x : threadIdx.x / Threads) % Transforms;
    auto exists = [](int number) {
      return Butterflies % Threads == 0 || number < Butterflies;
    };

    Complex points[Each][Radix];
#pragma unroll
    for (int b = 0; b < Each; ++b) {
      int number = thread + Threads * b;
      if (!exists(number))
        continue;
#pragma unroll
      for (int r = 0; r < Radix; ++r)
        points[b][r] = Done == 1 ? read(op, slot, number + Butterflies * r)
                                 : shared(slot, number + Butterflies * r);
      if constexpr (Done > 1)
        twiddle(points[b], float(number % Done) / (Done * Radix));
      butterfly(points[b]);
    }
    if constexpr (Done > 1 && !isLast)
      __syncthreads();
#pragma unroll
    for (int b = 0; b < Each; ++b) {
      int number = thread + Threads * b;
      if (!exists(number))
        continue;
#pragma unroll
      for (int r = 0; r < Radix; ++r) {
        if constexpr (isLast)
          write(op, slot, number + r * Done, points[b][r]);
        else
          shared(slot, (number / Done * Radix + r) * Done + number % Done) =
              points[b][r];
      }
    }
    if constexpr (!isLast) {
      __syncthreads();
      pass<Done * Radix>(op);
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
        factors[r] = factors[r / 2] * factors[r - r / 2];
      points[r] = points[r] * factors[r];
    }
  }

  template <typename Op>
  static ATLAS_DEVICE Complex read(const Op &op, int slot, int position) {
    auto transform = blockIndex<typename Op::Index>() * Transforms + slot;
    if (transform >= op.transforms() || position >= op.inputLength())
      return {0, 0};
    auto value = toVec(op.read(transform, position));
    if constexpr (sizeof value == sizeof(Complex))
      return {value[0], sign * value[1]};
    else
      return {value[0], 0};
  }

  template <typename Op>
  static ATLAS_DEVICE void write(const Op &op, int slot, int position,
                                 Complex z) {
    auto transform = blockIndex<typename Op::Index>() * Transforms + slot;
    if (transform >= op.transforms() || position >= op.resultLength())
      return;
    if constexpr (ComplexResult)
      op.write(transform, position, {{z.re, sign * z.im}});
    else
      op.write(transform, position, z.re);
  }

  /// Padding makes the first pass's stride odd, to spread it over the banks,
  /// and that between transforms if the last pass interleaves them.
  static ATLAS_DEVICE Complex &shared(int slot, u32 position) {
    constexpr int pitch = (Length + Threads) | (WritesInterleaved ? 1 : 0);
    if constexpr (MaxRadix % 2 == 0)
      position += position / MaxRadix;
    return reinterpret_cast<Complex *>(
        sharedMemory())[ReadsInterleaved ? position * Transforms + slot
                                         : slot * pitch + position];
  }
};

} // namespace atlas
