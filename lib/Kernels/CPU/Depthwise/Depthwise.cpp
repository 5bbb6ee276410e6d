//===- Depthwise.cpp - `cpu_depthwise`: depthwise convolutions ------------===//
//
// Vectors run along the channels. A run of neighbouring pixels is computed
// together, so that each weight and each input is loaded once for all of them.
//
// Rows of the window that lie in the padding are skipped. Along a row there are
// no branches: a pixel in the padding is read from the nearest edge, and
// masked.
//
// Bytes are multiplied and summed as f32, which is exact up to 1,024 taps.
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CPU/Common/Blocking.h"
#include "lib/Kernels/CPU/Common/ContractionProblem.h"
#include "lib/Kernels/CPU/Common/Panels.h"
#include "lib/Kernels/CPU/CpuFamily.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace atlas::cpu {
namespace {

struct DepthwiseSchedule {
  /// The elements in a vector, and the pixels in a run.
  int64_t vector = 0, pixels = 0;
  /// The runs and the channels that a task computes.
  int64_t rows = 0, columns = 0;

  static constexpr auto fields() {
    using S = DepthwiseSchedule;
    return std::array{Field("vector", &S::vector), Field("pixels", &S::pixels),
                      Field("rows", &S::rows), Field("columns", &S::columns)};
  }
};

/// Whether every result is contiguous along the rows of the image.
bool isStoredChannelsFirst(ConvOp conv) {
  auto fusion = conv->getParentOfType<FusionOp>();
  Index point = identityIndex(shapeOf(conv));
  const Expr &pixel = point.end()[-2];
  return !pixel.isConstant() &&
         llvm::all_of(fusion.getResults(), [&](OpResult result) {
           Access stored{
               result, fusion.getResultIndex(result.getResultNumber(), point)};
           return stored.offset().strideOf(pixel) == Expr(1);
         });
}

class DepthwiseKernel {
public:
  DepthwiseKernel(KernelEmitter &e, const DepthwiseSchedule &schedule,
                  ConvOp conv)
      : e(e), b(e.builder()), schedule(schedule), conv(conv),
        pixels(schedule.pixels), input(shapeOf(conv.getInput())),
        window(
            ArrayRef<Expr>(shapeOf(conv.getFilter())).drop_front().drop_back()),
        isChannelsFirst(isStoredChannelsFirst(conv)),
        totals(isChannelsFirst
                   ? e.allocate(schedule.columns,
                                llvm::alignTo(pixels, schedule.vector))
                   : e.allocate(pixels, schedule.columns)) {}

  void emit();

private:
  void emitRun();
  void keepTotals(const Values &sums, const Expr &offset);
  /// `sums` plus the terms of all the taps that begin with `tap`.
  Values addTaps(ValueRange sums, Index &tap);
  Values addRow(ValueRange sums, Index &tap);
  Value inputAt(ArrayRef<Expr> tap, const Expr &column);
  Value realAt(Value tensor, ArrayRef<Expr> index);
  /// Along `axis`, where the input has the first tap of the run's first pixel.
  Expr origin(size_t axis) {
    return corner[axis + 1] * conv.getStrides()[axis] - conv.getPadding()[axis];
  }

  KernelEmitter &e;
  CodeBuilder &b;
  DepthwiseSchedule schedule;
  ConvOp conv;
  int64_t pixels;
  Shape input, window;
  bool isChannelsFirst;
  /// A run's, in the results' order of axes.
  Matrix totals;

  Block channels;
  /// The first pixel of the run, and a vector of its channels.
  Index corner;
  Expr channel;
};

} // namespace

static Type shapedLike(Value model, Type element) {
  auto vector = dyn_cast<VectorType>(model.getType());
  return vector ? vector.clone(element) : element;
}

void DepthwiseKernel::emit() {
  int64_t height = schedule.rows, width = schedule.columns;
  Shape runs = shapeOf(conv);
  Expr allChannels = runs.pop_back_val();
  runs.back() = ceilDiv(runs.back(), pixels);
  Shape grid{ceilDiv(product(runs), height), ceilDiv(allChannels, width)};
  e.forEachTask(grid, [&](ArrayRef<Expr> task) {
    Block rows = e.block(task[0] * height, height, product(runs));
    channels = e.block(task[1] * width, width, allChannels);
    e.loop(0, rows.count, 1, [&](const Expr &row) {
      corner = delinearize(rows.first + row, runs);
      for (auto [coordinate, extent] : llvm::zip_equal(corner, runs))
        coordinate = e.variable(e.emit(coordinate), extent);
      corner.back() *= pixels;
      emitRun();
    });
  });
}

void DepthwiseKernel::keepTotals(const Values &sums, const Expr &offset) {
  if (!isChannelsFirst) {
    for (auto [pixel, sum] : llvm::enumerate(sums))
      e.write(totals, int64_t(pixel), offset, sum);
    return;
  }
  int64_t lanes = e.lanesOf(offset);
  for (int64_t first = 0; first < pixels; first += lanes) {
    Values square(ArrayRef(sums).drop_front(first).take_front(lanes));
    square.resize(lanes, sums.back());
    transposeVectors(b, square);
    for (auto [lane, run] : llvm::enumerate(square))
      e.write(totals, offset - e.lane(lanes) + int64_t(lane),
              e.lane(lanes) + first, run);
  }
}

void DepthwiseKernel::emitRun() {
  e.sweep(channels.count, [&](const Expr &offset) {
    channel = channels.first + offset;
    Index tap;
    keepTotals(addTaps(Values(pixels, e.real(0, e.lanesOf(offset))), tap),
               offset);
  });
  Block run = e.block(corner.back(), pixels, shapeOf(conv).end()[-2]);
  auto finish = [&](const Expr &pixel, const Expr &offset) {
    Index point = corner;
    point.back() += pixel;
    point.push_back(channels.first + offset);
    Value total = isChannelsFirst ? e.read(totals, offset, pixel)
                                  : e.read(totals, pixel, offset);
    if (Type type = elementTypeOf(conv); type.isInteger())
      total = b.create<arith::FPToSIOp>(shapedLike(total, type), total);
    e.define(conv, total);
    e.storeResults(point);
  };
  if (isChannelsFirst)
    return e.loop(0, channels.count, 1, [&](const Expr &offset) {
      e.sweep(run.count, [&](const Expr &pixel) { finish(pixel, offset); });
    });
  e.loop(0, run.count, 1, [&](const Expr &pixel) {
    e.sweep(channels.count, [&](const Expr &offset) { finish(pixel, offset); });
  });
}

Values DepthwiseKernel::addTaps(ValueRange sums, Index &tap) {
  size_t axis = tap.size();
  if (axis + 1 == window.size())
    return addRow(sums, tap);
  int64_t dilation = conv.getDilations()[axis];
  Expr first = max(ceilDiv(-origin(axis), dilation), 0);
  Expr limit =
      min(ceilDiv(input[axis + 1] - origin(axis), dilation), window[axis]);
  return e.loop(first, limit, 1, sums,
                [&](const Expr &position, ValueRange carried) {
                  tap.push_back(position);
                  Values next = addTaps(carried, tap);
                  tap.pop_back();
                  return next;
                });
}

Values DepthwiseKernel::addRow(ValueRange sums, Index &tap) {
  constexpr int64_t maxUnrolled = 7;
  bool unrolls =
      window.back().isConstant() && window.back().upperBound() <= maxUnrolled;
  int64_t step = unrolls ? window.back().upperBound() : 1;
  auto addSome = [&](const Expr &first, ValueRange carried) {
    std::map<Expr, Value, Expr::Order> loaded;
    Values weights, next = carried;
    for (int64_t i = 0; i < step; ++i) {
      Index index{channel};
      index.append(tap);
      index.append({first + i, 0});
      weights.push_back(realAt(conv.getFilter(), index));
    }
    for (int64_t pixel = 0; pixel < pixels; ++pixel)
      for (int64_t i = 0; i < step; ++i) {
        Expr column = origin(tap.size()) + pixel * conv.getStrides().back() +
                      (first + i) * conv.getDilations().back();
        Value &value = loaded[column];
        if (!value)
          value = inputAt(tap, column);
        next[pixel] = e.multiplyAdd(value, weights[i], next[pixel]);
      }
    return next;
  };
  return e.loop(0, window.back(), step, sums, addSome);
}

Value DepthwiseKernel::realAt(Value tensor, ArrayRef<Expr> index) {
  Value value = e.element(tensor, index);
  if (!elementTypeOf(tensor).isInteger())
    return value;
  return b.create<arith::SIToFPOp>(shapedLike(value, b.getF32Type()), value);
}

Value DepthwiseKernel::inputAt(ArrayRef<Expr> tap, const Expr &column) {
  Expr width = input.end()[-2];
  Index index{corner.front()};
  for (auto [axis, position] : llvm::enumerate(tap))
    index.push_back(origin(axis) + position * conv.getDilations()[axis]);
  index.push_back(min(max(column, 0), width - 1));
  index.push_back(
      floorDiv(channel, floorDiv(shapeOf(conv).back(), input.back())));
  Value value = realAt(conv.getInput(), index);
  Value isAfterStart = e.emitLess(-1, column);
  Value isInside = e.emitBoth(isAfterStart, e.emitLess(column, width));
  if (!isInside)
    return value;
  // A select on a scalar would become a branch.
  Value mask = broadcastLanes(
      b, b.create<arith::ExtSIOp>(b.getI32Type(), isInside), laneCount(value));
  Value bits = b.create<arith::BitcastOp>(mask.getType(), value);
  return b.create<arith::BitcastOp>(value.getType(),
                                    b.create<arith::AndIOp>(bits, mask));
}

namespace {
struct DepthwiseFamily final
    : CpuFamily<ContractionProblem, DepthwiseSchedule> {
  StringRef name() const override { return "cpu_depthwise"; }

  Match match(const StageGraph &graph, const Device &device) const override {
    auto conv = ContractionProblem::of(graph, device);
    if (!conv || !conv->isDepthwise())
      return Refusal{"needs a depthwise convolution of floats or bytes"};
    constexpr int64_t maxExactTaps = (1 << 24) / (128 * 128);
    if (conv->isInteger() && conv->depth.upperBound() > maxExactTaps)
      return Refusal{"sums at most 1024 products of bytes"};
    if (shapeOf(conv->lhs()).end()[-2].lowerBound() == 0)
      return Refusal{"needs an image whose rows are never empty"};
    return *conv;
  }

  Schedules candidates(const ContractionProblem &conv) const override {
    constexpr int64_t taskElements = 1 << 13, maxChannels = 256;
    const Device &device = conv.device();
    Shape image = shapeOf(conv.result());
    int64_t channels = blockUpTo(typicalExtent(image.pop_back_val()),
                                 maxChannels, panelColumns);
    // A run loads about two pixels more than it computes.
    int64_t width = typicalExtent(image.back());
    int64_t pixels = cheapest(device.vectorRegisters / 4, [&](int64_t count) {
      return double(llvm::divideCeilSigned(width, count) * (count + 2));
    });
    // Its results are then stored a whole vector at a time.
    if (isStoredChannelsFirst(conv.asConv()) &&
        width >= 2 * device.vectorLanes())
      pixels = device.vectorLanes();
    return {DepthwiseSchedule{
        .vector = device.vectorLanes(),
        .pixels = pixels,
        .rows = llvm::divideCeilSigned(taskElements, pixels * channels),
        .columns = channels}};
  }

  /// Loads and masks leave room for about one FMA a cycle.
  Estimate estimate(const ContractionProblem &conv,
                    const DepthwiseSchedule &schedule) const override {
    Expr vectors = ceilDiv(conv.batches * conv.columns, schedule.vector);
    return estimateKernel(conv, hintOf(conv.rows) * hintOf(vectors) *
                                    hintOf(conv.depth));
  }

  void emit(const ContractionProblem &conv, const DepthwiseSchedule &schedule,
            KernelEmitter &e) const override {
    DepthwiseKernel(e, schedule, conv.asConv()).emit();
  }
};
} // namespace
} // namespace atlas::cpu

namespace atlas {

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createCpuDepthwiseFamily() {
  return std::make_unique<cpu::DepthwiseFamily>();
}

} // namespace atlas
