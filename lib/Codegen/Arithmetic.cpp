//===- Arithmetic.cpp - What each elementwise op computes -----------------===//

#include "lib/Codegen/Arithmetic.h"

#include "lib/Codegen/CustomCode.h"
#include "lib/Dialect/Constants.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <numbers>

using namespace mlir;
using arith::CmpFPredicate;
using arith::CmpIPredicate;

namespace atlas {

//===----------------------------------------------------------------------===//
// Types and lanes
//===----------------------------------------------------------------------===//

Type computeType(Type element) {
  if (is16BitFloat(element))
    return Float32Type::get(element.getContext());
  if (element.isInteger())
    return IntegerType::get(element.getContext(),
                            element.getIntOrFloatBitWidth());
  return element;
}

Type storageType(Type element) {
  if (element.isInteger())
    return IntegerType::get(element.getContext(), byteWidth(element) * 8);
  return element;
}

static bool isUnsigned(Type element) {
  return element.isUnsignedInteger() || element.isInteger(1);
}

int64_t laneCount(Value value) {
  auto vector = dyn_cast<VectorType>(value.getType());
  return vector ? vector.getNumElements() : 1;
}

/// `scalar`, or a vector of it, as `model` is.
static Type shapedLike(Value model, Type scalar) {
  auto vector = dyn_cast<VectorType>(model.getType());
  return vector ? vector.clone(scalar) : scalar;
}

Value broadcastLanes(CodeBuilder &b, Value value, int64_t lanes) {
  if (lanes <= laneCount(value))
    return value;
  return b.create<vector::BroadcastOp>(VectorType::get(lanes, value.getType()),
                                       value);
}

static SmallVector<Value, 3> matchLanes(CodeBuilder &b, ValueRange values) {
  int64_t lanes = 1;
  for (Value value : values)
    lanes = std::max(lanes, laneCount(value));
  return llvm::map_to_vector<3>(
      values, [&](Value value) { return broadcastLanes(b, value, lanes); });
}

/// A constant of the same type as `model`.
static Value constantLike(CodeBuilder &b, Value model, TypedAttr value) {
  return broadcastLanes(b, b.create<arith::ConstantOp>(value),
                        laneCount(model));
}

static Value realLike(CodeBuilder &b, Value model, double value) {
  return constantLike(b, model,
                      b.getFloatAttr(getElementTypeOrSelf(model), value));
}

static Value integerLike(CodeBuilder &b, Value model, int64_t value) {
  Type type = getElementTypeOrSelf(model);
  APInt bits = APInt(64, value).trunc(type.getIntOrFloatBitWidth());
  return constantLike(b, model, b.getIntegerAttr(type, bits));
}

Value emitConstant(CodeBuilder &b, TypedAttr value) {
  Type type = computeType(value.getType());
  if (auto real = dyn_cast<FloatAttr>(value))
    return b.create<arith::ConstantOp>(
        b.getFloatAttr(type, real.getValueAsDouble()));
  return b.create<arith::ConstantOp>(
      b.getIntegerAttr(type, cast<IntegerAttr>(value).getValue()));
}

Value fromStorage(CodeBuilder &b, Value stored, Type element) {
  if (is16BitFloat(element))
    return b.create<arith::ExtFOp>(shapedLike(stored, b.getF32Type()), stored);
  if (element.isInteger(1))
    return b.create<arith::CmpIOp>(CmpIPredicate::ne, stored,
                                   integerLike(b, stored, 0));
  return stored;
}

Value toStorage(CodeBuilder &b, Value value, Type element) {
  Type type = shapedLike(value, storageType(element));
  if (element.isInteger(1))
    return b.create<arith::ExtUIOp>(type, value);
  if (!is16BitFloat(element))
    return value;
  auto widened = value.getDefiningOp<arith::ExtFOp>();
  if (widened && widened.getIn().getType() == type)
    return widened.getIn();
  return b.create<arith::TruncFOp>(type, value);
}

//===----------------------------------------------------------------------===//
// Unary functions
//===----------------------------------------------------------------------===//

static Value emitIntegerUnary(CodeBuilder &b, UnaryKind kind, Type element,
                              Value x) {
  if (kind == UnaryKind::Not)
    return b.create<arith::XOrIOp>(x, integerLike(b, x, -1));
  if (kind == UnaryKind::Abs && isUnsigned(element))
    return x;
  Value negated = b.create<arith::SubIOp>(integerLike(b, x, 0), x);
  return kind == UnaryKind::Neg ? negated
                                : b.create<arith::MaxSIOp>(x, negated);
}

static Value emitRealUnary(CodeBuilder &b, UnaryKind kind, Value x,
                           arith::FastMathFlags flags) {
  auto apply = [&]<typename Op>() -> Value { return b.create<Op>(x, flags); };
#define MATH(Kind, Op)                                                         \
  case UnaryKind::Kind:                                                        \
    return apply.operator()<Op>()
  switch (kind) {
    MATH(Neg, arith::NegFOp);
    MATH(Abs, math::AbsFOp);
    MATH(Floor, math::FloorOp);
    MATH(Ceil, math::CeilOp);
    MATH(Round, math::RoundEvenOp);
    MATH(Sqrt, math::SqrtOp);
    MATH(Rsqrt, math::RsqrtOp);
    MATH(Exp, math::ExpOp);
    MATH(Log, math::LogOp);
    MATH(Expm1, math::ExpM1Op);
    MATH(Log1p, math::Log1pOp);
    MATH(Sin, math::SinOp);
    MATH(Cos, math::CosOp);
    MATH(Tan, math::TanOp);
    MATH(Asin, math::AsinOp);
    MATH(Acos, math::AcosOp);
    MATH(Atan, math::AtanOp);
    MATH(Sinh, math::SinhOp);
    MATH(Cosh, math::CoshOp);
    MATH(Tanh, math::TanhOp);
    MATH(Asinh, math::AsinhOp);
    MATH(Acosh, math::AcoshOp);
    MATH(Atanh, math::AtanhOp);
    MATH(Erf, math::ErfOp);
#undef MATH
  case UnaryKind::Sigmoid: {
    Value one = realLike(b, x, 1);
    Value decay = b.create<math::ExpOp>(b.create<arith::NegFOp>(x), flags);
    return b.create<arith::DivFOp>(one, b.create<arith::AddFOp>(one, decay),
                                   flags);
  }
  case UnaryKind::Gelu: {
    Value half = b.create<arith::MulFOp>(x, realLike(b, x, 0.5));
    Value scaled =
        b.create<arith::MulFOp>(x, realLike(b, x, 1 / std::numbers::sqrt2));
    Value erf = b.create<math::ErfOp>(scaled, flags);
    return b.create<math::FmaOp>(half, erf, half);
  }
  case UnaryKind::Not:
    break;
  }
  llvm_unreachable("the verifier refuses 'not' on floats");
}

//===----------------------------------------------------------------------===//
// Binary functions
//===----------------------------------------------------------------------===//

static Value emitRealBinary(CodeBuilder &b, BinaryKind kind, Value x, Value y,
                            arith::FastMathFlags flags) {
  switch (kind) {
  case BinaryKind::Add:
    return b.create<arith::AddFOp>(x, y);
  case BinaryKind::Sub:
    return b.create<arith::SubFOp>(x, y);
  case BinaryKind::Mul:
    return b.create<arith::MulFOp>(x, y);
  case BinaryKind::Div:
    return b.create<arith::DivFOp>(x, y, flags);
  case BinaryKind::Rem:
    return b.create<arith::RemFOp>(x, y);
  case BinaryKind::Pow:
    return b.create<math::PowFOp>(x, y);
  case BinaryKind::Max:
    return b.create<arith::MaximumFOp>(x, y);
  case BinaryKind::Min:
    return b.create<arith::MinimumFOp>(x, y);
  default:
    llvm_unreachable("the verifier refuses bit operations on floats");
  }
}

/// Hardware traps on x / 0 and on INT_MIN / -1, so neither reaches it.
static Value emitIntegerDivision(CodeBuilder &b, bool remainder, Type element,
                                 Value x, Value y) {
  Value zero = integerLike(b, x, 0), one = integerLike(b, x, 1);
  Value byZero = b.create<arith::CmpIOp>(CmpIPredicate::eq, y, zero);
  Value divisor = b.create<arith::SelectOp>(byZero, one, y), result;
  if (isUnsigned(element)) {
    result = remainder ? Value(b.create<arith::RemUIOp>(x, divisor))
                       : b.create<arith::DivUIOp>(x, divisor);
  } else {
    Value negates =
        b.create<arith::CmpIOp>(CmpIPredicate::eq, y, integerLike(b, x, -1));
    divisor = b.create<arith::SelectOp>(negates, one, divisor);
    x = b.create<arith::SelectOp>(negates, b.create<arith::SubIOp>(zero, x), x);
    result = remainder ? Value(b.create<arith::RemSIOp>(x, divisor))
                       : b.create<arith::DivSIOp>(x, divisor);
  }
  return b.create<arith::SelectOp>(byZero, zero, result);
}

static Value emitShift(CodeBuilder &b, bool left, Type element, Value x,
                       Value y) {
  Value last = integerLike(b, x, element.getIntOrFloatBitWidth() - 1);
  Value distance = b.create<arith::MinUIOp>(y, last);
  if (!left && !isUnsigned(element))
    return b.create<arith::ShRSIOp>(x, distance);
  Value shifted = left ? Value(b.create<arith::ShLIOp>(x, distance))
                       : b.create<arith::ShRUIOp>(x, distance);
  return b.create<arith::SelectOp>(
      b.create<arith::CmpIOp>(CmpIPredicate::ule, y, last), shifted,
      integerLike(b, x, 0));
}

static Value emitIntegerBinary(CodeBuilder &b, BinaryKind kind, Type element,
                               Value x, Value y) {
  switch (kind) {
  case BinaryKind::Add:
    return b.create<arith::AddIOp>(x, y);
  case BinaryKind::Sub:
    return b.create<arith::SubIOp>(x, y);
  case BinaryKind::Mul:
    return b.create<arith::MulIOp>(x, y);
  case BinaryKind::Div:
  case BinaryKind::Rem:
    return emitIntegerDivision(b, kind == BinaryKind::Rem, element, x, y);
  case BinaryKind::Max:
    return isUnsigned(element) ? Value(b.create<arith::MaxUIOp>(x, y))
                               : b.create<arith::MaxSIOp>(x, y);
  case BinaryKind::Min:
    return isUnsigned(element) ? Value(b.create<arith::MinUIOp>(x, y))
                               : b.create<arith::MinSIOp>(x, y);
  case BinaryKind::And:
    return b.create<arith::AndIOp>(x, y);
  case BinaryKind::Or:
    return b.create<arith::OrIOp>(x, y);
  case BinaryKind::Xor:
    return b.create<arith::XOrIOp>(x, y);
  case BinaryKind::Shl:
  case BinaryKind::Shr:
    return emitShift(b, kind == BinaryKind::Shl, element, x, y);
  case BinaryKind::Pow:
    break;
  }
  llvm_unreachable("the verifier refuses 'pow' on integers");
}

Value emitBinary(CodeBuilder &b, BinaryKind kind, Type element, Value lhs,
                 Value rhs) {
  SmallVector<Value, 3> x = matchLanes(b, {lhs, rhs});
  if (element.isInteger())
    return emitIntegerBinary(b, kind, element, x[0], x[1]);
  return emitRealBinary(b, kind, x[0], x[1], arith::FastMathFlags::none);
}

Value emitSelect(CodeBuilder &b, Value condition, Value onTrue, Value onFalse) {
  SmallVector<Value, 3> x = matchLanes(b, {condition, onTrue, onFalse});
  return b.create<arith::SelectOp>(x[0], x[1], x[2]);
}

static Value emitCompare(CodeBuilder &b, CompareKind kind, Type element,
                         Value x, Value y) {
  using F = CmpFPredicate;
  using I = CmpIPredicate;
  // In the order of CompareKind.
  static constexpr std::array reals{F::OEQ, F::UNE, F::OLT,
                                    F::OLE, F::OGT, F::OGE};
  static constexpr std::array signs{I::eq,  I::ne,  I::slt,
                                    I::sle, I::sgt, I::sge};
  static constexpr std::array bits{I::eq,  I::ne,  I::ult,
                                   I::ule, I::ugt, I::uge};
  auto which = static_cast<size_t>(kind);
  if (!element.isInteger())
    return b.create<arith::CmpFOp>(reals[which], x, y);
  return b.create<arith::CmpIOp>((isUnsigned(element) ? bits : signs)[which], x,
                                 y);
}

//===----------------------------------------------------------------------===//
// Casts
//===----------------------------------------------------------------------===//

static Value emitSaturatingCast(CodeBuilder &b, Value x, Type to) {
  bool isSigned = !isUnsigned(to);
  Type type = shapedLike(x, computeType(to));
  // Both limits are powers of two, or zero, and so are exact.
  double beyond = std::ldexp(1.0, static_cast<int>(to.getIntOrFloatBitWidth()) -
                                      (isSigned ? 1 : 0));
  double low = isSigned ? -beyond : 0;
  Value over =
      b.create<arith::CmpFOp>(CmpFPredicate::OGE, x, realLike(b, x, beyond));
  Value unusable =
      b.create<arith::CmpFOp>(CmpFPredicate::UGE, x, realLike(b, x, beyond));
  Value inRange = b.create<arith::SelectOp>(
      unusable, realLike(b, x, 0),
      b.create<arith::MaximumFOp>(x, realLike(b, x, low)));
  Value converted = isSigned ? Value(b.create<arith::FPToSIOp>(type, inRange))
                             : b.create<arith::FPToUIOp>(type, inRange);
  return emitSelect(b, over, emitIdentity(b, ReduceKind::Min, to), converted);
}

static Value emitCast(CodeBuilder &b, CastOp op, Value x) {
  Type from = elementTypeOf(op.getInput()), to = elementTypeOf(op);
  Type type = shapedLike(x, computeType(to));
  if (to.isInteger(1))
    return emitCompare(b, CompareKind::Ne, from, x,
                       from.isInteger() ? integerLike(b, x, 0)
                                        : realLike(b, x, 0));
  if (!from.isInteger() && to.isInteger())
    return emitSaturatingCast(b, x, to);

  bool widens = computeType(from).getIntOrFloatBitWidth() <
                computeType(to).getIntOrFloatBitWidth();
  if (from.isInteger() && !to.isInteger())
    x = isUnsigned(from) ? Value(b.create<arith::UIToFPOp>(type, x))
                         : b.create<arith::SIToFPOp>(type, x);
  else if (x.getType() != type && !to.isInteger())
    x = widens ? Value(b.create<arith::ExtFOp>(type, x))
               : b.create<arith::TruncFOp>(type, x);
  else if (x.getType() != type && !widens)
    x = b.create<arith::TruncIOp>(type, x);
  else if (x.getType() != type)
    x = isUnsigned(from) ? Value(b.create<arith::ExtUIOp>(type, x))
                         : b.create<arith::ExtSIOp>(type, x);

  bool rounds = is16BitFloat(to) && !op.getRelaxed();
  return rounds ? fromStorage(b, toStorage(b, x, to), to) : x;
}

/// `x * sigmoid(x)` as `h + h * tanh(h)` for `h = x / 2`, which needs one
/// special function in place of two. Null unless `op` is that product and may
/// be approximated.
static Value emitSilu(CodeBuilder &b, BinaryOp op, ValueRange operands) {
  if (op.getKind() != BinaryKind::Mul || !op.getApproximate())
    return {};
  for (unsigned side : {0, 1}) {
    auto gate = op->getOperand(1 - side).getDefiningOp<UnaryOp>();
    if (!gate || gate.getKind() != UnaryKind::Sigmoid ||
        !gate.getApproximate() || gate->getOperand(0) != op->getOperand(side))
      continue;
    Value x = operands[side];
    Value half = b.create<arith::MulFOp>(x, realLike(b, x, 0.5));
    return b.create<math::FmaOp>(
        half, b.create<math::TanhOp>(half, arith::FastMathFlags::afn), half);
  }
  return {};
}

Value emitElementwise(CodeBuilder &b, Operation *op, ValueRange operands) {
  Type element = elementTypeOf(op->getOperands().back());
  auto flags = [](auto function) {
    return function.getApproximate() ? arith::FastMathFlags::afn
                                     : arith::FastMathFlags::none;
  };
  if (auto unary = dyn_cast<UnaryOp>(op))
    return element.isInteger()
               ? emitIntegerUnary(b, unary.getKind(), element, operands[0])
               : emitRealUnary(b, unary.getKind(), operands[0], flags(unary));
  if (auto conversion = dyn_cast<CastOp>(op))
    return emitCast(b, conversion, operands[0]);
  if (isa<BitcastOp>(op))
    return b.createOrFold<arith::BitcastOp>(
        shapedLike(operands[0], computeType(elementTypeOf(op->getResult(0)))),
        operands[0]);

  SmallVector<Value, 3> x = matchLanes(b, operands);
  if (auto binary = dyn_cast<BinaryOp>(op)) {
    BinaryKind kind = binary.getKind();
    if (element.isInteger())
      return emitIntegerBinary(b, kind, element, x[0], x[1]);
    if (Value silu = emitSilu(b, binary, x))
      return silu;
    auto product = x[0].getDefiningOp<arith::MulFOp>();
    if (product && kind == BinaryKind::Add && op->hasAttr(contractAttribute))
      return b.create<math::FmaOp>(product.getLhs(), product.getRhs(), x[1]);
    return emitRealBinary(b, kind, x[0], x[1], flags(binary));
  }
  if (isa<CustomElementwiseOp>(op))
    return CustomCode(op).emitElement(b, x);
  if (auto comparison = dyn_cast<CompareOp>(op))
    return emitCompare(b, comparison.getKind(), element, x[0], x[1]);
  assert(isa<SelectOp>(op) && "an elementwise op has no semantics");
  return emitSelect(b, x[0], x[1], x[2]);
}

//===----------------------------------------------------------------------===//
// Reductions
//===----------------------------------------------------------------------===//

Value emitIdentity(CodeBuilder &b, ReduceKind kind, Type element) {
  return emitConstant(b, reductionIdentity(kind, element));
}

Value emitCombine(CodeBuilder &b, ReduceKind kind, Type element, Value lhs,
                  Value rhs) {
  // In the order of ReduceKind.
  static constexpr std::array steps{BinaryKind::Add, BinaryKind::Mul,
                                    BinaryKind::Max, BinaryKind::Min};
  return emitBinary(b, steps[static_cast<size_t>(kind)], element, lhs, rhs);
}

Value emitCombineLanes(CodeBuilder &b, ReduceKind kind, Type element,
                       Value value) {
  if (!isa<VectorType>(value.getType()))
    return value;
  SmallVector<Value> lanes;
  for (int64_t lane = 0; lane < laneCount(value); ++lane)
    lanes.push_back(b.create<vector::ExtractOp>(value, lane));
  for (size_t half = lanes.size() / 2; half > 0; half /= 2)
    for (size_t lane = 0; lane < half; ++lane)
      lanes[lane] =
          emitCombine(b, kind, element, lanes[lane], lanes[lane + half]);
  return lanes.front();
}

} // namespace atlas
