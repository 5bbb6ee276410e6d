//===- ElementwiseOps.cpp - Ops that work element by element --------------===//

#include "lib/Dialect/Verifiers.h"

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

LogicalResult CastOp::verify() {
  if (getRelaxed() && !(isa<FloatType>(elementTypeOf(getInput())) &&
                        isa<FloatType>(elementTypeOf(*this))))
    return emitError("only a cast between floats can be relaxed");
  return verifyShape(*this, shapeOf(getInput()));
}

LogicalResult BitcastOp::verify() {
  Type from = elementTypeOf(getInput()), to = elementTypeOf(*this);
  if (from.getIntOrFloatBitWidth() != to.getIntOrFloatBitWidth() ||
      is16BitFloat(from) || is16BitFloat(to) || to.isInteger(1))
    return emitError("cannot read the bits of ") << from << " as " << to;
  return verifyShape(*this, shapeOf(getInput()));
}

} // namespace atlas
