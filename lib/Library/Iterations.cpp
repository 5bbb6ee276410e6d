//===- Iterations.cpp - Newton and Schulz's two iterations ----------------===//

#include "lib/Library/Library.h"

#include <cmath>

namespace atlas::builder {

constexpr int64_t maxSteps = 256;

static Tensor frobeniusNorm(const Tensor &matrix, bool keepAxes) {
  Tensor wide = upcast(matrix);
  return sqrt((wide * wide).sum({-2, -1}, keepAxes));
}

Tensor orthogonalized(const Tensor &matrix, int64_t steps, Type operands) {
  // The quintic that lifts small singular values fastest, while it keeps large
  // ones near 1.
  constexpr double linear = 3.4445, cubic = -4.7750, quintic = 2.0315;
  constexpr double epsilon = 1e-7;
  // A tall matrix takes the transposed steps, and so has the small Gram matrix.
  bool isTall = matrix.extent(-2).max() > matrix.extent(-1).max();
  Tensor wide = upcast(matrix) / (frobeniusNorm(matrix, true) + epsilon);
  for (int64_t step = 0; step < steps; ++step) {
    Tensor x = wide.convert(operands);
    Tensor gram = isTall ? matmul(x.mT(), x) : matmul(x, x.mT());
    // The Gram matrix is symmetric; the transpose has both operands run along
    // k.
    Tensor factor =
        (upcast(gram) * cubic + wideProduct(gram, gram.mT()) * quintic)
            .convert(operands);
    wide = upcast(x) * linear +
           (isTall ? wideProduct(x, factor.mT()) : wideProduct(factor, x));
  }
  return wide.convert(matrix.type());
}

static Tensors orthogonalize(Request &request) {
  Tensor matrix = request.floats(0, "matrix", 2);
  return {orthogonalized(matrix, request.integer("steps", 0, maxSteps, 5),
                         request.floatType("operands", matrix.type()))};
}

/// TF32 tensor cores are much faster with `right` stored by columns.
static Tensor multiply(const Tensor &left, const Tensor &right, bool strict) {
  return matmul(left, strict ? right : right.mT().op("materialize").mT(),
                {{"strict", strict}});
}

/// I - A X
static Tensor residualOf(const Tensor &matrix, const Tensor &estimate,
                         bool strict) {
  return identityMatrix(matrix.graph(), matrix.extent(-1), matrix.type()) -
         multiply(matrix, estimate, strict);
}

/// X (2 I - A X), in the form that rounds only the correction.
Tensor refinedInverse(const Tensor &matrix, const Tensor &estimate,
                      bool strict) {
  return estimate +
         multiply(estimate, residualOf(matrix, estimate, strict), strict);
}

static Tensors inverse(Request &request) {
  // TF32 stalls at a residual near 2e-3, which two exact steps square twice.
  constexpr int64_t strictSteps = 2;
  Tensor given = request.floats(0, "matrix", 2), matrix = upcast(given);
  require(matrix.extent(-2) == matrix.extent(-1),
          "a matrix of {0} is not square", describe(matrix.shape()));
  double condition = request.real("condition", 100);
  require(condition >= 1, "its condition number must be 1 or more");
  auto order =
      static_cast<double>(std::max<int64_t>(matrix.extent(-1).max(), 1));
  double enough = std::ceil(2 * std::log2(condition) + std::log2(order)) + 2;
  int64_t steps = request.integer(
      "steps", 0, maxSteps, std::min(static_cast<int64_t>(enough), maxSteps));
  request.choices["steps"] = std::to_string(steps);

  auto largestSum = [&](int64_t axis) {
    return abs(matrix).sum({axis}, true).max({-2, -1}, true);
  };
  // Dividing twice keeps the norms' product from overflowing.
  Tensor estimate = matrix.mT() / largestSum(-2) / largestSum(-1);
  for (int64_t left = steps; left > 0; --left)
    estimate = refinedInverse(matrix, estimate, left <= strictSteps);
  estimate = estimate.cast(given.type());
  return {estimate,
          frobeniusNorm(residualOf(matrix, upcast(estimate), true), false)};
}

std::vector<LibraryGraph> iterationGraphs() {
  return {
      {{"orthogonalize", 1, 1, "steps operands"}, orthogonalize},
      {{"inverse", 1, 1, "condition steps"}, inverse},
  };
}

} // namespace atlas::builder
