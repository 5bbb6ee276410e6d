//===- Dot.cpp - Matmuls with few rows or few columns ---------------------===//
//
// The large operand is used about once, so packing it would cost as much as the
// product. Vectors run along the depth instead, straight from both operands.
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CPU/Common/BlockProduct.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace atlas::cpu {

/// The product of each of `rows` with each of `columns`, row by row.
static Values emitDots(KernelEmitter &e, const Contraction &product,
                       const Expr &batch, ArrayRef<Expr> rows,
                       ArrayRef<Expr> columns, int64_t lanes) {
  Type f32 = e.builder().getF32Type();
  Values totals(rows.size() * columns.size(), e.real(0));
  for (const SweepPart &part : sweepParts(product.depth, {lanes, 1})) {
    auto step = [&](const Expr &first, ValueRange carried) {
      Expr k = first + e.lane(part.lanes);
      Values next;
      for (const Expr &row : rows) {
        Value left = e.element(product.lhs(), product.lhsIndex(batch, row, k));
        for (const Expr &column : columns)
          next.push_back(e.multiplyAdd(
              left,
              e.element(product.rhs(), product.rhsIndex(batch, k, column)),
              carried[next.size()]));
      }
      return next;
    };
    Values parts = e.loop(part.first, part.limit, part.lanes,
                          Values(totals.size(), e.real(0, part.lanes)), step);
    for (auto [total, part] : llvm::zip_equal(totals, parts))
      total = e.builder().create<arith::AddFOp>(
          total, e.foldLanes(ReduceKind::Sum, f32, part));
  }
  return totals;
}

/// `count` places of `block` from `first`. Past its end, the last is repeated.
static Index placesIn(KernelEmitter &e, const Block &block, const Expr &first,
                      int64_t count) {
  Index places;
  for (int64_t i = 0; i < count; ++i)
    places.push_back(block.first + e.clampBelow(first + i, block.count));
  return places;
}

void emitDotKernel(KernelEmitter &e, FusionOp fusion) {
  std::optional<Contraction> product = Contraction::of(fusion);
  if (!product)
    return;
  ScheduleAttr schedule = fusion.getScheduleAttr();
  int64_t height = schedule["rows"], width = schedule["columns"];
  int64_t down = schedule["tile_rows"], along = schedule["tile_columns"];
  Matrix totals = e.allocate(height, width);
  Shape grid{product->batches, ceilDiv(product->rows, height),
             ceilDiv(product->columns, width)};
  e.forEachTask(grid, [&](ArrayRef<Expr> task) {
    Block rows = e.block(task[1] * height, height, product->rows);
    Block columns = e.block(task[2] * width, width, product->columns);
    e.loop(0, rows.count, down, [&](const Expr &row) {
      Index tileRows = placesIn(e, rows, row, down);
      e.loop(0, columns.count, along, [&](const Expr &column) {
        Values dots =
            emitDots(e, *product, task[0], tileRows,
                     placesIn(e, columns, column, along), schedule["vector"]);
        for (int64_t n = 0; n < down * along; ++n)
          e.write(totals, row + n / along, column + n % along, dots[n]);
      });
    });
    auto total = [&](const Expr &row, const Expr &column) {
      return e.read(totals, row, column);
    };
    emitEpilogue(e, *product, total, task[0], rows, columns);
  });
}

} // namespace atlas::cpu
