//===- Fourier.cpp - Transforms whose length has small factors ------------===//

#include "lib/Frontend/Fourier.h"

#include "lib/Dialect/FftLengths.h"

#include <cmath>
#include <numbers>

namespace atlas::importer {

/// The rows of the squarest matrix of `length` elements.
static int64_t rowsOf(int64_t length) {
  return largestDivisor(length, static_cast<int64_t>(std::sqrt(length)));
}

bool isFftLength(int64_t length) {
  return length >= 1 && length <= maxFftLength && smallPrimesOf(length) &&
         length / rowsOf(length) <= FftOp::maxLength;
}

/// These transform the second axis of [A, N, B, P].
static Tensor onChip(const Tensor &x, const FftOptions &options) {
  Shape shape{x.extent(0), options.bins, x.extent(2), options.real ? 1 : 2};
  checkShape(shape);
  if (options.length == 1)
    return x.pad(0, Shape(4), shape);
  TensorBuilder &b = x.graph().builder;
  return {x.graph(),
          FftOp::create(b, b.getLocation(), tensorType(shape, x.element()),
                        x.value(), options.length, options.inverse)};
}

/// Cooley and Tukey's split. With the signal as the rows of a matrix, transform
/// its columns, turn each element, transform the rows, and read by columns.
static Tensor inTwoSteps(const Tensor &x, const FftOptions &options) {
  int64_t length = options.length;
  int64_t rows = rowsOf(length);
  int64_t columns = length / rows;
  Expr outer = x.extent(0), inner = x.extent(2), parts = x.extent(3);
  Tensor matrix = x.pad(0, Shape(4), {outer, length, inner, parts})
                      .reshape({outer, rows, inner * columns, parts});
  matrix = onChip(matrix, {rows, rows, options.inverse})
               .reshape({outer, rows, columns, inner, 2});

  Graph &graph = x.graph();
  auto steps = [&](int64_t extent, int64_t axis) {
    return graph.iota(extent).cast(x.element()).along(axis, 5);
  };
  Tensor angle = steps(rows, 1) * steps(columns, 2) *
                 ((options.inverse ? 2 : -2) * std::numbers::pi /
                  static_cast<double>(length));
  Tensor timesI = matrix.reverse(4) * (steps(2, 4) * 2 - 1);
  matrix = matrix * angle.apply(UnaryKind::Cos) +
           timesI * angle.apply(UnaryKind::Sin);

  matrix = onChip(matrix.reshape({outer * rows, columns, inner, 2}),
                  {columns, columns, options.inverse, options.real});
  parts = matrix.extent(3);
  return matrix.reshape({outer, rows, columns, inner, parts})
      .transpose({0, 2, 1, 3, 4})
      .reshape({outer, length, inner, parts})
      .slice(1, 0, options.bins);
}

Tensor fft(const Tensor &x, int64_t axis, const FftOptions &options) {
  Shape shape = x.shape();
  require(x.element().isF32() && axis < x.rank() - 1 &&
              (shape.back() == 1 || shape.back() == 2),
          "a signal must be of float32, with its real and imaginary parts "
          "along a last axis of 1 or 2");
  require(isFftLength(options.length),
          "the length must be the product of two numbers up to {0}, with no "
          "prime factor over {1}, but is {2}",
          FftOp::maxLength, maxFftPrime, options.length);
  require(provablyAtMost(shape[axis], options.length) &&
              provablyAtMost(options.bins, options.length),
          "a transform of {0} points cannot take {1} and give {2}",
          options.length, shape[axis], options.bins);
  Tensor signal = x.reshape(
      {product(Sizes(shape).take_front(axis)), shape[axis],
       product(Sizes(shape).drop_front(axis + 1).drop_back()), shape.back()});
  signal = options.length <= FftOp::maxLength ? onChip(signal, options)
                                              : inTwoSteps(signal, options);
  shape[axis] = options.bins;
  shape.back() = signal.extent(3);
  return signal.reshape(shape);
}

} // namespace atlas::importer
