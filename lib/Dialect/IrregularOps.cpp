//===- IrregularOps.cpp - Scans, sorts and scatters -----------------------===//

#include "lib/Dialect/Verifiers.h"

using namespace mlir;

namespace atlas {

static bool isTensorOf(Value tensor, int64_t rank, unsigned bits) {
  return rankOf(tensor) == rank &&
         elementTypeOf(tensor).isSignlessInteger(bits);
}

/// Booleans have `max` and `min` alone, and sums are never of 16-bit floats.
static LogicalResult verifyCombining(Operation *op, ReduceKind kind) {
  Type element = elementTypeOf(op->getResult(0));
  bool isArithmetic = kind == ReduceKind::Sum || kind == ReduceKind::Prod;
  return verifyKind(
      op, !is16BitFloat(element) && !(element.isInteger(1) && isArithmetic),
      stringifyEnum(kind));
}

Shape ScanOp::getLineShape() {
  Shape shape = shapeOf(*this);
  size_t axis = getAxis();
  return {product(ArrayRef(shape).take_front(axis)), shape[axis],
          product(ArrayRef(shape).drop_front(axis + 1))};
}

Index ScanOp::getIndex(const Expr &outer, const Expr &position,
                       const Expr &inner) {
  Shape shape = shapeOf(*this);
  Index index = delinearize(outer, ArrayRef(shape).take_front(getAxis()));
  index.push_back(position);
  index.append(delinearize(inner, ArrayRef(shape).drop_front(getAxis() + 1)));
  return index;
}

LogicalResult ScanOp::verify() {
  if (std::cmp_greater_equal(getAxis(), rankOf(*this)))
    return emitError("the input has no axis ") << getAxisAttr().getInt();
  if (elementTypeOf(*this).isInteger(1))
    return emitError("cannot scan Booleans");
  return verifyCombining(*this, getKind());
}

bool SortOp::fitsKernel() {
  return isTensorOf(getKeys(), 2, 32) &&
         (shapeOf(*this)[1].upperBound() <= kernelCapacity / 2 ||
          max(shapeOf(*this)[1], shapeOf(getKeys())[1]).upperBound() <=
              kernelCapacity);
}

LogicalResult SortOp::verify() {
  if (!isTensorOf(getKeys(), 2, 32) && !isTensorOf(getKeys(), 2, 64))
    return emitError("the keys must be a matrix of i32 or i64");
  if (!isTensorOf(*this, 2, 64) || shapeOf(*this)[0] != shapeOf(getKeys())[0])
    return emitError("the result must be of i64, with a row for each of keys");
  if (getBits() && (getBits() == 0 || getBits() > 31))
    return emitError("the keys can be promised to have from 1 to 31 bits");
  return success();
}

Shape ScatterOp::getSliceShape() {
  Shape shape = shapeOf(getUpdates());
  shape[1] = getSlices().getValues().front();
  return shape;
}

bool ScatterOp::commutes() {
  Type element = elementTypeOf(*this);
  return getKind() && getKind() != ReduceKind::Prod &&
         (element.isSignlessInteger(32) || element.isSignlessInteger(64));
}

LogicalResult ScatterOp::verify() {
  Shape updates = shapeOf(getUpdates());
  if (!isTensorOf(getIndices(), 2, 64) || updates.size() != 3 ||
      ArrayRef(updates).drop_back() != ArrayRef(shapeOf(getIndices())))
    return emitError("needs indices [B, U] of i64, and updates [B, U, S]");
  if (getSlices().getValues().size() != 1 ||
      product(getSliceShape()) != elementCount(getData()))
    return emitError("the data must have B * N * S elements");
  return failure(failed(verifyElements(*this, getUpdates())) ||
                 (getKind() && failed(verifyCombining(*this, *getKind()))));
}

int64_t RadixPassOp::getRadix() { return getTotals().getType().getDimSize(1); }

LogicalResult RadixPassOp::verify() {
  if (!isTensorOf(getWords(), 2, 64) || !isTensorOf(getTotals(), 3, 32))
    return emitError("needs words [R, N] of i64, and totals [R, D, T] of i32");
  int64_t radix = getRadix(), tile = getTileAttr().getInt();
  if (radix < 2 || radix > 1 << maxDigitBits || !llvm::isPowerOf2_64(radix) ||
      getShift() > 64 - llvm::Log2_64(radix))
    return emitError("a digit must be from 1 to ")
           << maxDigitBits << " bits of a word";
  if (tile <= 0 || tile % tileMultiple != 0)
    return emitError("a tile must be a multiple of ") << tileMultiple;
  Shape words = shapeOf(getWords());
  if (shapeOf(getTotals()) != Shape{words[0], radix, ceilDiv(words[1], tile)})
    return emitError("needs a total for each row, digit and tile");
  return success();
}

int64_t SegmentReduceOp::getReadsPerElement() {
  return getLengthHintAttr().getInt();
}

LogicalResult SegmentReduceOp::verify() {
  Shape input = shapeOf(getInput()), shape = shapeOf(getBegins());
  if (!elementTypeOf(getBegins()).isSignlessInteger(64) ||
      getBegins().getType() != getEnds().getType())
    return emitError("needs begins and ends of i64, of one shape");
  bool sharesRows = input.size() == 2 && shape.size() == 1;
  if (!sharesRows &&
      (input.size() < 2 || ArrayRef(input).drop_back(2) != ArrayRef(shape)))
    return emitError("needs one matrix, or a matrix for each range");
  shape.push_back(input.back());
  return failure(failed(verifyElements(*this, getInput())) ||
                 failed(verifyCombining(*this, getKind())) ||
                 failed(verifyShape(*this, shape)));
}

} // namespace atlas
