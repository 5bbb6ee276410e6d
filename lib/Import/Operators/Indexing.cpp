//===- Indexing.cpp - Operators that pick elements by position ------------===//

#include "lib/Frontend/Positions.h"
#include "lib/Import/Operators/ElementIndices.h"
#include "lib/Import/Operators/Operators.h"

#include "lib/Import/OnnxState.h"
#include "lib/Support/ExprLength.h"

namespace atlas::importer {

/// Exporters spell "to the end" as the largest int64. Any bound past every
/// extent means the same, and a smaller one can't overflow.
static Expr saturated(const Expr &bound) {
  if (!bound.maximum() || !(-bound).maximum())
    return bound;
  return max(min(bound, 2 * maxElements), -2 * maxElements);
}

/// A vast bound, such as 2^31 - 1 or 10^9, is meant to lie beyond the axis. The
/// run checks that it does, so that an open extent stays as it is.
static Expr pastTheEnd(Graph &graph, const Expr &bound, const Expr &extent) {
  constexpr int64_t vast = 1 << 23;
  int64_t position = saturated(bound).asConstant().value_or(0);
  if (std::abs(position) < vast || extent.maximum() ||
      (comesFromData(extent) && std::abs(position) < INT32_MAX))
    return saturated(bound);
  if (std::abs(position) < maxElements)
    checkAtMost(
        graph, extent, std::abs(position) - (position < 0 ? 1 : 0),
        {"was compiled for an axis of at most {1}", /*isAssumed=*/true});
  return position > 0 ? extent : -1 - extent;
}

/// A position where negative ones count from the end.
static Expr fromStart(const Expr &position, const Expr &extent) {
  return position + extent * min(max(-position, 0), 1);
}

static Tensor fromStart(const Tensor &indices, const Expr &extent) {
  Tensor wide = indices.cast(indices.graph().builder.getI64Type());
  return (wide + extent).where(wide < 0, wide);
}

Tensor checkedIndices(const Tensor &indices, const Expr &extent) {
  checkPositions(indices, extent);
  return fromStart(indices.assertBetween(-extent, extent - 1, "an index"),
                   extent);
}

/// The axes that the list `name` gives, or else the first `count`.
static Integers listedAxes(const Node &node, size_t index, size_t count) {
  Integers axes = node.integerList("axes", index);
  return node.input(0).axes(axes.empty() ? range(0, static_cast<int64_t>(count))
                                         : axes);
}

static Tensor sliceBySizes(const Tensor &x, int64_t axis, const Expr &start,
                           const Expr &end, int64_t step) {
  Expr extent = x.extent(axis), last = step > 0 ? extent : extent - 1;
  Expr first = fromStart(pastTheEnd(x.graph(), start, extent), extent),
       stop = fromStart(pastTheEnd(x.graph(), end, extent), extent);
  Expr from = min(max(first, 0), last);
  Expr to = min(max(stop, step > 0 ? 0 : -1), last);
  Expr span = step > 0 ? to - from : from - to;
  // Some clamps matter only to a slice that is empty. Without them the extent
  // mostly occurs once, and doesn't multiply along a chain of crops.
  if (Expr limit = min(stop, extent), brief = min(limit - first, limit);
      step > 0 && lengthOf(brief) < lengthOf(span)) {
    from = max(first, 0);
    span = brief;
  }
  return x.slice(axis, from, max(ceilDiv(span, std::abs(step)), 0), step);
}

/// The size that `end` adds to `start`, if it is spelled as such a sum.
static std::optional<Expr> widthOf(const Tensor &start, const Tensor &end) {
  mlir::Value first = stripViews(start.value());
  auto sum = stripViews(end.value()).getDefiningOp<BinaryOp>();
  if (!sum || sum.getKind() != BinaryKind::Add || elementCount(sum) != 1 ||
      elementCount(first) != 1)
    return std::nullopt;
  for (auto [a, b] : {std::pair(sum.getLhs(), sum.getRhs()),
                      std::pair(sum.getRhs(), sum.getLhs())})
    if (auto width = Tensor(start.graph(), b).knownSizes();
        width && stripViews(a) == first)
      return saturated(width->front());
  return std::nullopt;
}

/// The same where a bound is data. A window that is taken to fit has its full
/// width, which the run checks. One of a single element is an index, and always
/// must fit.
static Tensor sliceByData(const Tensor &x, int64_t axis, const Tensor &start,
                          const Tensor &end, int64_t step) {
  Graph &graph = x.graph();
  Expr extent = x.extent(axis), last = step > 0 ? extent : extent - 1;
  Tensor from = fromStart(start, extent).atLeast(0).atMost(last);
  Tensor to = fromStart(end, extent).atLeast(step > 0 ? 0 : -1).atMost(last);
  Tensor count = (((step > 0 ? to - from : from - to) + (std::abs(step) - 1)) /
                  std::abs(step))
                     .atLeast(0);
  std::optional<Expr> width = step == 1 ? widthOf(start, end) : std::nullopt;
  bool isWindow =
      width && provablyAtMost(0, *width) && !provablyLess(extent, *width);
  if (isWindow && (*width == 1 || OnnxState::of(graph).assumesWindowsFit)) {
    graph.checkSize(count, *width);
  } else {
    OnnxState::of(graph).hasWindows |= isWindow;
    width = graph.readSize(count, "count",
                           isWindow ? min(*width, extent)
                                    : ceilDiv(extent, std::abs(step)));
  }
  return x.gather(graph.iota(*width) * step + from, axis);
}

static Results slice(const Node &node) {
  auto bounds = [&](llvm::StringRef name, size_t index) {
    return node.version() < 10 ? node.graph.sizes(node.sizeList(name, index))
                               : node.input(index);
  };
  Tensor x = node.input(0), starts = bounds("starts", 1),
         ends = bounds("ends", 2);
  int64_t count = fixed(elementCount(starts.value()), "the number of starts");
  require(count <= x.rank(), "it has {0} starts for {1} axes", count, x.rank());
  Integers axes = listedAxes(node, 3, count),
           steps = node.integerList("steps", 4);
  if (steps.empty())
    steps.resize(count, 1);
  require(elementCount(ends.value()) == count && std::ssize(axes) == count &&
              std::ssize(steps) == count,
          "its starts, ends, axes and steps differ in length");

  for (int64_t i : range(0, count)) {
    require(steps[i] != 0, "its step is 0");
    int64_t step = saturated(steps[i]).constantTerm();
    Tensor start = starts.at(i), end = ends.at(i);
    std::optional<Shape> from = start.knownSizes(), to = end.knownSizes();
    // To ONNX Runtime, the greatest integer is the far end in either direction.
    if (to && step < 0 &&
        (to->front() == INT32_MAX || to->front() == INT64_MAX)) {
      to->front() = -maxElements;
      end = node.graph.size(to->front());
    }
    x = from && to ? sliceBySizes(x, axes[i], from->front(), to->front(), step)
                   : sliceByData(x, axes[i], start, end, step);
  }
  return x;
}

static Results gather(const Node &node) {
  Tensor x = node.input(0), indices = node.input(1);
  int64_t axis = x.axis(node.integer("axis"));
  Expr extent = x.extent(axis);
  Shape known = indices.knownSizes().value_or(Shape());
  for (const Expr &index : known)
    require(!provablyAtMost(extent, saturated(index)) &&
                !provablyLess(saturated(index), -extent),
            "the index {0} is out of range for an axis of {1}", index, extent);

  if (known.size() == 1) {
    Expr position = fromStart(known.front(), extent);
    if (provablyAtMost(0, position) && provablyLess(position, extent)) {
      Shape shape = x.shape();
      shape.insert(shape.erase(shape.begin() + axis), indices.rank(), 1);
      return x.slice(axis, position, 1).reshape(shape);
    }
  }
  checkPositions(indices, extent);
  return x.gatherOrFail(indices, axis);
}

Tensor gatherAt(const Tensor &x, llvm::ArrayRef<Tensor> coordinates) {
  require(std::ssize(coordinates) <= x.rank(), "{0} has too few axes",
          toString(x.shape()));
  Shape shape = x.shape();
  Tensor offset = coordinates.front();
  for (size_t axis = 1; axis < coordinates.size(); ++axis)
    offset = offset * shape[axis] + coordinates[axis];
  Shape rows(Sizes(shape).drop_front(coordinates.size()));
  rows.insert(rows.begin(),
              product(Sizes(shape).take_front(coordinates.size())));
  return x.reshape(rows).gather(offset, 0);
}

void requireWithin(const Tensor &indices, const Tensor &data, int64_t axis) {
  std::string cause =
      llvm::formatv("its indices {0} are larger than its data {1}",
                    toString(indices.shape()), toString(data.shape()));
  require(!provablyLess(data.extent(axis), indices.extent(axis)), "{0}", cause);
  (data.graph().size(indices.extent(axis)) <= data.extent(axis))
      .assertTrue(cause);
}

static Results gatherElements(const Node &node) {
  Tensor x = node.input(0), indices = node.input(1);
  auto [first, limit, offsets] =
      ElementIndices::of(x, indices, x.axis(node.integer("axis")),
                         ElementIndices::Leading::Repeats);
  Shape shape = x.shape(), given = indices.shape();
  Expr places = product(Sizes(shape).slice(first, limit - first));
  shape.erase(shape.begin() + first + 1, shape.begin() + limit);
  shape[first] = places;
  // Offsets that are stored, as constant ones are, take half the bytes so.
  if (llvm::isInt<32>(places.upperBound()))
    offsets = offsets.cast(node.graph.builder.getI32Type());
  return x.reshape(shape).gather(
      offsets.reshape(Sizes(given).slice(first, limit - first)), first);
}

static Results gatherND(const Node &node) {
  Tensor x = node.input(0), indices = node.input(1);
  int64_t batches = node.integer("batch_dims"), last = indices.axis(-1);
  int64_t depth = fixed(indices.extent(last), "the indices' last extent");
  require(batches >= 0 && batches <= last && depth >= 1 &&
              batches + depth <= x.rank(),
          "the indices {0} with {1} batch axes do not fit the data {2}",
          toString(indices.shape()), batches, toString(x.shape()));
  llvm::SmallVector<Tensor> coordinates;
  for (int64_t axis : range(0, batches))
    coordinates.push_back(node.graph.iota(x.extent(axis)).along(axis, last));
  for (int64_t i : range(0, depth))
    coordinates.push_back(checkedIndices(
        indices.slice(last, i, 1).squeeze({last}), x.extent(batches + i)));
  return gatherAt(x, coordinates);
}

/// Pads one axis with elements of its own.
static Tensor extend(const Tensor &input, int64_t axis, const Expr &before,
                     const Expr &after, llvm::StringRef mode) {
  // Negative padding crops first.
  Expr size = max(input.extent(axis) + min(before, 0) + min(after, 0), 0);
  Tensor x = input.slice(axis, max(-before, 0), size);
  Expr low = max(before, 0), padded = low + size + max(after, 0);
  if (padded == size)
    return x;
  (x.graph().size(size).broadcastTo({padded}) > 0)
      .assertTrue("an empty axis has no elements to pad with");
  Tensor position = x.graph().iota(padded) - low;
  if (mode == "wrap")
    return x.gather(position % size, axis);
  if (mode == "edge")
    return x.gather(position.atLeast(0).atMost(size - 1), axis);
  Expr period = max(size * 2 - 2, 1);
  Tensor phase = position.apply(UnaryKind::Abs) % period;
  return x.gather(phase.atMost(phase.like(period) - phase), axis);
}

static Results pad(const Node &node) {
  Tensor x = node.input(0);
  Integers axes = listedAxes(node, 3, x.rank());
  Shape pads = llvm::map_to_vector<4>(node.sizeList("pads", 1), saturated);
  require(pads.size() == 2 * axes.size(), "it needs {0} pads, not {1}",
          2 * axes.size(), pads.size());
  auto sides = llvm::zip(axes, pads, llvm::drop_begin(pads, axes.size()));

  llvm::StringRef mode =
      node.choice("mode", {"constant", "edge", "reflect", "wrap"});
  if (mode != "constant") {
    for (auto [axis, before, after] : sides)
      x = extend(x, axis, before, after, mode);
    return x;
  }
  Shape low(x.rank()), shape = x.shape();
  for (auto [axis, before, after] : sides) {
    low[axis] = before;
    shape[axis] += before + after;
  }
  checkExtents(node.graph, shape);
  std::optional<Tensor> fill = node.optionalInput(2);
  return x.pad(fill ? fill->asScalar() : x.like(node.real("value")), low,
               shape);
}

static Results trilu(const Node &node) {
  Tensor x = node.input(0);
  Tensor diagonal =
      node.graph.iota(x.extent(-1)) - node.graph.iota(x.extent(-2)).along(0, 2);
  Tensor k = node.optionalInput(1).value_or(node.graph.size(0)).asScalar();
  return x.where(node.integer("upper") ? diagonal >= k : diagonal <= k, 0);
}

static Results oneHot(const Node &node) {
  mlir::Type i64 = node.graph.builder.getI64Type();
  Tensor indices = node.input(0).cast(i64), values = node.input(2);
  Expr depth = node.input(1).asScalar().cast(i64).asShape().front();
  require(values.shape() == Shape{2},
          "its values must be an off and an on value");
  indices = fromStart(indices, depth);

  Shape shape = indices.shape();
  int64_t rank = indices.rank() + 1;
  int64_t axis = normalizeAxis(node.integer("axis"), rank);
  shape.insert(shape.begin() + axis, 1);
  Tensor hot =
      indices.reshape(shape).equals(node.graph.iota(depth).along(axis, rank));
  return values.slice(0, 1, 1).where(hot, values.slice(0, 0, 1));
}

static Results reverseSequence(const Node &node) {
  Tensor x = node.input(0);
  int64_t time = node.integer("time_axis"), batch = node.integer("batch_axis");
  require(x.rank() >= 2 && (time == 0 || time == 1) && batch == 1 - time,
          "its time and batch axes must be the first two");
  Tensor step = node.graph.iota(x.extent(time)).along(time, 2);
  Tensor length = node.input(1)
                      .assertBetween(0, x.extent(time), "a length")
                      .broadcastTo({x.extent(batch)})
                      .along(batch, 2);
  llvm::SmallVector<Tensor> coordinates(
      2, node.graph.iota(x.extent(batch)).along(batch, 2));
  coordinates[time] = (length - step - 1).where(step < length, step);
  return gatherAt(x, coordinates);
}

OperatorTable indexingOperators() {
  return {
      {"Gather", gather},     {"GatherElements", gatherElements},
      {"GatherND", gatherND}, {"OneHot", oneHot},
      {"Pad", pad},           {"ReverseSequence", reverseSequence},
      {"Slice", slice},       {"Trilu", trilu},
  };
}

} // namespace atlas::importer
