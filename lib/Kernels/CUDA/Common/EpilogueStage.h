//===- EpilogueStage.h - A reduction in a contraction's epilogue ----------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_COMMON_EPILOGUESTAGE_H
#define ATLAS_LIB_KERNELS_CUDA_COMMON_EPILOGUESTAGE_H

#include "lib/Analysis/Contraction.h"
#include "lib/Analysis/Indexing.h"

namespace atlas {

/// A stage that reduces one result of a contraction's stage, the edge. It reads
/// each element once, so it can run where the contraction computes that.
class EpilogueStage {
public:
  /// A quick test that such a stage passes, whatever it reads.
  static bool mayBe(Stage stage);
  static std::optional<EpilogueStage> of(const Contraction &contraction,
                                         Stage stage, mlir::Value edge);

  const Contraction &contraction() const { return c; }
  Stage stage() const { return reader; }
  mlir::Value edge() const { return passed; }

  /// The point of the stage's domain that reads the accumulator (b, m, n).
  Index point(const Expr &b, const Expr &m, const Expr &n) const;
  /// Whether each reduction combines all of that axis, M or N, and no more.
  bool reducesAlong(Axis axis) const;

private:
  EpilogueStage(Contraction contraction, Stage stage, mlir::Value edge)
      : c(std::move(contraction)), reader(stage), passed(edge) {}

  /// The element of the edge that the accumulator (b, m, n) becomes.
  Index edgeIndex(const Expr &b, const Expr &m, const Expr &n) const;

  Contraction c;
  Stage reader;
  mlir::Value passed;
};

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_COMMON_EPILOGUESTAGE_H
