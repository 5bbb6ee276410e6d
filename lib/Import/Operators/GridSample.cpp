//===- GridSample.cpp - Sampling at positions that are data ---------------===//

#include "lib/Import/Operators/Operators.h"
#include "lib/Import/Operators/Sampling.h"

namespace atlas::importer {

/// The neighbours of `position`, which may lie outside the image.
static Taps findTaps(const Node &node, const Tensor &position) {
  mlir::Type i64 = node.graph.builder.getI64Type();
  llvm::StringRef mode = node.choice(
      "mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  if (mode == "nearest")
    return {position.apply(UnaryKind::Round).cast(i64)};
  int64_t radius = mode.ends_with("cubic") ? 2 : 1;
  Tensor offsets = node.graph.iota(2 * radius) + (1 - radius);
  Tensor taps =
      position.apply(UnaryKind::Floor) + offsets.cast(position.element());
  Tensor distance = (taps - position).apply(UnaryKind::Abs);
  return {taps.cast(i64),
          radius == 2 ? cubicWeight(distance, -0.75) : 1.0 - distance};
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

static Results gridSample(const Node &node) {
  Tensor x = node.input(0), grid = node.input(1).upcast();
  int64_t spatial = x.rank() - 2;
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

  Shape shape = grid.shape();
  shape.back() = x.extent(1);
  Shape points{shape[0], product(Sizes(shape).slice(1, spatial)), 1};
  llvm::SmallVector<Taps, 3> axes;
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
    Tensor &index = axes.emplace_back(findTaps(node, position)).positions;
    index = padding == "zeros"    ? zerosOutside(index, extent)
            : padding == "border" ? index.atLeast(0).atMost(extent - 1)
                                  : reflect(index, extent, aligned);
  }
  return sample(ReduceKind::Sum, x, node.graph.iota(shape[0]).along(0, 2), axes)
      .reshape(shape)
      .moveAxis(-1, 1);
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
