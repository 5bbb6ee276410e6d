//===- BlockProduct.h - The inner loops of a matrix product ---------------===//
//
// Multiplies a block of rows, which lies in scratch memory (and so in L2), by a
// right operand of which only the elements are known. That operand is packed a
// panel at a time, as wide as the register tile, into L1. All the rows then
// stream past the panel:
//
//                    panel
//                   +-----+
//             depth |     |        for each k, the tile gains the outer product
//                   +-----+        of a column of `lhs`, an element broadcast
//                   at
//        +-------+  +-----+----+   a time, and a row of the panel
//   tile |  lhs  |  | tile|    |
//   rows +-------+  +-----+    |
//        |       |  |  totals  |
//        +-------+  +----------+
//
// Packing goes through the element emitter, so it is also where views are
// followed and narrow floats widen. Edges are padded to whole tiles there, and
// the inner loop has no special case.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_TARGET_CPU_BLOCKPRODUCT_H
#define ATLAS_LIB_TARGET_CPU_BLOCKPRODUCT_H

#include "KernelEmitter.h"

namespace atlas::cpu {

/// The element of a matrix at a row and a column, of which one may use the
/// lane.
using MatrixElement =
    llvm::function_ref<mlir::Value(const Expr &, const Expr &)>;

class BlockProduct {
public:
  struct Extents {
    Expr rows, columns, depth;
  };
  struct RightOperand {
    MatrixElement element;
    /// Whether its neighbours in memory lie along the depth.
    bool runsAlongDepth;
  };

  BlockProduct(KernelEmitter &e, const RegisterTile &tile, int64_t mostDepth);

  /// Room for an operand or a result, rounded up to whole tiles.
  Matrix allocate(int64_t rows, int64_t columns);
  /// Fills `lhs` from `element`, and pads it.
  void packRows(const Matrix &lhs, const Expr &rows, const Expr &depth,
                MatrixElement element);
  /// Zeroes what lies between the first `rows` rows and a whole tile.
  void padRows(const Matrix &lhs, const Expr &rows, const Expr &depth);

  /// Adds `lhs` times `rhs` to `totals`. Where `depthBefore` is 0, it replaces
  /// them instead.
  void multiply(const Matrix &lhs, const RightOperand &rhs,
                const Matrix &totals, const Extents &extents,
                const Expr &depthBefore);

private:
  void packAlongColumns(MatrixElement rhs, const Block &columns,
                        const Expr &depth);
  void packAlongDepth(MatrixElement rhs, const Block &columns,
                      const Expr &depth);
  /// The tile's vectors, row by row.
  Values multiplyTile(const Matrix &lhs, const Expr &row, const Expr &depth);
  void storeTile(const Matrix &totals, const Expr &row, const Expr &column,
                 mlir::ValueRange tileValues, bool accumulate);

  KernelEmitter &e;
  RegisterTile tile;
  Matrix panel;
};

/// Runs the fusion's epilogue on a block of its contraction, held in `totals`.
void emitEpilogue(KernelEmitter &e, const Contraction &product,
                  const Matrix &totals, const Expr &batch, const Block &rows,
                  const Block &columns, int64_t lanes);

} // namespace atlas::cpu

#endif // ATLAS_LIB_TARGET_CPU_BLOCKPRODUCT_H
