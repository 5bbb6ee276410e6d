//===- MatrixProduct.h - Contractions as the CPU multiplies them ----------===//
//
// A CPU reads a product's right operand in panels of 16 columns. The pass that
// stores weights that way and the kernels that read them share this view. A
// [K, N] matrix that is packed is stored as [N / 16, K, 16]. Bytes go four to a
// word, along the depth: [N / 16, K / 4, 16, 4].
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_ANALYSIS_MATRIXPRODUCT_H
#define ATLAS_LIB_ANALYSIS_MATRIXPRODUCT_H

#include "lib/Analysis/Indexing.h"

namespace atlas {

/// The columns in a panel: a cache line of f32. Every instruction set reads the
/// same panels, so an artifact holds its weights once.
constexpr int64_t panelColumns = 16;

/// A matrix in which each row of each panel is dense. Packed weights are
/// [panel][row][16], and a row-major matrix has a `panelStride` of 16.
struct PanelLayout {
  Expr panelStride, rowStride;

  Expr offset(const Expr &row, const Expr &column) const {
    return floorDiv(column, panelColumns) * panelStride + row * rowStride +
           mod(column, panelColumns);
  }
};

/// A matmul or a convolution as `batches` products of a `rows` x `depth` matrix
/// and a `depth` x `columns` one. A convolution has a batch for each group, a
/// row for each pixel of its result, and a column for each filter of a group.
class MatrixProduct {
public:
  Expr batches, rows, columns, depth;

  /// None unless `op`, which may be null, is a matmul or a convolution that
  /// accumulates floats in f32 or bytes in i32, and isn't empty. With `isWide`,
  /// it must be of f64 instead.
  static std::optional<MatrixProduct> of(mlir::Operation *op,
                                         bool isWide = false);

  mlir::Value lhs() const { return op->getOperand(0); }
  mlir::Value rhs() const { return op->getOperand(1); }
  mlir::Value result() const { return op->getResult(0); }
  /// Null for a matmul.
  ConvOp asConv() const { return mlir::dyn_cast<ConvOp>(op); }

  /// For a matmul alone: a convolution's left matrix is not a view.
  Index lhsIndex(const Expr &batch, const Expr &row, const Expr &k) const;
  Index rhsIndex(const Expr &batch, const Expr &k, const Expr &column) const;
  Index resultIndex(const Expr &batch, const Expr &row,
                    const Expr &column) const;

  bool isInteger() const { return elementTypeOf(lhs()).isInteger(); }
  /// The neighbours along the depth that make one element of a panel.
  int64_t depthPerWord() const { return isInteger() ? 4 : 1; }
  /// A convolution whose filters read one channel each.
  bool isDepthwise() const;
  /// A matmul with so few rows or columns that packing an operand would cost
  /// as much as multiplying by it.
  bool isThin() const;
  /// How each right matrix is stored, if that is in panels of which even the
  /// last can be read whole. It counts in words.
  std::optional<PanelLayout> rhsPanels() const;

private:
  mlir::Operation *op = nullptr;
  Shape batchShape, rowShape;
};

} // namespace atlas

#endif // ATLAS_LIB_ANALYSIS_MATRIXPRODUCT_H
