//===- SizeLimits.cpp - What a kernel may assume of open sizes ------------===//

#include "lib/Analysis/SizeLimits.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace mlir;

namespace atlas {

bool isGuarded(Operation *op) {
  auto function = op->getParentOfType<func::FuncOp>();
  return function && function->hasAttr(guardedAttribute);
}

bool isWithinHardLimit(const Expr &size, int64_t limit) {
  return size.upperBound() <= limit ||
         (!size.maximum() && size.hint() <= limit);
}

bool mayAssumeAtMost(const Expr &size, int64_t limit, Operation *op) {
  return size.upperBound() <= limit ||
         (isGuarded(op) && isWithinHardLimit(size, limit));
}

bool isSmallInteger(const Expr &value, Type element, unsigned bits) {
  if (llvm::isIntN(bits, value.lowerBound()) &&
      llvm::isIntN(bits, value.upperBound()))
    return true;
  return element.isInteger(64) && llvm::isInt<60>(value.lowerBound()) &&
         llvm::isInt<60>(value.upperBound()) &&
         isWithinHardLimit(magnitudeBound(value), llvm::maxIntN(bits));
}

std::optional<int64_t> capacityFor(const Expr &size, Operation *op) {
  constexpr int64_t margin = 4;
  if (std::optional<int64_t> most = size.maximum())
    return most;
  return isGuarded(op) ? std::optional(size.hint() * margin) : std::nullopt;
}

} // namespace atlas
