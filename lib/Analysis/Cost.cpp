//===- Cost.cpp - The work that ops and fusions need ----------------------===//

#include "lib/Analysis/Cost.h"

using namespace mlir;

namespace atlas {

constexpr int64_t approximateFunctionCost = 6, exactFunctionCost = 20;

static int64_t functionCost(bool approximate) {
  return approximate ? approximateFunctionCost : exactFunctionCost;
}

int64_t elementCost(Operation *op) {
  if (isView(op) || isa<ConstantOp, IotaOp, SizeOp>(op))
    return 0;
  if (isCustom(op))
    return exactFunctionCost;
  if (auto unary = dyn_cast<UnaryOp>(op))
    return llvm::is_contained({UnaryKind::Neg, UnaryKind::Abs, UnaryKind::Not,
                               UnaryKind::Floor, UnaryKind::Ceil,
                               UnaryKind::Round},
                              unary.getKind())
               ? 1
               : functionCost(unary.getApproximate());
  if (auto binary = dyn_cast<BinaryOp>(op))
    return llvm::is_contained(
               {BinaryKind::Div, BinaryKind::Rem, BinaryKind::Pow},
               binary.getKind())
               ? functionCost(binary.getApproximate())
               : 1;
  return isa<PoolOp, SearchOp>(op) ? readsPerElement(op) : 1;
}

int64_t readsPerElement(Operation *op) {
  if (auto pool = dyn_cast<PoolOp>(op))
    return product(Shape(pool.getWindow())).upperBound();
  if (auto search = dyn_cast<SearchOp>(op))
    return llvm::bit_width<uint64_t>(
               shapeOf(search.getSorted()).back().upperBound()) +
           1;
  return 1;
}

Expr contractionFlops(Operation *op) {
  if (auto stage = dyn_cast<Stage>(op)) {
    Expr flops = 0;
    for (Operation &inner : *stage.getBody())
      flops += contractionFlops(&inner);
    return flops;
  }
  if (!isAnchor(op))
    return 0;
  Shape result = shapeOf(op->getResult(0));
  Shape lhs = shapeOf(op->getOperand(0)), rhs = shapeOf(op->getOperand(1));
  if (isa<MatmulOp>(op))
    return product(result) * lhs.back() * 2;
  if (isa<ConvOp>(op))
    return product(result) * product(ArrayRef(rhs).drop_front()) * 2;
  // A chain: each query meets each key, and then each value.
  return product(ArrayRef(result).drop_back()) * rhs.end()[-2] *
         (lhs.back() + result.back()) * 2;
}

/// The bytes of `argument` that are read. Slices and gathers read a part.
static Expr bytesRead(BlockArgument argument) {
  Expr part = 0;
  for (OpOperand &use : argument.getUses()) {
    Operation *user = use.getOwner();
    if (!isa<SliceOp, GatherOp>(user) || use.getOperandNumber() != 0)
      return byteCount(argument);
    part += byteCount(user->getResult(0));
  }
  return min(part, byteCount(argument));
}

Expr trafficBytes(Stage stage) {
  Expr bytes = 0;
  for (Value input : inputsOf(stage))
    if (auto argument = dyn_cast<BlockArgument>(input))
      bytes += bytesRead(argument);
  for (Value result : stage->getResults())
    if (isa<FusionOp>(*stage) ||
        llvm::is_contained(fusionOf(stage).getYielded(), result))
      bytes += byteCount(result);
  return bytes;
}

} // namespace atlas
