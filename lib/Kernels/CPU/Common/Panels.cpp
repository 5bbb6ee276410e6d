//===- Panels.cpp - The right operand of a matrix product -----------------===//

#include "lib/Kernels/CPU/Common/Panels.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace atlas::cpu {

Panels::Panels(KernelEmitter &e, Value buffer, Type element, PanelLayout layout,
               Expr start, Expr size)
    : e(&e), lanes(e.device().vectorLanes()), buffer(buffer), element(element),
      layout(std::move(layout)), start(std::move(start)),
      size(std::move(size)) {}

/// With an odd number of cache lines in a panel, the parts of a row fall in
/// different cache sets.
Panels::Panels(KernelEmitter &e, int64_t rows, int64_t columns)
    : Panels(e, e.scratch(), e.builder().getF32Type(),
             {(rows | 1) * panelColumns, panelColumns}, 0, 0) {
  Matrix room = e.allocate(llvm::divideCeilSigned(columns, panelColumns),
                           layout.panelStride.constantTerm());
  start = room.start;
  size = room.start + room.rows * room.stride;
}

std::optional<Panels> Panels::of(KernelEmitter &e, const MatrixProduct &product,
                                 const Expr &batch) {
  std::optional<PanelLayout> layout = product.rhsPanels();
  if (!layout)
    return std::nullopt;
  Access first = resolveViews(product.rhs(), product.rhsIndex(batch, 0, 0));
  Type word = product.isInteger() ? e.builder().getF32Type()
                                  : elementTypeOf(first.tensor);
  int64_t perWord = product.depthPerWord();
  return Panels(
      e, e.reinterpret(e.bufferOf(cast<BlockArgument>(first.tensor)), word),
      word, *layout, floorDiv(first.offset(), perWord),
      floorDiv(elementCount(first.tensor), perWord));
}

Panels Panels::from(const Expr &row, const Expr &column) const {
  Panels part = *this;
  part.start += row * layout.rowStride;
  part.firstColumn += column;
  return part;
}

Expr Panels::offset(const Expr &row, const Expr &column) const {
  // A vector never straddles two panels, whether or not that can be proved.
  Expr first = e->atLane(column, 0);
  return start + layout.offset(row, firstColumn + first) + (column - first);
}

Value Panels::read(const Expr &row, const Expr &column) const {
  Value stored = e->load(buffer, offset(row, column + e->lane(lanes)), size);
  return fromStorage(e->builder(), stored, element);
}

void Panels::write(const Expr &row, const Expr &column, Value value) const {
  e->store(buffer, offset(row, column), size, value);
}

void Panels::prefetch(const Expr &column, const Expr &distance) const {
  Expr panel = floorDiv(firstColumn + column, panelColumns);
  e->prefetch(buffer, start + panel * layout.panelStride + distance);
}

//===----------------------------------------------------------------------===//
// Packing
//===----------------------------------------------------------------------===//

void Panels::packRows(const Expr &rows, const Expr &columns,
                      const Elements &source) const {
  e->loop(0, rows, 1, [&](const Expr &row) {
    // What was left there might be subnormal, and so slow to multiply.
    if (!columns.isMultipleOf(lanes))
      write(row, floorDiv(max(columns - 1, 0), lanes) * lanes + e->lane(lanes),
            e->real(0));
    e->sweep(columns, [&](const Expr &column) {
      write(row, column, source(row, column));
    });
  });
}

void Panels::packVectors(const Expr &rows, const Expr &columns,
                         const Elements &source) const {
  e->loop(0, columns, lanes, [&](const Expr &column) {
    e->loop(0, rows, 1, [&](const Expr &row) {
      write(row, column + e->lane(lanes), source(row, column));
    });
  });
}

/// Each round pairs the rows that are `side` apart, and takes one instruction
/// for each of them.
void transposeVectors(CodeBuilder &b, MutableArrayRef<Value> rows) {
  // Cheap shuffles stay within 128 bits, or move them whole.
  constexpr int64_t group = 4;
  int64_t lanes = std::ssize(rows);
  for (int64_t side = 1; side < lanes; side *= 2) {
    SmallVector<int64_t> upper, lower;
    for (int64_t lane = 0; lane < lanes; ++lane) {
      if (side < group) { // The even lanes of both rows, and the odd ones.
        upper.push_back((lane & 2 ? lanes : 0) + (lane & -group) +
                        lane % 2 * 2);
        lower.push_back(upper.back() + 1);
      } else { // Blocks swap across the diagonal.
        upper.push_back(lane & side ? lanes + lane - side : lane);
        lower.push_back(upper.back() + side);
      }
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

void Panels::packColumns(const Expr &rows, const Expr &columns,
                         const Elements &source) const {
  // Each column that is read at once needs an address register.
  int64_t side = std::min<int64_t>(lanes, 8);
  CodeBuilder &b = e->builder();
  e->loop(0, roundUp(columns, lanes), side, [&](const Expr &first) {
    Index sources;
    for (int64_t column = 0; column < side; ++column)
      sources.push_back(e->clampBelow(first + column, columns));
    e->sweep(rows, {side, 1}, [&](const Expr &row) {
      int64_t count = e->lanesOf(row);
      Values square;
      for (const Expr &column : sources)
        square.push_back(broadcastLanes(b, source(row, column), count));
      if (count == 1)
        square = {b.create<vector::FromElementsOp>(
            VectorType::get(side, b.getF32Type()), square)};
      else
        transposeVectors(b, square);
      for (int64_t i = 0; i < count; ++i)
        write(e->atLane(row, i), first + e->lane(side), square[i]);
    });
  });
}

} // namespace atlas::cpu
