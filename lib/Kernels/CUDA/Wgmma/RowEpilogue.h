//===- RowEpilogue.h - Row reductions in a contraction's epilogue ---------===//
//
// Where one tile covers all of N, each row of the result is in the accumulators
// of four threads. A norm or a softmax of those rows then needs two shuffles
// for each statistic, and neither a launch nor a pass over memory of its own.
// contraction_wgmma_rows.cuh has the device code.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_WGMMA_ROWEPILOGUE_H
#define ATLAS_LIB_KERNELS_CUDA_WGMMA_ROWEPILOGUE_H

#include "lib/Codegen/CUDA/KernelWriter.h"
#include "lib/Kernels/CUDA/Common/EpilogueStage.h"

namespace atlas {

/// A stage that reduces the rows of a contraction's result.
class RowEpilogue : public EpilogueStage {
public:
  /// No `wgmma` instruction is wider.
  static constexpr int64_t maxColumns = 256;

  /// A quick test that such a stage passes, whatever it reads.
  static bool mayBe(Stage stage);
  /// None unless `stage` reads `edge`, a result of the contraction's stage,
  /// only where the contraction has just computed it, and reduces along N.
  static std::optional<RowEpilogue> of(const Contraction &contraction,
                                       Stage stage, mlir::Value edge);

  /// Adds the hooks, for vectors of `lanes` columns.
  void emit(KernelWriter &writer, int64_t lanes) const;

private:
  explicit RowEpilogue(EpilogueStage rows) : EpilogueStage(std::move(rows)) {}
};

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_WGMMA_ROWEPILOGUE_H
