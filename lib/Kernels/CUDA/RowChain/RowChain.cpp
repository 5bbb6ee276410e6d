//===- RowChain.cpp - Cuts a graph of stages into steps -------------------===//

#include "lib/Kernels/CUDA/RowChain/RowChain.h"

#include "lib/Analysis/Cost.h"
#include "lib/Analysis/Indexing.h"

using namespace mlir;

namespace atlas {

/// The fewest leading axes of `tensor` that make up the rows, if any do.
static std::optional<size_t> countRowAxes(Value tensor, const Expr &rows) {
  Shape shape = shapeOf(tensor);
  for (size_t axes = 0; axes <= shape.size(); ++axes)
    if (product(ArrayRef(shape).take_front(axes)) == rows)
      return axes;
  return std::nullopt;
}

/// The length of the tensor's rows; 0 unless it has the rows, and that is
/// fixed.
static int64_t countColumns(Value tensor, const Expr &rows) {
  std::optional<size_t> axes = countRowAxes(tensor, rows);
  if (!axes)
    return 0;
  return product(ArrayRef<Expr>(shapeOf(tensor)).drop_front(*axes))
      .asConstant()
      .value_or(0);
}

Index RowChain::indexOf(Value tensor, const Expr &row,
                        const Expr &column) const {
  Shape shape = shapeOf(tensor);
  size_t axes = countRowAxes(tensor, rows).value_or(0);
  Index index = delinearize(row, ArrayRef(shape).take_front(axes));
  index.append(delinearize(column, ArrayRef(shape).drop_front(axes)));
  return index;
}

std::pair<Expr, Expr> RowChain::placeOf(Value tensor,
                                        ArrayRef<Expr> index) const {
  Shape shape = shapeOf(tensor);
  size_t axes = countRowAxes(tensor, rows).value_or(0);
  return {linearize(index.take_front(axes), ArrayRef(shape).take_front(axes)),
          linearize(index.drop_front(axes), ArrayRef(shape).drop_front(axes))};
}

/// `value` through the ops that leave its elements in their order.
static Value stripReshapes(Value value) {
  while (isa_and_present<ReshapeOp, MaterializeOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

namespace {

/// Adds steps to a chain, in order.
class ChainBuilder {
public:
  ChainBuilder(const Expr &rows, function_ref<PackedWeights(MatmulOp)> formOf)
      : chain{rows}, formOf(formOf), row(Expr::index(0, rows)) {}

  bool addStage(Stage stage);
  RowChain take() { return std::move(chain); }

private:
  bool addStep(Value computed, Value held);
  /// Follows an element of the step that is being added back to the earlier
  /// steps and the arguments.
  bool visit(Value value, ArrayRef<Expr> index);
  bool visitProduct(MatmulOp matmul, ArrayRef<Expr> index);
  bool visitDepthwise(ConvOp conv, ArrayRef<Expr> index);
  bool visitReduction(ReduceOp reduce, ArrayRef<Expr> index);

  Index pointOf(Value tensor) const {
    return chain.indexOf(tensor, row, Expr::index(1, step.columns));
  }

  RowChain chain;
  function_ref<PackedWeights(MatmulOp)> formOf;
  Expr row;
  /// The values that need a step, a contraction or a reduction.
  DenseSet<Value> dependent;
  /// The steps by the values that they hold, and by the matmuls that they feed.
  DenseMap<Value, size_t> holders;
  DenseMap<Operation *, size_t> operands;

  Step step;
  SmallVector<Access> seen;
};

} // namespace

bool ChainBuilder::addStage(Stage stage) {
  bool reduces = !stage.getOps<ReduceOp>().empty();
  for (Operation &op : stage.getBody()->without_terminator()) {
    if (isa<MatmulOp, ConvOp, ReduceOp>(op) ||
        llvm::any_of(op.getOperands(), [&](Value operand) {
          return dependent.contains(operand);
        }))
      dependent.insert(op.getResult(0));
    auto matmul = dyn_cast<MatmulOp>(op);
    if (!matmul)
      continue;
    // A matmul's operand is a step, and it shares no step with a reduction.
    auto holder = holders.find(stripReshapes(matmul.getLhs()));
    bool isHeld = holder != holders.end();
    operands[matmul] = isHeld ? holder->second : chain.steps.size();
    if ((!isHeld && !addStep(matmul.getLhs(), {})) ||
        (reduces && !addStep(matmul, matmul)))
      return false;
  }
  return llvm::all_of(stage->getResults(), [&](Value result) {
    dependent.insert(result);
    return addStep(yieldedFor(result), result);
  });
}

bool ChainBuilder::addStep(Value computed, Value held) {
  step = {computed, held, countColumns(computed, chain.rows)};
  seen.clear();
  if (step.columns == 0 || !visit(computed, pointOf(computed)) ||
      (step.product && !step.reductions.empty()))
    return false;
  llvm::sort(step.reductions,
             [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  if (held)
    holders[held] = chain.steps.size();
  chain.steps.push_back(step);
  return true;
}

bool ChainBuilder::visit(Value value, ArrayRef<Expr> index) {
  Access access = resolveViews(value, index);
  if (llvm::is_contained(seen, access))
    return true;
  seen.push_back(access);
  if (auto holder = holders.find(access.tensor); holder != holders.end()) {
    step.reads.push_back(holder->second);
    return chain.placeOf(access.tensor, access.index).first == row;
  }
  Operation *op = access.tensor.getDefiningOp();
  if (auto copy = dyn_cast_if_present<MaterializeOp>(op))
    return visit(copy.getInput(), access.index);
  if (isElementwise(op)) {
    step.instructions += elementCost(op);
    return llvm::all_of(op->getOperands(), [&](Value operand) {
      return visit(operand, access.index);
    });
  }
  if (auto matmul = dyn_cast_if_present<MatmulOp>(op))
    return visitProduct(matmul, access.index);
  if (auto conv = dyn_cast_if_present<ConvOp>(op))
    return visitDepthwise(conv, access.index);
  if (auto reduce = dyn_cast_if_present<ReduceOp>(op))
    return visitReduction(reduce, access.index);
  if (!isa_and_present<ConstantOp>(op))
    step.loadedBytes += byteWidth(elementTypeOf(access.tensor)) *
                        (op ? readsPerElement(op) : 1);
  return !dependent.contains(access.tensor);
}

bool ChainBuilder::visitProduct(MatmulOp matmul, ArrayRef<Expr> index) {
  if (step.product || shapeOf(matmul).back() != step.columns ||
      countColumns(matmul, chain.rows) != step.columns ||
      index != ArrayRef<Expr>(pointOf(matmul)))
    return false;
  step.product = matmul;
  step.weights = formOf(matmul);
  step.operand = operands.at(matmul);
  return true;
}

bool ChainBuilder::visitDepthwise(ConvOp conv, ArrayRef<Expr> index) {
  // A product, two conversions, and a share of the address.
  constexpr int64_t instructionsPerTap = 3;
  if (step.depthwise || shapeOf(conv).back() != step.columns ||
      countColumns(conv, chain.rows) != step.columns ||
      index != ArrayRef<Expr>(pointOf(conv)) ||
      llvm::any_of(conv->getOperands(),
                   [&](Value operand) { return dependent.contains(operand); }))
    return false;
  int64_t taps = elementCount(conv.getFilter()).upperBound() / step.columns;
  step.depthwise = conv;
  step.instructions += instructionsPerTap * taps;
  step.loadedBytes += 2 * taps * byteWidth(elementTypeOf(conv.getInput()));
  return true;
}

bool ChainBuilder::visitReduction(ReduceOp reduce, ArrayRef<Expr> index) {
  Value input = reduce.getInput();
  ArrayRef<int64_t> axes = reduce.getAxes();
  step.reductions.push_back(reduce);
  ++step.instructions;
  return !axes.empty() && axes.front() == rankOf(reduce) &&
         elementCount(reduce) == chain.rows &&
         countColumns(input, chain.rows) == step.columns &&
         linearize(index, shapeOf(reduce)) == row &&
         visit(input, pointOf(input));
}

std::optional<RowChain>
RowChain::of(const StageGraph &graph,
             function_ref<PackedWeights(MatmulOp)> formOf) {
  const Stage *first = llvm::find_if(
      graph.stages(), [](Stage stage) { return stage.getAnchor(); });
  if (first == graph.stages().end())
    return std::nullopt;
  ChainBuilder builder(product(Stage(*first).getDomain().drop_back()), formOf);
  for (Stage stage : graph.stages())
    if (!builder.addStage(stage))
      return std::nullopt;
  return builder.take();
}

} // namespace atlas
