//===- Fused.cpp - The operators that ONNX Runtime's optimisers fuse ------===//
//
// Each is taken apart again, and so compiles as the model that it came from
// would.
//
//===----------------------------------------------------------------------===//

#include "lib/Import/Operators/Operators.h"

namespace atlas::importer {

static Tensor activated(const Node &node, const Tensor &x, double alpha,
                        double beta) {
  Activation activation{node.text("activation"), alpha, beta};
  return activation.name.empty()
             ? x
             : activation.apply(x.upcast()).convert(x.element());
}

static Tensor plusInput(const Tensor &x, const Node &node, size_t index) {
  std::optional<Tensor> other = node.optionalInput(index);
  return other ? x + other->broadcastTo(x.shape()) : x;
}

static Results fusedConv(const Node &node) {
  Reals parameters = node.reals("activation_params");
  parameters.resize(2);
  return activated(node, plusInput(convertAs("Conv", node), node, 3),
                   parameters[0], parameters[1]);
}

static Results fusedGemm(const Node &node) {
  bool isSelu = node.text("activation") == "Selu";
  return activated(node, convertAs("Gemm", node), node.real("activation_alpha"),
                   node.real(isSelu ? "activation_gamma" : "activation_beta"));
}

static Results fusedMatMul(const Node &node) {
  auto operand = [&](size_t index, llvm::StringRef rowsFirst,
                     llvm::StringRef transposed) {
    Tensor x = node.input(index);
    if (node.integer(rowsFirst))
      x = x.moveAxis(0, -2);
    return node.integer(transposed) && x.rank() > 1 ? x.moveAxis(-1, -2) : x;
  };
  Tensor a = operand(0, "transBatchA", "transA");
  Tensor y = matmul(a, operand(1, "transBatchB", "transB"));
  double alpha = node.real("alpha");
  return alpha == 1 ? y : (y.upcast() * alpha).convert(y.element());
}

static Results gemmFastGelu(const Node &node) {
  return tanhGelu(plusInput(matmul(node.input(0), node.input(1)), node, 2));
}

Tensor scaledSums(const Tensor &sums, const Tensor &lhsScale,
                  const Tensor &rhsScale) {
  Tensor scale = lhsScale.upcast() * rhsScale.upcast();
  return (sums.cast(scale.element()) * scale).convert(rhsScale.element());
}

static Results dynamicQuantizeMatMul(const Node &node) {
  Results a = quantizeDynamically(node.input(0));
  Tensor sums = multiplyCodes(a[0], a[2], node.input(1), node.optionalInput(3));
  return plusInput(scaledSums(sums, a[1], node.input(2)), node, 4);
}

static Results matMulIntegerToFloat(const Node &node) {
  Tensor sums = multiplyCodes(node.input(0), node.optionalInput(4),
                              node.input(1), node.optionalInput(5));
  return plusInput(scaledSums(sums, node.input(2), node.input(3)), node, 6);
}

static Results biasAdd(const Node &node) {
  return plusInput(plusInput(node.input(0), node, 1), node, 2);
}

/// GEGLU: the second half of the features gates the first.
static Results biasSplitGelu(const Node &node) {
  Tensor x = plusInput(node.input(0), node, 1);
  requireMultiple(node.graph, x.extent(-1), 2, "it cannot halve {0} features",
                  x.extent(-1));
  Expr half = floorDiv(x.extent(-1), 2);
  return x.slice(-1, 0, half) * x.slice(-1, half, half).apply(UnaryKind::Gelu);
}

/// The standard operator `name`, with the channels last in its result and in
/// the inputs at `positions`.
static Tensor withChannelsLast(llvm::StringRef name, const Node &node,
                               llvm::ArrayRef<size_t> positions) {
  constexpr size_t maxInputs = 9; // QLinearConv's
  Inputs inputs;
  for (size_t index : llvm::seq(maxInputs))
    inputs.push_back(llvm::is_contained(positions, index)
                         ? node.input(index).moveAxis(-1, 1)
                         : node.optionalInput(index));
  return convertAs(name, node.withInputs(inputs)).moveAxis(1, -1);
}

static Results nhwcConv(const Node &node) {
  return withChannelsLast("Conv", node, {0, 1});
}

static Results nhwcMaxPool(const Node &node) {
  return withChannelsLast("MaxPool", node, {0});
}

static Results qLinearConv(const Node &node) {
  return node.integer("channels_last")
             ? withChannelsLast("QLinearConv", node, {0})
             : convertAs("QLinearConv", node);
}

/// GroupNorm, and then SiLU if the node asks for it.
static Tensor normalizeGroups(const Node &node, const Tensor &input) {
  require(input.rank() == 4, "its input must have rank 4, not {0}",
          input.rank());
  int64_t axis = node.integer("channels_last") ? 3 : 1;
  Tensor x = input.moveAxis(axis, 1).upcast();
  int64_t groups = node.integer("groups");
  Expr channels = x.extent(1);
  requireMultiple(node.graph, channels, groups,
                  "{0} channels do not make {1} groups", channels, groups);
  Tensor grouped = x.reshape({x.extent(0), groups, floorDiv(channels, groups),
                              x.extent(2), x.extent(3)});
  Tensor centred = grouped - grouped.mean({2, 3, 4});
  Tensor variance = (centred * centred).mean({2, 3, 4});
  auto perChannel = [&](size_t index) {
    return node.input(index).convert(x.element()).reshape({channels, 1, 1});
  };
  Tensor y =
      (centred * (variance + node.real("epsilon")).apply(UnaryKind::Rsqrt))
              .reshape(x.shape()) *
          perChannel(1) +
      perChannel(2);
  int64_t activation = node.integer("activation");
  require(activation == 0 || activation == 1,
          "its activation must be 0 or 1, not {0}", activation);
  if (activation == 1)
    y = y * y.apply(UnaryKind::Sigmoid);
  return y.convert(input.element()).moveAxis(1, axis);
}

static Results groupNorm(const Node &node) {
  return normalizeGroups(node, node.input(0));
}

/// The skip may be [batch, channels].
static Results skipGroupNorm(const Node &node) {
  require(node.integer("channels_last"), "channels_last=0 is not supported");
  Tensor x = node.input(0), skip = node.input(3);
  if (skip.rank() == 2)
    skip = skip.unsqueeze(1).unsqueeze(1);
  Tensor sum = plusInput(x + skip.broadcastTo(x.shape()), node, 4);
  return {normalizeGroups(node, sum), sum};
}

OperatorTable fusedOperators() {
  return {
      {"com.microsoft.BiasAdd", biasAdd},
      {"com.microsoft.BiasSplitGelu", biasSplitGelu},
      {"com.microsoft.DynamicQuantizeMatMul", dynamicQuantizeMatMul},
      {"com.microsoft.FusedConv", fusedConv},
      {"com.microsoft.FusedGemm", fusedGemm},
      {"com.microsoft.FusedMatMul", fusedMatMul},
      {"com.microsoft.GemmFastGelu", gemmFastGelu},
      {"com.microsoft.GroupNorm", groupNorm},
      {"com.microsoft.MatMulIntegerToFloat", matMulIntegerToFloat},
      {"com.microsoft.NhwcConv", nhwcConv},
      {"com.microsoft.NhwcMaxPool", nhwcMaxPool},
      {"com.microsoft.QLinearConv", qLinearConv},
      {"com.microsoft.SkipGroupNorm", skipGroupNorm},
  };
}

} // namespace atlas::importer
