//===- DepthwiseKernel.cpp - Convolutions that mix no channels ------------===//
//
// Vectors run along the channels, which the input has innermost. The filter has
// them outermost, so each task first packs its own channels' weights.
//
//===----------------------------------------------------------------------===//

#include "KernelEmitter.h"

using namespace mlir;

namespace atlas::cpu {
namespace {

class DepthwiseKernel {
public:
  DepthwiseKernel(KernelEmitter &e, ScheduleAttr schedule, ConvOp conv)
      : e(e), schedule(schedule), conv(conv),
        window(
            ArrayRef<Expr>(shapeOf(conv.getFilter())).drop_front().drop_back()),
        weights(e.allocate(product(window).upperBound(), schedule["columns"])) {
  }

  void emit();

private:
  void packWeights();
  /// `total` plus the terms of all the taps that begin with `tap`.
  Value addTaps(Value total, Index &tap, ArrayRef<Expr> pixel,
                const Expr &offset);

  KernelEmitter &e;
  ScheduleAttr schedule;
  ConvOp conv;
  Shape window;
  /// A row for each tap, and a column for each of the task's channels.
  Matrix weights;
  Block channels;
};

} // namespace

void DepthwiseKernel::packWeights() {
  e.loop(0, channels.count, 1, [&](const Expr &offset) {
    e.loop(0, product(window), 1, [&](const Expr &tap) {
      Index index = delinearize(tap, window);
      index.insert(index.begin(), channels.first + offset);
      index.push_back(0);
      e.write(weights, tap, offset, e.element(conv.getFilter(), index));
    });
  });
}

Value DepthwiseKernel::addTaps(Value total, Index &tap, ArrayRef<Expr> pixel,
                               const Expr &offset) {
  if (tap.size() < window.size())
    return e.loop(0, window[tap.size()], 1, total,
                  [&](const Expr &position, ValueRange carried) {
                    tap.push_back(position);
                    Values next{addTaps(carried[0], tap, pixel, offset)};
                    tap.pop_back();
                    return next;
                  })[0];
  Expr multiplier =
      floorDiv(shapeOf(conv).back(), conv.getGroupsAttr().getInt());
  KernelEmitter::Tap source = e.tapOf(conv, pixel, tap);
  source.pixel.push_back(floorDiv(channels.first + offset, multiplier));
  auto add = [&] {
    Value weight = e.read(weights, linearize(tap, window), offset);
    return e.multiplyAdd(e.element(conv.getInput(), source.pixel), weight,
                         total);
  };
  return e.emitIfElse(source.isInside, elementTypeOf(conv), laneCount(total),
                      add, [&] { return total; });
}

void DepthwiseKernel::emit() {
  int64_t height = schedule["rows"], width = schedule["columns"];
  int64_t lanes = schedule["vector"];
  Shape image = shapeOf(conv);
  Expr allChannels = image.pop_back_val();
  Shape grid{ceilDiv(product(image), height), ceilDiv(allChannels, width)};
  e.forEachTask(grid, [&](ArrayRef<Expr> task) {
    Block pixels = e.block(task[0] * height, height, product(image));
    channels = e.block(task[1] * width, width, allChannels);
    packWeights();
    e.loop(0, pixels.count, 1, [&](const Expr &row) {
      Index pixel = delinearize(pixels.first + row, image);
      e.sweep(channels.count, {lanes * schedule["unroll"], lanes, 1},
              [&](const Expr &offset) {
                Index tap, point = pixel;
                point.push_back(channels.first + offset);
                e.define(conv, addTaps(e.real(0, e.lanesOf(offset)), tap, pixel,
                                       offset));
                e.storeResults(point);
              });
    });
  });
}

void emitDepthwiseKernel(KernelEmitter &e, FusionOp fusion) {
  DepthwiseKernel(e, fusion.getScheduleAttr(), cast<ConvOp>(fusion.getAnchor()))
      .emit();
}

} // namespace atlas::cpu
