//===- Attention.cpp - The problem that attention kernels solve -----------===//

#include "lib/Kernels/CUDA/Common/Attention.h"

#include "lib/Analysis/Cost.h"
#include "lib/Dialect/Constants.h"

using namespace mlir;

namespace atlas {

static Expr batchCount(Value tensor) {
  return product(ArrayRef<Expr>(shapeOf(tensor)).drop_back(2));
}

Index matrixIndex(Value tensor, const Expr &batch, const Expr &row,
                  const Expr &column) {
  Index index =
      delinearize(batch, ArrayRef<Expr>(shapeOf(tensor)).drop_back(2));
  index.append({row, column});
  return index;
}

AttentionOperand AttentionOperand::of(Value tensor) {
  Shape shape = shapeOf(tensor);
  AttentionOperand operand{tensor, shape.end()[-2], shape.back()};
  Expr inner = Expr::index(2, operand.features);
  Expr outer = Expr::index(1, operand.tokens);
  Access access = resolveViews(
      tensor,
      matrixIndex(tensor, Expr::index(0, batchCount(tensor)), outer, inner));
  Expr offset = access.offset();
  auto isContiguous = [&](const Expr &axis) {
    return axis.isConstant() || offset.strideOf(axis) == Expr(1);
  };
  operand.transposed = !isContiguous(inner) && isContiguous(outer);
  if (operand.transposed)
    std::swap(inner, outer);

  std::optional<Expr> stride =
      outer.isConstant() ? operand.chunk() : offset.strideOf(outer);
  if (isContiguous(inner) && stride)
    operand.placement = {access.tensor, offset - inner - outer * *stride,
                         *stride};
  return operand;
}

int64_t AttentionOperand::chunk() const {
  return 16 / byteWidth(elementTypeOf(tensor));
}

bool AttentionOperand::isAligned() const {
  return placement && isa<BlockArgument>(placement->buffer) &&
         placement->origin.isMultipleOf(chunk()) &&
         placement->outerStride.isMultipleOf(chunk());
}

/// Whether `value` is made of positions, sizes and scalars in a few steps.
static bool needsNoMemory(Value value, int depth = 4) {
  Operation *op = stripViews(value).getDefiningOp();
  if (isa_and_present<IotaOp, SizeOp>(op) || matchSplat(value))
    return true;
  return depth > 0 && isElementwise(op) && elementCost(op) == 1 &&
         llvm::all_of(op->getOperands(), [&](Value operand) {
           return needsNoMemory(operand, depth - 1);
         });
}

OperandAccess attentionAccess(OpOperand &operand) {
  // After Q, K and V come the score function's inputs, such as masks.
  if (operand.getOperandNumber() >= 3)
    return needsNoMemory(operand.get()) ? OperandAccess::ComputedOnLoad
                                        : OperandAccess::InPlace;
  // With one warp's rows, as in decoding, each key and value is read once.
  constexpr int64_t warpRows = 16;
  auto op = cast<AttentionOp>(operand.getOwner());
  if (shapeOf(op).end()[-2].upperBound() <= warpRows)
    return OperandAccess::ComputedOnLoad;
  return AttentionOperand::of(operand.get()).placement
             ? OperandAccess::InPlace
             : OperandAccess::DenseCopy;
}

AttentionProblem::AttentionProblem(const StageGraph &graph,
                                   const Device &device)
    : Problem(graph, device), op(cast<AttentionOp>(fusion().getAnchor())),
      operands{AttentionOperand::of(op.getQuery()),
               AttentionOperand::of(op.getKey()),
               AttentionOperand::of(op.getValue())},
      batches(batchCount(op)), rows(operands[0].tokens),
      keys(operands[1].tokens), headDim(operands[0].features),
      headDimV(operands[2].features), work(StreamingWork::of(fusion())) {}

std::optional<Expr> AttentionProblem::diagonal() const {
  if (SizesAttr masked = op.getMaskDiagonalAttr())
    return masked.getValues().front();
  return op.getCausalOffset();
}

int64_t AttentionProblem::visibleKeys(int64_t first, int64_t count) const {
  std::optional<Expr> offset = diagonal();
  if (!offset)
    return keys.hint();
  return std::min(std::max<int64_t>(first + count + offset->hint(), 1),
                  keys.hint());
}

} // namespace atlas
