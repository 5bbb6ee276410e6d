//===- Quantization.cpp - To and from quantised tensors -------------------===//
//
// A quantised value, or code, q stands for (q - zero point) * scale. Weights
// become an `atlas.dequantize`, which keeps them quantised until a kernel reads
// them.
//
//===----------------------------------------------------------------------===//

#include "lib/Import/OnnxState.h"
#include "lib/Import/Operators/Operators.h"
#include "lib/Import/TensorReader.h"

namespace atlas::importer {

namespace {
/// Which elements of a tensor share a scale and a zero point: all of them,
/// those at one index of `axis`, or `block` neighbours along it.
struct Granularity {
  std::optional<int64_t> axis;
  int64_t block = 0;

  Granularity(const Node &node, const Tensor &x) {
    if (product(node.input(1).shape()) == 1)
      return;
    axis = x.axis(node.integer("axis"));
    block = std::clamp<int64_t>(node.integer("block_size"), 0, maxElements);
  }

  /// Checks a scale or a zero point, and makes one for the whole tensor a
  /// scalar.
  Tensor check(const Tensor &parameter, const Tensor &x) const {
    if (!axis)
      return parameter.asScalar();
    Shape shape = block ? x.shape() : Shape{x.extent(*axis)};
    if (block)
      shape[*axis] = ceilDiv(shape[*axis], block);
    if (product(parameter.shape()) != 1)
      requireEqual(parameter.shape(), shape,
                   "its scale and zero point must be {0}, not {1}",
                   toString(shape), toString(parameter.shape()));
    return parameter.broadcastTo(shape);
  }

  /// A parameter that is checked, shaped to broadcast against `x`.
  Tensor spread(const Tensor &parameter, const Tensor &x) const {
    if (!axis)
      return parameter;
    return block ? parameter.gather(x.graph().iota(x.extent(*axis)) / block,
                                    *axis)
                 : parameter.along(*axis, x.rank());
  }
};
} // namespace

static bool holdsNibbles(const Tensor &x) {
  return OnnxState::of(x.graph()).nibbles.contains(stripViews(x.value()));
}

static Results quantize(const Node &node) {
  Graph &graph = node.graph;
  Tensor x = node.input(0);
  Granularity grain(node, x);
  Tensor scale = grain.spread(grain.check(node.input(1), x), x);
  int64_t declared = node.integer("output_dtype");
  mlir::Type element =
      declared ? importCodeType(graph.builder, declared, "its result")
               : graph.builder.getIntegerType(8, /*isSigned=*/false);
  Tensor zeroPoint = node.optionalInput(2).value_or(graph.scalar(element, 0));
  mlir::Type precision = graph.builder.getF32Type();
  if (node.integer("precision"))
    precision = node.elementType("precision");
  else if (scale.isFloat() && scale.element() == x.element())
    precision = x.element();
  Tensor steps = (x.cast(precision).upcast() / scale.cast(precision).upcast())
                     .cast(precision)
                     .upcast();
  steps = steps.apply(UnaryKind::Round) +
          grain.spread(grain.check(zeroPoint, x), x).cast(steps.element());
  // The cast saturates, but knows only the type that holds the codes.
  if (isNibble(declared) || holdsNibbles(zeroPoint)) {
    int64_t least = zeroPoint.element().isUnsignedInteger() ? 0 : -8;
    steps = steps.atLeast(least).atMost(least + 15);
  }
  return steps.cast(zeroPoint.element());
}

Results quantizeDynamically(const Tensor &input) {
  Tensor x = input.upcast();
  Integers axes = range(0, x.rank());
  Tensor least = x.reduce(ReduceKind::Min, axes).asScalar().atMost(0);
  Tensor span = x.reduce(ReduceKind::Max, axes).asScalar().atLeast(0) - least;
  Tensor scale = x.like(1).where(span.equals(0), span / 255);
  mlir::Type code = x.graph().builder.getIntegerType(8, /*isSigned=*/false);
  Tensor zeroPoint = (-least / scale).apply(UnaryKind::Round).cast(code);
  Tensor steps = (x / scale).apply(UnaryKind::Round);
  return {(steps + zeroPoint.cast(x.element())).cast(code), scale, zeroPoint};
}

static Results dynamicQuantize(const Node &node) {
  return quantizeDynamically(node.input(0));
}

static Tensor dequantizeRows(const Tensor &bytes, const Tensor &scales,
                             const Tensor &zeros, int64_t bits) {
  Graph &graph = bytes.graph();
  return {graph, graph.builder.dequantize(
                     bytes.stored().value(), scales.stored().value(),
                     zeros.broadcastTo(scales.shape()).value(), bits)};
}

/// Weights as rows that a contraction sums along: the blocks' axis goes last,
/// or the axis of the scales first. A filter's channels go last.
static Tensor quantizedWeights(const Tensor &x, const Granularity &grain,
                               Tensor scale, Tensor zeroPoint) {
  int64_t last = x.rank() - 1, bits = holdsNibbles(x) ? 4 : 8;
  int64_t axis = grain.axis.value_or(x.rank() == 2 ? 1 : 0);
  bool isFilter = !grain.block && x.rank() > 2;
  Tensor codes = x.moveAxis(axis, grain.block ? last : 0);
  if (isFilter)
    codes = codes.moveAxis(1, last);
  Shape shape = codes.shape();
  Expr rows = grain.block ? product(Sizes(shape).drop_back()) : shape.front();
  Expr depth = floorDiv(product(shape), rows);
  Expr blocks = grain.block ? ceilDiv(depth, grain.block) : 1;
  Expr padded = grain.block ? blocks * grain.block : ceilDiv(depth, 2) * 2;
  if (!padded.isMultipleOf(2))
    bits = 8;
  auto asRows = [&](const Tensor &parameter) {
    return (grain.block ? parameter.moveAxis(axis, last)
                        : parameter.broadcastTo(rows))
        .reshape({rows, blocks});
  };

  int64_t bias = x.element().isUnsignedInteger() ? 0 : 1 << (bits - 1);
  codes = (codes + bias)
              .cast(x.graph().builder.getIntegerType(8, /*isSigned=*/false))
              .reshape({rows, depth})
              .pad(0, {0, 0}, {rows, padded});
  if (bits == 4) {
    Expr bytes = floorDiv(padded, 2);
    codes = codes.slice(1, 0, bytes, 2) |
            codes.slice(1, 1, bytes, 2).apply(BinaryKind::Shl, 4);
  }
  Tensor zeros = (asRows(zeroPoint).cast(x.graph().builder.getF32Type()) + bias)
                     .cast(x.graph().builder.getF16Type());
  Tensor y = dequantizeRows(codes, asRows(scale), zeros.stored(), bits)
                 .slice(1, 0, depth)
                 .reshape(shape);
  return (isFilter ? y.moveAxis(last, 1) : y)
      .moveAxis(grain.block ? last : 0, axis);
}

static Results dequantize(const Node &node) {
  // Smaller tensors are dequantised at compile time.
  constexpr int64_t minQuantizedElements = 1024;
  Tensor x = node.input(0);
  Granularity grain(node, x);
  Tensor scale = grain.check(node.input(1), x);
  Tensor zeroPoint = grain.check(node.optionalInput(2).value_or(x.like(0)), x);
  mlir::Type element = node.integer("output_dtype")
                           ? node.elementType("output_dtype")
                           : scale.element();

  bool isBytes = byteWidth(x.element()) == 1;
  auto formula = [&] {
    mlir::Type i32 = node.graph.builder.getI32Type();
    Tensor wide = grain.spread(scale, x).upcast();
    return (x.cast(i32) - grain.spread(zeroPoint, x).cast(i32))
               .cast(wide.element()) *
           wide;
  };
  bool isWeight =
      isBytes && x.rank() >= 2 && x.value().getDefiningOp<ConstantOp>() &&
      provablyAtMost(minQuantizedElements, product(x.shape())) &&
      (!grain.block || provablyAtMost(grain.block, x.extent(*grain.axis)));
  Tensor y =
      (isWeight ? quantizedWeights(x, grain, scale, zeroPoint) : formula())
          .convert(element);
  if (isBytes && !grain.block)
    OnnxState::of(node.graph).dequantized[y.value()] = {
        x.value(), scale.value(), zeroPoint.value(), grain.axis};
  return y;
}

/// The codes that are packed in the bytes of each row.
static Tensor unpack(const Tensor &bytes, int64_t bits) {
  Tensor shifts = (bytes.graph().iota(8 / bits) * bits).cast(bytes.element());
  return (bytes.unsqueeze(2).apply(BinaryKind::Shr, shifts) & ((1 << bits) - 1))
      .reshape({bytes.extent(0), bytes.extent(1) * (8 / bits)});
}

static Results matMulNBits(const Node &node) {
  int64_t bits = node.integer("bits"), block = node.integer("block_size");
  int64_t rows = node.integer("N"), depth = node.integer("K");
  require(bits == 4 || bits == 8, "its codes must have 4 or 8 bits, not {0}",
          bits);
  require(!node.optionalInput(4), "g_idx is not supported");
  checkShape({rows, depth, block});
  require(rows >= 1 && depth >= 1 && block >= 2 && block % 2 == 0,
          "its N, K and block_size cannot be {0}, {1} and {2}", rows, depth,
          block);
  int64_t blocks = llvm::divideCeilSigned(depth, block);

  Tensor scales = node.input(2).reshape({rows, blocks});
  Tensor zeros = node.optionalInput(3).value_or(scales.like(1 << (bits - 1)));
  if (!zeros.isFloat())
    zeros =
        unpack(zeros.reshape({rows, llvm::divideCeilSigned(blocks * bits, 8)}),
               bits)
            .slice(1, 0, blocks)
            .cast(node.graph.builder.getF16Type())
            .stored();
  else if (node.optionalInput(3))
    zeros = zeros.reshape({rows, blocks});
  Tensor weights =
      dequantizeRows(node.input(1).reshape({rows, blocks * block * bits / 8}),
                     scales, zeros, bits);
  Tensor y =
      matmul(node.input(0), weights.slice(1, 0, depth).transpose({1, 0}));
  return node.optionalInput(5) ? y + node.input(5).broadcastTo({rows}) : y;
}

OperatorTable quantizationOperators() {
  return {
      {"DequantizeLinear", dequantize},
      {"DynamicQuantizeLinear", dynamicQuantize},
      {"QuantizeLinear", quantize},
      {"com.microsoft.MatMulNBits", matMulNBits},
  };
}

} // namespace atlas::importer
