//===- Fused.cpp - The products that ONNX Runtime's optimiser fuses -------===//
//
// Each is taken apart again, and so compiles as the model that it came from
// would.
//
//===----------------------------------------------------------------------===//

#include "lib/Import/Operators/Operators.h"

namespace atlas::importer {

/// The result of the standard operator `name`, for the same inputs and
/// attributes.
static Tensor unfused(llvm::StringRef name, const Node &node) {
  return (*findConverter(name))(node).front();
}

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
  return activated(node, plusInput(unfused("Conv", node), node, 3),
                   parameters[0], parameters[1]);
}

static Results fusedGemm(const Node &node) {
  bool isSelu = node.text("activation") == "Selu";
  return activated(node, unfused("Gemm", node), node.real("activation_alpha"),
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

static Tensor scaledSums(const Tensor &sums, const Tensor &aScale,
                         const Tensor &bScale) {
  Tensor scale = aScale.upcast() * bScale.upcast();
  return (sums.cast(scale.element()) * scale).convert(bScale.element());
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

OperatorTable fusedOperators() {
  return {
      {"com.microsoft.DynamicQuantizeMatMul", dynamicQuantizeMatMul},
      {"com.microsoft.FusedConv", fusedConv},
      {"com.microsoft.FusedGemm", fusedGemm},
      {"com.microsoft.FusedMatMul", fusedMatMul},
      {"com.microsoft.MatMulIntegerToFloat", matMulIntegerToFloat},
  };
}

} // namespace atlas::importer
