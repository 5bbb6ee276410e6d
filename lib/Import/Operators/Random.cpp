//===- Random.cpp - Operators that draw random numbers --------------------===//

#include "lib/Import/OnnxState.h"
#include "lib/Import/Operators/Operators.h"
#include "lib/Import/RandomSource.h"

#include <cmath>
#include <numbers>

namespace atlas::importer {

using enum UnaryKind;

static Tensor drawBits(const Node &node, Sizes shape) {
  require(OnnxState::of(node.graph).random != nullptr,
          "only an ONNX model can draw random numbers");
  return OnnxState::of(node.graph).random->draw(node, shape);
}

/// Numbers from 0 up to 1, in the type that `element` is computed in.
static Tensor fractions(const Tensor &bits, mlir::Type element) {
  int digits = element.isF64() ? 53 : 24;
  mlir::Type real =
      element.isF64() ? element : bits.graph().builder.getF32Type();
  return bits.apply(BinaryKind::Shr, 64 - digits).cast(real) *
         std::ldexp(1, -digits);
}

static Tensor uniform(const Node &node, const Tensor &bits,
                      mlir::Type element) {
  double low = node.real("low");
  return fractions(bits, element) * (node.real("high") - low) + low;
}

/// By the Box-Muller transform.
static Tensor normal(const Node &node, const Tensor &bits, mlir::Type element) {
  Tensor radius =
      ((1.0 - fractions(bits, element)).apply(Log) * -2).apply(Sqrt);
  Tensor angle = fractions(scramble(bits), element) * (2 * std::numbers::pi);
  return radius * angle.apply(Cos) * node.real("scale") + node.real("mean");
}

/// The attribute `dtype`, or else the type of the input, or its default.
static mlir::Type resultType(const Node &node) {
  return node.has("dtype") || !node.optionalInput(0) ? node.elementType("dtype")
                                                     : node.input(0).element();
}

/// In the shape of the input if there is one, and else of the attribute.
static Converter sampling(Tensor (*distribution)(const Node &, const Tensor &,
                                                 mlir::Type)) {
  return [=](const Node &node) -> Results {
    std::optional<Tensor> model = node.optionalInput(0);
    mlir::Type element = resultType(node);
    require(!element.isInteger(), "it cannot draw {0}", typeName(element));
    Tensor bits =
        drawBits(node, model ? model->shape() : node.sizeList("shape", 0));
    return distribution(node, bits, element).cast(element);
  };
}

/// True with the probabilities `chances`, which broadcast to `shape`.
static Tensor toss(const Node &node, const Tensor &chances, Sizes shape) {
  return fractions(drawBits(node, shape), chances.element()) < chances.upcast();
}

static Results bernoulli(const Node &node) {
  return toss(node, node.input(0), node.input(0).shape())
      .cast(resultType(node));
}

/// Each class gets an interval of integers, so that rounding can't pick a class
/// of probability 0. A NaN has that probability, as has a finite logit beside
/// an infinite one.
static Results multinomial(const Node &node) {
  constexpr double maxInterval = 0x1p32;
  Tensor x = node.input(0).upcast();
  mlir::Type element = node.elementType("dtype");
  require(x.rank() == 2 && x.extent(1).lowerBound() > 0,
          "its input must be a matrix with at least one column");
  require(element.isSignlessInteger(32) || element.isSignlessInteger(64),
          "it cannot draw {0}", typeName(element));
  mlir::Type i64 = node.graph.builder.getI64Type();
  x = x.where(x.equals(x), -INFINITY);
  Tensor peak = x.reduce(ReduceKind::Max, {1});
  Tensor stretches =
      ((x - peak).where(x < peak, 0).apply(Exp) * maxInterval).cast(i64);
  Tensor ends = runningTotal(ReduceKind::Sum, stretches, 1);
  Expr last = x.extent(1) - 1;
  Tensor bits = drawBits(node, {x.extent(0), node.integer("sample_size")});
  Tensor points = bits.apply(BinaryKind::Shr, 1).cast(i64) %
                  ends.slice(1, last, 1).atLeast(1);
  return ends.search(points, /*inclusive=*/true).atMost(last).cast(element);
}

static Results dropout(const Node &node) {
  auto known = [&](size_t index, llvm::StringRef what) {
    return node.input(index).asScalar().asReals(what).front();
  };
  Tensor x = node.input(0);
  double ratio = 0;
  if (node.optionalInput(2) && known(2, "training_mode") != 0)
    ratio = node.optionalInput(1) ? known(1, "the ratio") : 0.5;
  require(ratio >= 0 && ratio < 1, "its ratio cannot be {0}", ratio);
  if (ratio == 0) {
    mlir::Type mask =
        node.version() < 10 ? x.element() : node.graph.builder.getI1Type();
    return {x, node.graph.scalar(mask, 1).broadcastTo(x.shape())};
  }
  Tensor wide = x.upcast(), kept = toss(node, wide.like(1 - ratio), x.shape());
  return {(wide * kept.cast(wide.element()) / (1 - ratio)).convert(x.element()),
          kept};
}

OperatorTable randomOperators() {
  return {
      {"Bernoulli", bernoulli},
      {"Dropout", dropout},
      {"Multinomial", multinomial},
      {"RandomNormal", sampling(normal)},
      {"RandomNormalLike", sampling(normal)},
      {"RandomUniform", sampling(uniform)},
      {"RandomUniformLike", sampling(uniform)},
  };
}

} // namespace atlas::importer
