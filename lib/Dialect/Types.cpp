//===- Types.cpp - Tensors whose extents are Exprs ------------------------===//

#include "lib/Dialect/Ops.h"

using namespace mlir;

namespace atlas {

static SmallVector<int64_t> staticExtents(ArrayRef<Expr> shape) {
  return llvm::map_to_vector(shape, [](const Expr &extent) {
    return extent.asConstant().value_or(ShapedType::kDynamic);
  });
}

RankedTensorType tensorType(ArrayRef<Expr> shape, Type element) {
  SmallVector<int64_t> extents = staticExtents(shape);
  Attribute encoding;
  if (ShapedType::isDynamicShape(extents))
    encoding = SizesAttr::get(element.getContext(), shape);
  return RankedTensorType::get(extents, element, encoding);
}

Shape shapeOf(Type tensor) {
  auto type = cast<RankedTensorType>(tensor);
  if (auto sizes = dyn_cast_if_present<SizesAttr>(type.getEncoding()))
    return Shape(sizes.getValues());
  return Shape(type.getShape());
}

Shape shapeOf(Value tensor) { return shapeOf(tensor.getType()); }

int64_t rankOf(Value tensor) {
  return cast<RankedTensorType>(tensor.getType()).getRank();
}

Type elementTypeOf(Value tensor) {
  return cast<RankedTensorType>(tensor.getType()).getElementType();
}

bool exceedsMaxElements(ArrayRef<Expr> shape) {
  double count = 1;
  for (const Expr &extent : shape)
    count *= static_cast<double>(
        std::max<int64_t>(extent.maximum().value_or(extent.lowerBound()), 1));
  return count > static_cast<double>(maxElements);
}

Expr elementCount(Value tensor) { return product(shapeOf(tensor)); }

Expr byteCount(Value tensor) {
  return elementCount(tensor) * byteWidth(elementTypeOf(tensor));
}

bool isSupportedElement(Type element) {
  if (auto integer = dyn_cast<IntegerType>(element))
    return !integer.isSigned() &&
           (integer.isSignlessInteger(1) ||
            llvm::is_contained({8U, 16U, 32U, 64U}, integer.getWidth()));
  return is16BitFloat(element) || element.isF32() || element.isF64();
}

bool is16BitFloat(Type element) { return element.isF16() || element.isBF16(); }

int64_t byteWidth(Type element) {
  return llvm::divideCeil(element.getIntOrFloatBitWidth(), 8);
}

std::string sourceTypeName(Type element) {
  if (element.isInteger(1))
    return "bool";
  if (element.isInteger())
    return (element.isUnsignedInteger() ? "u" : "i") +
           std::to_string(element.getIntOrFloatBitWidth());
  if (is16BitFloat(element))
    return element.isF16() ? "f16" : "bf16";
  return element.isF32() ? "float" : "double";
}

bool isValidTensor(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor || !isSupportedElement(tensor.getElementType()))
    return false;
  if (tensor.hasStaticShape())
    return !tensor.getEncoding();
  auto sizes = dyn_cast_if_present<SizesAttr>(tensor.getEncoding());
  return sizes && tensor.getShape().equals(staticExtents(sizes.getValues()));
}

Type asBoolean(Type tensor) {
  auto type = dyn_cast<RankedTensorType>(tensor);
  if (!type)
    return tensor;
  return RankedTensorType::get(type.getShape(),
                               IntegerType::get(type.getContext(), 1),
                               type.getEncoding());
}

} // namespace atlas
