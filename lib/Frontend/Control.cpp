//===- Control.cpp - Building branches and loops --------------------------===//
//
// An op's result types are known only once its regions are built. So those grow
// in a draft of the op, which has no results and is erased as unused.
//
//===----------------------------------------------------------------------===//

#include "lib/Frontend/Control.h"

using namespace mlir;

namespace atlas::importer {

static SmallVector<Value> valuesOf(ArrayRef<Tensor> tensors) {
  return llvm::map_to_vector(tensors, std::mem_fn(&Tensor::value));
}

static Tensors tensorsOf(Graph &graph, ValueRange values) {
  return llvm::map_to_vector(values,
                             [&](Value value) { return Tensor(graph, value); });
}

static SizesAttr listOrNull(Graph &graph, Sizes sizes) {
  return sizes.empty() ? SizesAttr()
                       : SizesAttr::get(graph.builder.getContext(), sizes);
}

static void yield(Graph &graph, ArrayRef<Tensor> results) {
  YieldOp::create(graph.builder, graph.builder.getLocation(),
                  valuesOf(results));
}

static void checkDepth(Operation *op) {
  size_t depth = 0;
  for (; isControl(op); op = op->getParentOp())
    ++depth;
  require(depth <= maxControlDepth,
          "branches and loops are nested more than {0} deep", maxControlDepth);
}

static std::string describe(const Tensor &tensor) {
  return typeName(tensor.element()) + toString(tensor.shape());
}

namespace {
/// Gives one dimension to all extents that have the same pair of values, so
/// that the tensors which agree before an op still do after it.
class SharedDimensions {
public:
  Expr get(const Expr &a, const Expr &b, function_ref<Expr()> make) {
    auto *found = llvm::find(pairs, std::pair(a, b));
    if (found != pairs.end())
      return made[found - pairs.begin()];
    pairs.emplace_back(a, b);
    return made.emplace_back(make());
  }

  Shape made;

private:
  SmallVector<std::pair<Expr, Expr>> pairs;
};
} // namespace

//===----------------------------------------------------------------------===//
// Branches
//===----------------------------------------------------------------------===//

BranchBuilder::BranchBuilder(const Tensor &condition)
    : graph(condition.graph()),
      draft(IfOp::create(graph.builder, graph.builder.getLocation(),
                         TypeRange(), condition.value(), nullptr)) {
  checkDepth(draft);
  graph.builder.createBlock(&draft.getOnTrue());
}

void BranchBuilder::endFirst(const Tensors &results) {
  first = results;
  yield(graph, results);
  graph.builder.createBlock(&draft.getOnFalse());
}

Tensors BranchBuilder::finish(const Tensors &results) {
  yield(graph, results);
  SharedDimensions dimensions;
  SmallVector<Type> types;
  for (auto [a, b] : llvm::zip_equal(first, results)) {
    if (a.rank() != b.rank() || a.element() != b.element()) {
      Refusal refusal{llvm::formatv(
          "its condition is known only at run time, and its branches give "
          "{0} and {1}, which differ in type or rank",
          describe(a), describe(b))};
      refusal.needs = needsKnown(draft.getCondition());
      throw refusal;
    }
    Shape shape = a.shape();
    for (auto [extent, other] : llvm::zip_equal(shape, b.shape()))
      if (extent != other)
        extent = dimensions.get(extent, other, [&] {
          return graph.newDimension(
              "size", std::min(extent.lowerBound(), other.lowerBound()),
              std::max(extent.upperBound(), other.upperBound()));
        });
    checkShape(shape);
    types.push_back(tensorType(shape, a.element()));
  }

  graph.builder.setInsertionPointAfter(draft);
  auto op =
      IfOp::create(graph.builder, draft.getLoc(), types, draft.getCondition(),
                   listOrNull(graph, dimensions.made));
  op.getOnTrue().takeBody(draft.getOnTrue());
  op.getOnFalse().takeBody(draft.getOnFalse());
  return tensorsOf(graph, op.getResults());
}

//===----------------------------------------------------------------------===//
// Loops
//===----------------------------------------------------------------------===//

LoopBuilder::LoopBuilder(Graph &graph, std::optional<Expr> trips,
                         Tensors initial)
    : graph(graph), trips(std::move(trips)), initial(std::move(initial)),
      shapes(llvm::map_to_vector(this->initial, std::mem_fn(&Tensor::shape))) {
  begin();
}

/// The body's last argument is the iteration's number.
void LoopBuilder::begin() {
  TensorBuilder &b = graph.builder;
  draft = LoopOp::create(b, b.getLocation(), TypeRange(), ValueRange());
  checkDepth(draft);
  Block *body = b.createBlock(&draft.getBody());
  for (auto [shape, first] : llvm::zip_equal(shapes, initial))
    body->addArgument(tensorType(shape, first.element()), b.getLocation());
  body->addArgument(tensorType({}, b.getI64Type()), b.getLocation());
}

Tensor LoopBuilder::iteration() const {
  return {graph, LoopOp(draft).getBody().getArguments().back()};
}

Tensors LoopBuilder::variables() const {
  return tensorsOf(graph, LoopOp(draft).getBody().getArguments().drop_back());
}

/// Bounds for an extent that starts as `first`, if it keeps growing at the rate
/// of `growth`.
Expr LoopBuilder::guessDimension(const Expr &first, const Expr &growth) {
  Expr most =
      first + max(growth, 1) * (trips ? trips->upperBound() : assumedDataSize);
  return graph.assumeDimension("size",
                               growth.lowerBound() > 0 ? first.lowerBound() : 0,
                               std::min(most.upperBound(), maxElements));
}

/// Returns whether it had to change any of `shapes`.
bool LoopBuilder::generalize(ArrayRef<Tensor> next) {
  for (auto [before, after] : llvm::zip_equal(variables(), next))
    require(before.rank() == after.rank() &&
                before.element() == after.element(),
            "its body turns {0} into {1}, which differs in type or rank",
            describe(before), describe(after));
  if (matchDimensions(listOrNull(graph, changing),
                      ValueRange(valuesOf(variables())).getTypes(),
                      ValueRange(valuesOf(next)).getTypes()))
    return false;

  // Extents that were taken to be equal may have gone different ways. The first
  // way keeps the dimension.
  SharedDimensions dimensions;
  for (auto [shape, first, after] : llvm::zip_equal(shapes, initial, next)) {
    for (auto [extent, start, end] :
         llvm::zip_equal(shape, first.shape(), after.shape())) {
      bool changes = llvm::is_contained(changing, extent);
      if (changes || extent != end)
        extent = dimensions.get(extent, end, [&] {
          return changes && !llvm::is_contained(dimensions.made, extent)
                     ? extent
                     : guessDimension(start, end - extent);
        });
    }
    checkShape(shape);
  }
  changing = dimensions.made;
  return true;
}

std::optional<Tensors>
LoopBuilder::finish(const Tensors &yielded,
                    const std::optional<Condition> &condition) {
  TensorBuilder &b = graph.builder;
  size_t count = initial.size();
  if (generalize(ArrayRef(yielded).take_front(count))) {
    b.setInsertionPointAfter(draft);
    begin();
    return std::nullopt;
  }

  // The op's variables: the condition, the caller's, and the iteration's
  // number.
  Block &body = draft.getBody().front();
  Tensors next(ArrayRef(yielded).take_front(count)), first = initial;
  bool counts = !iteration().value().use_empty();
  if (counts)
    next.push_back(iteration() + 1);
  else
    body.eraseArgument(count);
  bool conditional = condition && (!trips || trips->upperBound() > 0);
  if (conditional) {
    body.insertArgument(0U, condition->first.value().getType(), draft.getLoc());
    first.insert(first.begin(), condition->first);
    next.insert(next.begin(), condition->next);
  }
  require(conditional || trips, "it would never end");
  ArrayRef<Tensor> slices = ArrayRef(yielded).drop_front(count);
  llvm::append_range(next, slices);
  yield(graph, next);
  b.setInsertionPointAfter(draft);
  if (counts)
    first.push_back(graph.size(0));

  Shape length;
  if (conditional && !slices.empty())
    length = {trips ? graph.newDimension("count", 0, trips->upperBound())
                    : graph.assumeDimension("count", 0, assumedDataSize)};
  SmallVector<Type> types(body.getArgumentTypes());
  for (const Tensor &slice : slices) {
    Shape shape = slice.shape();
    for (const Expr &extent : shape)
      require(
          !graph.isDefinedIn(extent, draft) &&
              llvm::none_of(changing,
                            [&](const Expr &d) { return extent.dependsOn(d); }),
          "it cannot stack {0}, whose shape changes between iterations",
          describe(slice));
    shape.insert(shape.begin(), conditional ? length.front() : *trips);
    checkShape(shape);
    types.push_back(tensorType(shape, slice.element()));
  }

  auto op = LoopOp::create(b, draft.getLoc(), types, valuesOf(first),
                           trips ? listOrNull(graph, *trips) : SizesAttr(),
                           conditional, listOrNull(graph, length),
                           listOrNull(graph, changing), nullptr);
  op.getBody().takeBody(draft.getBody());
  Tensors results = tensorsOf(graph, op.getResults().slice(conditional, count));
  results.append(tensorsOf(graph, op.getResults().take_back(slices.size())));
  return results;
}

Tensors repeat(Graph &graph, const Expr &trips, const Tensors &initial,
               function_ref<Tensors(const Tensor &, const Tensors &)> body) {
  LoopBuilder loop(graph, trips, initial);
  return loop.finish(body(loop.iteration(), loop.variables())).value();
}

} // namespace atlas::importer
