//===- PackedSequence.cpp - A list of tensors whose shapes are data -------===//

#include "lib/Import/PackedSequence.h"

#include "lib/Import/Operators/Operators.h"

namespace atlas::importer {

using enum ReduceKind;

std::optional<SharedExtents> meet(const std::optional<SharedExtents> &a,
                                  const std::optional<SharedExtents> &b) {
  if (!a || !b)
    return a ? a : b;
  SharedExtents both(std::max(a->size(), b->size()));
  if (a->size() == b->size())
    for (auto [extent, x, y] : llvm::zip_equal(both, *a, *b))
      if (x == y)
        extent = x;
  return both;
}

static Tensor flattened(const Tensor &x) {
  return x.reshape(product(x.shape()));
}

/// A list of elements that is known to fill `shape`.
static Tensor arranged(const Tensor &elements, Sizes shape) {
  return elements.pad(0, {0}, product(shape)).reshape(shape);
}

/// Slices of `x`, which may be known to have none. No valid run then asks for
/// any.
static Tensor pick(const Tensor &x, const Tensor &indices) {
  Shape shape = x.shape();
  if (shape.front() != 0)
    return x.gather(indices, 0);
  shape.front() = 1;
  return x.like(0).broadcastTo(shape).gather(indices, 0);
}

static Tensor column(const Tensor &shapes, int64_t axis) {
  return flattened(shapes.slice(1, axis, 1));
}

/// The slices of `x` with `count` of them taken out at `start`, and those of
/// `added` in their place.
static Tensor spliced(const Tensor &x, const Tensor &start, const Expr &count,
                      const Tensor &added) {
  Expr kept = x.extent(0), more = added.extent(0);
  Tensor all = concat({x, added}, 0);
  if (start.knownSizes() == Shape{kept})
    return all;
  Tensor i = x.graph().iota(max(kept - count, 0) + more);
  Tensor later = (i - start + kept).where(i < start + more, i + (count - more));
  return pick(all, i.where(i < start, later));
}

PackedSequence PackedSequence::of(Graph &graph, mlir::Type element,
                                  llvm::ArrayRef<Tensor> runs) {
  if (runs.empty())
    return {graph.scalar(element, 0).broadcastTo({0}),
            graph.size(0).broadcastTo({0, 0}), std::nullopt};
  int64_t width = 0;
  for (const Tensor &run : runs)
    width = std::max(width, run.rank() - 1);
  Tensors rows;
  std::optional<SharedExtents> shared;
  for (const Tensor &run : runs) {
    Shape shape(llvm::drop_begin(run.shape()));
    shared = meet(shared, SharedExtents(shape.begin(), shape.end()));
    shape.resize(width, -1);
    rows.push_back(graph.sizes(shape).broadcastTo({run.extent(0), width}));
  }
  return {concat(llvm::map_to_vector(runs, flattened), 0), concat(rows, 0),
          shared};
}

PackedSequence PackedSequence::split(const Tensor &x, int64_t axis,
                                     const Tensor &lengths) {
  Graph &graph = x.graph();
  Shape shape = x.shape();
  Expr outer = product(Sizes(shape).take_front(axis)), whole = shape[axis],
       inner = product(Sizes(shape).drop_front(axis + 1));
  Tensor parts = lengths.assertBetween(0, whole, "the size of a part");
  parts.reduce(Sum, {0}).equals(whole).assertTrue(
      "its parts do not add up to the length of the axis");

  Tensor ends = runningTotal(Sum, parts, 0), i = graph.iota(product(shape));
  Tensor member = (ends * (outer * inner)).search(i, /*inclusive=*/true);
  Tensor first = (ends - parts).gather(member, 0) * inner;
  Tensor width = (parts.gather(member, 0) * inner).atLeast(1);
  Tensor within = i - first * outer;
  Tensor source = within / width * (whole * inner) + first + within % width;

  SharedExtents shared(shape.begin(), shape.end());
  shared[axis].reset();
  return {outer == 1 ? flattened(x) : flattened(x).gather(source, 0),
          parts.unsqueeze(1).where(graph.iota(x.rank()).equals(axis),
                                   graph.sizes(shape)),
          shared};
}

Tensor PackedSequence::sizes() const {
  return flattened(shapes.apply(UnaryKind::Abs).reduce(Prod, {1}));
}

PackedSequence
PackedSequence::widened(const Expr &width,
                        const std::optional<SharedExtents> &known) const {
  return {elements,
          shapes.extent(1) == width ? shapes
                                    : shapes.pad(-1, {0, 0}, {length(), width}),
          known};
}

/// That of the members that can be read.
int64_t PackedSequence::rank() const {
  require(shared.has_value(), "its sequence is empty");
  return fixed(shapes.extent(1), "the rank of its sequence's members");
}

Tensor PackedSequence::fromStart(const Tensor &position,
                                 const Expr &last) const {
  if (position.knownSizes() == Shape{length()} && last == length())
    return position;
  Tensor checked = position.assertBetween(-length(), last, "the position");
  return (checked + length()).where(checked < 0, checked);
}

Tensor PackedSequence::offsetOf(const Tensor &position) const {
  Graph &graph = elements.graph();
  if (position.knownSizes() == Shape{length()})
    return graph.size(elements.extent(0));
  return sizes()
      .where(graph.iota(length()) < position, 0)
      .reduce(Sum, {0})
      .asScalar();
}

Tensor PackedSequence::at(const Tensor &position) const {
  Graph &graph = elements.graph();
  Shape shape(rank());
  Tensor member = fromStart(position, length() - 1);
  Tensor row = pick(shapes, member);
  (row >= 0).assertTrue("only the members of a sequence's highest rank can be "
                        "read, where their shapes are data");
  for (auto [axis, extent] : llvm::enumerate(shape))
    extent = axis < shared->size() && (*shared)[axis]
                 ? *(*shared)[axis]
                 : graph.readSize(row.at(axis), "size");
  return pick(elements, graph.iota(product(shape)) + offsetOf(member))
      .reshape(shape);
}

PackedSequence PackedSequence::inserted(const Tensor &position,
                                        const PackedSequence &more) const {
  Expr width = max(shapes.extent(1), more.shapes.extent(1));
  Tensor member = fromStart(position, length());
  return {spliced(elements, offsetOf(member), 0, more.elements),
          spliced(widened(width, shared).shapes, member, 0,
                  more.widened(width, shared).shapes),
          meet(shared, more.shared)};
}

PackedSequence PackedSequence::erased(const Tensor &position) const {
  require(shared.has_value(), "its sequence is empty");
  Tensor member = fromStart(position, length() - 1);
  Expr size = elements.graph().readSize(pick(sizes(), member), "size",
                                        elements.extent(0));
  return {spliced(elements, offsetOf(member), size, elements.slice(0, 0, 0)),
          spliced(shapes, member, 1, shapes.slice(0, 0, 0)), shared};
}

/// The shape that the members must share, but for one axis, which is left 0.
Shape PackedSequence::commonShape(std::optional<int64_t> except) const {
  Shape shape(rank());
  (shapes >= 0).assertTrue("the members of its sequence differ in rank");
  for (int64_t axis : range(0, rank())) {
    if (axis == except)
      continue;
    if (axis < std::ssize(*shared) && (*shared)[axis]) {
      shape[axis] = *(*shared)[axis];
      continue;
    }
    Tensor extents = column(shapes, axis);
    Tensor greatest = extents.reduce(Max, {0}).atLeast(0);
    extents.equals(greatest).assertTrue(llvm::formatv(
        "the members of its sequence differ in the extent of axis {0}", axis));
    shape[axis] = elements.graph().readSize(greatest, "size");
  }
  return shape;
}

Tensor PackedSequence::stacked() const {
  Shape shape = commonShape(std::nullopt);
  shape.insert(shape.begin(), length());
  return arranged(elements, shape);
}

Tensor PackedSequence::joined(int64_t axis) const {
  Graph &graph = elements.graph();
  axis = normalizeAxis(axis, rank());
  Shape shape = commonShape(axis);
  Tensor lengths = column(shapes, axis);
  shape[axis] = graph.readSize(lengths.reduce(Sum, {0}), "length");
  Expr outer = product(Sizes(shape).take_front(axis)),
       inner = product(Sizes(shape).drop_front(axis + 1));
  if (outer == 1)
    return arranged(elements, shape);

  // Rows of `inner` elements move whole.
  Tensor ends = runningTotal(Sum, lengths, 0), i = graph.iota(shape[axis]);
  Tensor member = ends.search(i, /*inclusive=*/true);
  Tensor first = pick(ends - lengths, member);
  Tensor rows = graph.iota(outer).along(0, 2) * pick(lengths, member) +
                (first * (outer - 1) + i);
  return arranged(elements, {outer * shape[axis], inner})
      .gather(rows, 0)
      .reshape(shape);
}

} // namespace atlas::importer
