//===- Verifiers.cpp - Checks that several ops share ----------------------===//

#include "lib/Dialect/Verifiers.h"

using namespace mlir;

namespace atlas {

LogicalResult verifyShape(Operation *op, llvm::Expected<Shape> wanted) {
  if (!wanted)
    return op->emitError(llvm::toString(wanted.takeError()));
  if (shapeOf(op->getResult(0)) != *wanted)
    return op->emitError("the result's shape must be ") << toString(*wanted);
  return success();
}

LogicalResult verifyElements(Operation *op, ValueRange inputs) {
  Type wanted = elementTypeOf(op->getResult(0));
  for (Value input : inputs)
    if (elementTypeOf(input) != wanted)
      return op->emitError("the element types differ: ")
             << elementTypeOf(input) << " and " << wanted;
  return success();
}

LogicalResult verifyLists(Operation *op, StringRef names, size_t count,
                          int64_t least, ArrayRef<ArrayRef<int64_t>> lists) {
  constexpr int64_t most = int64_t(1) << 30;
  for (ArrayRef<int64_t> list : lists)
    if (list.size() != count || llvm::any_of(list, [&](int64_t entry) {
          return entry < least || entry > most;
        }))
      return op->emitError() << names << " must have " << count
                             << " entries from " << least << " to " << most;
  return success();
}

LogicalResult verifyKind(Operation *op, bool allowed, StringRef kind) {
  if (allowed)
    return success();
  return op->emitError() << "'" << kind << "' does not take "
                         << elementTypeOf(op->getResult(0));
}

} // namespace atlas
