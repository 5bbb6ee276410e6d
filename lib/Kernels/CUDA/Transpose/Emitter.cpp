//===- Emitter.cpp - Loops with an input staged through a tile ------------===//

#include "lib/Kernels/CUDA/Transpose/Schedule.h"

#include "lib/Codegen/CUDA/KernelWriter.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace atlas {

CudaKernel emitTranspose(KernelWriter &writer) {
  FusionOp fusion = writer.fusion();
  const Transposition plan =
      Transposition::of(fusion).value_or(Transposition());
  int64_t readLanes = writer.schedule()["read_vector"];
  int64_t writeLanes = writer.schedule()["write_vector"];
  Value input = plan.staged.tensor;
  Type element = elementTypeOf(input);
  auto pointAt = [&](const Expr &outer, const Expr &row, const Expr &column) {
    return delinearize((outer * plan.rows + row) * plan.columns + column,
                       fusion.getDomain());
  };

  writer.include("transpose.cuh");
  writer.addSize("rows", plan.rows);
  writer.addSize("columns", plan.columns);
  writer.addHook(
      {"read",
       {{"outer", plan.outer},
        {"row", plan.rows, readLanes},
        {"column", plan.columns}}},
      [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange) {
        Index point = pointAt(at[0], at[1] + e.lane(readLanes), at[2]);
        return e.storedElement(input, compose(plan.staged.index, point));
      });
  writer.addHook(
      {"write",
       {{"outer", plan.outer},
        {"row", plan.rows},
        {"column", plan.columns, writeLanes}},
       {{"staged", storageType(element), writeLanes}}},
      [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange staged) {
        e.define(input, fromStorage(e.builder(), staged[0], element));
        e.storeResults(pointAt(at[0], at[1], at[2] + e.lane(writeLanes)));
        return Value();
      });
  writer.addStatement(llvm::formatv(
      "transposeTile<{0}, {1}, {2}, {3}, {4}>(op);", writer.typeName(element),
      Transposition::tile, Transposition::threads, readLanes, writeLanes));
  Expr tiles = plan.outer * ceilDiv(plan.rows, Transposition::tile) *
               ceilDiv(plan.columns, Transposition::tile);
  return writer.finish({.grid = {tiles}, .threads = Transposition::threads});
}

} // namespace atlas
