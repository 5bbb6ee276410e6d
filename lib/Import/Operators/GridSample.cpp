//===- GridSample.cpp - Sampling at positions that are data ---------------===//
//
// Each spatial axis gets an axis of taps, so one gather reads every neighbour
// of every point, as [N, C, points, taps...], and one reduction weighs them.
//
//===----------------------------------------------------------------------===//

#include "lib/Import/Operators/Operators.h"

namespace atlas::importer {
namespace {
/// The neighbours along one axis, as floats, and their weights.
struct Taps {
  Tensor positions, weights;
};
} // namespace

/// The taps for `position` lie along `axis`.
static Taps findTaps(const Node &node, const Tensor &position, int64_t axis) {
  llvm::StringRef mode = node.choice(
      "mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  if (mode == "nearest")
    return {position.apply(UnaryKind::Round), position.like(1)};
  int64_t radius = mode.ends_with("cubic") ? 2 : 1;
  Tensor offsets = node.graph.iota(2 * radius) + (1 - radius);
  Tensor taps = position.apply(UnaryKind::Floor) +
                offsets.cast(position.element()).along(axis, position.rank());
  Tensor distance = (taps - position).apply(UnaryKind::Abs);
  return {taps, radius == 2 ? cubicWeight(distance, -0.75) : 1.0 - distance};
}

/// Of an axis that is mirrored at its outermost pixels' centres, or else at
/// their edges.
static Expr periodOf(const Expr &extent, bool atCentres) {
  return atCentres ? max(extent * 2 - 2, 1) : extent * 2;
}

static Tensor reflect(const Tensor &index, const Expr &extent, bool atCentres) {
  Expr period = periodOf(extent, atCentres);
  Tensor phase = (index % period + period) % period;
  return phase.atMost(phase.like(atCentres ? period : period - 1) - phase);
}

Tensor sampleLinearly(const Tensor &x, Tensors coordinates,
                      llvm::ArrayRef<Tensor> positions) {
  Graph &graph = x.graph();
  int64_t outer = positions.front().rank(),
          rank = outer + std::ssize(positions);
  auto extended = [&](const Tensor &part) {
    Shape shape = part.shape();
    shape.resize(rank, 1);
    return part.reshape(shape);
  };
  coordinates = llvm::map_to_vector(coordinates, extended);
  Tensor weights = positions.front().like(1);
  Tensor isInside = graph.scalar(graph.builder.getI1Type(), 1);
  for (int64_t axis : range(outer, rank)) {
    Expr extent = x.extent(std::ssize(coordinates));
    Tensor position = extended(positions[axis - outer]);
    Tensor tap = position.apply(UnaryKind::Floor) +
                 graph.iota(2).cast(position.element()).along(axis, rank);
    isInside = isInside & (tap >= 0) & (tap < extent);
    weights = weights * (1.0 - (tap - position).apply(UnaryKind::Abs));
    coordinates.push_back(
        tap.cast(graph.builder.getI64Type()).atLeast(0).atMost(extent - 1));
  }
  return (gatherAt(x, coordinates).upcast() * weights)
      .where(isInside, 0)
      .reduce(ReduceKind::Sum, range(outer, rank))
      .squeeze(range(outer, rank));
}

static Results gridSample(const Node &node) {
  Tensor x = node.input(0), grid = node.input(1).upcast();
  int64_t spatial = x.rank() - 2, rank = spatial + 3;
  require(spatial >= 1 && grid.rank() == x.rank(),
          "its input and its grid must share a rank of 3 or more");
  Shape fitting = grid.shape();
  fitting.front() = x.extent(0);
  fitting.back() = spatial;
  grid = conform(grid, fitting, "its grid {0} does not fit its input {1}",
                 toString(grid.shape()), toString(x.shape()));
  llvm::StringRef padding =
      node.choice("padding_mode", {"zeros", "border", "reflection"});
  bool aligned = node.integer("align_corners");

  Shape shape = grid.shape(), points(rank, 1);
  shape.pop_back();
  points[0] = shape[0];
  points[2] = product(Sizes(shape).drop_front());
  shape.insert(shape.begin() + 1, x.extent(1));

  Graph &graph = node.graph;
  llvm::SmallVector<Tensor> coordinates{graph.iota(x.extent(0)).along(0, rank),
                                        graph.iota(x.extent(1)).along(1, rank)};
  Tensor weights = grid.like(1),
         isInside = graph.scalar(graph.builder.getI1Type(), 1);
  for (int64_t i : range(0, spatial)) {
    // The grid lists the innermost axis first, and spans each from -1 to 1.
    Expr extent = x.extent(i + 2);
    Tensor unit =
        grid.slice(spatial + 1, spatial - 1 - i, 1).reshape(points) + 1;
    Tensor position = (aligned ? unit * (extent - 1) : unit * extent - 1) * 0.5;
    // Far out, a float can't tell neighbours apart. This has the same value.
    position = padding == "reflection"
                   ? position % periodOf(extent, aligned)
                   : position.atLeast(-3).atMost(extent + 2);
    Taps taps = findTaps(node, position, i + 3);
    Tensor index = taps.positions.cast(graph.builder.getI64Type());
    if (padding == "zeros")
      isInside = isInside & (index >= 0) & (index < extent);
    coordinates.push_back(padding == "reflection"
                              ? reflect(index, extent, aligned)
                              : index.atLeast(0).atMost(extent - 1));
    weights = weights * taps.weights;
  }
  Tensor values = gatherAt(x, coordinates).upcast();
  if (!values.isFloat())
    values = values.cast(graph.builder.getF64Type());
  return (values * weights.convert(values.element()))
      .where(isInside, 0)
      .reduce(ReduceKind::Sum, range(3, rank))
      .reshape(shape)
      .convert(x.element());
}

static Results affineGrid(const Node &node) {
  Tensor theta = node.input(0).upcast();
  Shape size = node.input(1).asShape();
  int64_t spatial = std::ssize(size) - 2, rank = spatial + 2;
  require(spatial == 2 || spatial == 3, "its size needs 4 or 5 extents");
  theta = conform(theta, {size[0], spatial, spatial + 1},
                  "its matrices {0} do not fit the size {1}",
                  toString(theta.shape()), toString(size));
  Shape aligned(rank, 1);
  aligned.front() = size[0];
  aligned.back() = spatial;
  auto column = [&](int64_t i) {
    return theta.slice(2, i, 1).reshape(aligned);
  };
  Tensor grid = column(spatial);
  for (int64_t i : range(0, spatial)) {
    const Expr &extent = size[i + 2];
    Tensor twice = (node.graph.iota(extent) * 2).cast(theta.element());
    Tensor unit = node.integer("align_corners") ? twice / max(extent - 1, 1)
                                                : (twice + 1) / extent;
    grid = grid + column(spatial - 1 - i) * (unit - 1).along(i + 1, rank);
  }
  return grid.convert(node.input(0).element());
}

OperatorTable gridSampleOperators() {
  return {{"AffineGrid", affineGrid}, {"GridSample", gridSample}};
}

} // namespace atlas::importer
