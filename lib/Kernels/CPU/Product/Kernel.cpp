//===- Kernel.cpp - The kernel of `cpu_product` ---------------------------===//
//
// A task owns a block of the result, and adds to its totals the product of each
// block of the depth. A tile goes through the epilogue as soon as it is whole.
//
// Operands are read where they lie if they can be. A convolution differs only
// in that its rows are always packed, a tile's at a time: each is the window of
// one pixel.
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CPU/Product/Kernel.h"

#include "lib/Kernels/CPU/Common/BlockProduct.h"

using namespace mlir;

namespace atlas::cpu {
namespace {

class ProductKernel {
public:
  ProductKernel(KernelEmitter &e, const ContractionProblem &product,
                const BlockedSchedule &schedule)
      : e(e), fusion(product.fusion()), schedule(schedule), product(product),
        tile(schedule.tile()) {}

  void emit();

private:
  void addProduct();
  Panels rightOperand(const std::optional<Panels> &stored);
  Panels nextBlock(const Panels &stored);
  /// The left operand's block, with rows and depth counted from its first.
  Elements leftOperand();
  /// The same for the rows of one tile.
  Elements leftRows(const Elements &left, const Block &tileRows);
  void packWindow(const Matrix &to, const Expr &row, const Expr &pixelNumber);
  void finishTile(const Block &tileRows, const Expr &column,
                  ValueRange vectors);
  void prefetchEpilogue(const Block &tileRows, const Expr &column);
  BlockProduct::Prefetch prefetchRowsAfter(const Block &tileRows);

  KernelEmitter &e;
  FusionOp fusion;
  BlockedSchedule schedule;
  const ContractionProblem &product;
  RegisterTile tile;

  // The task, and the block of the depth.
  Expr batch;
  Block rows, columns, depth;
};

} // namespace

void ProductKernel::emit() {
  int64_t height = schedule.rows, width = schedule.columns;
  Shape grid{product.batches, ceilDiv(product.rows, height),
             ceilDiv(product.columns, width)};
  e.forEachTask(grid, [&](ArrayRef<Expr> task) {
    batch = task[0];
    rows = e.block(task[1] * height, height, product.rows);
    columns = e.block(task[2] * width, width, product.columns);
    // A depth that is empty at run time still has a block, to give the zeros.
    int64_t step = schedule.depth;
    e.loop(0, max(product.depth, 1), step, [&](const Expr &k) {
      depth = e.block(k, step, product.depth);
      if (product.depth.lowerBound() == 0)
        depth = {k, e.pin(min(product.depth - k, step), step)};
      addProduct();
    });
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
          finishTile(tileRows, column, vectors);
        },
        [&](const Expr &column) {
          prefetchEpilogue(tileRows, column);
          return prefetchRowsAfter(tileRows);
        });
  });
}

void ProductKernel::finishTile(const Block &tileRows, const Expr &column,
                               ValueRange vectors) {
  // With one block of depth, a tile's totals are needed only for a moment.
  bool isWhole = provablyAtMost(product.depth, schedule.depth);
  Matrix totals = isWhole ? e.allocate(tile.rows, tile.columns())
                          : e.allocate(schedule.rows, schedule.columns);
  Expr top = isWhole ? 0 : tileRows.first, left = isWhole ? 0 : column;
  e.ifLess(
      0, depth.first,
      [&] { storeTile(e, tile, totals, top, left, vectors, true); },
      [&] { storeTile(e, tile, totals, top, left, vectors, false); });
  e.ifLess(product.depth - 1, depth.first + schedule.depth, [&] {
    Block tileColumns = e.block(column, tile.columns(), columns.count);
    emitEpilogue(e, product,
                 [&](const Expr &i, const Expr &j) {
                   return e.read(totals, top + i, left + j);
                 },
                 batch, {rows.first + tileRows.first, tileRows.count},
                 {columns.first + tileColumns.first, tileColumns.count});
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
      return packWindow(packed, row, rows.first + tileRows.first + row);
    e.sweep(depth.count, [&](const Expr &k) {
      e.write(packed, row, k, left(tileRows.first + row, k));
    });
  });
  return [=, this](const Expr &row, const Expr &k) {
    return e.read(packed, row, k);
  };
}

/// The depth runs over the window's taps, and within each over the channels. A
/// block of it may start and end in the middle of a tap.
void ProductKernel::packWindow(const Matrix &to, const Expr &row,
                               const Expr &pixelNumber) {
  ConvOp conv = product.asConv();
  Shape filter = shapeOf(product.rhs());
  ArrayRef<Expr> window = ArrayRef(filter).drop_front().drop_back();
  Expr channels = filter.back(), end = depth.first + depth.count;
  int64_t maxChannels = channels.upperBound(), unit = tile.lanes;
  while (!channels.isMultipleOf(unit))
    unit /= 2;
  bool isWhole = provablyAtMost(product.depth, schedule.depth);
  bool hasWholeTaps =
      isWhole || (channels.isConstant() && schedule.depth % maxChannels == 0);
  Index pixel = product.resultIndex(batch, pixelNumber, 0);

  auto packTap = [&](const Expr &number) {
    Expr start = number * channels;
    Block part{0, channels};
    if (!hasWholeTaps) {
      part.first = e.pin(max(depth.first - start, 0), maxChannels - 1, unit);
      part.count =
          e.pin(min(end - start, channels) - part.first, maxChannels, unit);
    }
    KernelEmitter::Tap tap = e.tapOf(conv, pixel, delinearize(number, window));
    auto fill = [&](function_ref<Value(const Expr &)> value) {
      e.sweep(part.count, [&](const Expr &offset) {
        Expr channel = part.first + offset;
        e.write(to, row, start + channel - depth.first, value(channel));
      });
    };
    auto input = [&](const Expr &channel) {
      Index index = tap.pixel;
      index.push_back(batch * channels + channel);
      return e.element(product.lhs(), index);
    };
    e.branch(
        tap.isInside, [&] { fill(input); },
        [&] { fill([&](const Expr &) { return e.real(0); }); });
  };
  auto packTaps = [&] {
    e.loop(floorDiv(depth.first, channels),
           min(ceilDiv(end, channels), atlas::product(window)), 1, packTap);
  };
  if (!isWhole || maxChannels >= tile.lanes || product.batches != 1 ||
      conv.getDilations().back() != 1)
    return packTaps();

  // With few channels, a window that needs no padding is copied by whole rows.
  Index last = llvm::map_to_vector<4>(window, [](auto &n) { return n - 1; });
  Value firstIsInside = e.tapOf(conv, pixel, Index(window.size())).isInside;
  auto packRuns = [&] {
    Expr run = window.back() * channels;
    e.loop(0, atlas::product(window.drop_back()), 1, [&](const Expr &number) {
      e.sweep(run, {tile.lanes, tile.lanes / 2, tile.lanes / 4, 1},
              [&](const Expr &k) {
                Index tap = delinearize(number, window.drop_back());
                tap.push_back(0);
                Index index = e.tapOf(conv, pixel, tap).pixel;
                index.back() += floorDiv(k, channels);
                index.push_back(mod(k, channels));
                e.write(to, row, number * run + k,
                        e.element(product.lhs(), index));
              });
    });
  };
  e.branch(e.emitBoth(firstIsInside, e.tapOf(conv, pixel, last).isInside),
           packRuns, packTaps);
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
