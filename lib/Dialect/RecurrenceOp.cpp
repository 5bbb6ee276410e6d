//===- RecurrenceOp.cpp - atlas.recurrence --------------------------------===//

#include "lib/Dialect/Ops.h"

using namespace mlir;

namespace atlas {

Expr RecurrenceOp::getFlops() {
  return getSteps() * getBatch() * elementCount(getWeights()) *
         static_cast<int64_t>(2 * getCells().size());
}

/// The type of one step's slice of a `[T, B, D, H]` tensor of `element`.
static Type sliceType(RecurrenceOp op, Type element) {
  Shape shape = shapeOf(op.getHistory());
  shape.front() = 1;
  return tensorType(shape, element);
}

static LogicalResult verifyWeights(RecurrenceOp op) {
  Shape shape = shapeOf(op.getWeights());
  auto isPositive = [](const Expr &extent) {
    return extent.isConstant() && extent != 0;
  };
  if (shape.size() != 4 || !llvm::all_of(shape, isPositive) ||
      shape[2] != shape[3])
    return op.emitError("the weights must be [D, G, H, H], all fixed and "
                        "positive, not ")
           << toString(shape);
  Type element = elementTypeOf(op.getWeights());
  if (!is16BitFloat(element) && !element.isF32())
    return op.emitError("the weights must be f16, bf16 or f32");
  if (std::ssize(op.getReversed()) != op.getDirections())
    return op.emitError("'reversed' needs an entry for each direction");
  return success();
}

LogicalResult RecurrenceOp::verify() {
  if (failed(verifyWeights(*this)))
    return failure();
  Shape history = shapeOf(getHistory());
  Type element = elementTypeOf(getHistory());
  if (history.size() != 4 || history[2] != getDirections() ||
      history[3] != getUnits() || !element.isF32())
    return emitError("the first result must be f32 of the shape [T, B, D, H]");
  if (getLast().empty() || getInputs().size() < getLast().size())
    return emitError("needs a state, and an initial value for each");
  Type state = sliceType(*this, element);
  for (auto [first, last] : llvm::zip_equal(getInitial(), getLast()))
    if (first.getType() != state || last.getType() != state)
      return emitError("a state must be ") << state;
  for (Value extra : getExtras())
    if (shapeOf(extra) != history)
      return emitError("an extra operand's shape must be ")
             << toString(history);
  return success();
}

static bool belongsInCell(Operation &op) {
  if (auto constant = dyn_cast<ConstantOp>(op))
    return rankOf(constant) == 0;
  if (auto broadcast = dyn_cast<BroadcastOp>(op))
    return broadcast.getAxes().empty();
  return isElementwise(&op);
}

LogicalResult RecurrenceOp::verifyRegions() {
  if (getCells().empty())
    return emitError("needs a cell");
  SmallVector<Type> arguments(getGates() + getLast().size(),
                              getLast().front().getType());
  for (Value extra : getExtras())
    arguments.push_back(sliceType(*this, elementTypeOf(extra)));
  for (Region &cell : getCells()) {
    Block &body = cell.front();
    if (body.getArgumentTypes() != TypeRange(arguments))
      return emitError("a cell must take the products, the states and a "
                       "slice of each extra");
    auto yield = dyn_cast<YieldOp>(body.back());
    if (!yield || yield.getOperandTypes() != getLast().getTypes())
      return emitError("a cell must yield the states");
    if (!llvm::all_of(body.without_terminator(), belongsInCell))
      return emitError("a cell may hold only elementwise ops and broadcast "
                       "scalars");
  }
  return success();
}

} // namespace atlas
