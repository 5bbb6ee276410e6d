//===- Staging.cpp - Transposes an input's tile in registers --------------===//

#include "lib/Kernels/CPU/Loop/Staging.h"

#include "lib/Kernels/CPU/Common/Panels.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;

namespace atlas::cpu {

/// The side of the squares. Each row that is read needs an address register.
static int64_t sideFor(Value tensor, const Device &device) {
  int64_t bytes = byteWidth(elementTypeOf(tensor));
  return bytes == 4 ? std::min<int64_t>(device.vectorLanes(), 8) : 16 / bytes;
}

/// Transposes a square of 128-bit vectors. Each round interleaves the rows of
/// the first half with those of the second.
static void transposeByInterleaving(CodeBuilder &b, Values &rows) {
  int64_t side = std::ssize(rows), half = side / 2;
  SmallVector<int64_t> picks;
  for (int64_t lane : llvm::seq(side))
    picks.append({lane, side + lane});
  for (int64_t done = 1; done < side; done *= 2) {
    Values next;
    for (int64_t row : llvm::seq(side))
      next.push_back(b.create<vector::ShuffleOp>(
          rows[row / 2], rows[half + row / 2],
          ArrayRef(picks).slice(row % 2 * side, side)));
    rows = next;
  }
}

std::optional<StagedInput> StagedInput::find(KernelEmitter &e, FusionOp fusion,
                                             const AxisGroup &rows,
                                             const AxisGroup &columns,
                                             int64_t height, int64_t width) {
  // Only then is each input read at just the places that are listed.
  if (!Footprint(fusion).isExact)
    return std::nullopt;
  Index point = identityIndex(fusion.getDomain());
  SmallVector<Access> reads = pointwiseReads(fusion);
  for (const Access &read : reads) {
    int64_t side = sideFor(read.tensor, e.device());
    auto isSame = [&](const Access &other) {
      return other.tensor == read.tensor;
    };
    std::optional<Expr> across =
        read.offset().strideOf(point[columns.axes.back()]);
    if (read.offset().strideOf(point[rows.axes.back()]) == Expr(1) && across &&
        *across != 0 && llvm::count_if(reads, isSame) == 1 &&
        rows.extent().hint() >= side && columns.extent().hint() >= side)
      return StagedInput(e, read, height, width);
  }
  return std::nullopt;
}

StagedInput::StagedInput(KernelEmitter &e, Access access, int64_t height,
                         int64_t width)
    : e(&e), access(std::move(access)) {
  constexpr int64_t wordBytes = sizeof(float);
  Type element = elementTypeOf(this->access.tensor);
  int64_t bytes = byteWidth(element);
  Matrix room = e.allocatePadded(
      height, llvm::divideCeilSigned(width * bytes, wordBytes));
  buffer = e.reinterpret(e.scratch(), storageType(element));
  start = room.start * wordBytes / bytes;
  stride = room.stride * wordBytes / bytes;
  size = start + height * stride;
}

Expr StagedInput::offsetOf(const Expr &row, const Expr &column) const {
  return row * stride + column + start;
}

void StagedInput::fill(
    const Block &rows, const Block &columns,
    function_ref<Index(const Expr &, const Expr &)> pointAt) {
  CodeBuilder &b = e->builder();
  Value input = e->bufferOf(cast<BlockArgument>(access.tensor));
  int64_t side = sideFor(access.tensor, e->device());
  auto read = [&](const Expr &row, const Expr &column) {
    Index point = pointAt(rows.first + row, columns.first + column);
    return e->load(input, access.offset().compose(point),
                   elementCount(access.tensor));
  };
  auto copySquare = [&](const Expr &row, const Expr &column) {
    Values square;
    for (int64_t i : llvm::seq(side))
      square.push_back(read(row + e->lane(side), column + i));
    if (byteWidth(elementTypeOf(access.tensor)) == 4)
      transposeVectors(b, square);
    else
      transposeByInterleaving(b, square);
    for (int64_t i : llvm::seq(side))
      e->store(buffer, offsetOf(row + i, column + e->lane(side)), size,
               square[i]);
  };
  // The last square along each axis may overlap the one before.
  auto eachSquare = [&](const Expr &count, KernelEmitter::Body body) {
    e->loop(0, count, side, [&](const Expr &first) {
      body(count.isMultipleOf(side)
               ? first
               : e->pin(min(first, count - side), count.upperBound() - side));
    });
  };
  auto copySquares = [&] {
    eachSquare(columns.count, [&](const Expr &column) {
      eachSquare(rows.count, [&](const Expr &row) { copySquare(row, column); });
    });
  };
  auto copyElements = [&] {
    e->loop(0, columns.count, 1, [&](const Expr &column) {
      e->loop(0, rows.count, 1, [&](const Expr &row) {
        e->store(buffer, offsetOf(row, column), size, read(row, column));
      });
    });
  };
  e->ifLess(min(rows.count, columns.count), side, copyElements, copySquares);
}

void StagedInput::moveTo(const Expr &row, const Expr &column) {
  e->define(access.tensor,
            fromStorage(e->builder(),
                        e->load(buffer, offsetOf(row, column), size),
                        elementTypeOf(access.tensor)));
}

} // namespace atlas::cpu
