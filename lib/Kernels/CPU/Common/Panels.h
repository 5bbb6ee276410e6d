//===- Panels.h - The right operand of a matrix product -------------------===//
//
// A product reads its right operand in panels of 16 columns (see PanelLayout).
// Weights are stored that way at compile time. Any other operand is packed into
// scratch memory a block at a time. That goes through the element emitter, so
// it is also where views are followed and 16-bit floats are upcast.
//
// Words of four bytes pass through panels as the bits of f32 values.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CPU_COMMON_PANELS_H
#define ATLAS_LIB_KERNELS_CPU_COMMON_PANELS_H

#include "lib/Analysis/MatrixProduct.h"
#include "lib/Codegen/CPU/KernelEmitter.h"

#include <functional>

namespace atlas::cpu {

/// A matrix of which only the elements are known. One of the row and the column
/// may use the lane.
using Elements = std::function<mlir::Value(const Expr &, const Expr &)>;

class Panels {
public:
  /// Room in scratch memory.
  Panels(KernelEmitter &e, int64_t rows, int64_t columns);
  /// One batch of a contraction's right operand, if it is stored in panels.
  static std::optional<Panels>
  of(KernelEmitter &e, const MatrixProduct &product, const Expr &batch);

  /// The part that starts at an element. `column` starts a vector.
  Panels from(const Expr &row, const Expr &column) const;
  /// The vector that starts at an element, in f32.
  mlir::Value read(const Expr &row, const Expr &column) const;

  /// Whether each panel is one run of memory.
  bool isPacked() const { return layout.rowStride == panelColumns; }
  int64_t elementBytes() const { return byteWidth(element); }
  /// Prefetches what lies `distance` elements into the panel of `column`.
  void prefetch(const Expr &column, const Expr &distance) const;

  // These fill `rows` x `columns`, and the rest of the last vector.

  /// From a matrix whose rows are contiguous.
  void packRows(const Expr &rows, const Expr &columns,
                const Elements &source) const;
  /// From one whose columns are.
  void packColumns(const Expr &rows, const Expr &columns,
                   const Elements &source) const;
  /// From the vector that `source` gives for each element that starts one.
  void packVectors(const Expr &rows, const Expr &columns,
                   const Elements &source) const;

private:
  Panels(KernelEmitter &e, mlir::Value buffer, mlir::Type element,
         PanelLayout layout, Expr start, Expr size);

  Expr offset(const Expr &row, const Expr &column) const;
  void write(const Expr &row, const Expr &column, mlir::Value value) const;

  KernelEmitter *e;
  int64_t lanes;
  mlir::Value buffer;
  mlir::Type element;
  PanelLayout layout;
  /// In the buffer: the first element of the matrix, and the limit of accesses.
  Expr start, size;
  Expr firstColumn;
};

/// Transposes a square of vectors.
void transposeVectors(CodeBuilder &b, llvm::MutableArrayRef<mlir::Value> rows);

} // namespace atlas::cpu

#endif // ATLAS_LIB_KERNELS_CPU_COMMON_PANELS_H
