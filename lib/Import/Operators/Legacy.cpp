//===- Legacy.cpp - Operators that ONNX dropped, and ONNX Runtime kept ----===//
//
// They were experimental until opset 10. Models that were converted from Core
// ML or Caffe2 hold them.
//
//===----------------------------------------------------------------------===//

#include "lib/Import/Operators/Operators.h"

namespace atlas::importer {

static Tensor activate(const Tensor &x, const Activation &activation) {
  return activation.apply(x.upcast()).convert(x.element());
}

static Results activation(llvm::StringRef name, const Node &node) {
  return activate(node.input(0), {name, node.real("alpha"), node.real("beta")});
}

static Results scale(const Node &node) {
  return activate(node.input(0), {"Affine", node.real("scale")});
}

static Tensor imageOf(const Node &node) {
  Tensor x = node.input(0);
  require(x.rank() == 4, "its input must have rank 4, not {0}", x.rank());
  return x;
}

static Results imageScaler(const Node &node) {
  Tensor x = imageOf(node).upcast(), y = x * node.real("scale");
  if (Reals bias = node.reals("bias"); !bias.empty())
    y = y +
        node.graph.vector(x.element(), bias).along(1, 4).broadcastTo(x.shape());
  return y.convert(node.input(0).element());
}

/// `border` is left, top, right and bottom. A `scale`, which is a height and a
/// width, overrides the last two.
static Results crop(const Node &node) {
  Tensor x = imageOf(node);
  Shape border(Axes(node.integers("border"))),
      size(Axes(node.integers("scale")));
  require(border.size() == 4 && (size.empty() || size.size() == 2),
          "it needs 4 borders, and a scale of 2 sizes or none");
  for (const Expr &length : llvm::concat<Expr>(border, size))
    checkShape(length);
  for (int64_t i : range(0, 2)) {
    Expr start = border[1 - i], whole = x.extent(2 + i);
    Expr end = size.empty() ? whole - border[3 - i] : start + size[i];
    checkAtMost(node.graph, max(end, start + border[3 - i]), whole,
                {"needs an image of at least {0} pixels, not {1}"});
    x = x.slice(2 + i, start, max(end - start, 0));
  }
  return x;
}

OperatorTable legacyOperators() {
  using std::bind_front;
  return {
      {"Affine", bind_front(activation, "Affine")},
      {"Crop", crop},
      {"DynamicSlice", bind_front(convertAs, "Slice")},
      {"ImageScaler", imageScaler},
      {"ParametricSoftplus", bind_front(activation, "ParametricSoftplus")},
      {"Scale", scale},
      {"ScaledTanh", bind_front(activation, "ScaledTanh")},
  };
}

} // namespace atlas::importer
