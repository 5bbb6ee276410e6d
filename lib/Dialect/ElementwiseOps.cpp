//===- ElementwiseOps.cpp - Ops that work element by element --------------===//

#include "lib/Dialect/Constants.h"
#include "lib/Dialect/Verifiers.h"

#include <cmath>

using namespace mlir;

namespace atlas {

LogicalResult UnaryOp::verify() {
  Type element = elementTypeOf(*this);
  bool allowed = isa<FloatType>(element);
  if (getKind() == UnaryKind::Not)
    allowed = !allowed;
  else if (getKind() == UnaryKind::Neg || getKind() == UnaryKind::Abs)
    allowed = !element.isInteger(1);
  return verifyKind(*this, allowed, stringifyUnaryKind(getKind()));
}

int64_t UnaryOp::getElementCost() {
  using enum UnaryKind;
  if (llvm::is_contained({Neg, Abs, Not, Floor, Ceil, Round}, getKind()))
    return 1;
  return getApproximate() ? approximateFunctionCost : exactFunctionCost;
}

static bool takes(BinaryKind kind, Type element) {
  switch (kind) {
  case BinaryKind::And:
  case BinaryKind::Or:
  case BinaryKind::Xor:
    return element.isInteger();
  case BinaryKind::Shl:
  case BinaryKind::Shr:
    return element.isInteger() && !element.isInteger(1);
  case BinaryKind::Pow:
    return isa<FloatType>(element);
  default:
    return !element.isInteger(1);
  }
}

LogicalResult BinaryOp::verify() {
  return verifyKind(*this, takes(getKind(), elementTypeOf(*this)),
                    stringifyBinaryKind(getKind()));
}

int64_t BinaryOp::getElementCost() {
  using enum BinaryKind;
  if (!llvm::is_contained({Div, Rem, Pow}, getKind()))
    return 1;
  return getApproximate() ? approximateFunctionCost : exactFunctionCost;
}

/// Whether `x kind operand` is x, to the bit.
static bool isRightIdentity(BinaryKind kind, Value operand) {
  std::optional<double> value = matchScalar(operand);
  Type element = elementTypeOf(operand);
  switch (kind) {
  case BinaryKind::Mul:
  case BinaryKind::Div:
    return value == 1.0;
  case BinaryKind::Add: // -0 + 0 is 0.
    return value == 0.0 && (element.isInteger() || std::signbit(*value));
  case BinaryKind::Sub:
    return value == 0.0 && !std::signbit(*value);
  case BinaryKind::And:
    return value == 1.0 && element.isInteger(1);
  case BinaryKind::Or:
    return value == 0.0;
  default:
    return false;
  }
}

OpFoldResult BinaryOp::fold(FoldAdaptor) {
  if (isRightIdentity(getKind(), getRhs()))
    return getLhs();
  bool commutes = getKind() != BinaryKind::Div && getKind() != BinaryKind::Sub;
  return commutes && isRightIdentity(getKind(), getLhs()) ? getRhs() : Value();
}

OpFoldResult SelectOp::fold(FoldAdaptor) {
  if (std::optional<double> condition = matchScalar(getCondition()))
    return *condition != 0 ? getOnTrue() : getOnFalse();
  return getOnTrue() == getOnFalse() ? getOnTrue() : Value();
}

LogicalResult CastOp::verify() {
  if (getRelaxed() && !(isa<FloatType>(elementTypeOf(getInput())) &&
                        isa<FloatType>(elementTypeOf(*this))))
    return emitError("only a cast between floats can be relaxed");
  return verifyShape(*this, shapeOf(getInput()));
}

OpFoldResult CastOp::fold(FoldAdaptor) {
  return getInput().getType() == getType() ? getInput() : Value();
}

LogicalResult BitcastOp::verify() {
  Type from = elementTypeOf(getInput()), to = elementTypeOf(*this);
  if (from.getIntOrFloatBitWidth() != to.getIntOrFloatBitWidth() ||
      is16BitFloat(from) || is16BitFloat(to) || to.isInteger(1))
    return emitError("cannot read the bits of ") << from << " as " << to;
  return verifyShape(*this, shapeOf(getInput()));
}

} // namespace atlas
