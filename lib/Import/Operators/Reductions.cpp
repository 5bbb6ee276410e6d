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

Tensor runningTotal(ReduceKind kind, const Tensor &x, int64_t axis) {
  constexpr int64_t maxWindow = 16;
  int64_t length = x.extent(axis).upperBound();
  if (length <= 1)
    return x;
  if (length > maxWindow)
    return x.scan(kind, axis);
  // A window over all that precedes each element needs no launch of its own.
  Integers ones(x.rank(), 1), extents = ones;
  Window window{ones, ones, Integers(x.rank(), 0)};
  extents[axis] = length;
  window.padding[axis] = length - 1;
  return x.pool(kind, extents, window, x.shape());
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
    x = x.pad(kind == Sum ? 0 : 1, shift, x.shape());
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
