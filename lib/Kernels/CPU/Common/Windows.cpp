//===- Windows.cpp - A convolution's left matrix --------------------------===//

#include "lib/Kernels/CPU/Common/Windows.h"

#include "lib/Kernels/CostModel.h"

using namespace mlir;

namespace atlas::cpu {

/// The depth runs over the window's taps, and within each over the channels. A
/// block of it may start and end in the middle of a tap.
void packWindow(KernelEmitter &e, const MatrixProduct &product,
                const WindowPart &source, int64_t lanes,
                function_ref<void(const Expr &, Value)> write) {
  const Block &depth = source.depth;
  ConvOp conv = product.asConv();
  Shape filter = shapeOf(product.rhs());
  ArrayRef<Expr> window = ArrayRef(filter).drop_front().drop_back();
  Expr channels = filter.back(), end = depth.first + depth.count;
  int64_t maxChannels = channels.upperBound(), unit = lanes;
  while (!channels.isMultipleOf(unit))
    unit /= 2;
  bool isWhole = provablyAtMost(product.depth, source.blockDepth);
  bool hasWholeTaps = isWhole || (channels.isConstant() &&
                                  source.blockDepth % maxChannels == 0);
  Index pixel = product.resultIndex(source.group, source.pixel, 0);
  Value zero =
      emitIdentity(e.builder(), ReduceKind::Sum, elementTypeOf(product.lhs()));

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
        write(start + channel - depth.first, value(channel));
      });
    };
    auto input = [&](const Expr &channel) {
      Index index = tap.pixel;
      index.push_back(source.group * channels + channel);
      return e.element(product.lhs(), index);
    };
    e.branch(
        tap.isInside, [&] { fill(input); },
        [&] { fill([&](const Expr &) { return zero; }); });
  };
  auto packTaps = [&] {
    e.loop(floorDiv(depth.first, channels),
           min(ceilDiv(end, channels), atlas::product(window)), 1, packTap);
  };
  if (!isWhole || maxChannels >= lanes || product.batches != 1 ||
      conv.getDilations().back() != 1)
    return packTaps();

  // With few channels, a window that needs no padding is copied by whole rows.
  Index last = llvm::map_to_vector<4>(window, [](auto &n) { return n - 1; });
  Value firstIsInside = e.tapOf(conv, pixel, Index(window.size())).isInside;
  SmallVector<int64_t> widths;
  for (int64_t width = lanes; width > 0; width /= 2)
    widths.push_back(width);
  auto packRuns = [&] {
    Expr run = window.back() * channels;
    e.loop(0, atlas::product(window.drop_back()), 1, [&](const Expr &number) {
      e.sweep(run, widths, [&](const Expr &k) {
        Index tap = delinearize(number, window.drop_back());
        tap.push_back(0);
        Index index = e.tapOf(conv, pixel, tap).pixel;
        index.back() += floorDiv(k, channels);
        index.push_back(mod(k, channels));
        write(number * run + k, e.element(product.lhs(), index));
      });
    });
  };
  e.branch(e.emitBoth(firstIsInside, e.tapOf(conv, pixel, last).isInside),
           packRuns, packTaps);
}

double paddingTestCycles(const MatrixProduct &conv) {
  constexpr double cyclesPerTap = 4;
  Shape filter = shapeOf(conv.rhs());
  Expr taps = product(ArrayRef(filter).drop_front().drop_back());
  return hintOf(conv.batches) * hintOf(conv.rows) * hintOf(taps) * cyclesPerTap;
}

} // namespace atlas::cpu
