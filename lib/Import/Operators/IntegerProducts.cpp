//===- IntegerProducts.cpp - Products of 8-bit tensors --------------------===//
//
// The quantised values (codes) themselves are multiplied, as i8 into i32, which
// tensor cores can do. The zero points come in afterwards:
//
//   sum (a - p)(b - q) = sum ab - q sum a - p sum (b - q)
//
//===----------------------------------------------------------------------===//

#include "lib/Dialect/Constants.h"
#include "lib/Import/OnnxState.h"
#include "lib/Import/Operators/Operators.h"

namespace atlas::importer {
namespace {

/// Codes in i8, and their zero point in i32. Unsigned ones are moved down by
/// 128.
struct Codes {
  Codes(const Tensor &x, const std::optional<Tensor> &zeroPoint)
      : values(x), zero(zeroPoint.value_or(x.like(0)).cast(
                       x.graph().builder.getI32Type())) {
    if (x.element().isUnsignedInteger()) {
      values =
          x.apply(BinaryKind::Xor, 128).cast(x.graph().builder.getI8Type());
      zero = zero - 128;
    }
  }

  bool isCentred() const {
    std::optional<Reals> known = zero.knownReals();
    return matchScalar(zero.value()) == 0.0 ||
           (known && llvm::count(*known, 0) == std::ssize(*known));
  }
  Tensor wide() const { return values.cast(zero.element()); }

  Tensor values, zero;
};

} // namespace

/// The zero points broadcast against the operands, and are the same along k.
static Tensor multiply(Codes a, Codes b) {
  bool isRow = a.values.rank() == 1, isColumn = b.values.rank() == 1;
  if (isRow)
    a.values = a.values.unsqueeze(0);
  if (isColumn)
    b.values = b.values.unsqueeze(1);
  Tensor sums = matmul(a.values, b.values, a.zero.element());
  Shape shape = sums.shape();
  if (!b.isCentred())
    sums =
        sums - (a.wide().reduce(ReduceKind::Sum, {a.values.axis(-1)}) * b.zero)
                   .broadcastTo(shape);
  if (!a.isCentred())
    sums = sums -
           (a.zero *
            (b.wide() - b.zero).reduce(ReduceKind::Sum, {b.values.axis(-2)}))
               .broadcastTo(shape);
  if (isRow)
    sums = sums.squeeze({sums.axis(-2)});
  return isColumn ? sums.squeeze({sums.axis(-1)}) : sums;
}

/// The filter may have a zero point for each output channel.
static Tensor convolveCodes(const Node &node, const Codes &x,
                            const Codes &filter) {
  mlir::Type i32 = x.zero.element();
  Tensor fill = x.zero.asScalar().cast(x.values.element());
  Tensor sums = convolve(node, x.values, filter.values, fill, i32);
  int64_t rank = sums.rank();
  Expr channels = sums.extent(1);
  Tensor zero = filter.zero.reshape(elementCount(filter.zero.value()))
                    .broadcastTo({channels});
  if (!filter.isCentred()) {
    Shape shape = filter.values.shape();
    shape[0] = node.integer("group");
    Tensor totals = convolve(
        node, x.values, filter.values.like(1).broadcastTo(shape), fill, i32);
    sums = sums -
           totals.gather(
               node.graph.iota(channels) / floorDiv(channels, shape[0]), 1) *
               zero.along(1, rank);
  }
  if (x.isCentred())
    return sums;
  Tensor totals = (filter.wide() - zero.along(0, rank))
                      .reduce(ReduceKind::Sum, range(1, rank));
  return sums - totals.reshape(channels).along(1, rank) * x.zero.asScalar();
}

/// A vector has an element for each index of `axis`; others broadcast already.
static std::optional<Tensor> aligned(const std::optional<Tensor> &parameter,
                                     int64_t axis, int64_t rank) {
  if (!parameter || parameter->rank() != 1)
    return parameter;
  return parameter->extent(0) == 1 ? parameter->asScalar()
                                   : parameter->along(axis, rank);
}

Tensor multiplyCodes(const Tensor &lhs, const std::optional<Tensor> &lhsZero,
                     const Tensor &rhs, const std::optional<Tensor> &rhsZero) {
  return multiply({lhs, lhsZero}, {rhs, rhsZero});
}

static Results matMulInteger(const Node &node) {
  return multiply({node.input(0), aligned(node.optionalInput(2), 0, 2)},
                  {node.input(1), node.optionalInput(3)});
}

static Results convInteger(const Node &node) {
  return convolveCodes(node, {node.input(0), node.optionalInput(2)},
                       {node.input(1), node.optionalInput(3)});
}

/// The QLinear operators have the output's scale and zero point as inputs 6
/// and 7. The cast saturates.
static Tensor rescale(const Node &node, const Tensor &sums,
                      const Tensor &aScale, const Tensor &bScale) {
  Tensor scale =
      aScale.upcast() * bScale.upcast() / node.input(6).upcast().asScalar();
  Tensor steps = sums.cast(scale.element()) * scale.broadcastTo(sums.shape());
  Tensor zeroPoint = node.input(7).asScalar();
  return (steps.apply(UnaryKind::Round) + zeroPoint.cast(steps.element()))
      .cast(zeroPoint.element());
}

static Results qLinearMatMul(const Node &node) {
  Tensor sums = multiply({node.input(0), aligned(node.input(2), 0, 2)},
                         {node.input(3), node.input(5)});
  return rescale(node, sums, *aligned(node.input(1), 0, 2), node.input(4));
}

static Results qLinearConv(const Node &node) {
  Tensor sums = convolveCodes(node, {node.input(0), node.input(2)},
                              {node.input(3), node.input(5)});
  if (std::optional<Tensor> bias = node.optionalInput(8))
    sums = sums + bias->broadcastTo({sums.extent(1)}).along(1, sums.rank());
  return rescale(node, sums, node.input(1).asScalar(),
                 *aligned(node.input(4), 1, sums.rank()));
}

//===----------------------------------------------------------------------===//
// Products of dequantised tensors
//===----------------------------------------------------------------------===//

namespace {
struct Dequantized {
  Codes codes;
  Tensor scale;
};
} // namespace

/// What `x` or its transpose was dequantised from, if its scale is the same
/// along every axis but `free`, and sums of `depth` products can't overflow.
static std::optional<Dequantized>
traceBack(const Tensor &x, std::optional<int64_t> free, const Expr &depth) {
  constexpr int64_t deepest = std::numeric_limits<int32_t>::max() / (255 * 255);
  Graph &graph = x.graph();
  auto transpose = x.value().getDefiningOp<TransposeOp>();
  bool isDirect = OnnxState::of(graph).dequantized.contains(x.value());
  auto found = OnnxState::of(graph).dequantized.find(
      transpose && !isDirect ? transpose.getInput() : x.value());
  if (found == OnnxState::of(graph).dequantized.end() ||
      depth.upperBound() > deepest)
    return std::nullopt;
  const Quantized &source = found->second;
  Integers order =
      isDirect ? range(0, x.rank()) : Integers(transpose.getPermutation());
  if (source.axis && (!free || order[*free] != *source.axis))
    return std::nullopt;
  return Dequantized{{Tensor(graph, source.codes).transpose(order),
                      Tensor(graph, source.zeroPoint)},
                     Tensor(graph, source.scale).upcast()};
}

std::optional<Tensor> quantizedProduct(const Tensor &lhs, const Tensor &rhs) {
  if (lhs.rank() < 2 || rhs.rank() < 2)
    return std::nullopt;
  auto a = traceBack(lhs, std::nullopt, lhs.extent(-1));
  auto b = a ? traceBack(rhs, rhs.rank() - 1, lhs.extent(-1)) : std::nullopt;
  if (!b)
    return std::nullopt;
  Tensor scale = a->scale * b->scale;
  return (multiply(a->codes, b->codes).cast(scale.element()) * scale)
      .convert(lhs.element());
}

std::optional<Tensor> quantizedConv(const Node &node) {
  Tensor filter = node.input(1);
  if (filter.rank() < 3)
    return std::nullopt;
  Shape shape = filter.shape();
  Expr depth = product(Sizes(shape).drop_front());
  auto x = traceBack(node.input(0), std::nullopt, depth);
  auto w = x ? traceBack(filter, 0, depth) : std::nullopt;
  if (!w)
    return std::nullopt;
  Tensor scale = (x->scale * w->scale).along(1, filter.rank());
  return (convolveCodes(node, x->codes, w->codes).cast(scale.element()) * scale)
      .convert(filter.element());
}

OperatorTable integerProductOperators() {
  return {
      {"ConvInteger", convInteger},
      {"MatMulInteger", matMulInteger},
      {"QLinearConv", qLinearConv},
      {"QLinearMatMul", qLinearMatMul},
  };
}

} // namespace atlas::importer
