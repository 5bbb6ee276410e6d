//===- ShapeFolder.h - Shape arithmetic at import time --------------------===//
//
// Exporters compute shapes with ordinary operators:
//
//   Reshape(x, Concat(Gather(Shape(x), [0]), [-1]))
//
// Those import as any others do, with `atlas.size` at the leaves. Where an
// operator needs an operand's value, this class interprets the ops behind it,
// and finds `[batch, -1]`. So no converter has a second, constant path.
//
// It knows small tensors and exact operations alone. The rest is left to the
// constant folder, which runs real kernels.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_FRONTEND_SHAPEFOLDER_H
#define ATLAS_LIB_FRONTEND_SHAPEFOLDER_H

#include "lib/Dialect/Ops.h"

namespace atlas::importer {

/// An element: a float, or else a fraction. Integers and Booleans have a
/// denominator of 1; others arise as in `floor(float(height) * 0.5)`.
struct Number {
  Expr numerator;
  int64_t denominator = 1;
  std::optional<double> real;
  /// How far rounding may have taken the model's float from the fraction. See
  /// ShapeArithmetic.cpp for what holds all the same.
  double error = 0;
  /// Sizes, each with a limit that it must not pass for this to be the model's
  /// value: an open dimension is exact as a float, or an int32, only so far.
  std::vector<std::pair<Expr, int64_t>> premises;

  static Number ofReal(double value) { return {0, 1, value}; }

  void addPremisesOf(const Number &operand);

  /// The value, if it is a whole number.
  std::optional<Expr> asSize() const;
  /// The value, if it depends on no dimension.
  std::optional<double> asReal() const;
};

using Numbers = std::vector<Number>;

/// The largest tensor that is evaluated.
constexpr int64_t maxFoldedElements = 4096;

class ShapeFolder {
public:
  /// The elements in row-major order, or null if they aren't known. The result
  /// lasts until the next call.
  const Numbers *evaluate(mlir::Value tensor);
  /// One element of a tensor of any size, if it takes few steps to find. The
  /// others need not be known.
  std::optional<Number> evaluateAt(mlir::Value tensor,
                                   llvm::ArrayRef<Expr> index);

  /// If set, it gives the constant that a parameter may become, or null. The
  /// folder takes such a parameter for its constant.
  std::function<mlir::Value(ParameterOp)> constantFor;
  /// Whether `tensor` can be evaluated, but only by revealing a parameter.
  bool needsParameter(mlir::Value tensor) {
    return constantFor && compute(tensor) && parametric.contains(tensor);
  }
  /// Whether a result has been given out that depends on `tensor`'s elements.
  bool hasRevealed(mlir::Value tensor) const {
    return revealed.contains(tensor);
  }

private:
  const Numbers *compute(mlir::Value tensor);
  void reveal(mlir::Value tensor);
  std::optional<Number> evaluateAt(mlir::Value tensor,
                                   llvm::ArrayRef<Expr> index, int &stepsLeft);

  llvm::DenseMap<mlir::Value, std::optional<Numbers>> results;
  llvm::DenseSet<mlir::Value> parametric, revealed;
};

/// The element that an elementwise op computes from `operands`, if it can be
/// known exactly.
std::optional<Number> evaluateElement(mlir::Operation *op,
                                      llvm::ArrayRef<Number> operands);
/// Likewise for one step of a reduction.
std::optional<Number> evaluateBinary(BinaryKind kind, mlir::Type element,
                                     const Number &a, const Number &b);

} // namespace atlas::importer

#endif // ATLAS_LIB_FRONTEND_SHAPEFOLDER_H
