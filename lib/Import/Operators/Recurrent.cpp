//===- Recurrent.cpp - RNN, GRU and LSTM ----------------------------------===//
//
// The steps are unrolled, so a sequence needs a fixed length. The inputs' share
// of every step's gates is one matmul, which leaves a small one for each step.
//
//===----------------------------------------------------------------------===//

#include "Operators.h"

namespace atlas::importer {
namespace {
/// The hidden state, and then an LSTM's cell. Each is [batch, hidden].
using State = llvm::SmallVector<Tensor, 2>;

/// One direction's weights, and what the kinds of cell share.
class Cell {
public:
  Cell(const Node &node, int64_t direction, int64_t gates,
       llvm::ArrayRef<llvm::StringRef> defaultActivations);

  /// The input's share of the gates, [..., gates * hidden].
  Tensor project(const Tensor &x) const;
  /// The state's share of `count` gates from `first`.
  Tensor recur(const Tensor &h, int64_t first, int64_t count) const;
  /// The columns of `x` for `count` gates from `first`.
  Tensor gate(const Tensor &x, int64_t first, int64_t count = 1) const {
    return x.slice(x.rank() - 1, hidden * first, hidden * count);
  }
  /// Applies the node's activation number `index`, after any clipping.
  Tensor activate(size_t index, Tensor x, bool clips = true) const;
  /// This direction's part of an input, which must have `shape`.
  std::optional<Tensor> part(size_t index, Shape shape) const;

  const Node &node;
  Expr hidden;

private:
  Tensor addBias(const Tensor &x, int64_t first, int64_t count) const;

  int64_t direction, gates;
  llvm::SmallVector<llvm::StringRef> activations;
};

/// The next state, from the input's share of the gates.
using Step = State (*)(const Cell &, const Tensor &, const State &);
} // namespace

constexpr int64_t maxSteps = 1024;

static int64_t countDirections(const Node &node) {
  return node.choice("direction", {"forward", "reverse", "bidirectional"}) ==
                 "bidirectional"
             ? 2
             : 1;
}

Cell::Cell(const Node &node, int64_t direction, int64_t gates,
           llvm::ArrayRef<llvm::StringRef> defaultActivations)
    : node(node), hidden(node.input(2).extent(-1)), direction(direction),
      gates(gates), activations(defaultActivations) {
  if (!node.has("activations"))
    return;
  llvm::SmallVector<llvm::StringRef> given = node.texts("activations");
  size_t count = activations.size();
  require(given.size() >= count * countDirections(node),
          "it needs {0} activations for each direction", count);
  llvm::copy(llvm::ArrayRef(given).slice(direction * count, count),
             activations.begin());
}

std::optional<Tensor> Cell::part(size_t index, Shape shape) const {
  std::optional<Tensor> input = node.optionalInput(index);
  if (!input)
    return std::nullopt;
  // With layout=1 the initial states, inputs 5 and 6, have the batch first.
  int64_t axis = (index == 5 || index == 6) && node.integer("layout");
  shape.insert(shape.begin() + axis, countDirections(node));
  require(input->shape() == shape, "its input {0} must be {1}, not {2}", index,
          toString(shape), toString(input->shape()));
  return input->slice(axis, direction, 1).squeeze(axis);
}

Tensor Cell::addBias(const Tensor &x, int64_t first, int64_t count) const {
  std::optional<Tensor> bias = part(3, {hidden * gates * 2});
  return bias ? x + gate(*bias, first, count) : x;
}

Tensor Cell::project(const Tensor &x) const {
  Tensor weights = part(1, {hidden * gates, x.extent(-1)})->transpose({1, 0});
  return addBias(matmul(x, weights), 0, gates);
}

Tensor Cell::recur(const Tensor &h, int64_t first, int64_t count) const {
  Tensor weights = part(2, {hidden * gates, hidden})->transpose({1, 0});
  return addBias(matmul(h, gate(weights, first, count)), gates + first, count);
}

Tensor Cell::activate(size_t index, Tensor x, bool clips) const {
  if (clips && node.has("clip"))
    x = x.atLeast(-node.real("clip")).atMost(node.real("clip"));
  llvm::StringRef name = activations[index];
  if (name.equals_insensitive("Relu"))
    return x.atLeast(0);
  if (name.equals_insensitive("Tanh"))
    return x.apply(UnaryKind::Tanh);
  require(name.equals_insensitive("Sigmoid"),
          "its activation '{0}' is not one of: Relu, Sigmoid, Tanh", name);
  return x.apply(UnaryKind::Sigmoid);
}

static State rnnStep(const Cell &cell, const Tensor &x, const State &state) {
  return {cell.activate(0, x + cell.recur(state[0], 0, 1))};
}

/// The gates are update, reset and candidate.
static State gruStep(const Cell &cell, const Tensor &x, const State &state) {
  const Tensor &h = state[0];
  bool resetsLast = cell.node.integer("linear_before_reset");
  Tensor shares = cell.recur(h, 0, resetsLast ? 3 : 2);
  Tensor update = cell.activate(0, cell.gate(x, 0) + cell.gate(shares, 0));
  Tensor reset = cell.activate(0, cell.gate(x, 1) + cell.gate(shares, 1));
  Tensor memory =
      resetsLast ? reset * cell.gate(shares, 2) : cell.recur(reset * h, 2, 1);
  Tensor candidate = cell.activate(1, cell.gate(x, 2) + memory);
  return {(1.0 - update) * candidate + update * h};
}

/// The gates are input, output, forget and candidate.
static State lstmStep(const Cell &cell, const Tensor &x, const State &state) {
  Tensor sums = x + cell.recur(state[0], 0, 4);
  std::optional<Tensor> peepholes = cell.part(7, {cell.hidden * 3});
  auto open = [&](int64_t gate, const Tensor &seen) {
    Tensor sum = cell.gate(sums, gate);
    return cell.activate(0, peepholes ? sum + cell.gate(*peepholes, gate) * seen
                                      : sum);
  };
  Tensor input = open(0, state[1]);
  Tensor forget =
      cell.node.integer("input_forget") ? 1.0 - input : open(2, state[1]);
  Tensor c = forget * state[1] + input * cell.activate(1, cell.gate(sums, 3));
  return {open(1, c) * cell.activate(2, c, /*clips=*/false), c};
}

/// Every hidden state [steps, 1, batch, hidden], then the last state, whose
/// parts are [1, batch, hidden].
static Results unroll(const Cell &cell, Step step, const Tensor &x,
                      bool reversed) {
  const Node &node = cell.node;
  int64_t steps = fixed(x.extent(0), "the sequence's length");
  require(steps >= 1 && steps <= maxSteps,
          "its sequence has {0} steps, and the limit is 1 to {1}", steps,
          maxSteps);
  Shape shape{x.extent(1), cell.hidden};
  Tensor zeros = x.like(0).broadcastTo(shape), shares = cell.project(x);
  State state{cell.part(5, shape).value_or(zeros),
              cell.part(6, shape).value_or(zeros)};
  std::optional<Tensor> lengths = node.optionalInput(4);

  llvm::SmallVector<Tensor> history(steps, zeros);
  for (int64_t i : range(0, steps)) {
    int64_t t = reversed ? steps - 1 - i : i;
    State next = step(cell, shares.slice(0, t, 1).squeeze({0}), state);
    history[t] = next[0];
    if (lengths) {
      Tensor isRunning = lengths->broadcastTo({shape[0]}).along(0, 2) > t;
      history[t] = next[0].where(isRunning, 0);
      for (auto [fresh, old] : llvm::zip(next, state))
        fresh = fresh.where(isRunning, old);
    }
    state = next;
  }
  Results results = concat(history, 0).reshape({steps, 1, shape[0], shape[1]});
  for (const Tensor &last : state)
    results.push_back(last.reshape({1, shape[0], shape[1]}));
  return results;
}

static Converter recurrent(Step step, int64_t gates,
                           llvm::SmallVector<llvm::StringRef> activations) {
  return [=](const Node &node) {
    Tensor x = node.input(0);
    require(x.rank() == 3, "its input must have rank 3, not {0}", x.rank());
    bool isBatchFirst = node.integer("layout");
    if (isBatchFirst)
      x = x.transpose({1, 0, 2});
    Results results = unroll(Cell(node, 0, gates, activations), step, x,
                             node.text("direction") == "reverse");
    if (countDirections(node) == 2)
      for (auto [both, back] :
           llvm::zip(results,
                     unroll(Cell(node, 1, gates, activations), step, x, true)))
        both = concat({both, back}, both.rank() - 3);
    if (isBatchFirst)
      for (Tensor &result : results)
        result = result.transpose(result.rank() == 4 ? Integers{2, 0, 1, 3}
                                                     : Integers{1, 0, 2});
    return results;
  };
}

OperatorTable recurrentOperators() {
  return {
      {"GRU", recurrent(gruStep, 3, {"Sigmoid", "Tanh"})},
      {"LSTM", recurrent(lstmStep, 4, {"Sigmoid", "Tanh", "Tanh"})},
      {"RNN", recurrent(rnnStep, 1, {"Tanh"})},
  };
}

} // namespace atlas::importer
