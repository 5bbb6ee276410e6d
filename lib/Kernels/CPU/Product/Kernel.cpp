//===- Kernel.cpp - The kernel of `cpu_product` ---------------------------===//
//
// Operands are read where they lie if they can be. A convolution differs only
// in that its rows are always packed, a tile's at a time: each is the window of
// one pixel.
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CPU/Product/Kernel.h"

#include "lib/Kernels/CPU/Common/BlockProduct.h"
#include "lib/Kernels/CPU/Common/Totals.h"
#include "lib/Kernels/CPU/Common/Windows.h"

using namespace mlir;

namespace atlas::cpu {
namespace {

class ProductKernel {
public:
  ProductKernel(KernelEmitter &e, const ContractionProblem &product,
                const BlockedSchedule &schedule)
      : e(e), fusion(product.fusion()), schedule(schedule), product(product),
        tile(schedule.tile()), totals(e, product, schedule) {}

  void emit();

private:
  void addProduct();
  Panels rightOperand(const std::optional<Panels> &stored);
  Panels nextBlock(const Panels &stored);
  /// The left operand's block, with rows and depth counted from its first.
  Elements leftOperand();
  /// The same for the rows of one tile.
  Elements leftRows(const Elements &left, const Block &tileRows);
  void prefetchEpilogue(const Block &tileRows, const Expr &column);
  BlockProduct::Prefetch prefetchRowsAfter(const Block &tileRows);

  KernelEmitter &e;
  FusionOp fusion;
  BlockedSchedule schedule;
  const ContractionProblem &product;
  RegisterTile tile;
  Totals totals;

  // The task, and the block of the depth.
  Expr batch;
  Block rows, columns, depth;
};

} // namespace

void ProductKernel::emit() {
  totals.forEachBlock([&](const ProductBlock &block) {
    batch = block.batch;
    rows = block.rows;
    columns = block.columns;
    depth = block.depth;
    addProduct();
  });
}

void ProductKernel::addProduct() {
  // Less than this is likely to be in L2 already.
  constexpr int64_t minPrefetchedBytes = 1 << 15;
  std::optional<Panels> stored = Panels::of(e, product, batch);
  BlockProduct block(e, tile, rightOperand(stored),
                     {rows.count, columns.count, depth.count});
  if (stored && byteCount(product.rhs()).hint() >= minPrefetchedBytes)
    block.prefetch(nextBlock(*stored));
  Elements left = leftOperand();
  e.loop(0, rows.count, tile.rows, [&](const Expr &row) {
    Block tileRows = e.block(row, tile.rows, rows.count);
    block.multiplyRows(
        tileRows.first, leftRows(left, tileRows),
        [&](const Expr &column, ValueRange vectors) {
          totals.addTile(tileRows, column, vectors);
        },
        [&](const Expr &column) {
          prefetchEpilogue(tileRows, column);
          return prefetchRowsAfter(tileRows);
        });
  });
}

//===----------------------------------------------------------------------===//
// The right operand
//===----------------------------------------------------------------------===//

Panels ProductKernel::rightOperand(const std::optional<Panels> &stored) {
  if (stored && product.rhsIsAsGoodAsPacked())
    return stored->from(depth.first, columns.first);
  Panels packed(e, schedule.depth, schedule.columns);
  auto element = [&](const Expr &k, const Expr &column) {
    return e.element(product.rhs(), product.rhsIndex(batch, depth.first + k,
                                                     columns.first + column));
  };
  if (stored && stored->isPacked())
    packed.packVectors(
        depth.count, columns.count, [&](const Expr &k, const Expr &column) {
          return stored->read(depth.first + k, columns.first + column);
        });
  else if (product.rhsRunsAlongDepth())
    packed.packColumns(depth.count, columns.count, element);
  else
    packed.packRows(depth.count, columns.count, element);
  return packed;
}

/// After a task's last block comes the first of the next task, which is most
/// often the same thread's.
Panels ProductKernel::nextBlock(const Panels &stored) {
  int64_t step = schedule.depth, width = schedule.columns;
  Expr wraps = e.pin(
      floorDiv(depth.first + step, roundUp(max(product.depth, 1), step)), 1);
  return stored.from(
      (1 - wraps) * (depth.first + step),
      mod(columns.first + wraps * width, roundUp(product.columns, width)));
}

//===----------------------------------------------------------------------===//
// The left operand
//===----------------------------------------------------------------------===//

Elements ProductKernel::leftOperand() {
  Elements view = [this](const Expr &row, const Expr &k) {
    return e.element(product.lhs(), product.lhsIndex(batch, rows.first + row,
                                                     depth.first + k));
  };
  if (product.lhsIsAsGoodAsPacked() || !product.lhsRunsAlongRows())
    return view;
  // Elements are broadcast one by one, so the copy needn't be transposed.
  Matrix packed = e.allocatePadded(schedule.depth, schedule.rows);
  e.loop(0, depth.count, 1, [&](const Expr &k) {
    e.sweep(rows.count,
            [&](const Expr &row) { e.write(packed, k, row, view(row, k)); });
  });
  return [=, this](const Expr &row, const Expr &k) {
    return e.read(packed, k, row);
  };
}

Elements ProductKernel::leftRows(const Elements &left, const Block &tileRows) {
  if (product.lhsIsAsGoodAsPacked() || product.lhsRunsAlongRows())
    return [=](const Expr &row, const Expr &k) {
      return left(tileRows.first + row, k);
    };
  Matrix packed = e.allocatePadded(tile.rows, schedule.depth);
  e.loop(0, tileRows.count, 1, [&](const Expr &row) {
    if (product.asConv())
      return packWindow(
          e, product,
          {batch, rows.first + tileRows.first + row, depth, schedule.depth},
          tile.lanes,
          [&](const Expr &k, Value value) { e.write(packed, row, k, value); });
    e.sweep(depth.count, [&](const Expr &k) {
      e.write(packed, row, k, left(tileRows.first + row, k));
    });
  });
  return [=, this](const Expr &row, const Expr &k) {
    return e.read(packed, row, k);
  };
}

//===----------------------------------------------------------------------===//
// Prefetching
//===----------------------------------------------------------------------===//

/// Whether a tensor is unlikely to be in L2 still.
static bool isLarge(Value tensor) {
  constexpr int64_t minBytes = 1 << 19;
  return byteCount(tensor).hint() >= minBytes;
}

/// Prefetches the next tile's rows in turn, a cache line of each at a time.
BlockProduct::Prefetch ProductKernel::prefetchRowsAfter(const Block &tileRows) {
  if (!product.lhsIsAsGoodAsPacked() || !isLarge(product.lhs()))
    return nullptr;
  return [=, this](const Expr &k) {
    constexpr int64_t inLine = cacheLineBytes / sizeof(float);
    Expr row =
        rows.first + tileRows.first + tile.rows + floorDiv(mod(k, inLine), 2);
    Access next = resolveViews(product.lhs(),
                               product.lhsIndex(batch, row, depth.first + k));
    e.prefetch(e.bufferOf(cast<BlockArgument>(next.tensor)), next.offset());
  };
}

/// Prefetches the cache lines that a tile's epilogue will read and write.
void ProductKernel::prefetchEpilogue(const Block &tileRows,
                                     const Expr &column) {
  Index point = identityIndex(fusion.getDomain());
  SmallVector<std::pair<Value, Access>> streams;
  for (const Access &read : pointwiseReads(fusion))
    streams.emplace_back(e.bufferOf(cast<BlockArgument>(read.tensor)), read);
  for (OpResult result : fusion.getResults())
    streams.emplace_back(
        e.resultBuffer(result.getResultNumber()),
        Access{result, fusion.getResultIndex(result.getResultNumber(), point)});
  llvm::erase_if(streams, [&](const auto &stream) {
    return !isLarge(stream.second.tensor) ||
           stream.second.offset().strideOf(point.back()) != Expr(1);
  });
  if (streams.empty())
    return;
  e.ifLess(product.depth - 1, depth.first + schedule.depth, [&] {
    e.loop(0, tileRows.count, 1, [&](const Expr &row) {
      Index first = product.resultIndex(
          batch, rows.first + tileRows.first + row, columns.first + column);
      for (const auto &[buffer, access] : streams) {
        int64_t inLine =
            cacheLineBytes / byteWidth(elementTypeOf(access.tensor));
        for (int64_t j = 0; j < tile.columns(); j += inLine)
          e.prefetch(buffer, access.offset().compose(first) + j);
      }
    });
  });
}

void emitProductKernel(KernelEmitter &e, const ContractionProblem &product,
                       const BlockedSchedule &schedule) {
  ProductKernel(e, product, schedule).emit();
}

} // namespace atlas::cpu
