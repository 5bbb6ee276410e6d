//===- Activations.cpp - Activation functions -----------------------------===//

#include "lib/Import/Operators/Operators.h"

#include <numbers>

namespace atlas::importer {

using enum UnaryKind;

/// A function of the first input, computed in f32 because a 16-bit float would
/// round its constants.
static Converter upcast(Tensor (*formula)(const Node &, const Tensor &)) {
  return [=](const Node &node) {
    Tensor x = node.input(0);
    return formula(node, x.upcast()).convert(x.element());
  };
}

static Results relu(const Node &node) { return node.input(0).atLeast(0); }

static Tensor leakyRelu(const Node &node, const Tensor &x) {
  return (x * node.real("alpha")).where(x < 0, x);
}

static Results parametricRelu(const Node &node) {
  Tensor x = node.input(0), slope = node.input(1);
  if (node.version() < 7 && slope.rank() == 1 && x.rank() > 1)
    slope = slope.along(1, x.rank());
  return (x * slope).where(x < 0, x);
}

static Tensor thresholdedRelu(const Node &node, const Tensor &x) {
  return x.where(x > node.real("alpha"), 0);
}

static Tensor elu(const Node &node, const Tensor &x) {
  return x.where(x > 0, x.apply(Expm1) * node.real("alpha"));
}

static Tensor selu(const Node &node, const Tensor &x) {
  return elu(node, x) * node.real("gamma");
}

static Tensor celu(const Node &node, const Tensor &x) {
  double alpha = node.real("alpha");
  return x.where(x > 0, (x / alpha).apply(Expm1) * alpha);
}

Tensor tanhGelu(const Tensor &input) {
  Tensor x = input.upcast();
  constexpr double linear = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double cubic = linear * 0.044715;
  Tensor half = x * 0.5;
  return (half * (x * (x * x * cubic + linear)).apply(Tanh) + half)
      .convert(input.element());
}

static Results gelu(const Node &node) {
  if (node.choice("approximate", {"none", "tanh"}) == "tanh")
    return tanhGelu(node.input(0));
  return node.input(0).apply(Gelu);
}

static Tensor hardSigmoid(const Node &node, const Tensor &x) {
  return (x * node.real("alpha") + node.real("beta")).atLeast(0).atMost(1);
}

static Tensor hardSwish(const Node &, const Tensor &x) {
  return x * (x * (1.0 / 6) + 0.5).atLeast(0).atMost(1);
}

static Tensor swish(const Node &node, const Tensor &x) {
  return x * (x * node.real("alpha")).apply(Sigmoid);
}

/// log(1 + exp x), in a form that can't overflow.
static Tensor softened(const Tensor &x) {
  return x.atLeast(0) + (-x.apply(Abs)).apply(Exp).apply(Log1p);
}

static Tensor softplus(const Node &, const Tensor &x) { return softened(x); }

static Tensor mish(const Node &node, const Tensor &x) {
  return x * softplus(node, x).apply(Tanh);
}

static Results softsign(const Node &node) {
  Tensor x = node.input(0);
  return x / (x.apply(Abs) + 1);
}

static Tensor shrink(const Node &node, const Tensor &input) {
  Tensor x =
      input.isFloat() ? input : input.cast(node.graph.builder.getF64Type());
  double bias = node.real("bias"), limit = node.real("lambd");
  return (x + bias).where(x < -limit, (x - bias).where(x > limit, 0));
}

Tensor Activation::apply(const Tensor &x) const {
  if (name == "Sigmoid" || name == "Tanh")
    return x.apply(name == "Tanh" ? Tanh : Sigmoid);
  if (name == "Relu")
    return x.atLeast(0);
  if (name == "Affine")
    return x * alpha + beta;
  if (name == "Clip")
    return x.atLeast(alpha).atMost(beta);
  if (name == "HardSigmoid")
    return (x * alpha + beta).atLeast(0).atMost(1);
  if (name == "HardSwish")
    return x * Activation{"HardSigmoid", 1.0 / 6, 0.5}.apply(x);
  if (name == "ParametricSoftplus")
    return softened(x * beta) * alpha;
  if (name == "ScaledTanh")
    return (x * beta).apply(Tanh) * alpha;
  if (name == "Softsign")
    return x / (x.apply(Abs) + 1);
  if (name == "Softplus")
    return softened(x);
  if (name == "ThresholdedRelu")
    return x.where(x > alpha, 0);
  if (name == "LeakyRelu")
    return x.where(x >= 0, x * alpha);
  require(name == "Elu" || name == "Selu",
          "it has the unknown activation '{0}'", name);
  Tensor y = x.where(x >= 0, x.apply(Expm1) * alpha);
  return name == "Selu" ? y * beta : y;
}

OperatorTable activationOperators() {
  return {
      {"Celu", upcast(celu)},
      {"Elu", upcast(elu)},
      {"Gelu", gelu},
      {"HardSigmoid", upcast(hardSigmoid)},
      {"HardSwish", upcast(hardSwish)},
      {"LeakyRelu", upcast(leakyRelu)},
      {"Mish", upcast(mish)},
      {"PRelu", parametricRelu},
      {"Relu", relu},
      {"Selu", upcast(selu)},
      {"Shrink", upcast(shrink)},
      {"Softplus", upcast(softplus)},
      {"Softsign", softsign},
      {"Swish", upcast(swish)},
      {"ThresholdedRelu", upcast(thresholdedRelu)},
  };
}

} // namespace atlas::importer
