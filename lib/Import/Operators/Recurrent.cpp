//===- Recurrent.cpp - RNN, GRU and LSTM ----------------------------------===//
//
// The input projections of all the steps are one matmul, which leaves a small
// recurrent one for each step. A few steps are unrolled, and more make a loop.
//
//===----------------------------------------------------------------------===//

#include "lib/Frontend/Control.h"
#include "lib/Import/Operators/Operators.h"

namespace atlas::importer {
namespace {
/// The hidden state, and then an LSTM's cell. Each is [batch, hidden].
using State = Tensors;

/// One direction's weights, and what the kinds of cell share.
class Cell {
public:
  Cell(const Node &node, int64_t direction, int64_t gates,
       llvm::ArrayRef<Activation> defaultActivations);

  /// The input projection, [..., gates * hidden].
  Tensor project(const Tensor &x) const;
  /// The recurrent projection for `count` gates from `first`.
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
  Tensor quantizedProduct(const Tensor &x, size_t weights, size_t scale) const;

  int64_t direction, gates;
  llvm::SmallVector<Activation> activations;
};

/// The next state, from the input projection.
using Step = State (*)(const Cell &, const Tensor &, const State &);
} // namespace

/// The node's activations. Each takes the next alpha and beta, if it has a use
/// for them.
static llvm::SmallVector<Activation> readActivations(const Node &node) {
  struct Kind {
    Activation defaults;
    int parameters;
  };
  static constexpr auto kinds =
      std::to_array<Kind>({{{"Affine", 1, 0}, 2},
                           {{"Elu", 1}, 1},
                           {{"HardSigmoid", 0.2, 0.5}, 2},
                           {{"LeakyRelu", 0.01}, 1},
                           {{"Relu"}, 0},
                           {{"ScaledTanh", 1, 1}, 2},
                           {{"Sigmoid"}, 0},
                           {{"Softplus"}, 0},
                           {{"Softsign"}, 0},
                           {{"Tanh"}, 0},
                           {{"ThresholdedRelu", 1}, 1}});
  Reals alphas = node.reals("activation_alpha"),
        betas = node.reals("activation_beta");
  llvm::ArrayRef<double> alpha = alphas, beta = betas;
  return llvm::map_to_vector(
      node.texts("activations"), [&](llvm::StringRef name) {
        const auto *kind = llvm::find_if(kinds, [&](const Kind &known) {
          return known.defaults.name.equals_insensitive(name);
        });
        require(kind != kinds.end(), "it has the unknown activation '{0}'",
                name);
        Activation activation = kind->defaults;
        if (kind->parameters >= 1 && !alpha.empty())
          activation.alpha = alpha.consume_front();
        if (kind->parameters == 2 && !beta.empty())
          activation.beta = beta.consume_front();
        return activation;
      });
}

/// Whether the weights are of 8 bits. They are then transposed, too.
static bool isQuantized(const Node &node) { return !node.input(2).isFloat(); }

static int64_t countDirections(const Node &node) {
  return node.choice("direction", {"forward", "reverse", "bidirectional"}) ==
                 "bidirectional"
             ? 2
             : 1;
}

Cell::Cell(const Node &node, int64_t direction, int64_t gates,
           llvm::ArrayRef<Activation> defaultActivations)
    : node(node), hidden(node.input(2).extent(isQuantized(node) ? -2 : -1)),
      direction(direction), gates(gates), activations(defaultActivations) {
  if (!node.has("activations"))
    return;
  llvm::SmallVector<Activation> given = readActivations(node);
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
  input = conform(*input, shape, "its input {0} must be {1}, not {2}", index,
                  toString(shape), toString(input->shape()));
  return input->slice(axis, direction, 1).squeeze(axis);
}

Tensor Cell::addBias(const Tensor &x, int64_t first, int64_t count) const {
  std::optional<Tensor> bias = part(3, {hidden * gates * 2});
  return bias ? x + gate(*bias, first, count) : x;
}

/// Rounds `x` to 8 bits, and multiplies it by input `weights`. The zero point
/// follows input `scale`. Each is for a direction, or for each of its columns.
Tensor Cell::quantizedProduct(const Tensor &x, size_t weights,
                              size_t scale) const {
  Expr columns = hidden * gates;
  auto parameter = [&](size_t index) {
    return *part(index,
                 node.input(index).rank() == 1 ? Shape() : Shape{columns});
  };
  Results input = quantizeDynamically(x);
  Tensor sums =
      multiplyCodes(input[0], input[2], *part(weights, {x.extent(-1), columns}),
                    parameter(scale + 1));
  return scaledSums(sums, input[1], parameter(scale));
}

Tensor Cell::project(const Tensor &x) const {
  if (isQuantized(node))
    return addBias(quantizedProduct(x, 1, 8), 0, gates);
  Tensor weights = part(1, {hidden * gates, x.extent(-1)})->transpose({1, 0});
  return addBias(matmul(x, weights), 0, gates);
}

Tensor Cell::recur(const Tensor &h, int64_t first, int64_t count) const {
  if (isQuantized(node))
    return addBias(gate(quantizedProduct(h, 2, 10), first, count),
                   gates + first, count);
  Tensor weights = part(2, {hidden * gates, hidden})->transpose({1, 0});
  return addBias(matmul(h, gate(weights, first, count)), gates + first, count);
}

Tensor Cell::activate(size_t index, Tensor x, bool clips) const {
  if (clips && node.has("clip"))
    x = x.atLeast(-node.real("clip")).atMost(node.real("clip"));
  return activations[index].apply(x);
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
static Results sweep(const Cell &cell, Step step, const Tensor &x,
                     bool reversed) {
  constexpr int64_t maxUnrolled = 4;
  const Node &node = cell.node;
  Expr steps = x.extent(0);
  Shape shape{x.extent(1), cell.hidden};
  Tensor zeros = x.like(0).broadcastTo(shape), shares = cell.project(x);
  State state{cell.part(5, shape).value_or(zeros)};
  if (step == lstmStep)
    state.push_back(cell.part(6, shape).value_or(zeros));
  size_t parts = state.size();

  std::optional<Tensor> lengths = node.optionalInput(4);
  if (lengths)
    lengths = lengths->assertBetween(0, steps, "a sequence's length")
                  .broadcastTo({shape[0]})
                  .along(0, 2);

  // The next state, and then the output if that is wanted.
  auto advance = [&](const Tensor &i, const State &last) {
    Tensor t = reversed ? i.like(steps - 1) - i : i;
    State next = step(cell, shares.gather(t, 0), last);
    Tensor output = next[0];
    if (lengths) {
      Tensor isRunning = *lengths > t;
      output = output.where(isRunning, 0);
      for (auto [fresh, old] : llvm::zip_equal(next, last))
        fresh = fresh.where(isRunning, old);
    }
    if (node.wantsOutput(0))
      next.push_back(output);
    return next;
  };

  if (steps.isConstant() && steps != 0 && steps.upperBound() <= maxUnrolled) {
    Tensors outputs;
    for (int64_t i : range(0, steps.constantTerm())) {
      state = advance(node.graph.size(i), state);
      outputs.push_back(state.back().unsqueeze(0));
      state.truncate(parts);
    }
    state.push_back(concat(outputs, 0));
  } else {
    state = repeat(node.graph, steps, state, advance);
  }

  Tensor history = state.back().broadcastTo({steps, shape[0], shape[1]});
  Results results = (reversed ? history.reverse(0) : history).unsqueeze(1);
  // A sequence of no steps ends in zeros, not in its initial state.
  for (const Tensor &last : llvm::ArrayRef(state).take_front(parts))
    results.push_back(
        (lengths ? last.where(*lengths > 0, 0) : last).unsqueeze(0));
  return results;
}

static Converter recurrent(Step step, int64_t gates,
                           const llvm::SmallVector<Activation> &activations) {
  return [=](const Node &node) {
    Tensor x = node.input(0);
    require(x.rank() == 3, "its input must have rank 3, not {0}", x.rank());
    bool isBatchFirst = node.integer("layout");
    if (isBatchFirst)
      x = x.transpose({1, 0, 2});
    Results results = sweep(Cell(node, 0, gates, activations), step, x,
                            node.text("direction") == "reverse");
    if (countDirections(node) == 2)
      for (auto [both, back] :
           llvm::zip(results,
                     sweep(Cell(node, 1, gates, activations), step, x, true)))
        both = concat({both, back}, both.rank() - 3);
    if (isBatchFirst)
      for (Tensor &result : results)
        result = result.transpose(result.rank() == 4 ? Integers{2, 0, 1, 3}
                                                     : Integers{1, 0, 2});
    return results;
  };
}

OperatorTable recurrentOperators() {
  Converter lstm = recurrent(lstmStep, 4, {{"Sigmoid"}, {"Tanh"}, {"Tanh"}});
  return {
      {"GRU", recurrent(gruStep, 3, {{"Sigmoid"}, {"Tanh"}})},
      {"LSTM", lstm},
      {"RNN", recurrent(rnnStep, 1, {{"Tanh"}})},
      {"com.microsoft.DynamicQuantizeLSTM", lstm},
  };
}

} // namespace atlas::importer
