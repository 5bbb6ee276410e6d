//===- Quantization.cpp - Operators on 8-, 16- and 32-bit quantised tensors
//===//
//
// A quantised value q stands for (q - zero point) * scale. Products are taken
// exactly, in i32.
//
//===----------------------------------------------------------------------===//

#include "Operators.h"

namespace atlas::importer {

/// A scale or zero point, shaped to broadcast against `x`: one for the whole
/// tensor, for each index of `axis`, or for each block along it.
static Tensor spread(const Node &node, const Tensor &parameter,
                     const Tensor &x) {
  if (product(parameter.shape()) == 1)
    return parameter.asScalar();
  int64_t axis = x.axis(node.integer("axis")),
          block = node.integer("block_size");
  if (block <= 0)
    return parameter.along(axis, x.rank()).broadcastTo(x.shape());
  Shape blocks = x.shape();
  blocks[axis] = ceilDiv(blocks[axis], std::min(block, maxElements));
  require(parameter.shape() == blocks,
          "its scale or zero point must be {0}, not {1}", toString(blocks),
          toString(parameter.shape()));
  return parameter.gather(node.graph.iota(x.extent(axis)) / block, axis);
}

/// `x` in i32, less its zero point.
static Tensor centred(const Tensor &x, const std::optional<Tensor> &zeroPoint) {
  Tensor wide = x.cast(x.graph().builder.getI32Type());
  return zeroPoint
             ? wide - zeroPoint->cast(wide.element()).broadcastTo(x.shape())
             : wide;
}

/// Rounds a number of steps to the zero point's type. The cast saturates.
static Tensor requantize(const Tensor &steps, const Tensor &zeroPoint) {
  return (steps.apply(UnaryKind::Round) + zeroPoint.cast(steps.element()))
      .cast(zeroPoint.element());
}

static Results quantize(const Node &node) {
  Tensor x = node.input(0), scale = spread(node, node.input(1), x);
  mlir::Type element =
      node.integer("output_dtype")
          ? node.elementType("output_dtype")
          : node.graph.builder.getIntegerType(8, /*isSigned=*/false);
  Tensor zeroPoint =
      node.optionalInput(2).value_or(node.graph.scalar(element, 0));
  mlir::Type precision = node.integer("precision")
                             ? node.elementType("precision")
                         : scale.isFloat() ? scale.element()
                                           : node.graph.builder.getF32Type();
  Tensor steps = (x.cast(precision).widened() / scale.cast(precision).widened())
                     .cast(precision);
  return requantize(steps.widened(), spread(node, zeroPoint, x));
}

static Results dequantize(const Node &node) {
  Tensor x = node.input(0), scale = spread(node, node.input(1), x);
  std::optional<Tensor> zeroPoint = node.optionalInput(2);
  if (zeroPoint)
    zeroPoint = spread(node, *zeroPoint, x);
  Tensor wide = scale.widened();
  return (centred(x, zeroPoint).cast(wide.element()) * wide)
      .convert(node.integer("output_dtype") ? node.elementType("output_dtype")
                                            : scale.element());
}

/// A vector has an element for each index of `axis`; others broadcast already.
static std::optional<Tensor> aligned(const std::optional<Tensor> &parameter,
                                     int64_t axis, int64_t rank) {
  if (!parameter || parameter->rank() != 1)
    return parameter;
  return parameter->extent(0) == 1 ? parameter->asScalar()
                                   : parameter->along(axis, rank);
}

static Tensor integerProduct(const Node &node, size_t b, size_t aZero,
                             size_t bZero) {
  Tensor lhs = centred(node.input(0), aligned(node.optionalInput(aZero), 0, 2));
  return matmul(lhs, centred(node.input(b), node.optionalInput(bZero)));
}

static Tensor integerConv(const Node &node, size_t w, size_t xZero,
                          size_t wZero, const std::optional<Tensor> &bias) {
  Tensor x = centred(node.input(0), node.optionalInput(xZero)),
         filter = node.input(w);
  int64_t rank = std::max<int64_t>(filter.rank(), 1);
  return convolve(node, x,
                  centred(filter, aligned(node.optionalInput(wZero), 0, rank)),
                  bias);
}

static Results matMulInteger(const Node &node) {
  return integerProduct(node, 1, 2, 3);
}

static Results convInteger(const Node &node) {
  return integerConv(node, 1, 2, 3, std::nullopt);
}

/// The QLinear operators have the output's scale and zero point as inputs 6
/// and 7.
static Tensor rescale(const Node &node, const Tensor &sums,
                      const Tensor &aScale, const Tensor &bScale) {
  Tensor scale = aScale.widened() * bScale.widened();
  scale = scale / node.input(6).widened().asScalar();
  return requantize(sums.cast(scale.element()) *
                        scale.broadcastTo(sums.shape()),
                    node.input(7).asScalar());
}

static Results qLinearMatMul(const Node &node) {
  Tensor sums = integerProduct(node, 3, 2, 5);
  return rescale(node, sums, *aligned(node.input(1), 0, 2), node.input(4));
}

static Results qLinearConv(const Node &node) {
  Tensor sums = integerConv(node, 3, 2, 5, node.optionalInput(8));
  return rescale(node, sums, node.input(1),
                 *aligned(node.input(4), 1, sums.rank()));
}

OperatorTable quantizationOperators() {
  return {
      {"ConvInteger", convInteger},     {"DequantizeLinear", dequantize},
      {"MatMulInteger", matMulInteger}, {"QLinearConv", qLinearConv},
      {"QLinearMatMul", qLinearMatMul}, {"QuantizeLinear", quantize},
  };
}

} // namespace atlas::importer
