//===- Elementwise.cpp - Arithmetic, logic, comparisons and casts ---------===//

#include "lib/Import/Operators/Operators.h"

#include "lib/Dialect/Constants.h"

namespace atlas::importer {

constexpr double infinity = std::numeric_limits<double>::infinity();

/// The second input. Before opset 7, `axis` says where its axes line up.
static Tensor secondOperand(const Node &node) {
  Tensor a = node.input(0), b = node.input(1);
  if (!node.has("axis"))
    return b;
  Shape shape = b.shape();
  int64_t trailing = a.rank() - a.axis(node.integer("axis")) - b.rank();
  shape.append(std::max<int64_t>(trailing, 0), 1);
  return b.reshape(shape);
}

static Converter unary(UnaryKind kind) {
  return [=](const Node &node) { return node.input(0).apply(kind); };
}

static Converter binary(BinaryKind kind) {
  return [=](const Node &node) {
    return node.input(0).apply(kind, secondOperand(node));
  };
}

static Converter comparison(CompareKind kind) {
  return [=](const Node &node) {
    return node.input(0).compare(kind, secondOperand(node));
  };
}

static Tensor combineInputs(BinaryKind kind, const Node &node) {
  Tensor total = node.input(0);
  for (const Tensor &input : node.inputs(1))
    total = total.apply(kind, input);
  return total;
}

static Converter variadic(BinaryKind kind) {
  return std::bind_front(combineInputs, kind);
}

static Results mean(const Node &node) {
  return combineInputs(BinaryKind::Add, node) / std::ssize(node.inputs());
}

static Results reciprocal(const Node &node) { return 1.0 / node.input(0); }

static Results sign(const Node &node) {
  Tensor x = node.input(0);
  Tensor upper = x.like(1).where(x > 0, x);
  return x.element().isUnsignedInteger() ? upper
                                         : x.like(-1).where(x < 0, upper);
}

static Results modulo(const Node &node) {
  Tensor divisor = node.input(1), remainder = node.input(0) % divisor;
  if (node.integer("fmod") || divisor.element().isUnsignedInteger())
    return remainder;
  // The result takes the divisor's sign.
  Tensor differs =
      ((remainder < 0) & (divisor > 0)) | ((remainder > 0) & (divisor < 0));
  return (remainder + divisor).where(differs, remainder);
}

static Tensor repeatedProduct(const Tensor &x, int64_t count) {
  if (count == 1)
    return x;
  Tensor half = repeatedProduct(x, count / 2), even = half * half;
  return count % 2 ? even * x : even;
}

/// By squaring, since a double can't hold every int64.
static Tensor integerPower(Tensor base, const Tensor &exponent) {
  // Past 63 only the powers of 0, 1 and -1 fit, and for those parity is enough.
  constexpr int bits = 6;
  Tensor size = exponent.apply(UnaryKind::Abs);
  size = size.where(size < (1 << bits), (size & 1) + ((1 << bits) - 2));
  base = (1.0 / base.where(exponent < 0, 1)).where(exponent < 0, base);
  Tensor power = base.like(1);
  for (int bit = 0; bit < bits; ++bit) {
    power = (power * base).where((size & (1 << bit)) > 0, power);
    base = base * base;
  }
  return power;
}

static Results power(const Node &node) {
  constexpr double maxMultiplied = 8;
  Tensor base = node.input(0), exponent = secondOperand(node);
  std::optional<Shape> shape = broadcastShapes(base.shape(), exponent.shape());
  double known = matchScalar(exponent.value()).value_or(0);
  if (shape && known >= 1 && known <= maxMultiplied &&
      known == std::floor(known))
    return repeatedProduct(base, static_cast<int64_t>(known))
        .broadcastTo(*shape);

  mlir::Builder &types = node.graph.builder;
  if (!base.isFloat() && !exponent.isFloat())
    return integerPower(base, exponent.cast(types.getI64Type()));
  Tensor wide = base.isFloat() ? base.upcast() : base.cast(types.getF64Type());
  Tensor y = wide.apply(BinaryKind::Pow, exponent.convert(wide.element()));
  // A large odd exponent is rounded to an even one, which loses the sign.
  if (!exponent.isFloat() && (known == 0 || std::abs(known) > 0x1p24)) {
    Tensor isNegative = (wide < 0) | (1.0 / wide < 0);
    y = (-y.apply(UnaryKind::Abs))
            .where(isNegative & (exponent & 1).equals(1), y);
  }
  return y.convert(base.element());
}

static Results bitShift(const Node &node) {
  bool left = node.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  return node.input(0).apply(left ? BinaryKind::Shl : BinaryKind::Shr,
                             node.input(1));
}

static Results isNaN(const Node &node) {
  return node.input(0).compare(CompareKind::Ne, node.input(0));
}

static Results isInf(const Node &node) {
  Tensor x = node.input(0);
  Tensor found = node.graph.scalar(node.graph.builder.getI1Type(), 0);
  if (node.integer("detect_positive"))
    found = x.equals(infinity);
  if (node.integer("detect_negative"))
    found = found | x.equals(-infinity);
  return found.broadcastTo(x.shape());
}

static Results where(const Node &node) {
  return node.input(1).where(node.input(0), node.input(2));
}

static Results clip(const Node &node) {
  auto bound = [&](llvm::StringRef name,
                   size_t index) -> std::optional<Tensor> {
    if (std::optional<Tensor> given = node.optionalInput(index))
      return given->asScalar();
    if (node.has(name))
      return node.input(0).like(node.real(name));
    return std::nullopt;
  };
  Tensor x = node.input(0);
  if (std::optional<Tensor> low = bound("min", 1))
    x = x.atLeast(*low);
  if (std::optional<Tensor> high = bound("max", 2))
    x = x.atMost(*high);
  return x;
}

static Results castTo(const Node &node) {
  return node.input(0).cast(node.elementType("to"));
}

static Results castLike(const Node &node) {
  return node.input(0).cast(node.input(1).element());
}

static Results identity(const Node &node) { return node.input(0); }

OperatorTable elementwiseOperators() {
  return {
      {"Abs", unary(UnaryKind::Abs)},
      {"Acos", unary(UnaryKind::Acos)},
      {"Acosh", unary(UnaryKind::Acosh)},
      {"Add", binary(BinaryKind::Add)},
      {"And", binary(BinaryKind::And)},
      {"Asin", unary(UnaryKind::Asin)},
      {"Asinh", unary(UnaryKind::Asinh)},
      {"Atan", unary(UnaryKind::Atan)},
      {"Atanh", unary(UnaryKind::Atanh)},
      {"BitShift", bitShift},
      {"BitwiseAnd", binary(BinaryKind::And)},
      {"BitwiseNot", unary(UnaryKind::Not)},
      {"BitwiseOr", binary(BinaryKind::Or)},
      {"BitwiseXor", binary(BinaryKind::Xor)},
      {"Cast", castTo},
      {"CastLike", castLike},
      {"Ceil", unary(UnaryKind::Ceil)},
      {"Clip", clip},
      {"Cos", unary(UnaryKind::Cos)},
      {"Cosh", unary(UnaryKind::Cosh)},
      {"Div", binary(BinaryKind::Div)},
      {"Equal", comparison(CompareKind::Eq)},
      {"Erf", unary(UnaryKind::Erf)},
      {"Exp", unary(UnaryKind::Exp)},
      {"Floor", unary(UnaryKind::Floor)},
      {"Greater", comparison(CompareKind::Gt)},
      {"GreaterOrEqual", comparison(CompareKind::Ge)},
      {"Identity", identity},
      {"IsInf", isInf},
      {"IsNaN", isNaN},
      {"Less", comparison(CompareKind::Lt)},
      {"LessOrEqual", comparison(CompareKind::Le)},
      {"Log", unary(UnaryKind::Log)},
      {"Max", variadic(BinaryKind::Max)},
      {"Mean", mean},
      {"Min", variadic(BinaryKind::Min)},
      {"Mod", modulo},
      {"Mul", binary(BinaryKind::Mul)},
      {"Neg", unary(UnaryKind::Neg)},
      {"Not", unary(UnaryKind::Not)},
      {"Or", binary(BinaryKind::Or)},
      {"Pow", power},
      {"Reciprocal", reciprocal},
      {"Round", unary(UnaryKind::Round)},
      {"Sigmoid", unary(UnaryKind::Sigmoid)},
      {"Sign", sign},
      {"Sin", unary(UnaryKind::Sin)},
      {"Sinh", unary(UnaryKind::Sinh)},
      {"Sqrt", unary(UnaryKind::Sqrt)},
      {"Sub", binary(BinaryKind::Sub)},
      {"Sum", variadic(BinaryKind::Add)},
      {"Tan", unary(UnaryKind::Tan)},
      {"Tanh", unary(UnaryKind::Tanh)},
      {"Where", where},
      {"Xor", binary(BinaryKind::Xor)},
  };
}

} // namespace atlas::importer
