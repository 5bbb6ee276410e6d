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

static Expr flopsOf(Operation *op) {
  if (auto fusion = dyn_cast<FusionOp>(op))
    return contractionFlops(fusion);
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

Expr contractionFlops(FusionOp fusion) {
  Expr flops = 0;
  for (Operation &op : *fusion.getBody())
    flops += flopsOf(&op);
  return flops;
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

double estimateSeconds(Operation *op, const Device &target) {
  // Without tensor cores, about ten operations take as long as one byte.
  double flopsPerSecond = target.tensorFlopsPerSecond > 0
                              ? 0.75 * target.tensorFlopsPerSecond
                              : 10 * target.bytesPerSecond;
  auto most = [](const Expr &size) {
    return static_cast<double>(size.upperBound());
  };
  double bytes = 0;
  if (auto fusion = dyn_cast<FusionOp>(op))
    bytes = most(trafficBytes(fusion));
  else if (isAnchor(op) || isa<ReduceOp>(op))
    for (Value value : llvm::concat<Value>(ValueRange(op->getOperands()),
                                           ValueRange(op->getResults())))
      bytes +=
          std::min(most(byteCount(value)), most(byteCount(stripViews(value))));
  else
    return 0;
  return launchSeconds + std::max(most(flopsOf(op)) / flopsPerSecond,
                                  bytes / target.bytesPerSecond);
}

} // namespace atlas
