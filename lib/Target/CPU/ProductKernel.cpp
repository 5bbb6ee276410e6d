//===- ProductKernel.cpp - Matmuls and convolutions -----------------------===//
//
// A task owns a block of the result. For each block of the depth it packs its
// rows of the left operand and adds their product to its totals, and at the end
// it runs the epilogue on those. A convolution differs only in how its rows are
// packed: each is the window of one pixel.
//
//===----------------------------------------------------------------------===//

#include "BlockProduct.h"

using namespace mlir;

namespace atlas::cpu {
namespace {

class ProductKernel {
public:
  ProductKernel(KernelEmitter &e, ScheduleAttr schedule,
                const Contraction &product)
      : e(e), schedule(schedule), product(product),
        blocks(e, RegisterTile::of(schedule), schedule["depth"]),
        lhs(blocks.allocate(schedule["rows"], schedule["depth"])),
        totals(blocks.allocate(schedule["rows"], schedule["columns"])) {}

  void emit();

private:
  void addProduct(const Block &depth);
  void packWindows(ConvOp conv, const Block &depth);
  void packWindow(ConvOp conv, const Expr &row, const Block &depth);

  KernelEmitter &e;
  ScheduleAttr schedule;
  const Contraction &product;
  BlockProduct blocks;
  Matrix lhs, totals;

  // The task.
  Expr batch;
  Block rows, columns;
};

} // namespace

void ProductKernel::emit() {
  int64_t height = schedule["rows"], width = schedule["columns"];
  Shape grid{product.batches, ceilDiv(product.rows, height),
             ceilDiv(product.columns, width)};
  e.forEachTask(grid, [&](ArrayRef<Expr> task) {
    batch = task[0];
    rows = e.block(task[1] * height, height, product.rows);
    columns = e.block(task[2] * width, width, product.columns);
    e.ifLess(product.depth, 1,
             [&] { e.clear(totals, 0, rows.count, columns.count); });
    e.loop(0, product.depth, schedule["depth"], [&](const Expr &k) {
      addProduct(e.block(k, schedule["depth"], product.depth));
    });
    emitEpilogue(e, product, totals, batch, rows, columns, schedule["vector"]);
  });
}

void ProductKernel::addProduct(const Block &depth) {
  auto left = [&](const Expr &row, const Expr &k) {
    return e.element(product.lhs(), product.lhsIndex(batch, rows.first + row,
                                                     depth.first + k));
  };
  auto right = [&](const Expr &k, const Expr &column) {
    return e.element(product.rhs(), product.rhsIndex(batch, depth.first + k,
                                                     columns.first + column));
  };
  if (ConvOp conv = product.asConv())
    packWindows(conv, depth);
  else
    blocks.packRows(lhs, rows.count, depth.count, left);
  blocks.multiply(lhs, {right, product.rhsRunsAlongDepth()}, totals,
                  {rows.count, columns.count, depth.count}, depth.first);
}

void ProductKernel::packWindows(ConvOp conv, const Block &depth) {
  e.loop(0, rows.count, 1,
         [&](const Expr &row) { packWindow(conv, row, depth); });
  blocks.padRows(lhs, rows.count, depth.count);
}

/// The depth runs over the window's taps, and within each over the channels. A
/// block of it may start and end in the middle of a tap.
void ProductKernel::packWindow(ConvOp conv, const Expr &row,
                               const Block &depth) {
  Shape filter = shapeOf(product.rhs());
  ArrayRef<Expr> window = ArrayRef(filter).drop_front().drop_back();
  Expr channels = filter.back(), end = depth.first + depth.count;
  int64_t most = channels.upperBound(), lanes = schedule["vector"];
  int64_t unit = channels.isMultipleOf(lanes) ? lanes : 1;
  bool hasWholeTaps = provablyAtMost(product.depth, schedule["depth"]) ||
                      (channels.isConstant() && schedule["depth"] % most == 0);
  Index pixel = product.resultIndex(batch, rows.first + row, 0);

  auto packTap = [&](const Expr &number) {
    Expr start = number * channels;
    Block part{0, channels};
    if (!hasWholeTaps) {
      part.first = e.pin(max(depth.first - start, 0), most - 1, unit);
      part.count = e.pin(min(end - start, channels) - part.first, most, unit);
    }
    KernelEmitter::Tap tap = e.tapOf(conv, pixel, delinearize(number, window));
    auto fill = [&](function_ref<Value(const Expr &)> value) {
      e.sweep(part.count, {lanes, 1}, [&](const Expr &offset) {
        Expr channel = part.first + offset;
        e.write(lhs, row, start + channel - depth.first, value(channel));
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
  Expr taps = atlas::product(window);
  if (taps == 1)
    return packTap(0);
  e.loop(floorDiv(depth.first, channels), min(ceilDiv(end, channels), taps), 1,
         packTap);
}

void emitProductKernel(KernelEmitter &e, FusionOp fusion) {
  if (std::optional<Contraction> product = Contraction::of(fusion))
    ProductKernel(e, fusion.getScheduleAttr(), *product).emit();
}

} // namespace atlas::cpu
