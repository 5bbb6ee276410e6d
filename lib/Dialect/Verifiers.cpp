//===- Verifiers.cpp - The constraints of the tensor ops ------------------===//

#include "lib/Dialect/Ops.h"
#include "lib/Dialect/ShapeRules.h"

#include "mlir/IR/DialectResourceBlobManager.h"

using namespace mlir;

namespace atlas {

static LogicalResult verifyShape(Operation *op, llvm::Expected<Shape> wanted) {
  if (!wanted)
    return op->emitError(llvm::toString(wanted.takeError()));
  if (shapeOf(op->getResult(0)) != *wanted)
    return op->emitError("the result's shape must be ") << toString(*wanted);
  return success();
}

/// The result keeps the element type of each of `inputs`.
static LogicalResult verifyElements(Operation *op, ValueRange inputs) {
  Type wanted = elementTypeOf(op->getResult(0));
  for (Value input : inputs)
    if (elementTypeOf(input) != wanted)
      return op->emitError("the element types differ: ")
             << elementTypeOf(input) << " and " << wanted;
  return success();
}

/// Each list has `count` entries, all at least `least`.
static LogicalResult verifyLists(Operation *op, StringRef names, size_t count,
                                 int64_t least,
                                 ArrayRef<ArrayRef<int64_t>> lists) {
  constexpr int64_t most = int64_t(1) << 30;
  for (ArrayRef<int64_t> list : lists)
    if (list.size() != count || llvm::any_of(list, [&](int64_t entry) {
          return entry < least || entry > most;
        }))
      return op->emitError() << names << " must have " << count
                             << " entries from " << least << " to " << most;
  return success();
}

static LogicalResult verifyKind(Operation *op, bool allowed, StringRef kind) {
  if (allowed)
    return success();
  return op->emitError() << "'" << kind << "' does not take "
                         << elementTypeOf(op->getResult(0));
}

LogicalResult ConstantOp::verify() {
  if (isa<DenseElementsAttr>(getValue()))
    return success();
  auto resource = dyn_cast<DenseResourceElementsAttr>(getValue());
  if (!resource)
    return emitError("the value must be dense or a dense resource");
  // A resource's bytes follow the IR in a file, or are left out of a listing.
  AsmResourceBlob *blob = resource.getRawHandle().getBlob();
  if (blob && byteCount(*this) != std::ssize(blob->getData()))
    return emitError("the resource has ")
           << blob->getData().size() << " bytes, not "
           << byteCount(*this).str();
  return success();
}

LogicalResult IotaOp::verify() {
  if (rankOf(*this) != 1 || !elementTypeOf(*this).isSignlessInteger(64))
    return emitError("the result must be a vector of i64");
  return success();
}

LogicalResult SizeOp::verify() {
  if (rankOf(*this) != 0 || !elementTypeOf(*this).isSignlessInteger(64) ||
      getSize().getValues().size() != 1)
    return emitError("the result must be one size, as a scalar i64");
  return success();
}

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

LogicalResult ReshapeOp::verify() {
  if (elementCount(getInput()) != elementCount(*this))
    return emitError("cannot reshape ")
           << toString(shapeOf(getInput())) << " to "
           << toString(shapeOf(*this)) << ": the element counts differ";
  return verifyElements(*this, getInput());
}

LogicalResult TransposeOp::verify() {
  return failure(failed(verifyElements(*this, getInput())) ||
                 failed(verifyShape(
                     *this, transposedShape(getInput(), getPermutation()))));
}

LogicalResult BroadcastOp::verify() {
  Shape from = shapeOf(getInput()), to = shapeOf(*this);
  if (getAxes().size() != from.size() ||
      !areIncreasingAxes(getAxes(), rankOf(*this)))
    return emitError("needs an increasing result axis for each input axis");
  for (auto [extent, axis] : llvm::zip_equal(from, getAxes()))
    if (extent != to[axis])
      return emitError("cannot broadcast ")
             << toString(from) << " to " << toString(to);
  return verifyElements(*this, getInput());
}

LogicalResult SliceOp::verify() {
  Shape from = shapeOf(getInput()), to = shapeOf(*this);
  ArrayRef<Expr> starts = getStarts().getValues();
  if (to.size() != from.size() || starts.size() != from.size() ||
      getSteps().size() != from.size())
    return emitError("needs a start, a step and an extent for each axis");
  for (auto [limit, start, step, extent] :
       llvm::zip_equal(from, starts, getSteps(), to)) {
    if (extent.lowerBound() <= 0)
      continue;
    for (const Expr &end : {start, start + (extent - 1) * step})
      if (provablyLess(end, 0) || provablyAtMost(limit, end))
        return emitError("the slice reaches element ")
               << end.str() << " of an axis of " << limit.str();
  }
  return verifyElements(*this, getInput());
}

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
    return emitError("the codes must be ui8, and the rest f32 or narrow");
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

static LogicalResult verifyReduction(Operation *op, ReduceKind kind) {
  bool allowed = !elementTypeOf(op->getResult(0)).isInteger(1) ||
                 kind == ReduceKind::Max || kind == ReduceKind::Min;
  return failure(failed(verifyElements(op, op->getOperands())) ||
                 failed(verifyKind(op, allowed, stringifyReduceKind(kind))));
}

LogicalResult ReduceOp::verify() {
  return failure(
      failed(verifyReduction(*this, getKind())) ||
      failed(verifyShape(*this, reducedShape(getInput(), getAxes()))));
}

LogicalResult PoolOp::verify() {
  if (rankOf(getInput()) != rankOf(*this))
    return emitError("the result must have the input's rank");
  size_t rank = rankOf(*this);
  return failure(
      failed(verifyReduction(*this, getKind())) ||
      failed(verifyLists(*this, "the window, strides and dilations", rank, 1,
                         {getWindow(), getStrides(), getDilations()})) ||
      failed(verifyLists(*this, "the padding", rank, 0, {getPadding()})));
}

static LogicalResult verifyContractionTypes(Operation *op) {
  Type lhs = elementTypeOf(op->getOperand(0));
  Type rhs = elementTypeOf(op->getOperand(1));
  Type result = elementTypeOf(op->getResult(0));
  if (lhs != rhs)
    return op->emitError("the element types differ: ") << lhs << " and " << rhs;
  bool widens = (is16BitFloat(lhs) && result.isF32()) ||
                (lhs.isSignlessInteger(8) && result.isSignlessInteger(32));
  if (lhs.isInteger(1) || (result != lhs && !widens))
    return op->emitError("cannot contract ") << lhs << " into " << result;
  return success();
}

LogicalResult MatmulOp::verify() {
  return failure(failed(verifyContractionTypes(*this)) ||
                 failed(verifyShape(*this, matmulShape(getLhs(), getRhs()))));
}

/// The filter and the groups have been verified.
static LogicalResult verifyBlocks(ConvOp conv) {
  if (!conv.getBlocks())
    return success();
  Shape filter = shapeOf(conv.getFilter());
  int64_t blocks = conv.getBlocksAttr().getInt();
  Expr outputs = floorDiv(filter.front(), conv.getGroupsAttr().getInt());
  if (blocks < 1 || !outputs.isMultipleOf(blocks) ||
      !filter.back().isMultipleOf(blocks))
    return conv.emitError("a group's filter does not make ")
           << blocks << " blocks";
  return success();
}

static LogicalResult verifySubpixels(ConvOp conv) {
  if (!conv.getSubpixels() && !conv.getFineWindow())
    return success();
  ArrayRef<int64_t> subpixels =
      conv.getSubpixels().value_or(ArrayRef<int64_t>());
  if (failed(verifyLists(
          conv, "the subpixels and the fine window", conv.getStrides().size(),
          1, {subpixels, conv.getFineWindow().value_or(ArrayRef<int64_t>())})))
    return failure();
  if (conv.getBlocks() ||
      !exactDiv(shapeOf(conv.getFilter()).back(), product(Shape(subpixels))))
    return conv.emitError("the filter's channels do not make these subpixels");
  return success();
}

LogicalResult ConvOp::verify() {
  Shape shape = shapeOf(*this);
  if (shape.size() < 3)
    return emitError("the result needs a spatial axis");
  ArrayRef<Expr> spatial = ArrayRef(shape).drop_front().drop_back();
  return failure(
      failed(verifyContractionTypes(*this)) ||
      failed(
          verifyShape(*this, convShape(getInput(), getFilter(),
                                       getGroupsAttr().getInt(), spatial))) ||
      failed(verifyLists(*this, "the strides and dilations", spatial.size(), 1,
                         {getStrides(), getDilations()})) ||
      failed(verifyLists(*this, "the padding", spatial.size(), 0,
                         {getPadding()})) ||
      failed(verifyBlocks(*this)) || failed(verifySubpixels(*this)));
}

} // namespace atlas
