//===- ContractionProblem.h - A fusion around a matrix product ------------===//

#ifndef ATLAS_LIB_KERNELS_CPU_COMMON_CONTRACTIONPROBLEM_H
#define ATLAS_LIB_KERNELS_CPU_COMMON_CONTRACTIONPROBLEM_H

#include "lib/Analysis/MatrixProduct.h"
#include "lib/Kernels/KernelFamily.h"

namespace atlas::cpu {

/// The fusion, and what its operands' layouts mean for packing.
class ContractionProblem : public Problem, public MatrixProduct {
public:
  /// None unless the fusion is a MatrixProduct with an elementwise epilogue.
  static std::optional<ContractionProblem>
  of(const StageGraph &graph, const Device &device, bool isWide = false);
  /// The same, if it multiplies floats.
  static std::optional<ContractionProblem> ofFloats(const StageGraph &graph,
                                                    const Device &device);

  /// Whether an operand is contiguous along that axis.
  bool lhsRunsAlongRows() const;
  bool lhsRunsAlongDepth() const;
  bool rhsRunsAlongDepth() const;
  /// Whether the left matrix is stored already as dense rows of f32.
  bool lhsIsAsGoodAsPacked() const;
  /// Whether a kernel should read the stored panels, and not pack a copy.
  bool rhsIsAsGoodAsPacked() const;

private:
  ContractionProblem(const StageGraph &graph, const Device &device,
                     MatrixProduct product)
      : Problem(graph, device), MatrixProduct(std::move(product)) {}
};

/// How every CPU kernel takes an operand of a matmul or a convolution.
std::optional<OperandAccess> contractionAccess(mlir::OpOperand &operand);

} // namespace atlas::cpu

#endif // ATLAS_LIB_KERNELS_CPU_COMMON_CONTRACTIONPROBLEM_H
