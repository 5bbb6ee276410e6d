//===- Totals.cpp - A product's tasks, from their tiles to the epilogue ---===//

#include "lib/Kernels/CPU/Common/Totals.h"

#include "lib/Kernels/CPU/Common/BlockProduct.h"
#include "lib/Kernels/CPU/Common/Footprint.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace atlas::cpu {

/// Whether every result has its rows closer together than its columns.
static bool isStoredAlongRows(const ContractionProblem &product) {
  FusionOp fusion = product.fusion();
  Index at = identityIndex({product.batches, product.rows, product.columns});
  Index point = product.resultIndex(at[0], at[1], at[2]);
  auto runsAlongRows = [&](OpResult result) {
    Access access{result,
                  fusion.getResultIndex(result.getResultNumber(), point)};
    Stream stream{access.offset(), 0};
    // Each lane would divide by the sizes that only the run knows.
    if (!product.rows.isConstant() && !stream.offset.strideOf(at[1]))
      return false;
    return stream.step(at[1]).hint() < stream.step(at[2]).hint();
  };
  return product.rows.hint() >= product.device().vectorLanes() &&
         llvm::all_of(fusion.getResults(), runsAlongRows);
}

/// The bits of a scalar or a vector as elements of `element`, of their width.
static Value bitsAs(CodeBuilder &b, Type element, Value value) {
  auto vector = dyn_cast<VectorType>(value.getType());
  Type type = vector ? vector.clone(element) : element;
  return type == value.getType() ? value
                                 : b.create<arith::BitcastOp>(type, value);
}

Totals::Totals(KernelEmitter &e, const ContractionProblem &product,
               const BlockedSchedule &schedule)
    : e(e), product(product), schedule(schedule),
      runsAlongRows(isStoredAlongRows(product)),
      holdsOneTile(!runsAlongRows &&
                   provablyAtMost(product.depth, schedule.depth)),
      matrix(holdsOneTile
                 ? e.allocate(schedule.tileRows, schedule.tile().columns())
             : runsAlongRows ? e.allocatePadded(schedule.rows, schedule.columns)
                             : e.allocate(schedule.rows, schedule.columns)) {}

void Totals::forEachBlock(function_ref<void(const ProductBlock &)> body) {
  int64_t height = schedule.rows, width = schedule.columns;
  Shape grid{product.batches, ceilDiv(product.rows, height),
             ceilDiv(product.columns, width)};
  e.forEachTask(grid, [&](ArrayRef<Expr> task) {
    block.batch = task[0];
    block.rows = e.block(task[1] * height, height, product.rows);
    block.columns = e.block(task[2] * width, width, product.columns);
    // A depth that is empty at run time still has a block, to give the zeros.
    int64_t step = schedule.depth;
    e.loop(0, max(product.depth, 1), step, [&](const Expr &k) {
      block.depth = e.block(k, step, product.depth);
      if (product.depth.lowerBound() == 0)
        block.depth = {k, e.pin(min(product.depth - k, step), step)};
      body(block);
    });
    if (runsAlongRows)
      emitEpilogueAlongRows();
  });
}

Value Totals::read(const Expr &row, const Expr &column) {
  return bitsAs(e.builder(), computeType(elementTypeOf(product.result())),
                e.read(matrix, row, column));
}

void Totals::addTile(const Block &tileRows, const Expr &column,
                     ValueRange vectors) {
  CodeBuilder &b = e.builder();
  RegisterTile tile = schedule.tile();
  Type type = computeType(elementTypeOf(product.result()));
  Expr top = holdsOneTile ? 0 : tileRows.first,
       left = holdsOneTile ? 0 : column;
  auto accumulate = [&] {
    for (int64_t n = 0; Value vector : vectors) {
      Expr i = top + n / tile.vectors;
      Expr j = left + n++ % tile.vectors * tile.lanes + e.lane(tile.lanes);
      Value sum = emitBinary(b, BinaryKind::Add, type, read(i, j),
                             bitsAs(b, type, vector));
      e.write(matrix, i, j, bitsAs(b, b.getF32Type(), sum));
    }
  };
  e.ifLess(0, block.depth.first, accumulate,
           [&] { storeTile(e, tile, matrix, top, left, vectors); });
  if (runsAlongRows)
    return;
  e.ifLess(product.depth - 1, block.depth.first + schedule.depth, [&] {
    Block tileColumns = e.block(column, tile.columns(), block.columns.count);
    emitEpilogue(
        e, product,
        [&](const Expr &i, const Expr &j) { return read(top + i, left + j); },
        block.batch, {block.rows.first + tileRows.first, tileRows.count},
        {block.columns.first + tileColumns.first, tileColumns.count});
  });
}

void Totals::emitEpilogueAlongRows() {
  e.loop(0, block.columns.count, 1, [&](const Expr &column) {
    e.sweep(block.rows.count, [&](const Expr &row) {
      Index index = product.resultIndex(block.batch, block.rows.first + row,
                                        block.columns.first + column);
      e.defineAccumulators(product.result(), index, read(row, column));
      e.storeResults(index);
    });
  });
}

} // namespace atlas::cpu
