//===- Control.cpp - Building branches and loops --------------------------===//
//
// An op's result types are known only once its regions are built. So those grow
// in a draft of the op, which has no results and is erased as unused.
//
//===----------------------------------------------------------------------===//

#include "lib/Frontend/Control.h"

#include "lib/Frontend/Agreement.h"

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

/// A tensor of one element, as a size.
static std::optional<Expr> knownSize(const Tensor &scalar) {
  std::optional<Shape> sizes = scalar.knownSizes();
  return sizes ? std::optional(sizes->front()) : std::nullopt;
}

static Value stripReshapes(Value value) {
  while (auto reshape = value.getDefiningOp<ReshapeOp>())
    value = reshape.getInput();
  return value;
}

std::optional<bool> decide(const Tensor &condition) {
  Graph &graph = condition.graph();
  std::optional<Expr> value = knownSize(condition);
  if (value && value->isConstant())
    return *value != 0;
  for (Region *region = graph.builder.getBlock()->getParent(); region;
       region = region->getParentRegion()) {
    auto branch = dyn_cast<IfOp>(region->getParentOp());
    if (!branch)
      continue;
    bool side = region == &branch.getOnTrue();
    Tensor taken(graph, branch.getCondition());
    if (value
            ? knownSize(taken) == value
            : stripReshapes(taken.value()) == stripReshapes(condition.value()))
      return side;
    if (value && knownSize(taken) == 1 - *value)
      return !side;
  }
  return std::nullopt;
}

BranchBuilder::BranchBuilder(const Tensor &condition)
    : graph(&condition.graph()),
      draft(IfOp::create(graph->builder, graph->builder.getLocation(),
                         TypeRange(), condition.value(), nullptr)) {
  checkDepth(draft);
  for (Region *side : draft.getRegions())
    side->emplaceBlock();
}

Block &BranchBuilder::blockOf(bool side) {
  return (side ? draft.getOnTrue() : draft.getOnFalse()).front();
}

void BranchBuilder::enter(bool side) {
  graph->builder.setInsertionPointToEnd(&blockOf(side));
  graph->builder.setLocation(draft.getLoc());
}

void BranchBuilder::precede() {
  graph->builder.setInsertionPoint(draft);
  graph->builder.setLocation(draft.getLoc());
}

void BranchBuilder::leave() {
  graph->builder.setInsertionPointAfter(draft);
  graph->builder.setLocation(draft.getLoc());
}

void BranchBuilder::resume() {
  TensorBuilder &b = graph->builder;
  draft->moveBefore(b.getBlock(), b.getInsertionPoint());
}

void BranchBuilder::keepOnly(bool side) {
  draft->getBlock()->getOperations().splice(draft->getIterator(),
                                            blockOf(side).getOperations());
  leave();
}

/// Whether the condition is that some size is 1, which makes the two equal. So
/// it is where a model squeezes an axis if it can.
bool BranchBuilder::isOneIfTrue(const Expr &onTrue, const Expr &onFalse) {
  std::optional<Expr> tested = knownSize(condition());
  if (!tested || defines(onFalse))
    return false;
  auto isTested = [&](const Expr &size) {
    return knownSize(graph->size(size).equals(1)) == tested;
  };
  bool found = onTrue == 1 && isTested(onFalse);
  onFalse.forEachVariable([&](const AtomRef &atom) {
    found |=
        onFalse.substitute(Expr(atom), 1) == onTrue && isTested(Expr(atom));
  });
  return found;
}

/// A value that both sides give need not pass through the op, which would hide
/// it from the shape folder.
std::optional<Tensor> BranchBuilder::commonValue(const Tensor &onTrue,
                                                 const Tensor &onFalse) {
  if (onTrue.value() == onFalse.value())
    return onTrue;
  if (onTrue.isFloat() ||
      onTrue.value().getType() != onFalse.value().getType() ||
      !elementCount(onTrue.value()).isConstant())
    return std::nullopt;
  std::optional<Shape> sizes = onTrue.knownSizes();
  if (!sizes || sizes->empty() || sizes != onFalse.knownSizes())
    return std::nullopt;
  return graph->sizes(*sizes).reshape(onTrue.shape()).cast(onTrue.element());
}

Tensors BranchBuilder::finish(const Tensors &onTrue, const Tensors &onFalse) {
  SmallVector<std::optional<Tensor>> common;
  Tensors yielded[2];
  SharedDimensions dimensions;
  SmallVector<Type> types;
  for (auto [a, b] : llvm::zip_equal(onTrue, onFalse)) {
    precede();
    require(a.rank() == b.rank() && a.element() == b.element(),
            "its branches give {0} and {1}, which differ in type or rank",
            describe(a), describe(b));
    if (common.emplace_back(commonValue(a, b)))
      continue;
    enter(true);
    Shape shape = a.shape();
    for (auto [extent, other] : llvm::zip_equal(shape, b.shape()))
      if (extent != other && isOneIfTrue(extent, other))
        extent = other;
    yielded[true].push_back(respell(a, shape));
    yielded[false].push_back(b);
    for (auto [extent, other] : llvm::zip_equal(shape, b.shape()))
      if (extent != other)
        extent = dimensions.get(extent, other, [&] {
          DimensionRange range = rangeUpTo(max(extent, other));
          range.min = std::min(extent.lowerBound(), other.lowerBound());
          return graph->newDimension("size", range);
        });
    checkShape(shape);
    types.push_back(tensorType(shape, a.element()));
  }
  for (bool side : {true, false}) {
    enter(side);
    yield(*graph, yielded[side]);
  }

  leave();
  auto op =
      IfOp::create(graph->builder, draft.getLoc(), types, draft.getCondition(),
                   listOrNull(*graph, dimensions.made));
  op.getOnTrue().takeBody(draft.getOnTrue());
  op.getOnFalse().takeBody(draft.getOnFalse());
  unsigned next = 0;
  return llvm::map_to_vector(common, [&](const std::optional<Tensor> &value) {
    return value ? *value : Tensor(*graph, op.getResult(next++));
  });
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

bool LoopBuilder::varies(const Expr &size) const {
  return Graph::isDefinedIn(size, draft) ||
         llvm::any_of(changing, [&](const Expr &dimension) {
           return size.dependsOn(dimension);
         });
}

void LoopBuilder::abandon() {
  graph.builder.setInsertionPointAfter(draft);
  graph.builder.setLocation(draft.getLoc());
}

/// For hints.
int64_t LoopBuilder::usualTrips() const {
  constexpr int64_t usual = 64;
  return trips ? std::min(trips->hint(), usual) : usual;
}

/// Returns whether it had to change any of `shapes`.
bool LoopBuilder::generalize(ArrayRef<Tensor> next) {
  for (auto [before, after] : llvm::zip_equal(variables(), next))
    require(before.rank() == after.rank() &&
                before.element() == after.element(),
            "its body turns {0} into {1}, which differs in type or rank",
            describe(before), describe(after));

  // A dimension starts with its first value's lower bound, and keeps that if
  // the body provably does. Extents that were taken to be equal may have gone
  // different ways, and the first way keeps the dimension.
  SharedDimensions dimensions;
  bool hasChanged = false;
  for (auto [shape, first, after] : llvm::zip_equal(shapes, initial, next)) {
    for (auto [extent, start, end] :
         llvm::zip_equal(shape, first.shape(), after.shape())) {
      bool changes = llvm::is_contained(changing, extent);
      if (!changes && extent == end)
        continue;
      Expr dimension = dimensions.get(extent, end, [&] {
        bool staysAbove =
            std::max<int64_t>(end.lowerBound(), 0) >= extent.lowerBound();
        if (changes && staysAbove &&
            !llvm::is_contained(dimensions.made, extent))
          return extent;
        int64_t growth = std::max<int64_t>(end.hint() - extent.hint(), 0);
        return graph.newDimension(
            "size",
            {staysAbove ? extent.lowerBound() : 0, unbounded,
             start.hint() + std::min(growth, unbounded) * usualTrips()});
      });
      hasChanged |= std::exchange(extent, dimension) != dimension;
    }
    checkShape(shape);
  }
  changing = dimensions.made;
  return hasChanged;
}

std::optional<Tensors>
LoopBuilder::finish(const Tensors &yielded,
                    const std::optional<Condition> &condition) {
  TensorBuilder &b = graph.builder;
  size_t count = initial.size();
  if (generalize(ArrayRef(yielded).take_front(count))) {
    abandon();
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
    length = {graph.newDimension(
        "count", {0, trips ? rangeUpTo(*trips).max : unbounded, usualTrips()})};
  SmallVector<Type> types(body.getArgumentTypes());
  for (const Tensor &slice : slices) {
    Shape shape = slice.shape();
    for (const Expr &extent : shape)
      require(!varies(extent),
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
