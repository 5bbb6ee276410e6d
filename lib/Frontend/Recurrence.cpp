//===- Recurrence.cpp - Building a recurrent layer's sweep ----------------===//

#include "lib/Frontend/Recurrence.h"

#include "lib/Frontend/Control.h"

using namespace mlir;

namespace atlas::importer {

/// A few steps are unrolled: each one's matmul can use the whole device, and
/// would not win back the time that it takes to bring the weights on chip.
static bool isUnrolled(const Expr &steps) {
  constexpr int64_t maxUnrolled = 4;
  return steps.isConstant() && steps != 0 && steps.upperBound() <= maxUnrolled;
}

/// [T, B, D, H]
static Shape historyShape(const Recurrence &layer) {
  Shape shape = layer.initial.front().shape();
  shape.front() = layer.steps;
  return shape;
}

static void buildCell(const Recurrence::Cell &cell, RecurrenceOp op,
                      Region &region, Graph &graph) {
  TensorBuilder &b = graph.builder;
  OpBuilder::InsertionGuard guard(b);
  Block *body = b.createBlock(&region);
  Shape shape = shapeOf(op.getLast().front());
  auto addArgument = [&](Type element) {
    Value argument = body->addArgument(tensorType(shape, element), op.getLoc());
    return Tensor(graph, argument).upcast();
  };
  CellInputs inputs;
  while (std::ssize(inputs.products) < op.getGates())
    inputs.products.push_back(addArgument(b.getF32Type()));
  for (Value state : op.getInitial())
    inputs.states.push_back(addArgument(elementTypeOf(state)));
  for (Value extra : op.getExtras())
    inputs.extras.push_back(addArgument(elementTypeOf(extra)));
  YieldOp::create(
      b, op.getLoc(),
      llvm::map_to_vector(cell(inputs), std::mem_fn(&Tensor::value)));
}

static Tensors asOneOp(const Recurrence &layer, const Tensor &weights) {
  Graph &graph = weights.graph();
  TensorBuilder &b = graph.builder;
  Shape shape = historyShape(layer);
  auto inputs = llvm::map_to_vector(layer.initial, std::mem_fn(&Tensor::value));
  SmallVector<Type> states(ValueRange(inputs).getTypes());
  for (const Tensor &extra : layer.extras)
    inputs.push_back(extra.broadcastTo(shape).value());
  auto op = RecurrenceOp::create(b, b.getLocation(),
                                 tensorType(shape, b.getF32Type()), states,
                                 weights.value(), inputs, layer.reversed,
                                 /*tf32=*/false, layer.cells.size());
  for (auto [cell, region] : llvm::zip_equal(layer.cells, op.getCells()))
    buildCell(cell, op, region, graph);
  return llvm::map_to_vector(
      op.getResults(), [&](Value result) { return Tensor(graph, result); });
}

Tensors Recurrence::sweep(const Tensor &weights) const {
  Shape shape = historyShape(*this);
  Expr units = shape.back();
  if (!isUnrolled(steps) && product(shape) != 0 && units.isConstant() &&
      units != 1 && !weights.element().isF64())
    return asOneOp(*this, weights);
  return sweep(weights.extent(1).constantTerm(),
               [&](int64_t direction, const Tensor &h) {
                 Tensor own = weights.slice(0, direction, 1)
                                  .reshape({weights.extent(1) * units, units});
                 return matmul(h.convert(weights.element()),
                               own.transpose({1, 0}), h.element());
               });
}

/// One direction's results, each without the axis D.
static Tensors sweepDirection(const Recurrence &layer, int64_t direction,
                              int64_t gates, Recurrence::Product multiply) {
  Shape shape = historyShape(layer);
  Expr steps = shape[0], units = shape[3];
  Graph &graph = layer.initial.front().graph();
  bool isReversed = layer.reversed[direction];
  Tensors states, extras;
  for (const Tensor &state : layer.initial)
    states.push_back(state.slice(2, direction, 1).squeeze({0, 2}));
  for (const Tensor &extra : layer.extras)
    extras.push_back(
        extra.broadcastTo(shape).slice(2, direction, 1).squeeze(2));

  // The next states, and then the first of them again, for the history.
  auto advance = [&](const Tensor &i, const Tensors &last) {
    Tensor t = isReversed ? i.like(steps - 1) - i : i;
    CellInputs inputs{.states = last};
    for (const Tensor &extra : extras)
      inputs.extras.push_back(extra.gather(t, 0).upcast());
    for (const Recurrence::Cell &cell : layer.cells) {
      Tensor products = multiply(direction, inputs.states.front());
      inputs.products.clear();
      for (int64_t gate : range(0, gates))
        inputs.products.push_back(products.slice(1, units * gate, units));
      inputs.states = cell(inputs);
    }
    inputs.states.push_back(inputs.states.front());
    return inputs.states;
  };

  if (isUnrolled(steps)) {
    Tensors outputs;
    for (int64_t i : range(0, steps.constantTerm())) {
      states = advance(graph.size(i), states);
      outputs.push_back(states.pop_back_val().unsqueeze(0));
    }
    states.push_back(concat(outputs, 0));
  } else {
    states = repeat(graph, steps, states, advance);
  }

  Tensor history = states.pop_back_val();
  Tensors results{isReversed ? history.reverse(0) : history};
  for (const Tensor &last : states)
    results.push_back(last.unsqueeze(0));
  return results;
}

Tensors Recurrence::sweep(int64_t gates, Product multiply) const {
  SmallVector<Tensors> parts(1 + initial.size());
  for (int64_t direction : range(0, std::ssize(reversed)))
    for (auto [all, part] : llvm::zip_equal(
             parts, sweepDirection(*this, direction, gates, multiply)))
      all.push_back(part.unsqueeze(2));
  return llvm::map_to_vector(parts,
                             [](const Tensors &all) { return concat(all, 2); });
}

} // namespace atlas::importer
