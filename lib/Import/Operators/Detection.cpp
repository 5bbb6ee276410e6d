//===- Detection.cpp - Operators on boxes and regions of interest ---------===//

#include "lib/Frontend/Control.h"
#include "lib/Import/Operators/Operators.h"
#include "lib/Import/Operators/Sampling.h"
#include "lib/Import/Operators/Sorting.h"

namespace atlas::importer {

using enum ReduceKind;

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

/// The first `count` places where a mask is true in each row, from its
/// countAlongRows. The row's length stands for those that it lacks.
static Tensor firstTruePlaces(const Tensor &totals, const Expr &count) {
  return totals
      .search(totals.graph().iota(count).cast(totals.element()),
              /*inclusive=*/true)
      .stored();
}

namespace {
/// What is known of the boxes, as masks of [batch, classes, boxes]. Those in
/// neither are dropped.
struct Verdicts {
  Tensor isUndecided, isKept;

  /// Whether the first `limit` kept boxes of some row are not yet known.
  Tensor areOpen(const Tensor &limit) const {
    Expr boxes = isKept.extent(2);
    Tensor places = isKept.graph().iota(boxes);
    Tensor next = places.where(isUndecided, boxes).reduce(Min, {2});
    Tensor settled =
        (isKept & (places < next)).cast(limit.element()).reduce(Sum, {2});
    return ((next < boxes) & (settled < limit))
        .reduce(Max, {0, 1, 2})
        .asScalar();
  }
};
} // namespace

/// Greedy suppression, if it `starts`, at least as far as the first `limit`
/// kept boxes of a row. The `corners` are [batch, classes, 4, boxes], with the
/// best first.
///
/// Each iteration takes the best few boxes that are undecided, in every row at
/// once. One that overlaps no better one of those is sure to be kept, so all
/// that it overlaps are dropped. No table of all pairs is ever stored.
static Verdicts suppress(const Tensor &corners, const Verdicts &initial,
                         const Tensor &threshold, const Tensor &limit,
                         const Tensor &starts) {
  constexpr int64_t maxLeaders = 64;
  Expr boxes = corners.extent(3);
  int64_t count = std::min(maxLeaders, boxes.upperBound());
  LoopBuilder loop(corners.graph(), boxes,
                   {initial.isUndecided, initial.isKept});
  Tensor isUndecided = loop.variables()[0], isKept = loop.variables()[1];

  Tensor ranks = countAlongRows(isUndecided);
  Tensor leaders = firstTruePlaces(ranks, count);
  Tensor leading =
      takeAlongRows(corners, leaders.atMost(boxes - 1).unsqueeze(2)).stored();
  Tensor isRival =
      overlaps(leading.unsqueeze(4), leading.unsqueeze(3), threshold) &
      (leaders.unsqueeze(3) < leaders.unsqueeze(2));
  Tensor wins = ((leaders < boxes) &
                 isRival.reduce(Max, {2}).squeeze({2}).apply(UnaryKind::Not))
                    .stored();

  Tensor leader = (ranks.cast(leaders.element()) - 1).atLeast(0);
  Tensor isWinner = isUndecided & (leader < count) &
                    takeAlongRows(wins, leader.atMost(count - 1));
  Tensor isCovered =
      (wins.unsqueeze(3) &
       overlaps(leading.unsqueeze(4), corners.unsqueeze(3), threshold))
          .reduce(Max, {2})
          .squeeze({2});
  Verdicts next{isUndecided & (isWinner | isCovered).apply(UnaryKind::Not),
                isKept | isWinner};
  Tensors last = *loop.finish({next.isUndecided, next.isKept},
                              {{starts, next.areOpen(limit)}});
  return {last[0], last[1]};
}

/// Which boxes are kept, at least as far as the first `limit` of a row.
///
/// No box bears on a better one, and a low limit is mostly reached among the
/// best. So those are tried alone, and the others only if a row falls short.
static Tensor keptBoxes(const Tensor &corners, const Tensor &isCandidate,
                        const Tensor &threshold, const Tensor &limit) {
  constexpr int64_t boxesPerKept = 4, minLimit = 64, usualLimit = 300,
                    maxLimit = 1 << 14;
  std::optional<Shape> known = limit.knownSizes();
  int64_t expected = known ? known->front().hint() : usualLimit;
  int64_t lowLimit = std::clamp(expected, minLimit, maxLimit);
  int64_t few = llvm::alignTo(lowLimit * boxesPerKept, minLimit);
  Expr boxes = corners.extent(3);
  Verdicts all{isCandidate,
               isCandidate.like(0).broadcastTo(isCandidate.shape())};
  Tensor starts = all.areOpen(limit);
  if (expected <= maxLimit && boxes.upperBound() / 2 >= few) {
    Expr count = min(boxes, few);
    Verdicts best = suppress(
        corners.slice(3, 0, count),
        {all.isUndecided.slice(2, 0, count), all.isKept.slice(2, 0, count)},
        threshold, limit, starts & (limit <= lowLimit));
    auto extend = [&](const Tensor &first, const Tensor &whole) {
      return concat({first, whole.slice(2, count, boxes - count)}, 2);
    };
    all = {extend(best.isUndecided, all.isUndecided),
           extend(best.isKept, all.isKept)};
    starts = all.areOpen(limit);
    // The kept boxes lead once more, to drop those of the others that they
    // overlap.
    all.isUndecided = all.isUndecided | all.isKept;
  }
  return suppress(corners, all, threshold, limit, starts).isKept;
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
      keptBoxes(corners, takeAlongRows(isCandidate, order), threshold, limit);

  std::optional<Shape> known = limit.knownSizes();
  Expr room =
      known ? min(max(min(known->front(), maxElements), 0), taken) : taken;
  Tensor picks = firstTruePlaces(countAlongRows(isKept), room);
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

/// A column of the regions, in pixels.
static Tensor edgeOf(const Node &node, int64_t column) {
  Tensor regions = node.input(1);
  return regions.slice(1, column, 1)
             .reshape({regions.extent(0), 1, 1, 1})
             .upcast() *
         node.real("spatial_scale");
}

/// Reduces each bin's weighted pixels, to [regions, channels, height, width].
static Tensor poolRegions(ReduceKind kind, const Tensor &x,
                          const Tensor &images, const Taps &down,
                          const Taps &across) {
  Tensor batch = images.assertBetween(0, x.extent(0) - 1, "a batch index");
  return sample(kind, x, batch.along(0, 3), {down, across}).moveAxis(3, 1);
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

namespace {
/// RoiAlign's bins along one axis. The tensors broadcast to [regions, bins
/// down, bins across, 1].
struct Bins {
  Tensor starts, sizes, samples;
};
} // namespace

/// Axis 0 is the height.
static Bins alignedBins(const Node &node, int64_t axis) {
  int64_t count =
      checkCount(node.integer(axis == 0 ? "output_height" : "output_width"),
                 "output's size");
  bool isCentred =
      node.version() >= 16 &&
      node.choice("coordinate_transformation_mode",
                  {"half_pixel", "output_half_pixel"}) == "half_pixel";
  double shift = isCentred ? 0.5 : 0.0;
  Tensor start = edgeOf(node, 1 - axis) - shift;
  Tensor size = edgeOf(node, 3 - axis) - shift - start;
  size = (isCentred ? size : size.atLeast(1)) / count;
  Tensor bin = node.graph.iota(count).cast(size.element()).along(axis + 1, 4);
  int64_t ratio = node.integer("sampling_ratio");
  return {
      start + bin * size, size,
      ratio > 0
          ? node.graph.size(checkCount(ratio, "sampling_ratio"))
          : size.apply(UnaryKind::Ceil).cast(node.graph.builder.getI64Type())};
}

/// Each sample is two taps, either side of it.
static Taps alignedTaps(const Bins &bins, const Expr &maxSamples,
                        const Expr &extent, bool averages) {
  Tensor taps = bins.starts.graph().iota(maxSamples * 2);
  mlir::Type real = bins.starts.element();
  Tensor samples = bins.samples.cast(real).atLeast(1);
  Tensor at =
      bins.starts + ((taps / 2).cast(real) + 0.5) * bins.sizes / samples;
  Tensor inside = at.atLeast(0).atMost(extent - 1),
         low = inside.apply(UnaryKind::Floor);
  Tensor weights = (inside - low)
                       .where((taps % 2).equals(1), 1.0 - (inside - low))
                       .where((at >= -1) & (at <= extent), 0);
  return {(low.cast(taps.element()) + taps % 2).atMost(extent - 1),
          averages ? weights / samples : weights};
}

/// ONNX's `max` is that of the weighted taps, not of the samples.
static Results roiAlign(const Node &node) {
  Graph &graph = node.graph;
  Tensor x = node.input(0);
  checkRegions(x, node.input(1), 4);
  bool averages = node.choice("mode", {"avg", "max"}) == "avg";
  Bins down = alignedBins(node, 0), across = alignedBins(node, 1);
  int64_t ratio = node.integer("sampling_ratio");
  auto greatest = [](const Bins &bins) {
    return bins.samples.reduce(Max, range(0, 4)).atLeast(0);
  };
  Expr maxSamples =
      ratio > 0
          ? ratio
          : graph.read(greatest(down).atLeast(greatest(across)),
                       graph.newDimension(
                           "samples", {.min = 0, .max = unbounded, .hint = 2}));
  auto tapsOf = [&](const Bins &bins, const Expr &extent) {
    Taps taps = alignedTaps(bins, maxSamples, extent, averages);
    if (ratio <= 0)
      taps.counts = bins.samples * 2;
    return taps;
  };
  return poolRegions(averages ? Sum : Max, x,
                     node.input(2).broadcastTo({node.input(1).extent(0)}),
                     tapsOf(down, x.extent(2)), tapsOf(across, x.extent(3)));
}

/// The whole pixels that each bin touches.
static Taps quantizedTaps(const Node &node, int64_t axis) {
  Graph &graph = node.graph;
  Expr extent = node.input(0).extent(axis + 2);
  int64_t count =
      checkCount(node.integers("pooled_shape")[axis], "pooled_shape");
  auto edge = [&](int64_t column) {
    Tensor scaled = edgeOf(node, column);
    Tensor size = (scaled.apply(UnaryKind::Abs) + 0.5).apply(UnaryKind::Floor);
    return (-size).where(scaled < 0, size);
  };
  Tensor start = edge(2 - axis),
         size = (edge(4 - axis) - start + 1).atLeast(1) / count;
  Tensor bin = graph.iota(count).cast(start.element()).along(axis + 1, 4);
  auto pixel = [&](const Tensor &offset) {
    return (start + offset)
        .cast(graph.builder.getI64Type())
        .atLeast(0)
        .atMost(extent);
  };
  Tensor first = pixel((bin * size).apply(UnaryKind::Floor));
  return {.positions = first + graph.iota(extent),
          .counts = pixel(((bin + 1) * size).apply(UnaryKind::Ceil)) - first};
}

static Results maxRoiPool(const Node &node) {
  checkRegions(node.input(0), node.input(1), 5);
  require(node.integers("pooled_shape").size() == 2,
          "its pooled_shape needs 2 entries");
  return poolRegions(Max, node.input(0),
                     node.input(1).slice(1, 0, 1).squeeze({1}),
                     quantizedTaps(node, 0), quantizedTaps(node, 1));
}

OperatorTable detectionOperators() {
  return {
      {"MaxRoiPool", maxRoiPool},
      {"NonMaxSuppression", nonMaxSuppression},
      {"RoiAlign", roiAlign},
  };
}

} // namespace atlas::importer
