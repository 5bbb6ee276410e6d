//===- ViewOps.cpp - Ops that only change an index ------------------------===//

#include "lib/Dialect/ShapeRules.h"
#include "lib/Dialect/Verifiers.h"

using namespace mlir;

namespace atlas {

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

} // namespace atlas
