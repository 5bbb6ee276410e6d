//===- Reductions.cpp - Reductions and running totals ---------------------===//

#include "lib/Import/Operators/Operators.h"

namespace atlas::importer {

using enum ReduceKind;

/// A reduction that leaves its axes in place.
using Formula = std::function<Tensor(const Tensor &, Axes)>;

static Tensor dropUnlessKept(const Node &node, const Tensor &x, Axes axes) {
  return node.integer("keepdims") ? x : x.squeeze(axes);
}

static Converter reduction(const Formula &formula) {
  return [=](const Node &node) {
    Tensor x = node.input(0);
    Integers axes = x.axes(node.integerList("axes", 1));
    if (axes.empty() && !node.integer("noop_with_empty_axes"))
      axes = range(0, x.rank());
    return dropUnlessKept(node, formula(x.upcast(), axes), axes)
        .convert(x.element());
  };
}

/// Reduces the spatial axes, of an input [N, C, spatial...].
static Results globalPool(const Formula &formula, const Node &node) {
  Tensor x = node.input(0);
  return formula(x.upcast(), range(2, x.rank())).convert(x.element());
}

static Formula plain(ReduceKind kind) {
  return [=](const Tensor &x, Axes axes) { return x.reduce(kind, axes); };
}

static Tensor asFloat(const Tensor &x) {
  return x.isFloat() ? x : x.cast(x.graph().builder.getF64Type());
}

static Tensor sumOfSquares(const Tensor &x, Axes axes) {
  return (x * x).reduce(Sum, axes);
}

static Tensor l1Norm(const Tensor &x, Axes axes) {
  return x.apply(UnaryKind::Abs).reduce(Sum, axes);
}

static Tensor l2Norm(const Tensor &x, Axes axes) {
  return sumOfSquares(asFloat(x), axes).apply(UnaryKind::Sqrt);
}

static Tensor logSum(const Tensor &x, Axes axes) {
  return asFloat(x).reduce(Sum, axes).apply(UnaryKind::Log);
}

static Tensor logSumExp(const Tensor &input, Axes axes) {
  Tensor x = asFloat(input), peak = x.reduce(Max, axes);
  // Subtracting an infinite peak from itself would give NaN.
  Tensor shift = peak.where(
      peak.apply(UnaryKind::Abs) < std::numeric_limits<double>::infinity(), 0);
  return logSum((x - shift).apply(UnaryKind::Exp), axes) + shift;
}

static Results globalLpPool(const Node &node) {
  auto p = static_cast<double>(node.integer("p"));
  require(p >= 1, "its p must be positive");
  auto norm = [=](const Tensor &x, Axes axes) {
    Tensor powers = x.apply(UnaryKind::Abs).apply(BinaryKind::Pow, p);
    return powers.reduce(Sum, axes).apply(BinaryKind::Pow, 1 / p);
  };
  return globalPool(norm, node);
}

static Results positionOf(ReduceKind kind, const Node &node) {
  Tensor x = node.input(0);
  int64_t axis = x.axis(node.integer("axis"));
  require(x.extent(axis) != 0, "axis {0} is empty", axis);
  Tensor position =
      argExtreme(x, kind, axis, node.integer("select_last_index"));
  return dropUnlessKept(node, position, axis);
}

Tensor argExtreme(const Tensor &input, ReduceKind kind, int64_t axis,
                  bool last) {
  Tensor x = input.rounded();
  Tensor found = x.equals(x.reduce(kind, axis));
  if (x.isFloat())
    found = found | x.compare(CompareKind::Ne, x);
  Tensor positions = x.graph().iota(x.extent(axis)).along(axis, x.rank());
  return last ? positions.where(found, 0).reduce(Max, axis)
              : positions.where(found, x.extent(axis) - 1).reduce(Min, axis);
}

/// A running total in O(n log n): each round sums windows of the last round's
/// totals, spaced so that they cover `radix` times as much.
static Tensor totalByWindows(ReduceKind kind, Tensor x, int64_t axis) {
  constexpr int64_t radix = 32;
  int64_t length = x.extent(axis).upperBound();
  Integers ones(x.rank(), 1), extents = ones;
  Window window{ones, ones, Integers(x.rank(), 0)};
  for (int64_t covered = 1; covered < length; covered *= radix) {
    extents[axis] = std::min(radix, llvm::divideCeilSigned(length, covered));
    window.dilations[axis] = covered;
    window.padding[axis] = (extents[axis] - 1) * covered;
    x = (covered > 1 ? x.stored() : x).pool(kind, extents, window, x.shape());
  }
  return x;
}

static int identityOf(ReduceKind kind) { return kind == Sum ? 0 : 1; }

/// The running totals along the middle axis of three, in O(n^2): a reduction
/// for each element.
static Tensor totalByTriangle(ReduceKind kind, const Tensor &x) {
  Tensor places = x.graph().iota(x.extent(1));
  return x.unsqueeze(1)
      .where(places.along(2, 4) <= places.along(1, 4), identityOf(kind))
      .reduce(kind, {2})
      .squeeze({2});
}

/// The same for any length. It takes the running totals within blocks of the
/// first of `widths`, and carries into each block those of the blocks before.
static Tensor totalByBlocks(ReduceKind kind, const Tensor &x, Axes widths) {
  if (widths.empty())
    return totalByTriangle(kind, x);
  Expr outer = x.extent(0), length = x.extent(1), inner = x.extent(2);
  Expr width = min(max(length, 1), widths.front()),
       blocks = ceilDiv(length, widths.front());
  Shape padded{outer, blocks * width, inner};
  Tensor within =
      totalByTriangle(kind, x.pad(identityOf(kind), Shape(3), padded)
                                .reshape({outer * blocks, width, inner}))
          .stored()
          .reshape({outer, blocks, width, inner});
  Tensor ends = within.slice(2, width - 1, 1).squeeze({2});
  Tensor carried = totalByBlocks(kind, ends, widths.drop_front())
                       .pad(identityOf(kind), {0, 1, 0}, ends.shape())
                       .unsqueeze(2);
  return (kind == Sum ? carried + within : carried * within)
      .reshape(padded)
      .slice(1, 0, length);
}

Tensor runningTotal(ReduceKind kind, const Tensor &x, int64_t axis) {
  constexpr int64_t maxWindowedLength = 1 << 20;
  if (x.extent(axis).upperBound() <= maxWindowedLength)
    return totalByWindows(kind, x, axis);
  // Three launches, with 32n + 16n + (n / 2^14)^2 steps. The last term is the
  // least of them up to 2^32 elements.
  Shape shape = x.shape();
  Tensor lines = x.reshape({product(Sizes(shape).take_front(axis)), shape[axis],
                            product(Sizes(shape).drop_front(axis + 1))});
  return totalByBlocks(kind, lines, {32, 512}).reshape(shape);
}

static Results accumulate(ReduceKind kind, const Node &node) {
  Tensor x = node.input(0).upcast();
  int64_t axis =
      x.axis(node.input(1).asScalar().asIntegers("the axis").front());
  if (node.integer("reverse"))
    x = x.reverse(axis);
  if (node.integer("exclusive")) {
    Shape shift(x.rank());
    shift[axis] = 1;
    x = x.pad(identityOf(kind), shift, x.shape());
  }
  x = runningTotal(kind, x, axis);
  return (node.integer("reverse") ? x.reverse(axis) : x)
      .convert(node.input(0).element());
}

OperatorTable reductionOperators() {
  using std::bind_front;
  return {
      {"ArgMax", bind_front(positionOf, Max)},
      {"ArgMin", bind_front(positionOf, Min)},
      {"CumProd", bind_front(accumulate, Prod)},
      {"CumSum", bind_front(accumulate, Sum)},
      {"GlobalAveragePool", bind_front(globalPool, &Tensor::mean)},
      {"GlobalLpPool", globalLpPool},
      {"GlobalMaxPool", bind_front(globalPool, plain(Max))},
      {"ReduceL1", reduction(l1Norm)},
      {"ReduceL2", reduction(l2Norm)},
      {"ReduceLogSum", reduction(logSum)},
      {"ReduceLogSumExp", reduction(logSumExp)},
      {"ReduceMax", reduction(plain(Max))},
      {"ReduceMean", reduction(&Tensor::mean)},
      {"ReduceMin", reduction(plain(Min))},
      {"ReduceProd", reduction(plain(Prod))},
      {"ReduceSum", reduction(plain(Sum))},
      {"ReduceSumSquare", reduction(sumOfSquares)},
  };
}

} // namespace atlas::importer
