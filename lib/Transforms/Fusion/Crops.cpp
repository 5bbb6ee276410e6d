//===- Crops.cpp - Elementwise ops before a crop, not after it ------------===//

#include "lib/Transforms/Fusion/Crops.h"

#include "lib/Analysis/Indexing.h"
#include "lib/Transforms/Parts.h"

using namespace mlir;

namespace atlas {

/// `value`, if it is nearly all of a convolution's result, or of one of `sunk`.
static SliceOp asCrop(Value value, const DenseSet<Value> &sunk) {
  constexpr int64_t maxMarginShare = 4;
  auto slice = value.getDefiningOp<SliceOp>();
  if (!slice)
    return {};
  Value source = slice.getInput();
  int64_t whole = elementCount(source).hint();
  while (isRearrangement(source.getDefiningOp()))
    source = source.getDefiningOp()->getOperand(0);
  bool suits = (source.getDefiningOp<ConvOp>() || sunk.contains(source)) &&
               (whole - elementCount(slice).hint()) * maxMarginShare <= whole;
  return suits ? slice : SliceOp();
}

/// What `crop` would make `operand` from; null if there is nothing at hand.
static Value uncrop(TensorBuilder &b, Value operand, SliceOp crop) {
  Shape whole = shapeOf(crop.getInput());
  if (auto slice = operand.getDefiningOp<SliceOp>())
    return shapeOf(slice.getInput()) == whole && partOf(slice) == partOf(crop)
               ? slice.getInput()
               : Value();
  auto broadcast = operand.getDefiningOp<BroadcastOp>();
  Part part = partOf(crop), all = wholeOf(crop.getInput());
  if (!broadcast || llvm::any_of(broadcast.getAxes(), [&](int64_t axis) {
        return part[axis] != all[axis];
      }))
    return {};
  return b.broadcast(broadcast.getInput(), whole, broadcast.getAxes());
}

/// Arithmetic on floats can't fail in the margins. An upcast is free for its
/// readers, so it only moves along with them.
static bool maySeeMargins(Operation *op) {
  if (!isElementwise(op) || isCustom(op))
    return false;
  Type from = elementTypeOf(op->getOperands().back());
  return isa<FloatType>(from) &&
         (byteWidth(elementTypeOf(op->getResult(0))) <= byteWidth(from) ||
          llvm::all_of(op->getUsers(), maySeeMargins));
}

void sinkCrops(func::FuncOp function) {
  DenseSet<Value> sunk;
  for (Operation *op : opsOf(function)) {
    SliceOp crop;
    for (Value operand : op->getOperands())
      crop = crop ? crop : asCrop(operand, sunk);
    if (!crop || !maySeeMargins(op))
      continue;
    TensorBuilder b(op);
    auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
      return uncrop(b, operand, crop);
    });
    if (llvm::is_contained(operands, Value()))
      continue;
    Value result = op->getResult(0);
    Type element = elementTypeOf(result);
    Value whole = b.rebuild(op, operands, shapeOf(crop.getInput()), element);
    sunk.insert(whole);
    result.replaceAllUsesWith(b.rebuild(crop, whole, shapeOf(crop), element));
  }
}

} // namespace atlas
