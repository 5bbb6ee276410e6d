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
    // Opset 10 has no axis, but ONNX Runtime takes the later default.
    axis = x.axis(node.has("axis") ? node.integer("axis") : 1);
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
    if (product(parameter.shape()) == 1)
      return parameter.broadcastTo(shape);
    return conform(parameter, shape,
                   "its scale and zero point must be {0}, not {1}",
                   toString(shape), toString(parameter.shape()));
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

/// Two neighbours of each row in a byte, the first in its low half.
static Tensor packNibbles(const Tensor &codes) {
  Expr bytes = floorDiv(codes.extent(1), 2);
  return codes.slice(1, 0, bytes, 2) |
         codes.slice(1, 1, bytes, 2).apply(BinaryKind::Shl, 4);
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
  if (bits == 4)
    codes = packNibbles(codes);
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
      isBytes && x.rank() >= 2 &&
      mlir::isa_and_present<ConstantOp, ParameterOp>(
          x.value().getDefiningOp()) &&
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

//===----------------------------------------------------------------------===//
// Codes that are packed in bytes
//===----------------------------------------------------------------------===//

/// The codes that are packed along the last axis, the low bits first.
static Tensor unpack(const Tensor &bytes, int64_t bits) {
  Tensor shifts = (bytes.graph().iota(8 / bits) * bits).cast(bytes.element());
  Shape shape = bytes.shape();
  shape[bytes.axis(-1)] *= 8 / bits;
  return (bytes.unsqueeze(-1).apply(BinaryKind::Shr, shifts) &
          ((1 << bits) - 1))
      .reshape(shape);
}

static int64_t packedBits(const Node &node) {
  int64_t bits = node.integer("bits");
  require(bits == 2 || bits == 4 || bits == 8,
          "its codes must have 2, 4 or 8 bits, not {0}", bits);
  return bits;
}

/// The zero points that dequantizePacked is given, as floats.
static Tensor unpackZeroPoints(const std::optional<Tensor> &given,
                               const Tensor &scales, int64_t bits) {
  if (!given)
    return scales.like(1 << (bits - 1));
  if (given->isFloat())
    return given->reshape(scales.shape());
  Expr blocks = scales.extent(1);
  return unpack(given->reshape({scales.extent(0), ceilDiv(blocks * bits, 8)}),
                bits)
      .slice(1, 0, blocks)
      .cast(scales.graph().builder.getF16Type())
      .stored();
}

Tensor dequantizePacked(const Tensor &bytes, const Tensor &scales,
                        const std::optional<Tensor> &zeroPoints, int64_t bits) {
  Tensor zeros = unpackZeroPoints(zeroPoints, scales, bits);
  // No kernel reads codes of 2 bits, so they are stored in 4.
  return bits == 2
             ? dequantizeRows(packNibbles(unpack(bytes, 2)), scales, zeros, 4)
             : dequantizeRows(bytes, scales, zeros, bits);
}

static Results matMulNBits(const Node &node) {
  int64_t bits = packedBits(node), block = node.integer("block_size");
  int64_t rows = node.integer("N"), depth = node.integer("K");
  checkShape({rows, depth, block});
  require(rows >= 1 && depth >= 1 && block >= 2 && block % 2 == 0 &&
              block * bits % 8 == 0,
          "its N, K and block_size cannot be {0}, {1} and {2}", rows, depth,
          block);
  int64_t blocks = llvm::divideCeilSigned(depth, block);

  Tensor scales = node.input(2).reshape({rows, blocks});
  Tensor bytes = node.input(1).reshape({rows, blocks * block * bits / 8});
  // GPTQ's g_idx names the block of each k.
  auto byGroups = [&](const Tensor &given) {
    Tensor groups = given.slice(0, 0, depth)
                        .assertBetween(0, blocks - 1, "an element of g_idx");
    Tensor scale = scales.upcast();
    Tensor zeros = unpackZeroPoints(node.optionalInput(3), scales, bits)
                       .cast(scale.element())
                       .broadcastTo(scales.shape());
    Tensor codes = unpack(bytes, bits).slice(1, 0, depth).cast(scale.element());
    return ((codes - zeros.gather(groups, 1)) * scale.gather(groups, 1))
        .convert(scales.element());
  };
  Tensor weights =
      node.optionalInput(4)
          ? byGroups(node.input(4))
          : dequantizePacked(bytes, scales, node.optionalInput(3), bits)
                .slice(1, 0, depth);
  Tensor y = matmul(node.input(0), weights.transpose({1, 0}));
  return node.optionalInput(5) ? y + node.input(5).broadcastTo({rows}) : y;
}

/// What bitsandbytes' 4-bit codes stand for, as fractions of the greatest
/// magnitude in their block.
static Reals bnb4Levels(int64_t type) {
  require(type == 0 || type == 1,
          "its quant_type must be 0 (FP4) or 1 (NF4), not {0}", type);
  if (type == 1) // Quantiles of the normal distribution.
    return {-1,          -0.6961928,  -0.52507305,  -0.39491749,
            -0.28444138, -0.18477343, -0.091050036, 0,
            0.0795803,   0.1609302,   0.2461123,    0.33791524,
            0.44070983,  0.562617,    0.72295684,   1};
  Reals levels;
  for (double sign : {1, -1})
    for (double magnitude : {0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0})
      levels.push_back(sign * magnitude / 12);
  return levels;
}

/// The blocks run through all of the [N, K] weights, across the rows' ends. The
/// high half of a byte comes first.
static Results matMulBnb4(const Node &node) {
  Graph &graph = node.graph;
  int64_t rows = node.integer("N"), depth = node.integer("K"),
          block = node.integer("block_size");
  require(node.integer("transB"), "transB=0 is not supported");
  checkShape({rows, depth});
  require(rows >= 1 && depth >= 1 && block >= 2 && block % 2 == 0 &&
              block <= maxElements,
          "its N, K and block_size cannot be {0}, {1} and {2}", rows, depth,
          block);
  Expr count = rows * depth, bytes = ceilDiv(count, 2);
  Tensor codes = unpack(node.input(1).reshape({bytes, 1}), 4)
                     .reverse(1)
                     .reshape(bytes * 2)
                     .slice(0, 0, count);
  Tensor peaks = node.input(2).reshape(ceilDiv(count, block)).upcast();
  Tensor levels =
      graph.vector(peaks.element(), bnb4Levels(node.integer("quant_type")));
  Tensor weights = levels.gather(codes.cast(graph.builder.getI32Type()), 0) *
                   peaks.gather(graph.iota(count) / block, 0);
  return matmul(node.input(0), weights.convert(node.input(0).element())
                                   .reshape({rows, depth})
                                   .transpose({1, 0}));
}

/// Gathers first, so the table stays quantised. One of uint8 holds packed codes
/// along its last axis, as do its zero points.
static Results gatherBlockQuantized(const Node &node) {
  Tensor table = node.input(0), scales = node.input(2);
  int64_t bits = packedBits(node), block = node.integer("block_size");
  int64_t axis = table.axis(node.integer("gather_axis")),
          blockAxis = table.axis(node.integer("quantize_axis"));
  require(block >= 1 && block <= maxElements, "its block_size cannot be {0}",
          block);
  bool isPacked = !holdsNibbles(table);
  require(isPacked ? table.element().isUnsignedInteger() : bits == 4,
          "its data must be of uint8, or of int4 or uint4 with bits=4");
  require(!isPacked || (blockAxis == table.rank() - 1 && axis != blockAxis),
          "data of uint8 must be quantised along its last axis, and gathered "
          "along another");
  int64_t perByte = isPacked ? 8 / bits : 1;
  Expr length = table.extent(blockAxis) * perByte;
  Shape shape = table.shape();
  shape[blockAxis] = ceilDiv(length, block);
  scales = conform(scales, shape, "its scales must be {0}, not {1}",
                   toString(shape), toString(scales.shape()));

  Tensor indices = checkedIndices(node.input(1), table.extent(axis));
  auto codesAt = [&](const Tensor &stored, const Tensor &positions) {
    Tensor picked = stored.gather(positions, axis);
    return perByte > 1 ? unpack(picked, bits) : picked;
  };
  // From a value for each block that was gathered to one for each element.
  Tensor blocks = axis == blockAxis ? indices / block : indices;
  auto spread = [&](const Tensor &x) {
    int64_t shift = blockAxis > axis ? indices.rank() - 1 : 0;
    return axis == blockAxis
               ? x
               : x.gather(node.graph.iota(length) / block, blockAxis + shift);
  };
  Tensor scale = spread(scales.gather(blocks, axis)).upcast();
  Tensor zero = scale.like(isPacked ? 1 << (bits - 1) : 0);
  if (std::optional<Tensor> given = node.optionalInput(3)) {
    shape[blockAxis] = ceilDiv(shape[blockAxis], perByte);
    given = conform(*given, shape, "its zero points must be {0}, not {1}",
                    toString(shape), toString(given->shape()));
    zero = spread(codesAt(*given, blocks)).cast(scale.element());
  }
  return ((codesAt(table, indices).cast(scale.element()) - zero) * scale)
      .convert(scales.element());
}

OperatorTable quantizationOperators() {
  return {
      {"DequantizeLinear", dequantize},
      {"DynamicQuantizeLinear", dynamicQuantize},
      {"QuantizeLinear", quantize},
      {"com.microsoft.DequantizeLinear", dequantize},
      {"com.microsoft.GatherBlockQuantized", gatherBlockQuantized},
      {"com.microsoft.MatMulBnb4", matMulBnb4},
      {"com.microsoft.MatMulNBits", matMulNBits},
      {"com.microsoft.QuantizeLinear", quantize},
  };
}

} // namespace atlas::importer
