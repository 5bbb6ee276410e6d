//===- Constants.cpp - Making and reading constant tensors ----------------===//

#include "lib/Dialect/Constants.h"

#include "mlir/IR/AsmState.h"
#include "mlir/IR/BuiltinDialect.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/StringExtras.h"

#include <cmath>
#include <cstring>

using namespace mlir;

namespace atlas {

/// The tensor whose elements `value` shows.
static Value sourceOf(Value value) {
  value = stripViews(value);
  Value operand = fusionOperandOf(value);
  return operand ? sourceOf(operand) : value;
}

bool hasKnownValue(Value value) {
  return isa_and_present<ConstantOp>(sourceOf(value).getDefiningOp());
}

bool isRunInvariant(Value value) {
  return isa_and_present<ConstantOp, ParameterOp>(
      sourceOf(value).getDefiningOp());
}

bool isWeight(Value value) {
  auto argument = dyn_cast<BlockArgument>(sourceOf(value));
  if (!argument)
    return isRunInvariant(value);
  auto function = dyn_cast_if_present<FunctionOpInterface>(
      argument.getOwner()->getParentOp());
  return function &&
         function.getArgAttr(argument.getArgNumber(), weightAttribute);
}

bool isReadOnlyInRun(Value value) {
  auto producer = sourceOf(value).getDefiningOp<FusionOp>();
  return producer ? producer.getPrelude() : isWeight(value);
}

/// Larger tensors stay outside the IR.
constexpr int64_t maxInlineElements = 16;

static bool isUniform(ArrayRef<char> bytes, size_t width) {
  return bytes.size() >= width &&
         bytes.drop_front(width) == bytes.drop_back(width);
}

/// A resource's key has to print as an identifier. MLIR would make it unique by
/// trying every suffix in turn, and thousands of weights may have one name.
static std::string freshKey(MLIRContext *context, StringRef name) {
  std::string stem = name.empty() || !llvm::isAlpha(name.front()) ? "_" : "";
  for (char c : name.take_front(120))
    stem += llvm::isAlnum(c) || c == '.' ? c : '_';
  auto keyOf = [&](size_t copy) {
    return copy == 0 ? stem : stem + '_' + std::to_string(copy);
  };
  DialectResourceBlobManager &blobs =
      DenseResourceElementsHandle::getManagerInterface(context)
          .getBlobManager();
  auto isTaken = [&](size_t copy) { return blobs.lookup(keyOf(copy)); };
  size_t free = 0;
  while (isTaken(free))
    free = 2 * free + 1;
  return keyOf(
      *llvm::partition_point(llvm::seq_inclusive(free / 2, free), isTaken));
}

ElementsAttr makeElements(RankedTensorType type, ArrayRef<char> bytes,
                          StringRef name, std::shared_ptr<const void> owner) {
  size_t width = byteWidth(type.getElementType());
  bool uniform = isUniform(bytes, width);
  if (uniform || type.getNumElements() <= maxInlineElements) {
    ArrayRef<char> kept = uniform ? bytes.take_front(width) : bytes;
    if (!type.getElementType().isInteger(1))
      return DenseElementsAttr::getFromRawBuffer(type, kept);
    return DenseElementsAttr::get(type, ArrayRef(SmallVector<bool>(kept)));
  }

  std::string key = freshKey(type.getContext(), name);
  if (!owner)
    return DenseResourceElementsAttr::get(
        type, key, HeapAsmResourceBlob::allocateAndCopyWithAlign(bytes, 16));
  auto release = [owner = std::move(owner)](void *, size_t, size_t) {};
  return DenseResourceElementsAttr::get(
      type, key,
      AsmResourceBlob(bytes, /*dataAlignment=*/1, std::move(release),
                      /*dataIsMutable=*/false));
}

ConstantData::ConstantData(ConstantOp op)
    : element(elementTypeOf(op)), count(op.getType().getNumElements()) {
  auto dense = dyn_cast<DenseElementsAttr>(op.getValue());
  if (!dense) {
    mapped = cast<DenseResourceElementsAttr>(op.getValue()).getData();
  } else if (element.isInteger(1)) {
    llvm::append_range(owned, dense.getValues<bool>());
  } else if (dense.isSplat()) {
    for (int64_t i = 0; i < count; ++i)
      llvm::append_range(owned, dense.getRawData());
  } else {
    mapped = dense.getRawData();
  }
}

int64_t ConstantData::asInteger(int64_t offset) const {
  int64_t width = byteWidth(element);
  uint64_t bits = 0;
  std::memcpy(&bits, bytes().slice(offset * width, width).data(), width);
  if (element.isSignlessInteger() && !element.isInteger(1))
    return llvm::SignExtend64(bits, width * 8);
  return static_cast<int64_t>(bits);
}

double ConstantData::asDouble(int64_t offset) const {
  int64_t bits = asInteger(offset);
  if (auto type = dyn_cast<FloatType>(element))
    return APFloat(type.getFloatSemantics(), APInt(type.getWidth(), bits))
        .convertToDouble();
  return element.isUnsignedInteger()
             ? static_cast<double>(static_cast<uint64_t>(bits))
             : static_cast<double>(bits);
}

TypedAttr matchSplat(Value value) {
  auto constant = stripViews(value).getDefiningOp<ConstantOp>();
  if (!constant)
    return {};
  auto splat = dyn_cast<SplatElementsAttr>(constant.getValue());
  return splat ? splat.getSplatValue<TypedAttr>() : TypedAttr();
}

std::optional<double> matchScalar(Value value) {
  TypedAttr splat = matchSplat(value);
  if (!splat)
    return std::nullopt;
  if (auto real = dyn_cast<FloatAttr>(splat))
    return real.getValueAsDouble();
  Type type = splat.getType();
  return cast<IntegerAttr>(splat).getValue().roundToDouble(
      /*isSigned=*/type.isSignlessInteger() && !type.isInteger(1));
}

TypedAttr reductionIdentity(ReduceKind kind, Type element) {
  bool isExtreme = kind == ReduceKind::Max || kind == ReduceKind::Min;
  int neutral = kind == ReduceKind::Prod ? 1 : 0;
  if (!element.isInteger()) {
    double infinity = kind == ReduceKind::Max ? -HUGE_VAL : HUGE_VAL;
    return FloatAttr::get(element, isExtreme ? infinity : neutral);
  }
  unsigned width = element.getIntOrFloatBitWidth();
  if (!isExtreme)
    return IntegerAttr::get(element, APInt(width, neutral));
  APInt least = element.isUnsignedInteger() || width == 1
                    ? APInt::getMinValue(width)
                    : APInt::getSignedMinValue(width);
  return IntegerAttr::get(element, kind == ReduceKind::Max ? least : ~least);
}

} // namespace atlas
