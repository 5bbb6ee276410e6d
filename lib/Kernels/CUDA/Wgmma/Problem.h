//===- Problem.h - What the wgmma family computes -------------------------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_WGMMA_PROBLEM_H
#define ATLAS_LIB_KERNELS_CUDA_WGMMA_PROBLEM_H

#include "lib/Kernels/CUDA/Wgmma/Cost.h"
#include "lib/Kernels/CUDA/Wgmma/PairEpilogue.h"
#include "lib/Kernels/KernelFamily.h"

namespace atlas {

/// One contraction of a kernel, and what its schedules depend on.
class Gemm {
public:
  /// None unless TMA can feed `wgmma` with the contraction's operands.
  static std::optional<Gemm> of(const Contraction &contraction);
  /// The same with each shorter step that leaves less of itself to zeros.
  static llvm::SmallVector<Gemm, 0>
  withShortSteps(const Contraction &contraction);
  /// The same with each of TmaOperands::withHalo that takes fewer steps than
  /// `plain`, if there is that.
  static llvm::SmallVector<Gemm, 0> withHalo(const Contraction &contraction,
                                             const std::optional<Gemm> &plain);

  const Contraction &contraction() const { return operands.contraction; }
  /// Makes `stage`, which reads `edge`, a part of the epilogue, if it can be.
  bool append(Stage stage, mlir::Value edge);

  bool admits(const WgmmaSchedule &schedule) const;
  /// `schedule` with an epilogue that suits this contraction. It keeps its
  /// staging buffers only if they can be used.
  WgmmaSchedule withEpilogue(WgmmaSchedule schedule) const;

  TmaOperands operands;
  /// At most one of these follows the contraction's own stage.
  std::optional<RowEpilogue> rowEpilogue;
  std::optional<PairEpilogue> pairEpilogue;
  WgmmaWork work;
  /// None if TMA can't store the results.
  std::optional<MatrixLayout> output;
  int64_t minSteps, maxSteps;

private:
  explicit Gemm(TmaOperands layouts);
  /// The most that a thread can hold without spilling.
  int64_t maxAccumulators(const WgmmaSchedule &schedule) const;
  /// Whether a thread's registers hold its part of whole rows.
  bool holdsRows(const WgmmaSchedule &schedule) const;

  VectorAccess outputAccess;
  int64_t minRows;
  /// 0 if they aren't fixed.
  int64_t columns;
  bool isSymmetric = false;
};

/// Independent contractions, whose tiles one launch works through as one list.
/// Their steps have one shape.
using Gemms = llvm::SmallVector<Gemm, 1>;

struct WgmmaProblem : Problem {
  using Problem::Problem;

  static Match match(const StageGraph &graph, const Device &device);

  /// The variant that one of the candidates is for.
  const Gemms &gemmsOf(const WgmmaSchedule &schedule) const;

  /// The launch, for each shape of step that it can have.
  llvm::SmallVector<Gemms, 1> variants;
};

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_WGMMA_PROBLEM_H
