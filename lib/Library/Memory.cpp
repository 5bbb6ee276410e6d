//===- Memory.cpp - A memory that learns at test time ---------------------===//

#include "lib/Library/Library.h"

#include <numbers>

namespace atlas::builder {
namespace {

/// M(x) = activation(x W1 + b1) W2 + b2 + x Wres
class DeepMemory {
public:
  /// `weights` are W1, b1, W2, b2 and Wres. They are used as `operands`.
  DeepMemory(std::string activation, const Tensors &weights, Type operands);

  Tensor read(const Tensor &x) const { return output(x, activate(inner(x))); }
  /// The Omega rule's loss, and then its gradient by each weight.
  Tensors differentiate(const Tensor &features, const Tensor &values,
                        const Tensor &gates) const;

private:
  Tensor inner(const Tensor &x) const;
  Tensor activate(const Tensor &z) const;
  Tensor slope(const Tensor &z) const;
  /// As one product, so that no partial sum is stored.
  Tensor output(const Tensor &x, const Tensor &hidden) const {
    return matmul(concat({hidden, x}, -1), concat({w2, residual}, 0)) + b2;
  }

  std::string activation;
  Type operands;
  Tensor w1, b1, w2, b2, residual;
};

struct Muon {
  explicit Muon(const Call &call)
      : momentum(call.real("momentum", 0.9)), decay(call.real("decay", 1)),
        rate(call.real("rate", 1e-3)) {}

  /// The next weight, and the next momentum.
  Tensors step(const Tensor &weight, const Tensor &velocity,
               const Tensor &gradient, Type operands) const {
    constexpr int64_t steps = 5;
    Tensor next = velocity * momentum + gradient;
    Tensor direction =
        weight.rank() < 2 ? next : orthogonalized(next, steps, operands);
    return {weight * decay - direction * rate, next};
  }

  double momentum, decay, rate;
};

} // namespace

static std::string activationOf(const Call &call) {
  return call.choice("activation", {"gelu", "relu", "silu"});
}

DeepMemory::DeepMemory(std::string activation, const Tensors &weights,
                       Type operands)
    : activation(std::move(activation)), operands(operands),
      w1(weights[0].convert(operands)), b1(weights[1]),
      w2(weights[2].convert(operands)), b2(weights[3].convert(operands)),
      residual(weights[4].convert(operands)) {
  require(w1.rank() == 2 && w2.rank() == 2, "w1 and w2 must be matrices");
  const Size &hidden = w1.extent(1), &width = w2.extent(1);
  requireShape(b1, {hidden}, "b1");
  requireShape(w2, {hidden, width}, "w2");
  requireShape(b2, {width}, "b2");
  requireShape(residual, {w1.extent(0), width}, "the residual weight");
}

Tensor DeepMemory::inner(const Tensor &x) const {
  return wideProduct(x, w1) + b1.convert(wideType(operands));
}

Tensor DeepMemory::activate(const Tensor &z) const {
  if (activation == "gelu")
    return gelu(z, /*approximate=*/true).convert(operands);
  return (activation == "relu" ? relu(z) : silu(z)).convert(operands);
}

Tensor DeepMemory::slope(const Tensor &z) const {
  if (activation == "relu")
    return (z > 0).cast(z.type());
  if (activation == "silu") {
    Tensor s = sigmoid(z);
    return s * (1 + z * (1 - s));
  }
  constexpr double linear = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double cubic = linear * 0.044715;
  Tensor t = tanh(z * (z * z * cubic + linear));
  return 0.5 * (1 + t + z * (1 - t * t) * (z * z * (3 * cubic) + linear));
}

/// All axes but the last, as one.
static Tensor asRows(const Tensor &x) {
  return x.op("Flatten", {{"axis", x.rank() - 1}});
}

Tensors DeepMemory::differentiate(const Tensor &features, const Tensor &values,
                                  const Tensor &gates) const {
  Shape shape = features.shape();
  shape.pop_back();
  requireShape(gates, shape, "the gates");
  shape.push_back(w2.extent(1));
  requireShape(values, shape, "the values");

  Type wide = wideType(operands);
  Tensor x = asRows(features), z = inner(x), hidden = activate(z);
  Tensor miss = upcast(output(x, hidden)) - asRows(values).convert(wide);
  Tensor weighted = miss * asRows(gates.unsqueeze(-1)).convert(wide);
  Tensor error = (weighted * 2).convert(operands);
  Tensor delta = (wideProduct(error, w2.mT()) * slope(z)).convert(operands);
  return {(weighted * miss).sum(), wideProduct(x.mT(), delta),
          upcast(delta).sum({0}),  wideProduct(hidden.mT(), error),
          upcast(error).sum({0}),  wideProduct(x.mT(), error)};
}

static DeepMemory memoryOfInputs(const Request &request, size_t first,
                                 Type operands) {
  Tensors weights;
  for (size_t position : llvm::seq(first, request.inputs.size()))
    weights.push_back(request.floats(position, "weights", 0));
  return {activationOf(request), weights, operands};
}

static Tensors deepMemory(Request &request) {
  Tensor x = request.floats(0, "features", 1);
  return {memoryOfInputs(request, 1, x.type()).read(x)};
}

static Tensors omegaGradient(Request &request) {
  Tensor features = request.floats(0, "features", 1);
  return memoryOfInputs(request, 3, features.type())
      .differentiate(features, request.floats(1, "values", 1),
                     request.floats(2, "gates", 0));
}

static Tensors muonStep(Request &request) {
  Tensor weight = request.floats(0, "weight", 0);
  Tensor momentum = request.floats(1, "momentum", 0);
  Tensor gradient = request.floats(2, "gradient", 0);
  requireShape(momentum, weight.shape(), "the momentum");
  requireShape(gradient, weight.shape(), "the gradient");
  Type wide = wideType(weight.type());
  Tensors next = Muon(request).step(
      weight.convert(wide), momentum.convert(wide), gradient.convert(wide),
      request.floatType("operands", weight.type()));
  return {next[0].convert(weight.type()), next[1].convert(momentum.type())};
}

/// The last `length` tokens that have come through `fresh`, in this run and the
/// earlier ones. At first they are zeros, and so their gates are shut.
static Tensor slideWindow(const std::string &name, const Tensor &fresh,
                          int64_t length) {
  Shape shape = fresh.shape();
  Size tokens = std::exchange(shape[1], length);
  Tensor state = fresh.graph().state(name, shape, fresh.type());
  Tensor window = concat({state, fresh}, 1).slice(1, tokens, tokens + length);
  fresh.graph().update(state, window);
  return window;
}

static Tensors memoryStep(Request &request) {
  Tensor queries = request.floats(0, "queries", 3, 3);
  Tensor keys = request.floats(1, "keys", 3, 3);
  Tensor values = request.floats(2, "values", 3, 3);
  Tensor gates = request.floats(3, "gates", 2, 2);
  const Size &batch = keys.extent(0), &tokens = keys.extent(1);
  int64_t in = fixed(keys.extent(2), "the keys' width");
  int64_t out = fixed(values.extent(2), "the values' width");
  requireShape(queries, {queries.extent(0), queries.extent(1), in},
               "the queries");
  requireShape(values, {batch, tokens, out}, "the values");
  requireShape(gates, {batch, tokens}, "the gates");
  Type operands = keys.type();
  require(queries.type() == operands,
          "the queries and the keys differ in type");
  int64_t hidden = request.count("hidden"), length = request.count("window");
  int64_t degree = request.integer("degree", 1, 4, 3);
  // A mistake in an option must not leave any state behind.
  std::string activation = activationOf(request);
  Muon muon(request);

  const GraphBuilder &graph = request.graph;
  std::string prefix = request.text("prefix", "");
  const std::array<std::string, 5> names{"w1", "b1", "w2", "b2", "residual"};
  Parameters parameters(request, wideType(operands));
  Tensors weights{parameters.get(names[0], {in, hidden}, in),
                  parameters.get(names[1], {hidden}, in),
                  parameters.get(names[2], {hidden, out}, hidden),
                  parameters.get(names[3], {out}, hidden),
                  parameters.get(names[4], {in, out}, in)};
  for (auto [name, weight] : llvm::zip_equal(names, weights))
    weight = graph.state(prefix + name, weight);
  DeepMemory memory(activation, weights, operands);
  Tensor recalled = memory.read(powerSum(queries, degree));

  keys = slideWindow(prefix + "window.keys", keys, length);
  values = slideWindow(prefix + "window.values", values, length);
  gates = slideWindow(prefix + "window.gates", gates, length);
  Tensors derived = memory.differentiate(powerSum(keys, degree), values, gates);
  for (auto [name, weight, gradient] :
       llvm::zip_equal(names, weights, llvm::drop_begin(derived))) {
    Tensor momentum =
        graph.state(prefix + name + ".momentum", weight.shape(), weight.type());
    Tensors next = muon.step(weight, momentum, gradient, operands);
    graph.update(weight, next[0]);
    graph.update(momentum, next[1]);
  }
  return {recalled, derived.front()};
}

std::vector<LibraryGraph> memoryGraphs() {
  return {
      {{"deep_memory", 6, 6, "activation"}, deepMemory},
      {{"omega_gradient", 8, 8, "activation"}, omegaGradient},
      {{"muon_step", 3, 3, "momentum decay rate operands"}, muonStep},
      {{"memory_step", 4, 4,
        "hidden window degree activation momentum decay rate prefix seed"},
       memoryStep},
  };
}

} // namespace atlas::builder
