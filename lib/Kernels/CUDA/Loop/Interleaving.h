//===- Interleaving.h - Transposing a short axis in registers -------------===//
//
// A filter of [O, I, 3, 3] is wanted as [O, 3, 3, I]. Its nine taps are too few
// for a tile of shared memory, and a loop in the result's order would load two
// bytes from each of 32 cache lines. But eight channels' taps are 72 elements
// in a row. So a thread loads nine vectors, and stores one for each tap.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_LOOP_INTERLEAVING_H
#define ATLAS_LIB_KERNELS_CUDA_LOOP_INTERLEAVING_H

#include "lib/Analysis/Indexing.h"
#include "lib/Codegen/ElementEmitter.h"

namespace atlas {

/// A stage's domain as [outer, rows, columns], where one input lies as
/// [outer, columns, rows].
struct Interleaving {
  /// None unless the stage has such an input, with few rows.
  static std::optional<Interleaving> of(Stage stage);

  /// The most columns whose rows a thread's registers hold.
  int64_t widestVector() const;
  /// Stores all the rows of `vector` columns. `position` counts the columns of
  /// all the outer positions.
  void emit(ElementEmitter &emitter, const Expr &position,
            int64_t vector) const;

  Stage stage;
  Access input;
  int64_t rows;
  Expr columns;

private:
  Index pointAt(const Expr &outer, const Expr &row, const Expr &column) const;
  Expr offsetAt(const Expr &outer, const Expr &row, const Expr &column) const;
};

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_LOOP_INTERLEAVING_H
