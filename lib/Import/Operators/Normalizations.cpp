//===- Normalizations.cpp - Softmax and the normalisations ----------------===//
//
// Each is spelled as reductions and elementwise ops, so that it fuses just as a
// model that spells it out does. Statistics are in f32 at least, and a variance
// is the mean of squared deviations: E[x^2] - E[x]^2 cancels badly.
//
//===----------------------------------------------------------------------===//

#include "lib/Import/Operators/Operators.h"

namespace atlas::importer {
namespace {
struct Standardized {
  Tensor value, mean, variance, inverseDeviation;
};
} // namespace

using enum UnaryKind;

/// Before opset 13, `axis` and all after it count as one.
static Integers softmaxAxes(const Node &node) {
  Tensor x = node.input(0);
  int64_t axis = x.axis(node.integer("axis"));
  return range(axis, node.version() < 13 ? x.rank() : axis + 1);
}

static Tensor belowPeak(const Tensor &x, Axes axes) {
  return x - x.reduce(ReduceKind::Max, axes);
}

Tensor softmaxOver(const Tensor &x, Axes axes) {
  Tensor e = belowPeak(x, axes).apply(Exp);
  return e / e.reduce(ReduceKind::Sum, axes);
}

Tensor logSoftmaxOver(const Tensor &x, Axes axes) {
  Tensor shifted = belowPeak(x, axes);
  return shifted - shifted.apply(Exp).reduce(ReduceKind::Sum, axes).apply(Log);
}

static Results softmax(const Node &node) {
  Tensor x = node.input(0);
  return softmaxOver(x.upcast(), softmaxAxes(node)).convert(x.element());
}

static Results logSoftmax(const Node &node) {
  Tensor x = node.input(0);
  return logSoftmaxOver(x.upcast(), softmaxAxes(node)).convert(x.element());
}

static Results hardmax(const Node &node) {
  Tensor x = node.input(0);
  Integers axes = softmaxAxes(node);
  int64_t axis = axes.front();
  Shape rows = x.shape();
  rows[axis] = product(Sizes(rows).slice(axis, axes.size()));
  rows.erase(rows.begin() + axis + 1, rows.begin() + axes.back() + 1);
  return argExtreme(x.reshape(rows), ReduceKind::Max, axis, /*last=*/false)
      .equals(node.graph.iota(rows[axis]).along(axis, std::ssize(rows)))
      .cast(x.element())
      .reshape(x.shape());
}

static Standardized standardize(const Node &node, const Tensor &input,
                                Axes axes) {
  Tensor x = input.upcast(), mean = x.mean(axes), centred = x - mean;
  Tensor variance = (centred * centred).mean(axes);
  Tensor inverseDeviation = (variance + node.real("epsilon")).apply(Rsqrt);
  return {(centred * inverseDeviation).convert(input.element()), mean, variance,
          inverseDeviation};
}

static Integers trailingAxes(const Node &node) {
  Tensor x = node.input(0);
  return range(x.axis(node.integer("axis")), x.rank());
}

static Results layerNorm(const Node &node) {
  Tensor x = node.input(0);
  Standardized standard = standardize(node, x, trailingAxes(node));
  Tensor y = standard.value * node.input(1).broadcastTo(x.shape());
  if (std::optional<Tensor> bias = node.optionalInput(2))
    y = (y + bias->broadcastTo(x.shape())).contracted();
  mlir::Type stash = node.elementType("stash_type");
  return {y, standard.mean.convert(stash),
          standard.inverseDeviation.convert(stash)};
}

static Results rmsNorm(const Node &node) {
  Tensor x = node.input(0).upcast(), scale = node.input(1);
  Tensor meanSquare = (x * x).mean(trailingAxes(node));
  Tensor unit = x * (meanSquare + node.real("epsilon")).apply(Rsqrt);
  return unit.convert(scale.element()) * scale.broadcastTo(x.shape());
}

/// Input `index`, which has an element for each index of axis 1 of `x`.
static Tensor perChannel(const Node &node, size_t index, const Tensor &x) {
  Tensor vector = node.input(index);
  require(mayBeEqual(vector.shape(), x.extent(1)),
          "its input {0} has the shape {1}, but there are {2} channels", index,
          toString(vector.shape()), x.extent(1));
  checkEqual(node.graph, vector.extent(0), x.extent(1),
             {"has parameters for {0} channels, not {1}"});
  return vector.along(1, x.rank());
}

static Tensor scaleChannels(const Node &node, const Tensor &x) {
  return x * perChannel(node, 1, x).convert(x.element()) +
         perChannel(node, 2, x).convert(x.element());
}

static Results instanceNorm(const Node &node) {
  Tensor x = node.input(0);
  return scaleChannels(node, standardize(node, x, range(2, x.rank())).value);
}

static Results groupNorm(const Node &node) {
  Tensor x = node.input(0);
  int64_t groups = node.integer("num_groups");
  requireMultiple(node.graph, x.extent(1), groups,
                  "{0} channels do not make {1} groups", x.extent(1), groups);
  Shape grouped = x.shape();
  grouped[1] = floorDiv(grouped[1], groups);
  grouped.insert(grouped.begin() + 1, groups);
  Tensor y =
      standardize(node, x.reshape(grouped), range(2, x.rank() + 1)).value;
  // Opset 18 has a scale for each group, and later ones for each channel.
  return node.version() < 21 ? scaleChannels(node, y).reshape(x.shape())
                             : scaleChannels(node, y.reshape(x.shape()));
}

static Results trainingBatchNorm(const Node &node, const Tensor &x) {
  Integers axes = range(0, x.rank());
  llvm::erase(axes, 1);
  Standardized batch = standardize(node, x, axes);
  auto update = [&](size_t index, const Tensor &current) {
    double momentum = node.real("momentum");
    Tensor running = perChannel(node, index, x);
    Tensor blend = current * (1 - momentum) +
                   running.convert(current.element()) * momentum;
    return blend.convert(running.element()).reshape({x.extent(1)});
  };
  auto saved = [&](const Tensor &statistic) {
    return statistic.convert(x.element()).reshape({x.extent(1)});
  };
  return {scaleChannels(node, batch.value).reshape(node.input(0).shape()),
          update(3, batch.mean), update(4, batch.variance), saved(batch.mean),
          saved(batch.inverseDeviation)};
}

static Results batchNorm(const Node &node) {
  Tensor input = node.input(0);
  Tensor x = input.rank() == 1 ? input.along(0, 2) : input;
  // Before opset 14, a node says that it trains by asking for the statistics.
  if (node.version() < 14 ? node.wantsOutput(1) && !node.integer("is_test")
                          : node.integer("training_mode"))
    return trainingBatchNorm(node, x);
  x = x.upcast();
  // With spatial=0, each position of a channel has statistics of its own.
  bool isSpatial = !node.has("spatial") || node.integer("spatial");
  Shape shape = x.shape();
  auto channels = [&](size_t i) {
    return (isSpatial ? perChannel(node, i, x)
                      : node.input(i).reshape(Sizes(shape).drop_front()))
        .convert(x.element());
  };
  // Both of these fold, to leave one multiply-add for each element.
  Tensor scale = channels(1) / (channels(4) + node.real("epsilon")).apply(Sqrt);
  Tensor shift = channels(2) - channels(3) * scale;
  return (x * scale + shift).convert(input.element()).reshape(input.shape());
}

static Results lpNorm(const Node &node) {
  Tensor x = node.input(0).upcast();
  int64_t axis = x.axis(node.integer("axis")), p = node.integer("p");
  require(p == 1 || p == 2, "its p must be 1 or 2, not {0}", p);
  Tensor norm = p == 1 ? x.apply(Abs).reduce(ReduceKind::Sum, axis)
                       : (x * x).reduce(ReduceKind::Sum, axis).apply(Sqrt);
  return (x / norm.like(1).where(norm.equals(0), norm))
      .convert(node.input(0).element());
}

static Results localResponseNorm(const Node &node) {
  Tensor x = node.input(0).upcast();
  int64_t size = node.integer("size"), channel = x.axis(1);
  require(size >= 1, "its size must be positive");
  Integers ones(x.rank(), 1), extents = ones, padding(x.rank(), 0);
  extents[channel] = size;
  padding[channel] = (size - 1) / 2;
  Tensor sum =
      (x * x).pool(ReduceKind::Sum, extents, {ones, ones, padding}, x.shape());
  Tensor base = sum * (node.real("alpha") / static_cast<double>(size)) +
                node.real("bias");
  return (x * base.apply(BinaryKind::Pow, -node.real("beta")))
      .convert(node.input(0).element());
}

static Results meanVarianceNorm(const Node &node) {
  Tensor x = node.input(0).upcast();
  bool isExperimental = node.version() < 9;
  Integers axes =
      isExperimental ? range(0, x.rank()) : x.axes(node.integers("axes"));
  if (isExperimental && !node.integer("across_channels"))
    llvm::erase(axes, 1);
  Tensor y = x - x.mean(axes);
  if (!isExperimental || node.integer("normalize_variance"))
    y = y / ((y * y).mean(axes).apply(Sqrt) + 1e-9);
  return y.convert(node.input(0).element());
}

OperatorTable normalizationOperators() {
  return {
      {"BatchNormalization", batchNorm},
      {"GroupNormalization", groupNorm},
      {"Hardmax", hardmax},
      {"InstanceNormalization", instanceNorm},
      {"LRN", localResponseNorm},
      {"LayerNormalization", layerNorm},
      {"LogSoftmax", logSoftmax},
      {"LpNormalization", lpNorm},
      {"MeanVarianceNormalization", meanVarianceNorm},
      {"RMSNormalization", rmsNorm},
      {"Softmax", softmax},
  };
}

} // namespace atlas::importer
