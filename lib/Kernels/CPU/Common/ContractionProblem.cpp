//===- ContractionProblem.cpp - A fusion around a matrix product ----------===//

#include "lib/Kernels/CPU/Common/ContractionProblem.h"

#include "lib/Dialect/Constants.h"
#include "lib/Kernels/CPU/Common/Footprint.h"

using namespace mlir;

namespace atlas::cpu {

std::optional<ContractionProblem>
ContractionProblem::of(const StageGraph &graph, const Device &device,
                       bool isWide) {
  FusionOp fusion = graph.fusion();
  std::optional<MatrixProduct> product =
      MatrixProduct::of(fusion.getAnchor(), isWide);
  if (!product || kernelOwner(fusion) || !fusion.getOps<ReduceOp>().empty())
    return std::nullopt;
  return ContractionProblem(graph, device, std::move(*product));
}

std::optional<ContractionProblem>
ContractionProblem::ofFloats(const StageGraph &graph, const Device &device) {
  std::optional<ContractionProblem> product = of(graph, device);
  return product && !product->isInteger() ? product : std::nullopt;
}

bool ContractionProblem::lhsRunsAlongRows() const {
  Index at = identityIndex({batches, rows, depth});
  return !asConv() && runsAlong(lhs(), lhsIndex(at[0], at[1], at[2]), at[1]);
}

bool ContractionProblem::lhsRunsAlongDepth() const {
  Index at = identityIndex({batches, rows, depth});
  return runsAlong(lhs(), lhsIndex(at[0], at[1], at[2]), at[2]);
}

bool ContractionProblem::rhsRunsAlongDepth() const {
  Index at = identityIndex({batches, depth, columns});
  return runsAlong(rhs(), rhsIndex(at[0], at[1], at[2]), at[1]);
}

bool ContractionProblem::lhsIsAsGoodAsPacked() const {
  if (asConv() || !elementTypeOf(lhs()).isF32())
    return false;
  Index at = identityIndex({batches, rows, depth});
  Access access = resolveViews(lhs(), lhsIndex(at[0], at[1], at[2]));
  return isa<BlockArgument>(access.tensor) && !at[2].isConstant() &&
         access.offset().strideOf(at[2]) == Expr(1);
}

bool ContractionProblem::rhsIsAsGoodAsPacked() const {
  // A copy that is read only once or twice can't earn its cost back.
  constexpr int64_t fewRows = 16;
  std::optional<PanelLayout> layout = rhsPanels();
  return layout &&
         (rows.hint() <= fewRows ||
          (elementTypeOf(rhs()).isF32() && layout->rowStride == panelColumns));
}

std::optional<OperandAccess> contractionAccess(OpOperand &operand) {
  if (!isa<MatmulOp, ConvOp>(operand.getOwner()))
    return std::nullopt;
  Value stored = stripViews(operand.get());
  // Quantised weights are dequantised as they are packed.
  if (operand.getOperandNumber() == 1 && stored.getDefiningOp<DequantizeOp>())
    return OperandAccess::ComputedOnLoad;
  // Weights in panels have no single stride along their columns.
  if (isRunInvariant(stored))
    return OperandAccess::InPlace;
  return std::nullopt;
}

} // namespace atlas::cpu
