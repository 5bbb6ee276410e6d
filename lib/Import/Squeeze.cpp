//===- Squeeze.cpp - Removing the axes that turn out to have one element --===//

#include "lib/Import/Squeeze.h"

#include "lib/Frontend/Agreement.h"

namespace atlas::importer {

static bool mayBeOne(const Expr &extent) {
  return extent.lowerBound() <= 1 && extent.upperBound() >= 1;
}

/// The axes before `axis` have been dealt with.
static Cases squeezeFrom(const Tensor &x, int64_t axis) {
  if (axis == x.rank())
    return Tensors{x};
  Expr extent = x.extent(axis);
  if (!mayBeOne(extent))
    return squeezeFrom(x, axis + 1);
  return Cases::branch(x.graph().size(extent).equals(1), [&](bool isOne) {
    if (!isOne)
      return squeezeFrom(x, axis + 1);
    Shape shape = x.shape();
    shape[axis] = 1;
    return squeezeFrom(respell(x, shape).squeeze({axis}), axis);
  });
}

Cases squeezeAll(const Tensor &x) {
  Shape open = x.shape();
  llvm::erase_if(open, [](const Expr &extent) {
    return extent.isConstant() || !mayBeOne(extent);
  });
  if (size_t(1) << open.size() > Cases::limit)
    throw Refusal{.message = llvm::formatv(
                      "with no axes given, too many extents of {0} may be 1",
                      toString(x.shape())),
                  .needs = needsFixed(open)};
  return squeezeFrom(x, 0);
}

} // namespace atlas::importer
