//===- BlockProduct.cpp - The inner loops of a matrix product -------------===//

#include "BlockProduct.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace atlas::cpu {

BlockProduct::BlockProduct(KernelEmitter &e, const RegisterTile &tile,
                           int64_t mostDepth)
    : e(e), tile(tile), panel(e.allocate(mostDepth, tile.columns())) {}

Matrix BlockProduct::allocate(int64_t rows, int64_t columns) {
  return e.allocatePadded(roundUp(rows, tile.rows).constantTerm(),
                          roundUp(columns, tile.columns()).constantTerm());
}

//===----------------------------------------------------------------------===//
// Packing
//===----------------------------------------------------------------------===//

void BlockProduct::packRows(const Matrix &lhs, const Expr &rows,
                            const Expr &depth, MatrixElement element) {
  e.loop(0, rows, 1, [&](const Expr &row) {
    e.sweep(depth, {tile.lanes, 1},
            [&](const Expr &k) { e.write(lhs, row, k, element(row, k)); });
  });
  padRows(lhs, rows, depth);
}

void BlockProduct::padRows(const Matrix &lhs, const Expr &rows,
                           const Expr &depth) {
  e.clear(lhs, rows, roundUp(rows, tile.rows), depth);
}

void BlockProduct::packAlongColumns(MatrixElement rhs, const Block &columns,
                                    const Expr &depth) {
  e.ifLess(columns.count, tile.columns(),
           [&] { e.clear(panel, 0, depth, tile.columns()); });
  auto copy = [&](int64_t lanes) {
    e.loop(0, depth, 1, [&](const Expr &k) {
      e.sweep(lanes > 1 ? lanes : columns.count, {lanes},
              [&](const Expr &column) {
                e.write(panel, k, column, rhs(k, columns.first + column));
              });
    });
  };
  e.ifLess(
      columns.count, tile.columns(), [&] { copy(1); },
      [&] { copy(tile.columns()); });
}

/// Transposes a square of vectors, by swapping ever smaller blocks across its
/// diagonal.
static void transpose(CodeBuilder &b, MutableArrayRef<Value> rows) {
  int64_t lanes = std::ssize(rows);
  for (int64_t side = lanes / 2; side > 0; side /= 2) {
    SmallVector<int64_t> upper, lower;
    for (int64_t lane = 0; lane < lanes; ++lane) {
      upper.push_back(lane & side ? lanes + lane - side : lane);
      lower.push_back(upper.back() + side);
    }
    for (int64_t row = 0; row < lanes; ++row) {
      if (row & side)
        continue;
      Value first = rows[row], second = rows[row + side];
      rows[row] = b.create<vector::ShuffleOp>(first, second, upper);
      rows[row + side] = b.create<vector::ShuffleOp>(first, second, lower);
    }
  }
}

/// Past the last column, this repeats it.
void BlockProduct::packAlongDepth(MatrixElement rhs, const Block &columns,
                                  const Expr &depth) {
  CodeBuilder &b = e.builder();
  e.loop(0, tile.columns(), tile.lanes, [&](const Expr &first) {
    Index sources;
    for (int64_t column = 0; column < tile.lanes; ++column)
      sources.push_back(columns.first +
                        e.clampBelow(first + column, columns.count));
    e.sweep(depth, {tile.lanes, 1}, [&](const Expr &k) {
      int64_t lanes = e.lanesOf(k);
      Values square;
      for (const Expr &source : sources)
        square.push_back(broadcastLanes(b, rhs(k, source), lanes));
      if (lanes == 1)
        square = {b.create<vector::FromElementsOp>(
            VectorType::get(tile.lanes, b.getF32Type()), square)};
      else
        transpose(b, square);
      for (int64_t row = 0; row < lanes; ++row)
        e.write(panel, e.atLane(k, row), first + e.lane(tile.lanes),
                square[row]);
    });
  });
}

//===----------------------------------------------------------------------===//
// Multiplying
//===----------------------------------------------------------------------===//

Values BlockProduct::multiplyTile(const Matrix &lhs, const Expr &row,
                                  const Expr &depth) {
  Values zeros(tile.rows * tile.vectors, e.real(0, tile.lanes));
  return e.loop(0, depth, 1, zeros, [&](const Expr &k, ValueRange totals) {
    Values right, next;
    for (int64_t j = 0; j < tile.vectors; ++j)
      right.push_back(e.read(panel, k, j * tile.lanes + e.lane(tile.lanes)));
    for (int64_t i = 0; i < tile.rows; ++i) {
      Value left =
          broadcastLanes(e.builder(), e.read(lhs, row + i, k), tile.lanes);
      for (Value vector : right)
        next.push_back(e.multiplyAdd(left, vector, totals[next.size()]));
    }
    return next;
  });
}

void BlockProduct::storeTile(const Matrix &totals, const Expr &row,
                             const Expr &column, ValueRange tileValues,
                             bool accumulate) {
  for (int64_t n = 0; Value value : tileValues) {
    Expr i = row + n / tile.vectors;
    Expr j = column + n++ % tile.vectors * tile.lanes + e.lane(tile.lanes);
    if (accumulate)
      value = e.builder().create<arith::AddFOp>(e.read(totals, i, j), value);
    e.write(totals, i, j, value);
  }
}

void BlockProduct::multiply(const Matrix &lhs, const RightOperand &rhs,
                            const Matrix &totals, const Extents &extents,
                            const Expr &depthBefore) {
  e.loop(0, extents.columns, tile.columns(), [&](const Expr &column) {
    Block columns = e.block(column, tile.columns(), extents.columns);
    if (rhs.runsAlongDepth)
      packAlongDepth(rhs.element, columns, extents.depth);
    else
      packAlongColumns(rhs.element, columns, extents.depth);
    e.loop(0, extents.rows, tile.rows, [&](const Expr &row) {
      Values tileValues = multiplyTile(lhs, row, extents.depth);
      e.ifLess(
          0, depthBefore,
          [&] { storeTile(totals, row, column, tileValues, true); },
          [&] { storeTile(totals, row, column, tileValues, false); });
    });
  });
}

void emitEpilogue(KernelEmitter &e, const Contraction &product,
                  const Matrix &totals, const Expr &batch, const Block &rows,
                  const Block &columns, int64_t lanes) {
  e.loop(0, rows.count, 1, [&](const Expr &row) {
    e.sweep(columns.count, {lanes, 1}, [&](const Expr &column) {
      e.define(product.result(), e.read(totals, row, column));
      e.storeResults(
          product.resultIndex(batch, rows.first + row, columns.first + column));
    });
  });
}

} // namespace atlas::cpu
