//===- DepthwiseTiles.cpp - The depthwise convolutions that can be tiled --===//

#include "lib/Kernels/DepthwiseTiles.h"

#include "lib/Analysis/Contraction.h"
#include "lib/Analysis/Indexing.h"
#include "lib/Analysis/SizeLimits.h"
#include "lib/Dialect/Constants.h"

using namespace mlir;

namespace atlas {

/// Whether each `lanes` channels of a pixel are one aligned piece of memory.
static bool hasWholeVectors(Value image, int64_t lanes) {
  Shape shape = shapeOf(image);
  if (!shape.back().isMultipleOf(lanes))
    return false;
  shape.back() = floorDiv(shape.back(), lanes);
  shape.push_back(lanes);
  Index index = identityIndex(shape);
  Expr lane = index.pop_back_val();
  index.back() = index.back() * lanes + lane;
  Expr first = resolveViews(image, index).offset() - lane;
  return first.isMultipleOf(lanes) && !first.dependsOn(lane);
}

bool suitsDepthwiseTiles(Operation *op, const Device &device) {
  // A thread holds the filter in registers, and a block a window's span.
  constexpr int64_t maxTaps = 81, maxStep = 8, copyBytes = 16;
  if (!device.hasAsyncCopy || !isDepthwise(op))
    return false;
  auto conv = cast<ConvOp>(op);
  Shape input = shapeOf(conv.getInput()), result = shapeOf(conv);
  Expr image = product(ArrayRef(result).drop_front());
  Expr taps = product(ArrayRef<Expr>(shapeOf(conv.getFilter())).drop_front());
  Type element = elementTypeOf(conv.getInput());
  auto isShort = [](int64_t step) { return step <= maxStep; };
  return (is16BitFloat(element) || element.isF32()) && input.size() <= 4 &&
         input.back() == result.back() && image.isConstant() &&
         product(ArrayRef(input).drop_front()).asConstant().value_or(0) > 0 &&
         taps.isConstant() && taps.upperBound() <= maxTaps &&
         llvm::all_of(conv.getStrides(), isShort) &&
         llvm::all_of(conv.getDilations(), isShort) &&
         product(result).upperBound() > 0 &&
         isWithinHardLimit(product(result), Contraction::maxCoordinate) &&
         hasWholeVectors(conv.getInput(), copyBytes / byteWidth(element));
}

/// The element of a convolution that `value[index]` is made from, with nothing
/// else but constants. `budget` limits the ops that are visited.
static std::optional<Access> findConvolved(Value value, ArrayRef<Expr> index,
                                           int &budget) {
  Access access = resolveViews(value, index);
  Operation *op = access.tensor.getDefiningOp();
  if (isa_and_present<ConvOp>(op))
    return access;
  if (!isElementwise(op) || --budget < 0)
    return std::nullopt;
  std::optional<Access> found;
  for (Value operand : op->getOperands()) {
    // Such as a batch norm's scales, which may be computed in each run.
    bool isPerChannel = operand.getDefiningOp<BroadcastOp>() &&
                        rankOf(operand.getDefiningOp()->getOperand(0)) <= 1;
    if (isWeight(operand) || isPerChannel)
      continue;
    std::optional<Access> source = findConvolved(operand, access.index, budget);
    if (!source || (found && source != found))
      return std::nullopt;
    found = source;
  }
  return found;
}

/// Whether the totals, or what is made of them one by one, go back to pixels.
static bool isSpreadAgain(Value totals) {
  return llvm::any_of(totals.getUsers(), [&](Operation *user) {
    return (isView(user) || isElementwise(user)) &&
           (elementCount(user->getResult(0)) != elementCount(totals) ||
            isSpreadAgain(user->getResult(0)));
  });
}

bool poolsDepthwiseTiles(ReduceOp op, const Device &device) {
  Value input = op.getInput();
  Index point = identityIndex(shapeOf(input));
  int budget = 32;
  std::optional<Access> source = findConvolved(input, point, budget);
  if (op.getKind() != ReduceKind::Sum || !source ||
      !suitsDepthwiseTiles(source->tensor.getDefiningOp(), device))
    return false;
  Shape result = shapeOf(source->tensor);
  auto isPixelAxis = [&](int64_t axis) {
    return point[axis] == 0 || (!source->index.front().dependsOn(point[axis]) &&
                                !source->index.back().dependsOn(point[axis]));
  };
  return result.front().maximum() && elementCount(input) == product(result) &&
         elementCount(op) == result.front() * result.back() &&
         llvm::all_of(op.getAxes(), isPixelAxis) &&
         llvm::count_if(input.getUsers(), llvm::IsaPred<ReduceOp>) == 1 &&
         !isSpreadAgain(op);
}

} // namespace atlas
