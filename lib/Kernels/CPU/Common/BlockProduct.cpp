//===- BlockProduct.cpp - The inner loops of a matrix product -------------===//

#include "lib/Kernels/CPU/Common/BlockProduct.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace atlas::cpu {

/// The outer products in one step of the inner loop.
constexpr int64_t unroll = 2;

BlockProduct::BlockProduct(KernelEmitter &e, const RegisterTile &tile,
                           Panels rhs, Extents extents, AddTerm addTerm)
    : e(e), tile(tile), rhs(std::move(rhs)), extents(std::move(extents)),
      addTerm(std::move(addTerm)) {}

void BlockProduct::prefetch(const Panels &panels) {
  if (panels.isPacked())
    next = panels;
}

/// The tiles of a column take its panels in turn, and each fetches a slice.
/// With fewer tiles than panels, the processor's own prefetching is as good.
BlockProduct::Prefetch BlockProduct::prefetchFor(const Expr &row,
                                                 const Expr &column) {
  int64_t panels = llvm::divideCeilSigned(tile.columns(), panelColumns);
  Expr slices = floorDiv(ceilDiv(extents.rows, tile.rows), panels);
  if (!next || slices.upperBound() == 0)
    return nullptr;
  // The elements of the next block that each k asks for. That is at most one
  // cache line a step, unless there are too few tiles to fetch it all that way.
  int64_t inLine = cacheLineBytes / next->elementBytes();
  int64_t maxInStep =
      std::max(llvm::divideCeilSigned(panelColumns, slices.upperBound()),
               inLine / unroll);
  Expr inStep =
      e.pin(min(ceilDiv(panelColumns, max(slices, 1)), maxInStep), maxInStep);
  Expr number = floorDiv(row, tile.rows);
  Expr panel = column + mod(number, panels) * panelColumns;
  Expr first = floorDiv(number, panels) * extents.depth * inStep;
  return [=, this](const Expr &k) {
    for (int64_t line = 0; line < maxInStep * unroll; line += inLine)
      next->prefetch(panel, first + k * inStep + line);
  };
}

Values BlockProduct::multiplyTile(const Elements &lhs, ArrayRef<Expr> rows,
                                  ArrayRef<Expr> columns,
                                  ArrayRef<Prefetch> prefetches) {
  auto addOuterProduct = [&](const Expr &k, Values &totals) {
    Values right;
    for (const Expr &column : columns)
      right.push_back(rhs.read(k, column));
    for (Value *total = totals.begin(); const Expr &row : rows) {
      Value left = broadcastLanes(e.builder(), lhs(row, k), tile.lanes);
      for (Value vector : right) {
        *total = addTerm ? addTerm(left, vector, *total)
                         : e.multiplyAdd(left, vector, *total);
        ++total;
      }
    }
  };
  Values totals(tile.rows * tile.vectors, e.real(0, tile.lanes));
  int64_t step = extents.depth.isMultipleOf(unroll) ? unroll : 1;
  return e.loop(0, extents.depth, step, totals,
                [&](const Expr &k, ValueRange carried) {
                  for (const Prefetch &prefetch : prefetches)
                    if (prefetch)
                      prefetch(k);
                  Values sums = carried;
                  for (int64_t i = 0; i < step; ++i)
                    addOuterProduct(k + i, sums);
                  return sums;
                });
}

void BlockProduct::multiplyRows(
    const Expr &row, const Elements &lhs, TileSink sink,
    function_ref<Prefetch(const Expr &)> beforeTile) {
  Index rows{0};
  for (int64_t i = 1; i < tile.rows; ++i)
    rows.push_back(e.clampBelow(row + i, extents.rows) - row);
  e.loop(0, extents.columns, tile.columns(), [&](const Expr &column) {
    Index columns{column};
    for (int64_t j = 1; j < tile.vectors; ++j)
      columns.push_back(
          e.clampBelow(column + j * tile.lanes, extents.columns, tile.lanes));
    Prefetch callers = beforeTile ? beforeTile(column) : nullptr;
    sink(column,
         multiplyTile(lhs, rows, columns, {callers, prefetchFor(row, column)}));
  });
}

void storeTile(KernelEmitter &e, const RegisterTile &tile, const Matrix &matrix,
               const Expr &row, const Expr &column, ValueRange vectors,
               bool accumulate) {
  for (int64_t n = 0; Value value : vectors) {
    Expr i = row + n / tile.vectors;
    Expr j = column + n++ % tile.vectors * tile.lanes + e.lane(tile.lanes);
    if (accumulate)
      value = e.builder().create<arith::AddFOp>(e.read(matrix, i, j), value);
    e.write(matrix, i, j, value);
  }
}

void emitEpilogue(KernelEmitter &e, const MatrixProduct &product,
                  const Elements &totals, const Expr &batch, const Block &rows,
                  const Block &columns) {
  e.loop(0, rows.count, 1, [&](const Expr &row) {
    e.sweep(columns.count, [&](const Expr &column) {
      Index index =
          product.resultIndex(batch, rows.first + row, columns.first + column);
      e.defineAccumulators(product.result(), index, totals(row, column));
      e.storeResults(index);
    });
  });
}

} // namespace atlas::cpu
