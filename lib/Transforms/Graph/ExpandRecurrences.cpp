//===- ExpandRecurrences.cpp - Turns recurrences into loops ---------------===//

#include "lib/Transforms/Graph/ExpandRecurrences.h"

#include "lib/Dialect/ControlOps.h"
#include "lib/Transforms/Rewriting.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_EXPANDRECURRENCESPASS
#include "lib/Transforms/Passes.h.inc"

static bool isFasterAsLoop(RecurrenceOp op, const Device &target,
                           StringRef precision) {
  // At each step, a block reads from L2 the weights that it has no room for.
  // Past this many, launches that spread that over all the SMs take less time.
  constexpr int64_t maxBytesPerBlock = 1 << 20;
  int64_t width = byteWidth(elementTypeOf(op.getWeights()));
  if (precision != "tf32")
    width = precision == "fp32" ? 4 : 2;
  int64_t bytes = op.getGates() * op.getUnits() * op.getUnits() * width;
  return target.isCpu() || bytes > maxBytesPerBlock * target.maxClusterSize;
}

std::vector<Operation *> findLoopedRecurrences(func::FuncOp function,
                                               const Device &target,
                                               StringRef precision) {
  std::vector<Operation *> found;
  function.walk([&](RecurrenceOp op) {
    if (isFasterAsLoop(op, target, precision))
      found.push_back(op);
  });
  return found;
}

namespace {

/// The loop of one direction. Its variables are the states, each [B, H], and
/// the step.
class DirectionLoop {
public:
  DirectionLoop(RecurrenceOp op, int64_t direction)
      : op(op), b(op), direction(direction),
        isReversed(op.getReversed()[direction]),
        shape{op.getBatch(), op.getUnits()} {}

  /// This direction's part of each result of the op; null for an unused
  /// history.
  SmallVector<Value> build();

private:
  SmallVector<Value> buildStep(ValueRange variables);
  SmallVector<Value> multiply(Block &cell, Value state);
  SmallVector<Value> apply(Block &cell, ValueRange arguments);
  /// This direction's part of a [T, B, D, H] tensor, as [T, B, H].
  Value partOf(Value tensor) {
    return b.reshape(b.sliceAxis(tensor, 2, direction, 1),
                     {shapeOf(tensor)[0], shape[0], shape[1]});
  }

  RecurrenceOp op;
  TensorBuilder b;
  int64_t direction;
  bool isReversed;
  Shape shape;
};

} // namespace

/// The product for each gate; null outside the range that `cell` uses.
SmallVector<Value> DirectionLoop::multiply(Block &cell, Value state) {
  SmallVector<Value> products(op.getGates());
  auto used = llvm::filter_to_vector(llvm::seq(op.getGates()), [&](int64_t i) {
    return !cell.getArgument(i).use_empty();
  });
  if (used.empty())
    return products;
  int64_t first = used.front(), count = used.back() - first + 1;
  int64_t units = op.getUnits();
  Value weights = b.slice(op.getWeights(), {direction, first, 0, 0},
                          {1, count, units, units}, {1, 1, 1, 1});
  weights = b.transpose(b.reshape(weights, {count * units, units}), {1, 0});
  Value sums = b.matmul(b.cast(state, elementTypeOf(weights), /*relaxed=*/true),
                        weights, b.getF32Type());
  for (int64_t gate : used)
    products[gate] = b.sliceAxis(sums, 1, (gate - first) * units, units);
  return products;
}

SmallVector<Value> DirectionLoop::apply(Block &cell, ValueRange arguments) {
  IRMapping copies;
  copies.map(cell.getArguments(), arguments);
  for (Operation &part : cell.without_terminator()) {
    Value copy = b.clone(part, copies)->getResult(0);
    if (rankOf(copy) != 0)
      copy.setType(tensorType(shape, elementTypeOf(copy)));
  }
  return llvm::map_to_vector(cell.getTerminator()->getOperands(),
                             [&](Value next) { return copies.lookup(next); });
}

/// What the loop's body yields.
SmallVector<Value> DirectionLoop::buildStep(ValueRange variables) {
  Value step = variables.back();
  SmallVector<Value> states(variables.drop_back());
  auto slices = llvm::map_to_vector(op.getExtras(), [&](Value extra) {
    return b.gather(partOf(extra), step, 0, /*clamp=*/true);
  });
  for (Region &cell : op.getCells()) {
    SmallVector<Value> arguments = multiply(cell.front(), states.front());
    arguments.append(states);
    arguments.append(slices);
    states = apply(cell.front(), arguments);
  }
  SmallVector<Value> yielded = states;
  yielded.push_back(b.add(step, b.size(isReversed ? -1 : 1)));
  if (!op.getHistory().use_empty())
    yielded.push_back(states.front());
  return yielded;
}

SmallVector<Value> DirectionLoop::build() {
  Expr steps = op.getSteps();
  auto initial = llvm::map_to_vector(op.getInitial(), [&](Value state) {
    return b.reshape(partOf(state), shape);
  });
  initial.push_back(b.size(isReversed ? steps - 1 : 0));
  SmallVector<Type> types(ValueRange(initial).getTypes());
  bool hasHistory = !op.getHistory().use_empty();
  if (hasHistory)
    types.push_back(tensorType({steps, shape[0], shape[1]}, b.getF32Type()));

  auto loop = LoopOp::create(b, op.getLoc(), types, initial,
                             SizesAttr::get(op.getContext(), steps),
                             /*conditional=*/false, nullptr, nullptr, nullptr);
  Block *body = b.createBlock(&loop.getBody());
  for (Value variable : initial)
    body->addArgument(variable.getType(), op.getLoc());
  YieldOp::create(b, op.getLoc(), buildStep(body->getArguments()));
  b.setInsertionPoint(op);

  Value history;
  if (hasHistory) {
    history = b.reshape(loop.getResults().back(), //
                        {steps, shape[0], 1, shape[1]});
    if (isReversed)
      history = b.slice(history, {steps - 1, 0, 0, 0}, shapeOf(history),
                        {-1, 1, 1, 1});
  }
  SmallVector<Value> parts{history};
  for (Value last : loop.getResults().take_front(op.getLast().size()))
    parts.push_back(b.reshape(last, {1, shape[0], 1, shape[1]}));
  return parts;
}

static void expand(RecurrenceOp op) {
  SmallVector<SmallVector<Value>> parts(op.getNumResults());
  for (int64_t direction : llvm::seq(op.getDirections()))
    for (auto [all, part] :
         llvm::zip_equal(parts, DirectionLoop(op, direction).build()))
      all.push_back(part);
  TensorBuilder b(op);
  for (auto [result, all] : llvm::zip_equal(op.getResults(), parts))
    if (!result.use_empty())
      result.replaceAllUsesWith(b.concat(all, 2));
  op.erase();
}

namespace {
struct ExpandRecurrencesPass
    : impl::ExpandRecurrencesPassBase<ExpandRecurrencesPass> {
  using ExpandRecurrencesPassBase::ExpandRecurrencesPassBase;

  void runOnOperation() override {
    const Device *device = findDevice(getOperation(), target);
    if (!device)
      return signalPassFailure();
    for (Operation *op :
         findLoopedRecurrences(getOperation(), *device, precision))
      expand(cast<RecurrenceOp>(op));
  }
};
} // namespace

} // namespace atlas
