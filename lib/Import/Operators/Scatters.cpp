//===- Scatters.cpp - Operators that put elements by position -------------===//

#include "lib/Analysis/Indexing.h"
#include "lib/Frontend/Control.h"
#include "lib/Import/Operators/Operators.h"
#include "lib/Import/Operators/Rounds.h"
#include "lib/Import/Operators/Sorting.h"
#include "lib/Support/Permutation.h"

namespace atlas::importer {

static Tensor combine(ReduceKind kind, const Tensor &a, const Tensor &b) {
  if (a.element().isInteger(1))
    return kind == ReduceKind::Max ? a | b : a & b;
  return a.apply(kind == ReduceKind::Sum    ? BinaryKind::Add
                 : kind == ReduceKind::Prod ? BinaryKind::Mul
                 : kind == ReduceKind::Max  ? BinaryKind::Max
                                            : BinaryKind::Min,
                 b);
}

/// `x[b, positions[b, i]]`, for `x` of [B, N, S].
static Tensor takeSlices(const Tensor &x, const Tensor &positions) {
  return gatherAt(x, {x.graph().iota(x.extent(0)).along(0, 2), positions});
}

/// The running totals of `values`, which start afresh wherever the sorted
/// `keys` change. Each round makes them cover `radix` times as much.
static Tensor runningTotalsByKey(ReduceKind kind, const Tensor &keys,
                                 Tensor values) {
  constexpr int64_t radix = 8;
  Graph &graph = keys.graph();
  Tensor places = graph.iota(keys.extent(1));
  Tensor depth = (places - keys.search(keys)).stored().unsqueeze(2);
  auto round = [&](const Tensor &, const Tensors &variables) {
    Tensor before = variables[0], covered = variables[1], totals = before;
    for (int64_t step : range(1, radix)) {
      Tensor back = covered * step;
      totals =
          combine(kind, totals, before.gather((places - back).atLeast(0), 1))
              .where(depth >= back, totals);
    }
    return Tensors{totals, covered * radix};
  };
  if (!unrollsRounds(keys.extent(1)))
    return repeat(graph, roundsToCover(keys.extent(1), radix),
                  {values, graph.size(1)}, round)
        .front();

  // With fixed distances, the gathers are shifts.
  int64_t length = keys.extent(1).upperBound();
  for (int64_t covered = 1; covered < length; covered *= radix) {
    Tensor before = values.stored();
    values = before;
    for (int64_t back = covered; back < std::min(covered * radix, length);
         back += covered)
      values =
          combine(kind, values, before.pad(0, {0, back, 0}, before.shape()))
              .where(depth >= back, values);
  }
  return values;
}

Tensor scatterSlices(const Tensor &data, const Tensor &indices,
                     const Tensor &updates, std::optional<ReduceKind> kind,
                     bool areSorted) {
  if (elementCount(updates.value()) == 0 || elementCount(data.value()) == 0)
    return data;
  Tensor order =
      areSorted
          ? data.graph().iota(indices.extent(1)).broadcastTo(indices.shape())
          : sortedPositions(indices, indices.extent(1));
  Tensor sorted = takeAlongRows(indices, order).stored();

  // The last update, in that order, for each slice of the data; or -1.
  Tensor places = data.graph().iota(data.extent(1));
  Tensor last = sorted.search(places, /*inclusive=*/true) - 1;
  Tensor isHit =
      (last >= 0) & takeAlongRows(sorted, last.atLeast(0)).equals(places);
  Tensor source =
      (kind ? last : takeAlongRows(order, last.atLeast(0))).where(isHit, -1);
  if (data.extent(2) != 1)
    source = source.stored();
  isHit = (source >= 0).unsqueeze(2);
  if (!kind)
    return takeSlices(updates, source.atLeast(0)).where(isHit, data);

  Tensor totals =
      runningTotalsByKey(*kind, sorted, takeSlices(updates, order).upcast());
  return combine(*kind, data.upcast(), takeSlices(totals, source.atLeast(0)))
      .convert(data.element())
      .where(isHit, data);
}

static std::optional<ReduceKind> reductionOf(const Node &node) {
  llvm::StringRef name =
      node.choice("reduction", {"none", "add", "mul", "max", "min"});
  bool isBoolean = node.input(0).element().isInteger(1);
  if (name == "none")
    return std::nullopt;
  if (name == "add" || name == "max")
    return name == "max" || isBoolean ? ReduceKind::Max : ReduceKind::Sum;
  return name == "min" || isBoolean ? ReduceKind::Min : ReduceKind::Prod;
}

/// Whether `x` is a view that is the same all along `axis`.
static bool isBroadcastAlong(const Tensor &x, int64_t axis) {
  Index point = identityIndex(x.shape());
  return !resolveViews(x.value(), point).offset().dependsOn(point[axis]);
}

/// Whether `indices` are known not to be negative, nor to decrease along
/// `axis`: they are 0, 1, 2... or the places where NonZero searched for those.
static bool ascendAlong(const Tensor &indices, int64_t axis) {
  Index point = identityIndex(indices.shape());
  Access source = resolveViews(indices.value(), point);
  mlir::Value counted = source.tensor;
  if (auto search = counted.getDefiningOp<SearchOp>())
    counted = search.getValues();
  if (auto cast = counted.getDefiningOp<CastOp>();
      cast && counted != source.tensor)
    counted = cast.getInput();
  return counted.getDefiningOp<IotaOp>() && source.offset() == point[axis];
}

/// Each line along the axis is scattered on its own. Where their length varies,
/// lines whose indices were expanded from one, as in PyTorch's scatters of
/// whole rows, go together.
static Results scatterElements(const Node &node) {
  Tensor data = node.input(0), indices = node.input(1), updates = node.input(2);
  int64_t axis = data.axis(node.integer("axis"));
  require(indices.rank() == data.rank(), "its data and indices differ in rank");
  updates = conform(updates, indices.shape(),
                    "its updates {0} do not fit its indices {1}",
                    toString(updates.shape()), toString(indices.shape()));
  Shape lines = data.shape(), origin(data.rank());
  lines[axis] = indices.extent(axis);
  bool areSorted = ascendAlong(indices, axis);
  Shape distinctLines = lines;
  Integers order, shared;
  for (int64_t other : range(0, data.rank())) {
    if (other == axis)
      continue;
    requireWithin(indices, data, other);
    if (!lines[axis].isConstant() && indices.extent(other) == lines[other] &&
        isBroadcastAlong(indices, other)) {
      shared.push_back(other);
      indices = indices.slice(other, 0, min(lines[other], 1));
      distinctLines[other] = 1;
    } else {
      order.push_back(other);
    }
  }
  indices =
      checkedIndices(indices, data.extent(axis)).pad(-1, origin, distinctLines);
  updates = updates.pad(0, origin, lines);

  Expr rows = product(permute(lines, order)),
       width = product(permute(lines, shared));
  order.push_back(axis);
  order.append(shared);
  auto asSlices = [&](const Tensor &x, const Expr &extent) {
    return x.transpose(order).reshape({rows, x.extent(axis), extent});
  };
  return scatterSlices(asSlices(data, width), asSlices(indices, 1).squeeze({2}),
                       asSlices(updates, width), reductionOf(node), areSorted)
      .reshape(permute(data.shape(), order))
      .transpose(sortingOrder(order));
}

static Results scatterND(const Node &node) {
  Tensor data = node.input(0), indices = node.input(1), updates = node.input(2);
  int64_t last = indices.axis(-1);
  int64_t depth = fixed(indices.extent(last), "the indices' last extent");
  Shape shape = data.shape(), expected = indices.shape();
  expected.pop_back();
  Expr count = product(expected);
  require(depth <= data.rank(), "its indices {0} do not fit its data {1}",
          toString(indices.shape()), toString(shape));
  llvm::append_range(expected, llvm::drop_begin(shape, depth));
  updates = conform(updates, expected,
                    "its indices {0} and updates {1} do not fit its data {2}",
                    toString(indices.shape()), toString(updates.shape()),
                    toString(shape));

  indices = indices.reshape({count, depth}).transpose({1, 0});
  bool areSorted = depth == 1 && ascendAlong(indices, 1);
  Tensor offsets = node.graph.size(0).broadcastTo({1, count});
  for (int64_t axis : range(0, depth))
    offsets = offsets * shape[axis] +
              checkedIndices(indices.slice(0, axis, 1), shape[axis]);
  Expr width = product(Sizes(shape).drop_front(depth));
  return scatterSlices(
             data.reshape({1, product(Sizes(shape).take_front(depth)), width}),
             offsets, updates.reshape({1, count, width}), reductionOf(node),
             areSorted)
      .reshape(shape);
}

Tensor overwrite(const Tensor &cache, const Tensor &update,
                 const Tensor &starts, int64_t axis, bool wraps) {
  Graph &graph = cache.graph();
  Expr room = cache.extent(axis), length = update.extent(axis);
  Tensor place = graph.iota(room) - starts.along(0, axis + 1);
  if (wraps)
    place = (place % room + room) % room;
  Tensors coordinates;
  for (int64_t outer : range(0, axis))
    coordinates.push_back(
        graph.iota(cache.extent(outer)).along(outer, axis + 1));
  coordinates.push_back(place.atMost(length - 1).atLeast(0));
  Shape aligned = place.shape();
  aligned.resize(cache.rank(), 1);
  return gatherAt(update, coordinates)
      .where(((place >= 0) & (place < length)).reshape(aligned), cache);
}

static Results tensorScatter(const Node &node) {
  Tensor cache = node.input(0), update = node.input(1);
  int64_t axis = cache.axis(node.integer("axis"));
  Shape expected = cache.shape();
  expected[axis] = update.extent(axis);
  require(axis > 0, "its axis cannot be that of the batch");
  update = conform(update, expected,
                   "its update {0} does not fit its cache {1} along axis {2}",
                   toString(update.shape()), toString(cache.shape()), axis);
  Tensor starts = node.optionalInput(2).value_or(node.graph.size(0));
  bool wraps = node.choice("mode", {"linear", "circular"}) == "circular";
  Expr spare = cache.extent(axis) - update.extent(axis);
  (node.graph.size(spare) >= 0)
      .assertTrue("its update is longer than its cache");
  if (wraps)
    (starts >= 0).assertTrue("a write index is negative");
  else
    starts.assertBetween(0, spare, "a write index");
  return overwrite(cache, update, starts.broadcastTo({expected[0]}), axis,
                   wraps);
}

OperatorTable scatterOperators() {
  return {
      {"Scatter", scatterElements},
      {"ScatterElements", scatterElements},
      {"ScatterND", scatterND},
      {"TensorScatter", tensorScatter},
  };
}

} // namespace atlas::importer
