//===- ShapeArithmetic.cpp - Elementwise ops on Numbers -------------------===//
//
// A result is either what a kernel would compute, or unknown: nothing here
// wraps, saturates or approximates.
//
// A float that depends on a dimension is kept as a fraction n / d, although the
// model rounds it at each step. Two things stay true of the rounded value:
//
//  - It equals the fraction whenever that is a multiple of a power of 1/2.
//  - It is less than 1 / d away from it otherwise.
//
// So both have the same floor and ceiling, as in `floor((h - 3) / 5 + 1)`. A
// step that could break either rule gives an unknown result, which the run then
// computes. One is the product in `h / 100 * 60`: for 105 the fraction is 63,
// and the float is 62.999996.
//
// An open dimension has no bound to prove such things from. Where they hold up
// to sizes that few runs reach, the result has that limit as a premise, which
// becomes a guard if the result is used. Only int64 needs none: a run whose
// sizes overflow it fails as it evaluates them.
//
//===----------------------------------------------------------------------===//

#include "lib/Frontend/ShapeFolder.h"

#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/CheckedArithmetic.h"

#include <cmath>
#include <numeric>

using namespace mlir;

namespace atlas::importer {

using Result = std::optional<Number>;

/// Floats hold every integer up to this.
constexpr int64_t exactFloatLimit = 1 << 24;

/// Premises must hold for open dimensions up to these sizes. Wrapping makes no
/// sense in a size, so int32's need hold only for small ones.
constexpr int64_t smallSize = 16, largeSize = 2048;

/// `value`, over the runs in which no open dimension exceeds `size`.
static Expr upTo(const Expr &value, int64_t size) {
  return value.substitute([&](const Atom &atom) {
    return atom.isOpenDimension() ? std::optional(limitDimension(atom, size))
                                  : std::nullopt;
  });
}

static bool isWithin(const Expr &value, int64_t least, int64_t most) {
  return value.lowerBound() >= least && value.upperBound() <= most;
}

/// Arithmetic on these can't overflow a coefficient, nor grow an expression
/// without limit.
static bool isModest(const Expr &value) {
  constexpr size_t maxLength = 2000;
  return (value.isConstant() || value.str().size() <= maxLength) &&
         isWithin(upTo(value, smallSize), -maxElements, maxElements);
}

/// Whether the numerator of `x` is from `least` to `most`, if need be by a
/// premise that holds for open dimensions up to `size`.
static bool keepWithin(Number &x, int64_t least, int64_t most, int64_t size) {
  if (!isWithin(upTo(x.numerator, size), least, most))
    return false;
  if (x.numerator.upperBound() > most)
    x.premises.emplace_back(x.numerator, most);
  if (x.numerator.lowerBound() < least)
    x.premises.emplace_back(-x.numerator, -least);
  return true;
}

void Number::addPremisesOf(const Number &operand) {
  for (const auto &premise : operand.premises)
    if (!llvm::is_contained(premises, premise))
      premises.push_back(premise);
}

/// The same value as a fraction, if it is a short one.
static Result asFraction(const Number &x) {
  if (!x.real)
    return x;
  constexpr int64_t scale = 1024;
  double scaled = *x.real * scale;
  if (!(std::abs(*x.real) <= exactFloatLimit) || scaled != std::floor(scaled))
    return std::nullopt;
  int64_t common = std::gcd(static_cast<int64_t>(scaled), scale);
  return Number{static_cast<int64_t>(scaled) / common, scale / common};
}

std::optional<Expr> Number::asSize() const {
  Result fraction = asFraction(*this);
  return fraction ? exactDiv(fraction->numerator, fraction->denominator)
                  : std::nullopt;
}

std::optional<double> Number::asReal() const {
  if (real || !numerator.isConstant())
    return real;
  return static_cast<double>(numerator.constantTerm()) /
         static_cast<double>(denominator);
}

/// Of a modest value; where it is open, at small sizes.
static int64_t magnitude(const Expr &x) {
  Expr small = upTo(x, smallSize);
  return std::max(-small.lowerBound(), small.upperBound());
}

/// A fraction that depends on a dimension, after one more rounding to f32.
static Result rounded(Number x) {
  auto denominator = static_cast<double>(x.denominator);
  if (!llvm::isPowerOf2_64(x.denominator)) {
    int64_t largest = magnitude(x.numerator);
    if (!isWithin(x.numerator, -largest, largest)) {
      // It is open. Later steps keep most of the room that is left for errors.
      largest = static_cast<int64_t>(std::max(1 - x.error * denominator, 0.0) *
                                     exactFloatLimit / 4);
      if (!keepWithin(x, -largest, largest, largeSize))
        return std::nullopt;
    }
    x.error += (static_cast<double>(largest) / denominator + x.error) /
               exactFloatLimit;
  }
  return x.error * denominator < 1 ? Result(x) : std::nullopt;
}

/// `x` as an element of `type`, if it fits.
static Result fit(Result x, Type type) {
  if (!x)
    return x;
  if (auto floating = dyn_cast<FloatType>(type)) {
    if (!x->real &&
        !(isModest(x->numerator) && x->denominator <= exactFloatLimit &&
          keepWithin(*x, -exactFloatLimit, exactFloatLimit, largeSize)))
      return std::nullopt;
    std::optional<double> real = x->asReal();
    if (!real)
      return is16BitFloat(type) ? std::nullopt : rounded(*x);
    if (x->error > 0)
      return std::nullopt;
    APFloat nearest(*real);
    bool inexact = false;
    nearest.convert(floating.getFloatSemantics(), APFloat::rmNearestTiesToEven,
                    &inexact);
    return Number::ofReal(nearest.convertToDouble());
  }
  unsigned width = type.getIntOrFloatBitWidth();
  bool isSigned = type.isSignlessInteger() && width > 1;
  int64_t least = isSigned ? llvm::minIntN(width) : 0;
  int64_t most = llvm::maxIntN(std::min(isSigned ? width : width + 1, 64U));
  if (!x->numerator.isConstant() && !isModest(x->numerator))
    return std::nullopt;
  bool fits = width < 32 ? isWithin(x->numerator, least, most)
                         : keepWithin(*x, least, most, smallSize);
  return fits ? x : std::nullopt;
}

/// 1 where a < b, else 0.
static std::optional<Expr> isLess(const Expr &a, const Expr &b) {
  if (a.upperBound() < b.lowerBound())
    return 1;
  if (a.lowerBound() >= b.upperBound())
    return 0;
  if (!isModest(a) || !isModest(b))
    return std::nullopt;
  return min(max(b - a, 0), 1);
}

/// Division that rounds toward zero.
static std::optional<Expr> quotient(const Expr &a, const Expr &b) {
  if (b.upperBound() < 0)
    return quotient(-a, -b);
  if (b.lowerBound() <= 0)
    return std::nullopt;
  return floorDiv(max(a, 0), b) - floorDiv(max(-a, 0), b);
}

static std::optional<Expr> onIntegers(BinaryKind kind, const Expr &a,
                                      const Expr &b, bool isBoolean) {
  if (kind == BinaryKind::Max || (isBoolean && kind == BinaryKind::Or))
    return max(a, b);
  if (kind == BinaryKind::Min || (isBoolean && kind == BinaryKind::And))
    return min(a, b);
  if (!isModest(a) || !isModest(b))
    return std::nullopt;
  switch (kind) {
  case BinaryKind::Add:
    return a + b;
  case BinaryKind::Sub:
    return a - b;
  case BinaryKind::Mul:
    return llvm::checkedMul(magnitude(a), magnitude(b)) ? std::optional(a * b)
                                                        : std::nullopt;
  case BinaryKind::Div:
    return quotient(a, b);
  case BinaryKind::Rem:
    if (a.lowerBound() >= 0 && b.lowerBound() > 0)
      return mod(a, b);
    if (std::optional<Expr> whole = quotient(a, b))
      return a - *whole * b;
    return std::nullopt;
  case BinaryKind::Xor:
    return isBoolean ? std::optional(mod(a + b, 2)) : std::nullopt;
  default:
    return std::nullopt;
  }
}

static Result onReals(BinaryKind kind, double a, double b) {
  switch (kind) {
  case BinaryKind::Add:
    return Number::ofReal(a + b);
  case BinaryKind::Sub:
    return Number::ofReal(a - b);
  case BinaryKind::Mul:
    return Number::ofReal(a * b);
  case BinaryKind::Div:
    return Number::ofReal(a / b);
  case BinaryKind::Max:
    return Number::ofReal(a > b || std::isnan(a) ? a : b);
  case BinaryKind::Min:
    return Number::ofReal(a < b || std::isnan(a) ? a : b);
  default:
    return std::nullopt;
  }
}

/// `b` has not been rounded.
static Result multiply(const Number &a, const Number &b) {
  Number product{a.numerator * b.numerator, a.denominator * b.denominator};
  if (a.error == 0)
    return product;
  // An odd factor that cancels would turn a rounded value into a whole number.
  std::optional<int64_t> factor = b.numerator.asConstant();
  if (!factor || !llvm::isPowerOf2_64(std::gcd(*factor, a.denominator)))
    return std::nullopt;
  product.error = a.error * std::abs(static_cast<double>(*factor)) /
                  static_cast<double>(b.denominator);
  return product;
}

static Result onFractions(BinaryKind kind, const Number &a, const Number &b) {
  // Two fractions may add up to a whole number where their floats do not.
  if (a.error > 0 && b.error > 0)
    return std::nullopt;
  if (kind == BinaryKind::Mul)
    return b.error == 0 ? multiply(a, b) : multiply(b, a);
  Expr left = a.numerator * b.denominator, right = b.numerator * a.denominator;
  if (kind == BinaryKind::Div) {
    double divisor = b.asReal().value_or(0);
    if (divisor <= 0)
      return std::nullopt;
    return Number{left, right.constantTerm(), {}, a.error / divisor};
  }
  double error = a.error + b.error;
  std::optional<Expr> combined = onIntegers(kind, left, right, false);
  if (!combined || (kind == BinaryKind::Rem && error > 0))
    return std::nullopt;
  return Number{*combined, a.denominator * b.denominator, {}, error};
}

static Result withPremisesOf(Result x, ArrayRef<Number> operands) {
  if (x)
    for (const Number &operand : operands)
      x->addPremisesOf(operand);
  return x;
}

static Result onNumbers(BinaryKind kind, Type element, const Number &a,
                        const Number &b) {
  if (element.isInteger()) {
    std::optional<Expr> value =
        onIntegers(kind, a.numerator, b.numerator, element.isInteger(1));
    return value ? fit(Number{*value}, element) : std::nullopt;
  }
  if (is16BitFloat(element)) // Kernels would not round here.
    return std::nullopt;
  if (a.real && b.real)
    return fit(onReals(kind, *a.real, *b.real), element);
  Result x = asFraction(a), y = asFraction(b);
  return x && y ? fit(onFractions(kind, *x, *y), element) : std::nullopt;
}

Result evaluateBinary(BinaryKind kind, Type element, const Number &a,
                      const Number &b) {
  return withPremisesOf(onNumbers(kind, element, a, b), {a, b});
}

static Result onReal(UnaryKind kind, double x) {
  switch (kind) {
  case UnaryKind::Neg:
    return Number::ofReal(-x);
  case UnaryKind::Abs:
    return Number::ofReal(std::abs(x));
  case UnaryKind::Floor:
    return Number::ofReal(std::floor(x));
  case UnaryKind::Ceil:
    return Number::ofReal(std::ceil(x));
  case UnaryKind::Sqrt:
    return Number::ofReal(std::sqrt(x));
  default:
    return std::nullopt;
  }
}

static Result evaluateUnary(UnaryKind kind, Type element, const Number &x) {
  if (x.real)
    return is16BitFloat(element) ? std::nullopt : onReal(kind, *x.real);
  if (!isModest(x.numerator))
    return std::nullopt;
  switch (kind) {
  case UnaryKind::Neg:
    return Number{-x.numerator, x.denominator, {}, x.error};
  case UnaryKind::Abs:
    return Number{max(x.numerator, -x.numerator), x.denominator, {}, x.error};
  case UnaryKind::Not:
    return Number{(element.isInteger(1) ? 1 : -1) - x.numerator};
  case UnaryKind::Floor:
    return Number{floorDiv(x.numerator, x.denominator)};
  case UnaryKind::Ceil:
    return Number{ceilDiv(x.numerator, x.denominator)};
  default:
    return std::nullopt;
  }
}

static Result evaluateCompare(CompareKind kind, const Number &a,
                              const Number &b) {
  std::optional<Expr> less, greater;
  if (a.real && b.real && !std::isunordered(*a.real, *b.real)) {
    less = *a.real < *b.real;
    greater = *a.real > *b.real;
  } else if (std::optional<Expr> x = a.asSize(), y = b.asSize(); x && y) {
    less = isLess(*x, *y);
    greater = isLess(*y, *x);
  }
  if (!less || !greater)
    return std::nullopt;
  switch (kind) {
  case CompareKind::Eq:
    return Number{1 - max(*less, *greater)};
  case CompareKind::Ne:
    return Number{max(*less, *greater)};
  case CompareKind::Lt:
    return Number{*less};
  case CompareKind::Le:
    return Number{1 - *greater};
  case CompareKind::Gt:
    return Number{*greater};
  case CompareKind::Ge:
    return Number{1 - *less};
  }
  llvm_unreachable("unknown comparison");
}

static Result evaluateSelect(const Expr &condition, Type element,
                             const Number &a, const Number &b) {
  if (condition.isConstant())
    return condition == 0 ? b : a;
  if (!element.isInteger() || !isModest(a.numerator) || !isModest(b.numerator))
    return std::nullopt;
  return fit(Number{b.numerator + condition * (a.numerator - b.numerator)},
             element);
}

static Result evaluateCast(CastOp cast, const Number &x) {
  Type element = elementTypeOf(cast);
  if (element.isInteger(1))
    return evaluateCompare(CompareKind::Ne, x, Number{0});
  if (cast.getRelaxed() && is16BitFloat(element))
    return std::nullopt;
  if (!element.isInteger() || (!x.real && x.denominator == 1))
    return fit(x, element);
  if (!x.real)
    return fit(Number{*quotient(x.numerator, x.denominator)}, element);
  if (!(std::abs(*x.real) <= static_cast<double>(maxElements)))
    return std::nullopt;
  return fit(Number{static_cast<int64_t>(*x.real)}, element);
}

Result evaluateElement(Operation *op, ArrayRef<Number> x) {
  Type element = elementTypeOf(op->getResult(0));
  Result result =
      llvm::TypeSwitch<Operation *, Result>(op)
          .Case([&](UnaryOp unary) {
            return fit(evaluateUnary(unary.getKind(), element, x[0]), element);
          })
          .Case([&](BinaryOp binary) {
            return onNumbers(binary.getKind(), element, x[0], x[1]);
          })
          .Case([&](CompareOp compare) {
            return evaluateCompare(compare.getKind(), x[0], x[1]);
          })
          .Case([&](SelectOp) {
            return evaluateSelect(x[0].numerator, element, x[1], x[2]);
          })
          .Case([&](CastOp cast) { return evaluateCast(cast, x[0]); })
          .Default([](Operation *) { return std::nullopt; });
  return withPremisesOf(std::move(result), x);
}

} // namespace atlas::importer
