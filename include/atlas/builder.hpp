//===- builder.hpp - Graphs written by hand ---------------------*- C++ -*-===//
//
//   using namespace atlas::builder;
//   GraphBuilder g;
//   g.loadWeights("layer.safetensors");
//   Tensor x = g.input("x", {g.dim("batch", 1, 64), 784});
//   g.output("y", softmax(matmul(x, g.weight("w")) + g.weight("b")));
//   g.compile("layer.atlas", {"--precision", "fp16"});
//
// Operands broadcast as in NumPy. Tensors that meet must share a type, and a
// number or a size takes that of the tensor that it meets. A mistake throws an
// Error that names the caller's line.
//
// This header needs C++20 and libatlas_compiler, but nothing of MLIR's.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_BUILDER_HPP
#define ATLAS_BUILDER_HPP

#include "atlas/builder/graph.hpp"

namespace atlas::builder {

/// A tensor, a number or a size. An operator can have no default argument, so
/// its operands note the line.
class Operand {
public:
  Operand(const Tensor &tensor, Site site = Site::current())
      : tensor(tensor), site(site) {}
  Operand(const Size &size, Site site = Site::current())
      : number(size), site(site) {}
  template <typename Number>
    requires std::is_arithmetic_v<Number>
  Operand(Number value, Site site = Site::current())
      : number(OptionValue(value)), site(site) {}

  /// The op `name` on `first` and then on this operand and `other`.
  Tensor combine(const std::string &name, const Operand &other,
                 Inputs first = {}) const {
    const std::optional<Tensor> &model = tensor ? tensor : other.tensor;
    if (!model)
      throw Error(name + ": one of two operands must be a tensor");
    first.emplace_back(like(*model));
    first.emplace_back(other.like(*model));
    return model->graph().op(name, first, {}, site);
  }

private:
  Tensor like(const Tensor &model) const {
    return tensor ? *tensor : model.graph().scalar(number, model.type(), site);
  }

  std::optional<Tensor> tensor;
  OptionValue number = "";
  Site site;
};

#define ATLAS_BINARY(function, name)                                           \
  inline Tensor function(const Operand &a, const Operand &b) {                 \
    return a.combine(name, b);                                                 \
  }
ATLAS_BINARY(operator+, "Add")
ATLAS_BINARY(operator-, "Sub")
ATLAS_BINARY(operator*, "Mul")
ATLAS_BINARY(operator/, "Div")
ATLAS_BINARY(operator<, "Less")
ATLAS_BINARY(operator<=, "LessOrEqual")
ATLAS_BINARY(operator>, "Greater")
ATLAS_BINARY(operator>=, "GreaterOrEqual")
ATLAS_BINARY(operator&, "And")
ATLAS_BINARY(operator|, "Or")
ATLAS_BINARY(equal, "Equal")
ATLAS_BINARY(pow, "Pow")
ATLAS_BINARY(maximum, "Max")
ATLAS_BINARY(minimum, "Min")
#undef ATLAS_BINARY

#define ATLAS_UNARY(function, name)                                            \
  inline Tensor function(const Tensor &x, Site site = Site::current()) {       \
    return x.op(name, {}, site);                                               \
  }
ATLAS_UNARY(abs, "Abs")
ATLAS_UNARY(sqrt, "Sqrt")
ATLAS_UNARY(exp, "Exp")
ATLAS_UNARY(log, "Log")
ATLAS_UNARY(sin, "Sin")
ATLAS_UNARY(cos, "Cos")
ATLAS_UNARY(tanh, "Tanh")
ATLAS_UNARY(erf, "Erf")
ATLAS_UNARY(sigmoid, "Sigmoid")
ATLAS_UNARY(relu, "Relu")
ATLAS_UNARY(silu, "Swish")
#undef ATLAS_UNARY

inline Tensor operator-(const Operand &x) { return x * -1; }

inline Tensor where(const Tensor &condition, const Operand &onTrue,
                    const Operand &onFalse) {
  return onTrue.combine("Where", onFalse, {condition});
}

/// The exact form, or the one with tanh.
inline Tensor gelu(const Tensor &x, bool approximate = false,
                   Site site = Site::current()) {
  return x.op("Gelu", {{"approximate", approximate ? "tanh" : "none"}}, site);
}

inline Tensor softmax(const Tensor &x, int64_t axis = -1,
                      Site site = Site::current()) {
  return x.op("Softmax", {{"axis", axis}}, site);
}

/// Over the last axis.
inline Tensor layerNorm(const Tensor &x, const Tensor &scale,
                        const Tensor &bias, double epsilon = 1e-5,
                        Site site = Site::current()) {
  return x.graph().op("LayerNormalization", {x, scale, bias},
                      {{"epsilon", epsilon}}, site);
}

/// As in NumPy. The options are `type`, which may be float32 for 16-bit
/// operands, and `strict`, which keeps float32 operands from any rounding.
inline Tensor matmul(const Tensor &a, const Tensor &b,
                     const Options &options = {}, Site site = Site::current()) {
  return a.graph().op("matmul", {a, b}, options, site);
}

inline Tensor concat(const Tensors &parts, int64_t axis,
                     Site site = Site::current()) {
  if (parts.empty())
    GraphBuilder().fail("concat: it needs a tensor", site);
  return parts[0].graph().op("Concat", Inputs(parts.begin(), parts.end()),
                             {{"axis", axis}}, site);
}

/// The slices of `x` at `indices` along `axis`.
inline Tensor take(const Tensor &x, const Tensor &indices, int64_t axis = 0,
                   Site site = Site::current()) {
  return x.graph().op("Gather", {x, indices}, {{"axis", axis}}, site);
}

/// Adds zeros at the two ends of an axis.
inline Tensor pad(const Tensor &x, int64_t axis, const Size &before,
                  const Size &after, Site site = Site::current()) {
  return x.op("Pad", {{"pads", {before, after}}, {"axes", {axis}}}, site);
}

} // namespace atlas::builder

#endif // ATLAS_BUILDER_HPP
