//===- DataMovementOps.cpp - Ops that pick and place elements -------------===//

#include "lib/Dialect/ShapeRules.h"
#include "lib/Dialect/Verifiers.h"

using namespace mlir;

namespace atlas {

LogicalResult PadOp::verify() {
  size_t rank = rankOf(getInput());
  if (getLow().getValues().size() != rank || shapeOf(*this).size() != rank)
    return emitError("needs a low padding and an extent for each axis");
  if (rankOf(getFill()) != 0)
    return emitError("the fill value must be a scalar");
  return failure(failed(verifyLists(*this, "steps", rank, 1, {getSteps()})) ||
                 failed(verifyElements(*this, getOperands())));
}

LogicalResult ConcatOp::verify() {
  return failure(
      failed(verifyElements(*this, getInputs())) ||
      failed(verifyShape(
          *this, concatenatedShape(getInputs(), getAxisAttr().getInt()))));
}

LogicalResult GatherOp::verify() {
  Type index = elementTypeOf(getIndices());
  if (!index.isSignlessInteger(32) && !index.isSignlessInteger(64))
    return emitError("the indices must be i32 or i64, not ") << index;
  return failure(
      failed(verifyElements(*this, getInput())) ||
      failed(verifyShape(*this, gatheredShape(getInput(), getIndices(),
                                              getAxisAttr().getInt()))));
}

Expr GatherOp::getElementsRead(unsigned operand) {
  return elementCount(operand == 0 ? getResult() : getIndices());
}

LogicalResult SearchOp::verify() {
  Type element = elementTypeOf(getSorted());
  if (!element.isSignlessInteger() || element.isInteger(1) ||
      element != elementTypeOf(getValues()) ||
      !elementTypeOf(*this).isSignlessInteger(64))
    return emitError("needs one type of signed integer, and a result of i64");
  Shape sorted = shapeOf(getSorted()), values = shapeOf(getValues());
  if (sorted.empty() || values.empty() ||
      ArrayRef(sorted).drop_back() != ArrayRef(values).drop_back())
    return emitError("cannot search the rows of ")
           << toString(sorted) << " for " << toString(values);
  return verifyShape(*this, values);
}

int64_t SearchOp::getReadsPerElement() {
  return llvm::bit_width<uint64_t>(shapeOf(getSorted()).back().hint()) + 1;
}

int64_t DequantizeOp::getBlockSize() {
  return getType().getDimSize(1) / getScales().getType().getDimSize(1);
}

LogicalResult DequantizeOp::verify() {
  if (getBits() != 4 && getBits() != 8)
    return emitError("a code must have 4 or 8 bits");
  auto isReal = [](Value tensor) {
    return elementTypeOf(tensor).isF32() || is16BitFloat(elementTypeOf(tensor));
  };
  if (!elementTypeOf(getCodes()).isUnsignedInteger(8) || !isReal(getScales()) ||
      !isReal(getZeros()) || !isReal(*this))
    return emitError("the codes must be ui8, and the rest f32, f16 or bf16");
  RankedTensorType codes = getCodes().getType(), scales = getScales().getType();
  if (codes.getRank() != 2 || !codes.hasStaticShape() ||
      codes.getNumElements() == 0)
    return emitError("the codes must be a fixed matrix that isn't empty");
  int64_t rows = codes.getDimSize(0);
  int64_t depth = codes.getDimSize(1) * (getBits() == 4 ? 2 : 1);
  if (scales.getRank() != 2 || scales.getDimSize(0) != rows ||
      scales.getDimSize(1) < 1 || depth % scales.getDimSize(1) != 0 ||
      shapeOf(getZeros()) != shapeOf(scales))
    return emitError(
        "the scales and zeros must cut each row into equal blocks");
  return verifyShape(*this, Shape{rows, depth});
}

} // namespace atlas
