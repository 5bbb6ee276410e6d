//===- Cost.cpp - The work that ops and fusions need ----------------------===//

#include "atlas/Analysis/Cost.h"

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

Expr contractionFlops(FusionOp fusion) {
  Expr products = 0, ofParts = 0;
  for (FusionOp part : fusion.getOps<FusionOp>())
    ofParts += contractionFlops(part);
  for (Operation &op : *fusion.getBody()) {
    if (!isAnchor(&op))
      continue;
    Shape result = shapeOf(op.getResult(0));
    Shape lhs = shapeOf(op.getOperand(0)), rhs = shapeOf(op.getOperand(1));
    if (isa<MatmulOp>(op))
      products += product(result) * lhs.back();
    else if (isa<ConvOp>(op))
      products += product(result) * product(ArrayRef(rhs).drop_front());
    else // A chain: each query meets each key, and then each value.
      products += product(ArrayRef(result).drop_back()) * rhs.end()[-2] *
                  (lhs.back() + result.back());
  }
  return products * 2 + ofParts;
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

Expr trafficBytes(FusionOp fusion) {
  Expr bytes = 0;
  for (BlockArgument argument : fusion.getBody()->getArguments())
    bytes += bytesRead(argument);
  for (Value result : fusion.getResults())
    bytes += byteCount(result);
  return bytes;
}

} // namespace atlas
