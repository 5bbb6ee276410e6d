//===- Recurrent.cpp - RNN, GRU and LSTM ----------------------------------===//
//
// The input projections of all the steps and directions are one matmul. What is
// left of each operator is its cell, which a Recurrence sweeps over the steps.
//
//===----------------------------------------------------------------------===//

#include "lib/Frontend/Recurrence.h"
#include "lib/Import/Operators/Operators.h"

namespace atlas::importer {
namespace {
/// The positions of the node's inputs.
enum Input : uint8_t {
  Data,
  Weights,
  RecurrentWeights,
  Biases,
  Lengths,
  InitialHidden,
  InitialCell,
  Peepholes,
  WeightScale,
  WeightZero,
  RecurrentScale,
  RecurrentZero
};

/// What the kinds of layer share. A kind adds its states, extras and cells to
/// the recurrence, and then sweeps it.
class Layer {
public:
  Layer(const Node &node, int64_t gates,
        llvm::ArrayRef<Activation> defaultActivations);

  /// An input that has `shape` for each direction.
  std::optional<Tensor> input(Input index, Shape shape) const;
  /// An input of `count` values for each unit, as [D, count, H]; zeros if it is
  /// left out.
  Tensor unitValues(Input index, int64_t count) const;
  /// The input's biases and the state's, each [D, G, H].
  std::pair<Tensor, Tensor> biases() const;

  void addState(Input initial);
  /// Returns the position of the first extra that `values`, [..., D, count, H],
  /// become.
  size_t addExtras(const Tensor &values);
  /// Adds an extra for each gate: the input's projection, plus `bias`.
  size_t addProjections(const Tensor &bias);

  /// Applies the node's activation number `index`, after any clipping.
  Tensor activate(const CellInputs &in, size_t index, Tensor sum,
                  bool clips = true) const;
  /// `next`, or `last` in a sequence that has ended.
  Tensor unlessEnded(const CellInputs &in, const Tensor &next,
                     const Tensor &last) const {
    return lengths ? next.where(in.extras[isRunning], last) : next;
  }

  /// The node's results: the history, and the last of its first `states`.
  Results sweep(size_t states) const;

  Recurrence recurrence;

private:
  /// Whether the weights are of 8 bits. They are then transposed, too.
  bool isQuantized() const { return !node.input(RecurrentWeights).isFloat(); }
  int64_t directions() const { return std::ssize(recurrence.reversed); }
  size_t addExtra(const Tensor &extra);
  void chooseActivations(llvm::ArrayRef<Activation> defaults);
  Tensor quantizedProduct(const Tensor &rows, int64_t direction, Input weights,
                          Input scale, Input zero) const;
  Tensor project() const;

  const Node &node;
  bool isBatchFirst;
  /// [T, B, features]
  Tensor x;
  int64_t gates;
  Expr units;
  /// Each of the cell's activations, in the first direction and in the last.
  llvm::SmallVector<std::pair<Activation, Activation>, 3> activations;
  /// [B, 1, 1]
  std::optional<Tensor> lengths;
  /// The positions of two Boolean extras, which exist where they are needed.
  size_t isRunning = 0, isFirstDirection = 0;
};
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

static bool areSame(const Activation &a, const Activation &b) {
  return a.name == b.name && a.alpha == b.alpha && a.beta == b.beta;
}

void Layer::chooseActivations(llvm::ArrayRef<Activation> defaults) {
  llvm::SmallVector<Activation> given = readActivations(node);
  size_t count = defaults.size();
  require(!node.has("activations") || given.size() >= count * directions(),
          "it needs {0} activations for each direction", count);
  for (auto [index, usual] : llvm::enumerate(defaults))
    activations.emplace_back(
        given.empty() ? usual : given[index],
        given.empty() ? usual : given[index + count * (directions() - 1)]);
  if (llvm::any_of(activations, [](const auto &pair) {
        return !areSame(pair.first, pair.second);
      }))
    isFirstDirection = addExtra(node.graph.iota(2).equals(0).along(2, 4));
}

Layer::Layer(const Node &node, int64_t gates,
             llvm::ArrayRef<Activation> defaultActivations)
    : node(node), isBatchFirst(node.integer("layout")), x(node.input(Data)),
      gates(gates),
      units(node.input(RecurrentWeights).extent(isQuantized() ? -2 : -1)) {
  require(x.rank() == 3, "its input must have rank 3, not {0}", x.rank());
  if (isBatchFirst)
    x = x.transpose({1, 0, 2});
  llvm::StringRef direction =
      node.choice("direction", {"forward", "reverse", "bidirectional"});
  recurrence.steps = x.extent(0);
  recurrence.reversed = {direction == "reverse"};
  if (direction == "bidirectional")
    recurrence.reversed.push_back(true);
  chooseActivations(defaultActivations);
  if (std::optional<Tensor> given = node.optionalInput(Lengths)) {
    lengths = given->assertBetween(0, x.extent(0), "a sequence's length")
                  .broadcastTo({x.extent(1)})
                  .along(0, 3);
    isRunning = addExtra(*lengths > node.graph.iota(x.extent(0)).along(0, 4));
  }
}

std::optional<Tensor> Layer::input(Input index, Shape shape) const {
  std::optional<Tensor> given = node.optionalInput(index);
  if (!given)
    return std::nullopt;
  bool followsBatch =
      isBatchFirst && (index == InitialHidden || index == InitialCell);
  shape.insert(shape.begin() + followsBatch, directions());
  return conform(*given, shape, "its input {0} must be {1}, not {2}",
                 size_t(index), toString(shape), toString(given->shape()));
}

Tensor Layer::unitValues(Input index, int64_t count) const {
  Shape shape{directions(), count, units};
  std::optional<Tensor> given = input(index, {units * count});
  return (given ? given->reshape(shape) : x.like(0).broadcastTo(shape))
      .upcast();
}

std::pair<Tensor, Tensor> Layer::biases() const {
  Tensor both = unitValues(Biases, 2 * gates);
  return {both.slice(1, 0, gates), both.slice(1, gates, gates)};
}

void Layer::addState(Input initial) {
  Shape shape{1, x.extent(1), directions(), units};
  std::optional<Tensor> given = input(initial, {shape[1], units});
  if (given && !isBatchFirst)
    given = given->transpose({1, 0, 2});
  recurrence.initial.push_back(
      given.value_or(x.like(0)).upcast().broadcastTo(shape));
}

size_t Layer::addExtra(const Tensor &extra) {
  recurrence.extras.push_back(extra);
  return recurrence.extras.size() - 1;
}

size_t Layer::addExtras(const Tensor &values) {
  size_t first = recurrence.extras.size();
  int64_t axis = values.axis(-2);
  for (int64_t part : range(0, values.extent(axis).constantTerm()))
    addExtra(values.slice(axis, part, 1).squeeze(axis));
  return first;
}

/// Rounds `rows` to 8 bits, and multiplies them by one direction's `weights`.
/// The scale and the zero point are for a direction, or for each of its
/// columns.
Tensor Layer::quantizedProduct(const Tensor &rows, int64_t direction,
                               Input weights, Input scale, Input zero) const {
  Expr columns = units * gates;
  auto part = [&](Input index, const Shape &shape) {
    return input(index, shape)->slice(0, direction, 1).squeeze(0);
  };
  auto parameter = [&](Input index) {
    return part(index,
                node.input(index).rank() == 1 ? Shape() : Shape{columns});
  };
  Results codes = quantizeDynamically(rows);
  Tensor sums =
      multiplyCodes(codes[0], codes[2],
                    part(weights, {rows.extent(-1), columns}), parameter(zero));
  return scaledSums(sums, codes[1], parameter(scale));
}

/// [T, B, D * G * H]
Tensor Layer::project() const {
  auto quantized = [&](int64_t direction) {
    return quantizedProduct(x, direction, Weights, WeightScale, WeightZero);
  };
  if (isQuantized())
    return concat(llvm::map_to_vector(range(0, directions()), quantized), 2);
  Tensor weights = input(Weights, {units * gates, x.extent(2)})
                       ->reshape({units * gates * directions(), x.extent(2)});
  return matmul(x, weights.transpose({1, 0}));
}

size_t Layer::addProjections(const Tensor &bias) {
  Tensor sums = project();
  if (node.optionalInput(Biases))
    sums = (sums.upcast() + bias.reshape(sums.extent(2))).convert(x.element());
  return addExtras(
      sums.reshape({x.extent(0), x.extent(1), directions(), gates, units}));
}

Tensor Layer::activate(const CellInputs &in, size_t index, Tensor sum,
                       bool clips) const {
  if (clips && node.has("clip"))
    sum = sum.atLeast(-node.real("clip")).atMost(node.real("clip"));
  auto [first, last] = activations[index];
  Tensor y = first.apply(sum);
  return areSame(first, last)
             ? y
             : y.where(in.extras[isFirstDirection], last.apply(sum));
}

Results Layer::sweep(size_t states) const {
  auto quantized = [&](int64_t direction, const Tensor &h) {
    return quantizedProduct(h, direction, RecurrentWeights, RecurrentScale,
                            RecurrentZero);
  };
  auto weights = [&] {
    return input(RecurrentWeights, {units * gates, units})
        ->reshape({directions(), gates, units, units});
  };
  Tensors swept = isQuantized() ? recurrence.sweep(gates, quantized)
                                : recurrence.sweep(weights());
  Tensor history = swept.front();
  if (lengths)
    history = history.where(recurrence.extras[isRunning], 0);
  Results results = history.convert(x.element())
                        .transpose(isBatchFirst ? Integers{1, 0, 2, 3}
                                                : Integers{0, 2, 1, 3});
  for (const Tensor &state : llvm::ArrayRef(swept).slice(1, states)) {
    // A sequence of no steps ends in zeros, not in its initial state.
    Tensor last = lengths ? state.where(*lengths > 0, 0) : state;
    last = last.convert(x.element()).squeeze(0);
    results.push_back(isBatchFirst ? last : last.transpose({1, 0, 2}));
  }
  return results;
}

static Results rnn(const Node &node) {
  Layer layer(node, 1, {{"Tanh"}});
  layer.addState(InitialHidden);
  auto [bias, recurrentBias] = layer.biases();
  size_t x = layer.addProjections(bias + recurrentBias);
  layer.recurrence.cells.emplace_back([&](const CellInputs &in) {
    Tensor h = layer.activate(in, 0, in.extras[x] + in.products[0]);
    return Tensors{layer.unlessEnded(in, h, in.states[0])};
  });
  return layer.sweep(1);
}

static Results gru(const Node &node) {
  enum Gate : uint8_t { Update, Reset, Candidate };
  Layer layer(node, 3, {{"Sigmoid"}, {"Tanh"}});
  layer.addState(InitialHidden);
  bool resetsLast = node.integer("linear_before_reset");
  auto [bias, recurrentBias] = layer.biases();
  // Where the reset gate comes last, it scales the candidate's bias too.
  Tensor hoisted =
      resetsLast
          ? recurrentBias.slice(1, 0, Candidate).pad(0, Shape(3), bias.shape())
          : recurrentBias;
  size_t x = layer.addProjections(bias + hoisted);

  auto open = [&](const CellInputs &in, Gate gate) {
    return layer.activate(in, 0, in.extras[x + gate] + in.products[gate]);
  };
  auto mix = [&](const CellInputs &in, const Tensor &h, const Tensor &update,
                 const Tensor &memory) {
    Tensor candidate = layer.activate(in, 1, in.extras[x + Candidate] + memory);
    return layer.unlessEnded(in, (1.0 - update) * candidate + update * h, h);
  };
  Recurrence &recurrence = layer.recurrence;
  if (resetsLast) {
    size_t kept = layer.addExtras(recurrentBias.slice(1, Candidate, 1));
    recurrence.cells.emplace_back([&, kept](const CellInputs &in) {
      Tensor memory = in.products[Candidate] + in.extras[kept];
      Tensor update = open(in, Update);
      return Tensors{mix(in, in.states[0], update, open(in, Reset) * memory)};
    });
    return layer.sweep(1);
  }
  // The candidate's product is of the reset state, so it takes a second cell.
  // Two more states carry the hidden one and the update gate over to that.
  recurrence.initial.append(2, recurrence.initial.front());
  recurrence.cells.emplace_back([&](const CellInputs &in) {
    return Tensors{open(in, Reset) * in.states[0], in.states[0],
                   open(in, Update)};
  });
  recurrence.cells.emplace_back([&](const CellInputs &in) {
    Tensor h = mix(in, in.states[1], in.states[2], in.products[Candidate]);
    return Tensors(3, h);
  });
  return layer.sweep(1);
}

static Results lstm(const Node &node) {
  enum Gate : uint8_t { In, Out, Forget, Candidate };
  Layer layer(node, 4, {{"Sigmoid"}, {"Tanh"}, {"Tanh"}});
  layer.addState(InitialHidden);
  layer.addState(InitialCell);
  auto [bias, recurrentBias] = layer.biases();
  size_t x = layer.addProjections(bias + recurrentBias);
  std::optional<size_t> peepholes;
  if (node.optionalInput(Peepholes))
    peepholes = layer.addExtras(layer.unitValues(Peepholes, 3));

  layer.recurrence.cells.emplace_back([&](const CellInputs &in) {
    auto sum = [&](Gate gate) {
      return in.extras[x + gate] + in.products[gate];
    };
    auto open = [&](Gate gate, const Tensor &seen) {
      Tensor z = sum(gate);
      return layer.activate(
          in, 0, peepholes ? z + in.extras[*peepholes + gate] * seen : z);
    };
    Tensor input = open(In, in.states[1]);
    Tensor forget =
        node.integer("input_forget") ? 1.0 - input : open(Forget, in.states[1]);
    Tensor candidate = layer.activate(in, 1, sum(Candidate));
    Tensor c = forget * in.states[1] + input * candidate;
    Tensor output = open(Out, c);
    Tensor h = output * layer.activate(in, 2, c, /*clips=*/false);
    return Tensors{layer.unlessEnded(in, h, in.states[0]),
                   layer.unlessEnded(in, c, in.states[1])};
  });
  return layer.sweep(2);
}

OperatorTable recurrentOperators() {
  return {
      {"GRU", gru},
      {"LSTM", lstm},
      {"RNN", rnn},
      {"com.microsoft.DynamicQuantizeLSTM", lstm},
  };
}

} // namespace atlas::importer
