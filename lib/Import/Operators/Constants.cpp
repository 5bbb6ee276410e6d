//===- Constants.cpp - Operators that make a tensor from a shape ----------===//

#include "lib/Import/Operators/Operators.h"

namespace atlas::importer {

static Results constant(const Node &node) {
  Graph &graph = node.graph;
  mlir::Type f32 = graph.builder.getF32Type();
  if (node.has("value"))
    return node.tensor("value");
  if (node.has("value_int"))
    return graph.size(node.integer("value_int"));
  if (node.has("value_ints"))
    return graph.sizes(llvm::to_vector_of<Expr>(node.integers("value_ints")));
  if (node.has("value_float"))
    return graph.scalar(f32, node.real("value_float"));
  require(node.has("value_floats"), "it needs a dense, numeric value");
  return graph.vector(f32, node.reals("value_floats"));
}

static Results constantOfShape(const Node &node) {
  Tensor fill = node.has("value")
                    ? node.tensor("value").asScalar()
                    : node.graph.scalar(node.graph.builder.getF32Type(), 0);
  return fill.broadcastTo(node.input(0).asShape());
}

static Results shape(const Node &node) {
  Shape extents = node.input(0).shape();
  int64_t rank = std::ssize(extents);
  auto clamp = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  int64_t end = node.has("end") ? clamp(node.integer("end")) : rank;
  int64_t start = std::min(clamp(node.integer("start")), end);
  return node.graph.sizes(Sizes(extents).slice(start, end - start));
}

static Results size(const Node &node) {
  return node.graph.size(product(node.input(0).shape()));
}

static Expr rangeLength(const Tensor &bounds) {
  constexpr llvm::StringLiteral what = "the start, limit and delta";
  if (bounds.isFloat() && !bounds.knownReals() &&
      !(bounds.knownSizes() && bounds.at(2).knownReals())) {
    mlir::Builder &types = bounds.graph().builder;
    Tensor wide = bounds.cast(types.getF64Type());
    Tensor steps = (wide.at(1) - wide.at(0)) / wide.at(2);
    return steps.apply(UnaryKind::Ceil)
        .cast(types.getI64Type())
        .atLeast(0)
        .asSizes(what)
        .front();
  }
  if (!bounds.isFloat() || !bounds.knownReals()) {
    Shape sizes = bounds.asSizes(what);
    for (const Expr &size : sizes)
      require(size.upperBound() >= -maxElements &&
                  size.lowerBound() <= maxElements,
              "{0} is over the limit of 2^48", size);
    int64_t delta = fixed(sizes[2], "the delta");
    require(delta != 0, "its delta is 0");
    Expr span = (sizes[1] - sizes[0]) * (delta < 0 ? -1 : 1);
    return max(ceilDiv(span, std::abs(delta)), 0);
  }
  Reals reals = bounds.asReals(what);
  double length = std::ceil((reals[1] - reals[0]) / reals[2]);
  require(std::abs(length) <= static_cast<double>(maxElements),
          "it would have {0} elements", length);
  return std::max<int64_t>(static_cast<int64_t>(length), 0);
}

static Results arange(const Node &node) {
  auto bounds = llvm::map_to_vector(node.inputs(), [](const Tensor &bound) {
    return bound.asScalar().reshape({1});
  });
  Tensor start = bounds[0].asScalar().upcast(),
         delta = bounds[2].asScalar().upcast();
  Tensor steps = node.graph.iota(rangeLength(concat(bounds, 0)));
  return (steps.cast(start.element()) * delta + start)
      .convert(bounds[0].element());
}

static Results eyeLike(const Node &node) {
  Tensor x = node.input(0);
  require(x.rank() == 2, "its input must have rank 2, not {0}", x.rank());
  Tensor rows = node.graph.iota(x.extent(0)).along(0, 2);
  return (node.graph.iota(x.extent(1)) - rows)
      .equals(node.integer("k"))
      .cast(node.has("dtype") ? node.elementType("dtype") : x.element());
}

OperatorTable constantOperators() {
  return {
      {"Constant", constant}, {"ConstantOfShape", constantOfShape},
      {"EyeLike", eyeLike},   {"Range", arange},
      {"Shape", shape},       {"Size", size},
  };
}

} // namespace atlas::importer
