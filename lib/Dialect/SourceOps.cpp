//===- SourceOps.cpp - Ops without operands -------------------------------===//

#include "lib/Dialect/Ops.h"

#include "mlir/IR/DialectResourceBlobManager.h"

using namespace mlir;

namespace atlas {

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

} // namespace atlas
