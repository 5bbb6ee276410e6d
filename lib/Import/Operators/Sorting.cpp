//===- Sorting.cpp - Sorts, and the operators that select by value --------===//

#include "lib/Import/Operators/Sorting.h"

#include "lib/Dialect/Constants.h"
#include "lib/Import/Operators/Operators.h"
#include "lib/Import/Operators/Rounds.h"

namespace atlas::importer {

using enum ReduceKind;

static int64_t largestOf(mlir::Type integer) {
  return llvm::maxIntN(integer.getIntOrFloatBitWidth());
}

Tensor orderKeys(const Tensor &x) {
  mlir::Builder &types = x.graph().builder;
  mlir::Type key = types.getIntegerType(byteWidth(x.element()) == 8 ? 64 : 32);
  int64_t largest = largestOf(key);
  if (!x.isFloat()) {
    bool wraps = x.element().isUnsignedInteger() && byteWidth(x.element()) >= 4;
    return wraps ? x.cast(key).apply(BinaryKind::Xor, ~largest) : x.cast(key);
  }
  // A float's bits are its sign and its magnitude.
  Tensor real = x.rounded().upcast(), bits = real.bitcast(key);
  return (-(bits & largest))
      .where(bits < 0, bits)
      .where(real.equals(real), largest);
}

Tensor takeAlongRows(const Tensor &x, const Tensor &positions) {
  Tensors coordinates;
  for (int64_t axis : range(0, x.rank() - 1))
    coordinates.push_back(x.graph().iota(x.extent(axis)).along(axis, x.rank()));
  coordinates.push_back(positions);
  return gatherAt(x, coordinates);
}

//===----------------------------------------------------------------------===//
// Sorting
//===----------------------------------------------------------------------===//

Tensor sortedPositions(const Tensor &keys, const Expr &keep) {
  Graph &graph = keys.graph();
  if (keep.upperBound() == 0 || keys.extent(1).upperBound() <= 1)
    return graph.size(0).broadcastTo({keys.extent(0), keep});
  checkAtMost(graph, keys.extent(1), llvm::maxIntN(32),
              {"cannot sort {0} elements: the limit is {1}"});
  return {graph, graph.builder.sort(keys.value(), keep)};
}

static Results topK(const Node &node) {
  Tensor x = node.input(0);
  int64_t axis = x.axis(node.integer("axis")), last = x.rank() - 1;
  Expr extent = x.extent(axis);
  Expr k = node.version() < 10
               ? node.integer("k")
               : node.graph.readSize(node.input(1), "k", extent);
  require(!provablyLess(k, 0) && !provablyLess(extent, k),
          "it cannot take {0} of {1} elements", k, extent);
  checkAtMost(node.graph, 0, k, {"cannot take {1} elements"});
  checkAtMost(node.graph, k, extent, {"cannot take {0} of {1} elements"});
  k = max(k, 0);

  x = x.moveAxis(axis, last);
  Shape shape = x.shape();
  Tensor keys =
      orderKeys(x).reshape({product(Sizes(shape).drop_back()), extent});
  if (node.version() < 11 || node.integer("largest"))
    keys = keys.apply(UnaryKind::Not);
  shape.back() = k;
  Tensor positions = sortedPositions(keys, k).reshape(shape);
  return {takeAlongRows(x, positions).moveAxis(last, axis),
          positions.moveAxis(last, axis)};
}

//===----------------------------------------------------------------------===//
// Selecting
//===----------------------------------------------------------------------===//

/// Exporters repeat a NonZero for each tensor that a mask indexes, and those
/// tensors must then agree in size.
static Tensor selectOnce(const Tensor &source) {
  Graph &graph = source.graph();
  Expr count = elementCount(source.value());
  if (std::optional<double> uniform = matchScalar(source.value()))
    return graph.iota(*uniform != 0 ? count : 0);
  mlir::Value key = source.value();
  while (auto reshape = key.getDefiningOp<ReshapeOp>())
    key = reshape.getInput();
  return graph.once(key, "positions", [&] {
    return truePositions(
        source.cast(graph.builder.getI1Type()).reshape({count}));
  });
}

Tensor truePositions(const Tensor &mask) {
  Graph &graph = mask.graph();
  Expr count = mask.extent(0);
  Tensor flags = mask.stored();
  Tensor totals =
      runningTotal(Sum, flags.cast(graph.builder.getI32Type()), 0).stored();
  checkAtMost(graph, count, llvm::maxIntN(32),
              {"cannot select among {0} elements: the limit is {1}"});
  Tensor last = totals.pad(0, {1}, {count + 1}).slice(0, count, 1);
  Expr found = graph.readSize(last, "count", count);
  // Each place gets one position, so the greatest is that one; and to find the
  // greatest, a GPU needs no sort.
  Tensor places =
      (totals.cast(graph.builder.getI64Type()) - 1).where(flags, -1);
  return scatterSlices(graph.size(0).broadcastTo({1, found, 1}),
                       places.unsqueeze(0),
                       graph.iota(count).reshape({1, count, 1}), Max)
      .reshape({found});
}

static Results nonZero(const Node &node) {
  Tensor x = node.input(0), offsets = selectOnce(x).unsqueeze(0);
  if (x.rank() == 0)
    return offsets.slice(0, 0, 0);
  if (x.rank() == 1)
    return offsets;
  Shape shape = x.shape();
  Tensors coordinates;
  for (int64_t axis : range(0, x.rank()))
    coordinates.push_back(offsets / product(Sizes(shape).drop_front(axis + 1)) %
                          shape[axis]);
  return concat(coordinates, 0);
}

/// The input with its `axis` first, or with no such attribute flattened.
static Tensor slicesOf(const Node &node) {
  Tensor x = node.input(0);
  return node.has("axis") ? x.moveAxis(x.axis(node.integer("axis")), 0)
                          : x.reshape({elementCount(x.value())});
}

static Tensor takeSlices(const Node &node, const Tensor &positions) {
  Tensor x = node.input(0);
  return node.has("axis") ? x.gather(positions, x.axis(node.integer("axis")))
                          : slicesOf(node).gather(positions, 0);
}

static Results compress(const Node &node) {
  Tensor mask = node.input(1);
  require(mask.rank() == 1, "its condition must be a vector");
  Expr count = min(mask.extent(0), slicesOf(node).extent(0));
  return takeSlices(node, selectOnce(mask.slice(0, 0, count)));
}

/// Replaces each two rows of a matrix of keys by one: the pairs of their ranks.
static Tensor pairRanks(const Tensor &matrix) {
  Tensor keys = matrix.stored();
  Expr pairs = ceilDiv(keys.extent(0), 2), count = keys.extent(1);
  Tensor ranks = takeAlongRows(keys, sortedPositions(keys, count))
                     .stored()
                     .search(keys)
                     .pad(0, {0, 0}, {pairs * 2, count});
  return ranks.slice(0, 0, pairs, 2) * count + ranks.slice(0, 1, pairs, 2);
}

/// One key for each slice along the first axis, in lexicographic order.
static Tensor sliceKeys(const Tensor &x) {
  Graph &graph = x.graph();
  Shape shape = x.shape();
  Expr count = shape.front(), columns = product(Sizes(shape).drop_front());
  if (columns != 1)
    checkAtMost(graph, count, llvm::maxIntN(32),
                {"cannot compare {0} slices: the limit is {1}"});
  Tensor keys = orderKeys(x).reshape({count, columns}).transpose({1, 0});
  if (unrollsRounds(columns))
    while (keys.extent(0).upperBound() > 1)
      keys = pairRanks(keys);
  else
    keys = iterate(keys.cast(graph.builder.getI64Type()),
                   roundsToCover(columns, 2), pairRanks);
  return keys.pad(0, {0, 0}, {1, count}).reshape({count}).stored();
}

static Results unique(const Node &node) {
  auto orderOf = [](const Tensor &vector) {
    return sortedPositions(vector.unsqueeze(0), vector.extent(0)).squeeze({0});
  };
  Tensor keys = sliceKeys(slicesOf(node)), order = orderOf(keys);
  Tensor sorted = keys.gather(order, 0).stored(),
         places = node.graph.iota(keys.extent(0));
  Tensor starts =
      truePositions(places.equals(0) | (sorted > sorted.gather(places - 1, 0)))
          .stored();

  Tensor distinct = sorted.gather(starts, 0).stored();
  Tensor first = order.gather(starts, 0), inverse = distinct.search(keys);
  Tensor counts = sorted.search(distinct, /*inclusive=*/true) - starts;
  if (!node.integer("sorted")) {
    Tensor appearance = orderOf(first),
           earliest = first.gather(appearance, 0).stored();
    inverse = earliest.search(first.gather(inverse, 0));
    counts = counts.gather(appearance, 0);
    first = earliest;
  }
  return {takeSlices(node, first), first, inverse, counts};
}

OperatorTable sortingOperators() {
  return {{"Compress", compress},
          {"NonZero", nonZero},
          {"TopK", topK},
          {"Unique", unique}};
}

} // namespace atlas::importer
