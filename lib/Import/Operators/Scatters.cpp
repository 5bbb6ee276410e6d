//===- Scatters.cpp - Operators that put elements by position -------------===//

#include "lib/Import/Operators/ElementIndices.h"
#include "lib/Import/Operators/Operators.h"
#include "lib/Import/Operators/Sorting.h"

namespace atlas::importer {

/// A scatter that edits a shape, as a list of its elements, so that those that
/// are known stay known. None for any other.
static std::optional<Tensor>
editShape(const Tensor &data, const Tensor &indices, const Tensor &updates) {
  if (data.isFloat() || data.rank() != 1 || !data.extent(0).isConstant() ||
      !provablyAtMost(data.extent(0), maxRank) || updates.extent(2) != 1)
    return std::nullopt;
  std::optional<Shape> places = indices.knownSizes();
  if (!places || !llvm::all_of(*places, std::mem_fn(&Expr::isConstant)))
    return std::nullopt;
  Tensors elements;
  for (int64_t i : range(0, data.extent(0).constantTerm())) {
    auto last = llvm::find(llvm::reverse(*places), Expr(i));
    int64_t update = places->rend() - last - 1;
    elements.push_back(
        (update < 0 ? data.at(i) : updates.at(update)).unsqueeze(0));
  }
  return concat(elements, 0);
}

/// For data of any shape, which has `slices` in each batch.
static Tensor scatter(const Tensor &data, const Expr &slices,
                      const Tensor &indices, const Tensor &updates,
                      std::optional<ReduceKind> kind) {
  Graph &graph = data.graph();
  if (elementCount(updates.value()) == 0 || elementCount(data.value()) == 0)
    return data;
  if (std::optional<Tensor> edited =
          kind ? std::nullopt : editShape(data, indices, updates))
    return *edited;
  checkAtMost(graph, indices.extent(1), llvm::maxIntN(32),
              {"cannot scatter {0} updates: the limit is {1}"});
  if (kind)
    checkAtMost(graph, slices, llvm::maxIntN(32),
                {"cannot reduce into {0} places: the limit is {1}"});
  auto operand = [&](const Tensor &x) {
    return (kind ? x.upcast() : x).value();
  };
  return Tensor(graph,
                graph.builder.scatter(kind, operand(data), indices.value(),
                                      operand(updates), slices))
      .convert(data.element());
}

Tensor scatterSlices(const Tensor &data, const Tensor &indices,
                     const Tensor &updates, std::optional<ReduceKind> kind) {
  return scatter(data, data.extent(1), indices, updates, kind);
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

static Results scatterElements(const Node &node) {
  Tensor data = node.input(0), indices = node.input(1), updates = node.input(2);
  auto [first, limit, offsets] =
      ElementIndices::of(data, indices, data.axis(node.integer("axis")),
                         ElementIndices::Leading::Batches);
  Shape shape = data.shape(), given = indices.shape();
  updates =
      conform(updates, given, "its updates {0} do not fit its indices {1}",
              toString(updates.shape()), toString(given));
  Expr batches = product(Sizes(shape).take_front(first));
  Expr count = product(Sizes(given).slice(first, limit - first));
  Expr width = product(Sizes(shape).drop_front(limit));
  return scatter(data, product(Sizes(shape).slice(first, limit - first)),
                 offsets.reshape({batches, count}),
                 updates.reshape({batches, count, width}), reductionOf(node));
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
  Tensor offsets = node.graph.size(0).broadcastTo({1, count});
  for (int64_t axis : range(0, depth))
    offsets = offsets * shape[axis] +
              checkedIndices(indices.slice(0, axis, 1), shape[axis]);
  Expr width = product(Sizes(shape).drop_front(depth));
  return scatter(data, product(Sizes(shape).take_front(depth)), offsets,
                 updates.reshape({1, count, width}), reductionOf(node));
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
