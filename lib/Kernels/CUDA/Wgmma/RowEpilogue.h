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

#include "lib/Analysis/Contraction.h"
#include "lib/Analysis/Indexing.h"
#include "lib/Codegen/CUDA/KernelWriter.h"

namespace atlas {

/// A stage that reduces the rows of a contraction's result.
class RowEpilogue {
public:
  /// No `wgmma` instruction is wider.
  static constexpr int64_t maxColumns = 256;

  /// A quick test that such a stage passes, whatever it reads.
  static bool mayBe(Stage stage);
  /// None unless `stage` reads `edge`, a result of the contraction's stage,
  /// only where the contraction has just computed it, and reduces along N.
  static std::optional<RowEpilogue> of(const Contraction &contraction,
                                       Stage stage, mlir::Value edge);

  Stage stage() const { return reader; }
  mlir::Value edge() const { return passed; }

  /// Adds the hooks, for vectors of `lanes` columns.
  void emit(KernelWriter &writer, int64_t lanes) const;

private:
  RowEpilogue(Contraction contraction, Stage stage, mlir::Value edge)
      : c(std::move(contraction)), reader(stage), passed(edge) {}

  /// The element of the edge that the accumulator (b, m, n) becomes.
  Index edgeIndex(const Expr &b, const Expr &m, const Expr &n) const;
  /// The point of the stage's domain that reads that element, if any does.
  Index point(const Expr &b, const Expr &m, const Expr &n) const;

  Contraction c;
  Stage reader;
  mlir::Value passed;
};

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_WGMMA_ROWEPILOGUE_H
