//===- Experts.cpp - Mixtures of experts ----------------------------------===//
//
// Each expert is an MLP, and each token sums the results of the k experts that
// its router scores highest. Here every expert computes every token, as two
// dense matmuls, and the results that were not chosen are dropped.
//
//===----------------------------------------------------------------------===//

#include "lib/Import/Operators/Operators.h"

namespace atlas::importer {
namespace {
/// One layer of every expert.
struct Layer {
  /// From [experts, tokens, inputs], or anything that broadcasts to that, to
  /// [experts, tokens, outputs].
  Tensor apply(const Tensor &x) const {
    Tensor y = matmul(x, weights.transpose({0, 2, 1}));
    return bias ? y + bias->reshape({y.extent(0), 1, y.extent(2)}) : y;
  }

  /// [experts, outputs, inputs]
  Tensor weights;
  std::optional<Tensor> bias;
};
} // namespace

/// SwiGLU's gates and values alternate along the last axis.
static Tensor swiGlu(const Node &node, const Tensor &x) {
  require(node.integer("swiglu_fusion") == 1,
          "SwiGLU is supported only with swiglu_fusion=1");
  requireMultiple(node.graph, x.extent(2), 2, "SwiGLU cannot pair {0} features",
                  x.extent(2));
  Expr pairs = floorDiv(x.extent(2), 2);
  Tensor gate = x.slice(2, 0, pairs, 2), value = x.slice(2, 1, pairs, 2);
  if (double limit = node.real("swiglu_limit"); node.has("swiglu_limit")) {
    gate = gate.atMost(limit);
    value = value.atLeast(-limit).atMost(limit);
  }
  return gate *
         (gate * node.real("activation_alpha")).apply(UnaryKind::Sigmoid) *
         (value + node.real("activation_beta"));
}

static Tensor activate(const Node &node, const Tensor &x) {
  llvm::StringRef kind = node.choice(
      "activation_type", {"relu", "gelu", "silu", "swiglu", "identity"});
  return kind == "relu"     ? x.atLeast(0)
         : kind == "gelu"   ? tanhGelu(x)
         : kind == "silu"   ? x * x.apply(UnaryKind::Sigmoid)
         : kind == "swiglu" ? swiGlu(node, x)
                            : x;
}

/// Whether each of [tokens, experts] is among its token's `k` highest. Of equal
/// ones, the later is higher.
static Tensor isAmongTop(const Tensor &scores, int64_t k) {
  Tensor own = scores.unsqueeze(2), other = scores.unsqueeze(1);
  Tensor position = scores.graph().iota(scores.extent(1));
  Tensor isHigher =
      (other > own) | (other.equals(own) & (position > position.along(0, 2)));
  return isHigher.cast(scores.graph().builder.getI32Type())
             .reduce(ReduceKind::Sum, {2})
             .squeeze({2}) < k;
}

/// If it `normalizes`, the shares of a token's chosen experts add up to 1.
static Tensor mix(const Node &node, const Layer &first, const Layer &second,
                  bool normalizes) {
  require(!node.integer("use_sparse_mixer"),
          "use_sparse_mixer is not supported");
  Tensor input = node.input(0), scores = node.input(1).rounded().upcast();
  Shape shape = input.shape();
  Expr width = input.extent(-1), tokens = product(Sizes(shape).drop_back());
  require(first.weights.rank() == 3 && second.weights.rank() == 3,
          "its weights must have rank 3");
  Expr experts = first.weights.extent(0);
  scores =
      conform(scores, {tokens, experts},
              "its router's scores {0} do not fit {1} tokens and {2} experts",
              toString(scores.shape()), tokens, experts);
  int64_t k = node.integer("k");
  require(k >= 1 && provablyAtMost(k, experts),
          "it cannot choose {0} of {1} experts", k, experts);

  Tensor isChosen = isAmongTop(scores, k);
  Tensor shares =
      softmaxOver(normalizes ? scores.where(isChosen, -INFINITY) : scores, {1});
  Tensor hidden = first.apply(input.reshape({tokens, width}));
  Tensor results =
      second.apply(activate(node, hidden.upcast()).convert(input.element()));
  auto byExpert = [](const Tensor &x) {
    return x.transpose({1, 0}).unsqueeze(2);
  };
  return (results.upcast() * byExpert(shares))
      .where(byExpert(isChosen), 0)
      .reduce(ReduceKind::Sum, {0})
      .reshape(shape)
      .convert(input.element());
}

static Results mixture(const Node &node) {
  require(!node.optionalInput(6) && !node.optionalInput(7),
          "fc3 is not supported");
  return mix(node, {node.input(2), node.optionalInput(3)},
             {node.input(4), node.optionalInput(5)},
             node.integer("normalize_routing_weights"));
}

/// From inputs `index` to `index + 2`: the packed weights, their scales, and a
/// bias. A row has one scale, or one for each block.
static Layer quantizedLayer(const Node &node, size_t index, size_t zeroPoints) {
  int64_t bits = node.integer("expert_weight_bits");
  require(bits == 4 || bits == 8, "its weights must have 4 or 8 bits, not {0}",
          bits);
  Tensor bytes = node.input(index), scales = node.input(index + 1);
  require(bytes.rank() == 3, "its weights must have rank 3");
  Shape shape{bytes.extent(0), bytes.extent(1), bytes.extent(2) * (8 / bits)};
  Expr rows = shape[0] * shape[1];
  Expr blocks = scales.rank() == 3 ? scales.extent(2) : 1;
  int64_t block = node.integer("block_size");
  checkShape({blocks, block});
  require(blocks == 1 || blocks * block == shape[2],
          "its scales {0} do not fit rows of {1} in blocks of {2}",
          toString(scales.shape()), shape[2], block);
  Tensor weights = dequantizePacked(bytes.reshape({rows, bytes.extent(2)}),
                                    scales.reshape({rows, blocks}),
                                    node.optionalInput(zeroPoints), bits);
  return {weights.convert(node.input(0).element()).reshape(shape),
          node.optionalInput(index + 2)};
}

/// ONNX Runtime's CPU kernel normalises whatever the attribute says.
static Results quantizedMixture(const Node &node) {
  for (size_t index : {8, 9, 10, 13})
    require(!node.optionalInput(index), "fc3 is not supported");
  require(!node.optionalInput(14), "router_weights is not supported");
  return mix(node, quantizedLayer(node, 2, 11), quantizedLayer(node, 5, 12),
             /*normalizes=*/true);
}

OperatorTable expertOperators() {
  return {{"com.microsoft.MoE", mixture},
          {"com.microsoft.QMoE", quantizedMixture}};
}

} // namespace atlas::importer
