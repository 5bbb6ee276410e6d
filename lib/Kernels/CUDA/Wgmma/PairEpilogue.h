//===- PairEpilogue.h - Neighbouring columns, combined in an epilogue -----===//
//
// A thread's accumulators come in pairs of columns. A stage that makes each
// element from one such pair, as a gated linear unit does once its weights are
// interleaved, runs on them before they leave the registers.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_WGMMA_PAIREPILOGUE_H
#define ATLAS_LIB_KERNELS_CUDA_WGMMA_PAIREPILOGUE_H

#include "lib/Analysis/Contraction.h"
#include "lib/Codegen/CUDA/KernelWriter.h"

namespace atlas {

class PairEpilogue {
public:
  /// A quick test that such a stage passes, whatever it reads.
  static bool mayBe(Stage stage);
  /// None unless `stage` reads `edge`, a result of the contraction's stage,
  /// only at the two columns that are twice its own and the next.
  static std::optional<PairEpilogue> of(const Contraction &contraction,
                                        Stage stage, mlir::Value edge);

  Stage stage() const { return reader; }

  /// Adds the contraction's whole epilogue, for vectors of `lanes` columns.
  void emit(KernelWriter &writer, int64_t lanes) const;

private:
  PairEpilogue(Contraction contraction, Stage stage, mlir::Value edge)
      : c(std::move(contraction)), reader(stage), edge(edge) {}

  /// The point of the stage's domain for a pair of the accumulators.
  Index point(const Expr &b, const Expr &m, const Expr &pair) const;

  Contraction c;
  Stage reader;
  mlir::Value edge;
};

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_WGMMA_PAIREPILOGUE_H
