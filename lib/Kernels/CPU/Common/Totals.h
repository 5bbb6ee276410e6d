//===- Totals.h - A product's tasks, from their tiles to the epilogue -----===//
//
// A task owns a block of the result, and adds to its totals the product of each
// block of the depth. A tile goes through the epilogue as soon as it is whole.
//
// But where the results are stored along the rows, as a channels-first image
// is, a tile would touch a cache line for each column. Then the epilogue waits
// for the whole block, and its vectors run along the rows.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CPU_COMMON_TOTALS_H
#define ATLAS_LIB_KERNELS_CPU_COMMON_TOTALS_H

#include "lib/Codegen/CPU/KernelEmitter.h"
#include "lib/Kernels/CPU/Common/Blocking.h"
#include "lib/Kernels/CPU/Common/ContractionProblem.h"

namespace atlas::cpu {

/// A task, and one block of the depth.
struct ProductBlock {
  Expr batch;
  Block rows, columns, depth;
};

class Totals {
public:
  Totals(KernelEmitter &e, const ContractionProblem &product,
         const BlockedSchedule &schedule);

  /// Writes the kernel's tasks. `body` must add every tile of its block.
  void forEachBlock(llvm::function_ref<void(const ProductBlock &)> body);
  /// Takes a tile's vectors, row by row. Those of i32 come as the bits of f32.
  void addTile(const Block &tileRows, const Expr &column,
               mlir::ValueRange vectors);

private:
  /// In the type of the product's sums.
  mlir::Value read(const Expr &row, const Expr &column);
  void emitEpilogueAlongRows();

  KernelEmitter &e;
  const ContractionProblem &product;
  BlockedSchedule schedule;
  bool runsAlongRows;
  /// Whether a tile's totals are needed only for a moment.
  bool holdsOneTile;
  Matrix matrix;
  ProductBlock block;
};

} // namespace atlas::cpu

#endif // ATLAS_LIB_KERNELS_CPU_COMMON_TOTALS_H
