//===- Detection.cpp - Operators on boxes and regions of interest ---------===//

#include "lib/Frontend/Control.h"
#include "lib/Import/Operators/Operators.h"
#include "lib/Import/Operators/Sorting.h"

namespace atlas::importer {

using enum ReduceKind;

constexpr double infinity = std::numeric_limits<double>::infinity();

//===----------------------------------------------------------------------===//
// NonMaxSuppression
//===----------------------------------------------------------------------===//

/// The boxes as [batch, boxes, 4]: the low corner, and then the high one.
static Tensor cornersOf(const Node &node, const Tensor &boxes) {
  Tensor a = boxes.slice(2, 0, 2), b = boxes.slice(2, 2, 2);
  return node.integer("center_point_box")
             ? concat({a - b * 0.5, a + b * 0.5}, 2)
             : concat({a.atMost(b), a.atLeast(b)}, 2);
}

/// Whether the intersection over the union is above `threshold`. The boxes'
/// corners lie along axis 2.
static Tensor overlaps(const Tensor &a, const Tensor &b,
                       const Tensor &threshold) {
  auto at = [](const Tensor &box, int64_t i) {
    return box.slice(2, i, 1).squeeze({2});
  };
  auto area = [&](const Tensor &box) {
    return (at(box, 2) - at(box, 0)) * (at(box, 3) - at(box, 1));
  };
  auto shared = [&](int64_t i) {
    return (at(a, i + 2).atMost(at(b, i + 2)) - at(a, i).atLeast(at(b, i)))
        .atLeast(0);
  };
  Tensor both = shared(0) * shared(1);
  return (both > 0) & (both / (area(a) + area(b) - both) > threshold);
}

/// How many times `mask` is true in each row, up to each place.
static Tensor countAlongRows(const Tensor &mask) {
  mlir::Builder &types = mask.graph().builder;
  bool isShort = llvm::isInt<32>(mask.extent(2).upperBound());
  return runningTotal(Sum, mask.cast(types.getIntegerType(isShort ? 32 : 64)),
                      2)
      .stored();
}

/// The first `count` places where `mask` is true in each row. The row's length
/// stands for those that it lacks.
static Tensor firstTruePlaces(const Tensor &mask, const Expr &count) {
  Tensor totals = countAlongRows(mask);
  return totals
      .search(mask.graph().iota(count).cast(totals.element()),
              /*inclusive=*/true)
      .stored();
}

/// Which boxes greedy suppression keeps, at least as far as the first `limit`
/// of a row. The `corners` are [batch, classes, 4, boxes], with the best first.
///
/// Each iteration takes the best few boxes that are undecided, in every row at
/// once. One that overlaps no better one of those is sure to be kept, so all
/// that it overlaps are dropped. No table of all pairs is ever stored.
static Tensor suppress(const Tensor &corners, const Tensor &isCandidate,
                       const Tensor &threshold, const Tensor &limit) {
  constexpr int64_t maxLeaders = 64;
  Graph &graph = corners.graph();
  Expr boxes = corners.extent(3);
  int64_t count = std::min(maxLeaders, boxes.upperBound());
  auto any = [](const Tensor &x) {
    return x.reduce(Max, {0, 1, 2}).asScalar();
  };
  Tensor starts = any(isCandidate) & (limit > 0);
  LoopBuilder loop(
      graph, boxes,
      {isCandidate, isCandidate.like(0).broadcastTo(isCandidate.shape())});
  Tensor isUndecided = loop.variables()[0], isKept = loop.variables()[1];

  Tensor leaders = firstTruePlaces(isUndecided, count);
  Tensor leading =
      takeAlongRows(corners, leaders.atMost(boxes - 1).unsqueeze(2)).stored();
  Tensor isRival =
      overlaps(leading.unsqueeze(4), leading.unsqueeze(3), threshold) &
      (leaders.unsqueeze(3) < leaders.unsqueeze(2));
  Tensor wins = ((leaders < boxes).unsqueeze(2) &
                 isRival.reduce(Max, {2}).apply(UnaryKind::Not))
                    .moveAxis(3, 2)
                    .stored();

  auto ofAnyWinner = [&](const Tensor &relation) {
    return (wins & relation).reduce(Max, {2}).squeeze({2});
  };
  Tensor places = graph.iota(boxes);
  Tensor isWinner = ofAnyWinner(leaders.unsqueeze(3).equals(places));
  Tensor isCovered = ofAnyWinner(
      overlaps(leading.unsqueeze(4), corners.unsqueeze(3), threshold));
  isKept = isKept | isWinner;
  isUndecided = isUndecided & (isWinner | isCovered).apply(UnaryKind::Not);

  Tensor next = places.where(isUndecided, boxes).reduce(Min, {2});
  Tensor settled =
      (isKept & (places < next)).cast(limit.element()).reduce(Sum, {2});
  Tensor goesOn = any((next < boxes) & (settled < limit));
  return loop.finish({isUndecided, isKept}, {{starts, goesOn}})->back();
}

static Results nonMaxSuppression(const Node &node) {
  Graph &graph = node.graph;
  Tensor scores = node.input(1);
  require(scores.rank() == 3, "its scores must have rank 3");
  Shape expected{scores.extent(0), scores.extent(2), 4};
  Tensor given = conform(
      node.input(0), expected, "its boxes {0} do not fit its scores {1}",
      toString(node.input(0).shape()), toString(scores.shape()));
  Expr classes = scores.extent(1), boxes = scores.extent(2);
  Tensor limit = node.optionalInput(2).value_or(graph.size(0)).asScalar();
  Tensor threshold = node.optionalInput(3).value_or(scores.like(0)).asScalar();
  Tensor isCandidate = node.optionalInput(4) ? scores > node.input(4).asScalar()
                                             : scores.equals(scores);

  // Only the boxes that pass the threshold on scores take part.
  mlir::Type i64 = graph.builder.getI64Type();
  Expr images = scores.extent(0), rows = images * classes, taken = boxes;
  if (node.optionalInput(4))
    taken = graph.readSize(
        isCandidate.cast(i64).reduce(Sum, {2}).reduce(Max, {0, 1}).atLeast(0),
        "candidates", boxes);
  if (rows * taken == 0)
    return graph.size(0).broadcastTo({0, 3});
  Tensor keys = orderKeys(scores).apply(UnaryKind::Not);
  keys = keys.where(isCandidate,
                    llvm::maxIntN(keys.element().getIntOrFloatBitWidth()));
  Tensor order = sortedPositions(keys.reshape({rows, boxes}), taken)
                     .reshape({images, classes, taken})
                     .stored();
  Tensor corners =
      gatherAt(cornersOf(node, given), {graph.iota(images).along(0, 3), order})
          .moveAxis(3, 2)
          .stored();
  Tensor isKept =
      suppress(corners, takeAlongRows(isCandidate, order), threshold, limit);

  std::optional<Shape> known = limit.knownSizes();
  Expr room =
      known ? min(max(min(known->front(), maxElements), 0), taken) : taken;
  Tensor picks = firstTruePlaces(isKept, room);
  Tensor found =
      truePositions(
          ((picks < taken) & (graph.iota(room) < limit)).reshape({rows * room}))
          .unsqueeze(1);
  Tensor row = found / max(room, 1),
         place = picks.reshape({rows * room}).gather(found, 0);
  return concat({row / classes, row % classes,
                 order.reshape({rows * taken}).gather(row * taken + place, 0)},
                1);
}

//===----------------------------------------------------------------------===//
// Regions of interest
//===----------------------------------------------------------------------===//

namespace {
/// What each bin of each region reads along one axis, as [regions, bins, taps].
struct Taps {
  Tensor positions, weights, exist;
};
} // namespace

/// Reduces each bin's weighted pixels, to [regions, channels, height, width].
static Tensor poolRegions(ReduceKind kind, const Tensor &x,
                          const Tensor &images, const Taps &down,
                          const Taps &across) {
  // The axes: region, bin down, bin across, tap down, tap across, channel. With
  // the channels last, each tap reads a run of memory.
  auto spread = [](const Tensor &table, int64_t axis) {
    Shape shape(5, 1);
    std::tie(shape[0], shape[1 + axis], shape[3 + axis]) =
        std::tuple(table.extent(0), table.extent(1), table.extent(2));
    return table.stored().reshape(shape);
  };
  Tensor batch = images.assertBetween(0, x.extent(0) - 1, "a batch index");
  Tensor pixels = gatherAt(x.moveAxis(1, 3).stored(),
                           {batch.along(0, 5), spread(down.positions, 0),
                            spread(across.positions, 1)});
  Tensor weights = spread(down.weights, 0) * spread(across.weights, 1),
         exist = spread(down.exist, 0) & spread(across.exist, 1);
  Tensor pooled = (pixels.upcast() * weights.unsqueeze(5))
                      .where(exist.unsqueeze(5), kind == Max ? -infinity : 0)
                      .reduce(kind, {3, 4})
                      .squeeze({3, 4})
                      .moveAxis(3, 1);
  return (kind == Max ? pooled.where(pooled > -infinity, 0) : pooled)
      .convert(x.element());
}

static void checkRegions(const Tensor &x, const Tensor &regions,
                         int64_t numbers) {
  require(x.rank() == 4 && regions.rank() == 2 && regions.extent(1) == numbers,
          "it needs images of rank 4 and rows of {0} numbers, not {1} and {2}",
          numbers, toString(x.shape()), toString(regions.shape()));
}

static int64_t checkCount(int64_t count, llvm::StringRef what) {
  require(count >= 1 && count <= 1 << 16, "its {0} cannot be {1}", what, count);
  return count;
}

/// Axis 0 is the height. Each sample is two taps, either side of it.
static Taps alignedTaps(const Node &node, int64_t axis, bool averages) {
  Graph &graph = node.graph;
  Expr extent = node.input(0).extent(axis + 2);
  int64_t bins =
      checkCount(node.integer(axis == 0 ? "output_height" : "output_width"),
                 "output's size");
  bool isCentred =
      node.version() >= 16 &&
      node.choice("coordinate_transformation_mode",
                  {"half_pixel", "output_half_pixel"}) == "half_pixel";
  auto edge = [&](int64_t column) {
    return node.input(1).slice(1, column, 1).unsqueeze(2).upcast() *
               node.real("spatial_scale") -
           (isCentred ? 0.5 : 0.0);
  };
  Tensor start = edge(1 - axis), size = edge(3 - axis) - start;
  Tensor binSize = (isCentred ? size : size.atLeast(1)) / bins;

  mlir::Type i64 = graph.builder.getI64Type();
  int64_t ratio = node.integer("sampling_ratio");
  Tensor samples = ratio > 0 ? binSize.like(checkCount(ratio, "sampling_ratio"))
                             : binSize.apply(UnaryKind::Ceil);
  Expr maxSamples =
      ratio > 0
          ? ratio
          : graph.read(samples.cast(i64).reduce(Max, {0}).atLeast(0),
                       graph.newDimension(
                           "samples", {.min = 0, .max = unbounded, .hint = 4}));
  Tensor taps = graph.iota(maxSamples * 2),
         sample = (taps / 2).cast(size.element());
  Tensor at = start +
              graph.iota(bins).cast(size.element()).along(0, 2) * binSize +
              (sample + 0.5) * binSize / samples.atLeast(1);
  Tensor inside = at.atLeast(0).atMost(extent - 1),
         low = inside.apply(UnaryKind::Floor);
  Tensor weights = (inside - low)
                       .where((taps % 2).equals(1), 1.0 - (inside - low))
                       .where((at >= -1) & (at <= extent), 0);
  return {(low.cast(i64) + taps % 2).atMost(extent - 1),
          averages ? weights / samples.atLeast(1) : weights,
          (sample < samples).broadcastTo(at.shape())};
}

/// ONNX's `max` is that of the weighted taps, not of the samples.
static Results roiAlign(const Node &node) {
  checkRegions(node.input(0), node.input(1), 4);
  bool averages = node.choice("mode", {"avg", "max"}) == "avg";
  Taps down = alignedTaps(node, 0, averages),
       across = alignedTaps(node, 1, averages);
  return poolRegions(averages ? Sum : Max, node.input(0),
                     node.input(2).broadcastTo({node.input(1).extent(0)}), down,
                     across);
}

/// The whole pixels that each bin touches.
static Taps quantizedTaps(const Node &node, int64_t axis) {
  Graph &graph = node.graph;
  Expr extent = node.input(0).extent(axis + 2);
  int64_t bins =
      checkCount(node.integers("pooled_shape")[axis], "pooled_shape");
  auto edge = [&](int64_t column) {
    Tensor scaled = node.input(1).slice(1, column, 1).unsqueeze(2).upcast() *
                    node.real("spatial_scale");
    Tensor size = (scaled.apply(UnaryKind::Abs) + 0.5).apply(UnaryKind::Floor);
    return (-size).where(scaled < 0, size);
  };
  Tensor start = edge(2 - axis),
         binSize = (edge(4 - axis) - start + 1).atLeast(1) / bins;
  Tensor bin = graph.iota(bins).cast(start.element()).along(0, 2);
  auto pixel = [&](const Tensor &offset) {
    return (start + offset)
        .cast(graph.builder.getI64Type())
        .atLeast(0)
        .atMost(extent);
  };
  Tensor first = pixel((bin * binSize).apply(UnaryKind::Floor));
  Tensor end = pixel(((bin + 1) * binSize).apply(UnaryKind::Ceil));
  Tensor positions =
      first +
      graph.iota(graph.readSize((end - first).reduce(Max, {0, 1}).atLeast(0),
                                "pixels", extent));
  return {positions.atMost(extent - 1), start.like(1).reshape({1, 1, 1}),
          positions < end};
}

static Results maxRoiPool(const Node &node) {
  checkRegions(node.input(0), node.input(1), 5);
  require(node.integers("pooled_shape").size() == 2,
          "its pooled_shape needs 2 entries");
  Taps down = quantizedTaps(node, 0), across = quantizedTaps(node, 1);
  Tensor images = node.input(1).slice(1, 0, 1).squeeze({1});
  return poolRegions(Max, node.input(0), images, down, across);
}

OperatorTable detectionOperators() {
  return {
      {"MaxRoiPool", maxRoiPool},
      {"NonMaxSuppression", nonMaxSuppression},
      {"RoiAlign", roiAlign},
  };
}

} // namespace atlas::importer
