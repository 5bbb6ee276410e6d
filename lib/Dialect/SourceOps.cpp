//===- SourceOps.cpp - Ops without operands -------------------------------===//

#include "lib/Dialect/Ops.h"

#include "mlir/IR/DialectResourceBlobManager.h"

using namespace mlir;

namespace atlas {

/// Checks that `value` can be the elements of `op`'s result.
static LogicalResult verifyElements(Operation *op, ElementsAttr value) {
  if (isa<DenseElementsAttr>(value))
    return success();
  auto resource = dyn_cast<DenseResourceElementsAttr>(value);
  if (!resource)
    return op->emitError("the value must be dense or a dense resource");
  // A resource's bytes follow the IR in a file, or are left out of a listing.
  AsmResourceBlob *blob = resource.getRawHandle().getBlob();
  Expr bytes = byteCount(op->getResult(0));
  if (blob && bytes != std::ssize(blob->getData()))
    return op->emitError("the resource has ")
           << blob->getData().size() << " bytes, not " << bytes.str();
  return success();
}

LogicalResult ConstantOp::verify() { return verifyElements(*this, getValue()); }

LogicalResult ParameterOp::verify() {
  if (!getType().hasStaticShape())
    return emitError("the shape must be static");
  if (!getValue())
    return success();
  if (getValue()->getType() != getType())
    return emitError("the value must have the result's type");
  return verifyElements(*this, *getValue());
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

} // namespace atlas
