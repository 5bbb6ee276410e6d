//===- Contraction.h - Matmuls and convolutions as one problem ------------===//
//
// Every contraction family computes
//
//   C[b][m][n] = the sum over k of A[b][m][k] * B[b][n][k]
//
// where b and m run through the result's leading axes in row-major order, and n
// is its last. A convolution is the same with pixels for m, and with k running
// through the filter's taps and channels. For a 3x3 filter of 64 channels:
//
//   Contraction c = *Contraction::of(conv);
//   c.depth();                      // 576
//   c.index(Side::A, 0, m, k);      // image, y + k / 192 - 1, x + ..., k % 64
//
// A grouped convolution is a batch, with the group as the last part of b.
// docs/kernels.md describes the families and how one is chosen.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_ANALYSIS_CONTRACTION_H
#define ATLAS_LIB_ANALYSIS_CONTRACTION_H

#include "lib/Dialect/Ops.h"

namespace atlas {

/// The left and the right operand. Their rows are numbered by m and by n.
enum class Side : uint8_t { A, B };
enum class Axis : uint8_t { M, N, K };

/// How threads move a tensor: in vectors of `width` neighbours along `axis`.
struct VectorAccess {
  Axis axis;
  int64_t width;
  /// Whether each vector is one aligned piece of a stored tensor.
  bool isContiguous = false;
};

/// Whether `op` is a convolution of several groups with one channel each. Its
/// Contraction has one group, and no meaningful index into A.
bool isDepthwise(mlir::Operation *op);

class Contraction {
public:
  /// None unless `op` is a matmul or a convolution that is not depthwise, whose
  /// sizes are positive and fit the kernels' 32-bit coordinates.
  static std::optional<Contraction> of(mlir::Operation *op);
  /// The same for the anchor of a stage that has no other, and no reduction.
  static std::optional<Contraction> ofStage(Stage stage);
  /// For an op that is known to suit, with at least so many batch axes.
  static Contraction of(mlir::Operation *op, size_t batchAxes);

  /// How many of the result's leading axes b runs through. A matmul with a
  /// batch of right operands needs them all; for others any number will do.
  size_t batchAxes() const { return batchAxisCount; }
  size_t maxBatchAxes() const { return shape.size() - 2; }

  mlir::Operation *op() const { return anchor; }
  mlir::Value operand(Side side) const;
  mlir::Type element() const;
  int64_t elementBytes() const { return byteWidth(element()); }

  llvm::ArrayRef<Expr> batchShape() const;
  int64_t groups() const { return groupCount; }
  Expr batches() const { return product(batchShape()) * groups(); }
  Expr rows() const { return product(rowShape()); }
  Expr columns() const { return floorDiv(shape.back(), groups()); }
  Expr depth() const;
  Expr operandRows(Side side) const {
    return side == Side::A ? rows() : columns();
  }
  /// The number of tiles of the given size that cover the result.
  Expr tiles(int64_t tileM, int64_t tileN) const;

  /// The sizes that kernels count in 32 bits. Those that are open need a guard.
  Shape coordinateRanges() const;
  static constexpr int64_t maxCoordinate = 1 << 30;

  /// The position of b in batchShape(), and that of n along the result's last
  /// axis.
  Expr batch(const Expr &b) const { return floorDiv(b, groups()); }
  Expr column(const Expr &b, const Expr &n) const {
    return mod(b, groups()) * columns() + n;
  }
  /// The result's element for an accumulator.
  Index point(const Expr &b, const Expr &m, const Expr &n) const;
  /// An operand's element. In a convolution's padding it is out of bounds.
  Index index(Side side, const Expr &b, const Expr &row, const Expr &k) const;

  bool allowsTf32() const;
  /// The best vectors, of at most 16 bytes, to read an operand in.
  VectorAccess access(Side side) const;
  /// Whether both operands are floats of up to 32 bits, and are read along k.
  bool isKMajor() const;
  /// Whether it is that, with so few rows that reading B takes all the time.
  bool isGemv() const;
  static constexpr int64_t maxGemvRows = 4;

  // These need the contraction to be in a stage.

  Stage stage() const { return stageOf(anchor); }
  FusionOp fusion() const { return fusionOf(stage()); }
  /// The best vectors to run the epilogue in.
  VectorAccess outputAccess() const;

private:
  explicit Contraction(mlir::Operation *op);
  llvm::ArrayRef<Expr> rowShape() const;
  /// The extent that a vector along `axis` of an operand must divide.
  Expr vectorExtent(Side side, Axis axis) const;
  bool isContiguous(Side side, Axis axis, int64_t width) const;

  mlir::Operation *anchor;
  Shape shape;
  size_t batchAxisCount = 0;
  int64_t groupCount = 1;
};

} // namespace atlas

#endif // ATLAS_LIB_ANALYSIS_CONTRACTION_H
