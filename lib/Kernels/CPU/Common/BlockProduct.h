//===- BlockProduct.h - The inner loops of a matrix product ---------------===//
//
// A tile of the result stays in registers for a whole block of the depth. For
// each k it gains the outer product of a column of the left operand, broadcast
// an element at a time, and a row of the right operand's panels:
//
//                      +---+---+---+---+
//                depth |    panels     |      in L2; the next block's are
//                      +---+---+---+---+      prefetched meanwhile
//        +---------+   +-------+-------+
//   tile |  left   |   | tile  |  ->   |      a few rows, in L1
//   rows +---------+   +-------+-------+
//        |    |    |
//        +----v----+
//
// A tile that hangs over an edge repeats the last row or vector, so the inner
// loop has no special case. What it computes there must be ignored.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CPU_COMMON_BLOCKPRODUCT_H
#define ATLAS_LIB_KERNELS_CPU_COMMON_BLOCKPRODUCT_H

#include "lib/Kernels/CPU/Common/Blocking.h"
#include "lib/Kernels/CPU/Common/Panels.h"

namespace atlas::cpu {

class BlockProduct {
public:
  struct Extents {
    Expr rows, columns, depth;
  };
  /// Called with a k in each step of the inner loop. May be null.
  using Prefetch = std::function<void(const Expr &)>;
  /// Takes a tile's first column, and its vectors, row by row.
  using TileSink = llvm::function_ref<void(const Expr &, mlir::ValueRange)>;

  /// A total plus the term for a left and a right vector.
  using AddTerm = std::function<mlir::Value(mlir::Value left, mlir::Value right,
                                            mlir::Value total)>;

  /// By default, a term is a product of floats.
  BlockProduct(KernelEmitter &e, const RegisterTile &tile, Panels rhs,
               Extents extents, AddTerm addTerm = nullptr);

  /// Spreads a prefetch of `next`, which has the same extents, over the tiles.
  void prefetch(const Panels &next);

  /// Computes the tiles that start at `row`. `lhs` gives the elements of their
  /// rows, counted from that one. `beforeTile` is given each one's first
  /// column.
  void
  multiplyRows(const Expr &row, const Elements &lhs, TileSink sink,
               llvm::function_ref<Prefetch(const Expr &)> beforeTile = nullptr);

private:
  /// Asks for a step's share of the next block.
  Prefetch prefetchFor(const Expr &row, const Expr &column);
  Values multiplyTile(const Elements &lhs, llvm::ArrayRef<Expr> rows,
                      llvm::ArrayRef<Expr> columns,
                      llvm::ArrayRef<Prefetch> prefetches);

  KernelEmitter &e;
  RegisterTile tile;
  Panels rhs;
  Extents extents;
  AddTerm addTerm;
  std::optional<Panels> next;
};

/// Writes a tile's vectors to `matrix`, or with `accumulate`, adds them.
void storeTile(KernelEmitter &e, const RegisterTile &tile, const Matrix &matrix,
               const Expr &row, const Expr &column, mlir::ValueRange vectors,
               bool accumulate = false);

/// Runs the fusion's epilogue on a block of its contraction. `totals` counts
/// rows and columns from the block's first.
void emitEpilogue(KernelEmitter &e, const MatrixProduct &product,
                  const Elements &totals, const Expr &batch, const Block &rows,
                  const Block &columns);

} // namespace atlas::cpu

#endif // ATLAS_LIB_KERNELS_CPU_COMMON_BLOCKPRODUCT_H
