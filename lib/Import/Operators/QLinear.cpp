//===- QLinear.cpp - ONNX Runtime's operators on 8-bit tensors ------------===//
//
// Its quantiser writes these in the QOperator format. Each quantised input is
// followed by its scale and its zero point, and the result has its own. An
// operator dequantises, computes in f32 and quantises again, all of which
// fuses.
//
// Scales are often equal, or powers of two apart, so that many results lie
// halfway between two codes. Each formula therefore keeps the order of ONNX
// Runtime's own, and adds the zero point before or after rounding as that does.
//
//===----------------------------------------------------------------------===//

#include "lib/Import/Operators/Operators.h"

namespace atlas::importer {
namespace {
/// The scale and the zero point of one tensor, as f32 scalars.
struct Encoding {
  /// From inputs `index` and `index + 1`.
  Encoding(const Node &node, size_t index)
      : scale(node.input(index).asScalar()), zero(node.optionalInput(index + 1)
                                                      .value_or(scale.like(0))
                                                      .asScalar()
                                                      .cast(scale.element())) {}

  Tensor centred(const Tensor &codes) const {
    return codes.cast(scale.element()) - zero;
  }
  Tensor decode(const Tensor &codes) const { return centred(codes) * scale; }
  Tensor encode(const Tensor &x, mlir::Type element) const {
    return encodeSteps(x / scale, element);
  }
  /// For values that are in units of the scale already. The cast saturates.
  Tensor encodeSteps(const Tensor &steps, mlir::Type element) const {
    return (steps.apply(UnaryKind::Round) + zero).cast(element);
  }

  Tensor scale, zero;
};
} // namespace

/// Input `index`, dequantised by the two that follow it.
static Tensor decoded(const Node &node, size_t index) {
  return Encoding(node, index + 1).decode(node.input(index));
}

/// For values that have had their zero point added.
static Tensor nearestCodes(const Tensor &x, mlir::Type element) {
  return x.apply(UnaryKind::Round).cast(element);
}

static Results add(const Node &node) {
  Encoding a(node, 1), b(node, 4), y(node, 6);
  Tensor aRatio = a.scale / y.scale, bRatio = b.scale / y.scale;
  Tensor offset = y.zero - (aRatio * a.zero + bRatio * b.zero);
  mlir::Type f32 = offset.element();
  return nearestCodes(node.input(0).cast(f32) * aRatio +
                          (node.input(3).cast(f32) * bRatio + offset),
                      node.input(0).element());
}

static Results multiply(const Node &node) {
  Encoding a(node, 1), b(node, 4), y(node, 6);
  Tensor product = a.centred(node.input(0)) * b.centred(node.input(3));
  return nearestCodes(product * (a.scale * b.scale / y.scale) + y.zero,
                      node.input(0).element());
}

/// The standard operator `name`, of one input.
static Converter activation(llvm::StringRef name) {
  return [=](const Node &node) -> Results {
    Tensor y = convertAs(name, node.withInputs({decoded(node, 0)}));
    return Encoding(node, 3).encode(y, node.input(0).element());
  };
}

static Results softmax(const Node &node) {
  Tensor x = decoded(node, 0);
  int64_t axis = x.axis(node.integer("axis"));
  Integers axes = range(axis, node.integer("opset") < 13 ? x.rank() : axis + 1);
  // ONNX Runtime takes 1 to be a whole number of steps.
  Encoding y(node, 3);
  return y.encodeSteps(softmaxOver(x, axes) *
                           (1.0 / y.scale).apply(UnaryKind::Floor),
                       node.input(0).element());
}

static Results where(const Node &node) {
  return Encoding(node, 7).encode(
      decoded(node, 1).where(node.input(0), decoded(node, 4)),
      node.input(1).element());
}

static Results concatenate(const Node &node) {
  Tensors inputs = node.inputs(), parts;
  require(inputs.size() % 3 == 2,
          "each of its tensors needs a scale and a zero point");
  Encoding y(node, 0);
  mlir::Type element = inputs[1].element();
  for (size_t index = 2; index < inputs.size(); index += 3) {
    require(inputs[index].element() == element && inputs[index + 1].isFloat() &&
                inputs[index + 2].element() == element,
            "its inputs {0} to {1} must be of {2}, float and {2}", index,
            index + 2, typeName(element));
    parts.push_back(y.encode(decoded(node, index), element));
  }
  return concat(parts, parts.front().axis(node.integer("axis")));
}

/// `x` is channels-first, as is the result.
static Tensor averageAll(const Node &node, const Tensor &x) {
  Encoding input(node, 1), y(node, 3);
  Integers axes = range(2, x.rank());
  Shape shape = x.shape();
  Expr count = product(Sizes(shape).drop_front(2));
  mlir::Type i32 = node.graph.builder.getI32Type();
  Tensor sums =
      (x.cast(i32) - input.zero.cast(i32)).reduce(ReduceKind::Sum, axes);
  return y.encodeSteps(sums.cast(y.scale.element()) *
                           (input.scale / (y.scale * count)),
                       x.element());
}

/// Padding that counts includes what `ceil_mode` adds, unlike AveragePool's.
static Tensor averageWindows(const Node &node, const Tensor &x) {
  Node pool = node.withInputs({Encoding(node, 1).decode(x)});
  Shape window(Axes(node.integers("kernel_shape"))), shape = x.shape();
  Tensor means = convertAs("AveragePool", pool);
  if (Sizes(window) == Sizes(shape).drop_front(2) &&
      llvm::all_of(node.integers("pads"), std::logical_not()) &&
      !node.text("auto_pad").starts_with("SAME"))
    return averageAll(node, x);
  if (node.integer("count_include_pad"))
    means = sumWindows(pool) / product(window);
  Encoding y(node, 3);
  return nearestCodes(means / y.scale + y.zero, x.element());
}

static Converter pooling(Tensor (*average)(const Node &, const Tensor &)) {
  return [=](const Node &node) -> Results {
    Tensor x = node.input(0);
    require(x.rank() >= 3, "its input must have rank 3 or more, not {0}",
            x.rank());
    int64_t channels = node.integer("channels_last") ? -1 : 1;
    return average(node, x.moveAxis(channels, 1)).moveAxis(1, channels);
  };
}

/// Without a scale for its result, it gives floats.
static Results gemm(const Node &node) {
  Tensor a = gemmOperand(node, 0, "transA"), b = gemmOperand(node, 3, "transB");
  Tensor sums = multiplyCodes(a, node.input(2).asScalar(), b,
                              node.input(5).broadcastTo({b.extent(1)}));
  if (std::optional<Tensor> bias = node.optionalInput(6))
    sums = sums + bias->broadcastTo(sums.shape());
  Tensor scale = node.input(1).asScalar() * node.real("alpha") *
                 node.input(4).broadcastTo({b.extent(1)});
  sums = sums.cast(scale.element());
  require(!node.optionalInput(7) == !node.optionalInput(8),
          "it needs both y_scale and y_zero_point, or neither");
  if (!node.optionalInput(7))
    return sums * scale;
  Encoding y(node, 7);
  return y.encodeSteps(sums * (scale / y.scale), node.input(8).element());
}

OperatorTable qLinearOperators() {
  return {
      {"com.microsoft.QGemm", gemm},
      {"com.microsoft.QLinearAdd", add},
      {"com.microsoft.QLinearAveragePool", pooling(averageWindows)},
      {"com.microsoft.QLinearConcat", concatenate},
      {"com.microsoft.QLinearGlobalAveragePool", pooling(averageAll)},
      {"com.microsoft.QLinearLeakyRelu", activation("LeakyRelu")},
      {"com.microsoft.QLinearMul", multiply},
      {"com.microsoft.QLinearSigmoid", activation("Sigmoid")},
      {"com.microsoft.QLinearSoftmax", softmax},
      {"com.microsoft.QLinearWhere", where},
  };
}

} // namespace atlas::importer
