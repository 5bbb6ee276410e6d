//===- Staging.h - Transposes an input's tile in registers ----------------===//
//
// Where an input is contiguous along a loop's rows, and its vectors run along
// the columns, each lane would take a load of its own. So a task first copies
// its tile of that input to scratch memory, by squares of whole vectors.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CPU_LOOP_STAGING_H
#define ATLAS_LIB_KERNELS_CPU_LOOP_STAGING_H

#include "lib/Codegen/CPU/KernelEmitter.h"
#include "lib/Kernels/CPU/Common/Footprint.h"

namespace atlas::cpu {

class StagedInput {
public:
  /// The input of `fusion` that is worth staging in tiles of up to `height` by
  /// `width`, if there is one.
  static std::optional<StagedInput> find(KernelEmitter &e, FusionOp fusion,
                                         const AxisGroup &rows,
                                         const AxisGroup &columns,
                                         int64_t height, int64_t width);

  /// Copies a tile. `pointAt` gives the domain's point for a row and a column.
  void fill(const Block &rows, const Block &columns,
            llvm::function_ref<Index(const Expr &, const Expr &)> pointAt);
  /// Defines the input as the copy's elements, counted from the tile's first.
  void moveTo(const Expr &row, const Expr &column);

private:
  StagedInput(KernelEmitter &e, Access access, int64_t height, int64_t width);
  Expr offsetOf(const Expr &row, const Expr &column) const;

  KernelEmitter *e;
  Access access;
  /// The scratch memory as the input's elements, and the copy's place in those.
  mlir::Value buffer;
  int64_t start, stride, size;
};

} // namespace atlas::cpu

#endif // ATLAS_LIB_KERNELS_CPU_LOOP_STAGING_H
