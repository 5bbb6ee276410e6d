//===- Comparison.h - Finds where a compiled model goes wrong -------------===//
//
// The outputs are compared with those of the model as it was imported, run node
// by node on the CPU in strict fp32. Each kernel is compared with its shadow
// (Probes.h), so that the first to stray can be named.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_COMPILER_COMPARISON_COMPARISON_H
#define ATLAS_LIB_COMPILER_COMPARISON_COMPARISON_H

#include "lib/Compiler/CompileRequest.h"

namespace atlas {

/// The first thing that is out of tolerance.
struct Finding {
  /// "overflow", "divergence", or "weights" where rounding spoils those.
  llvm::StringRef kind;
  std::string node, explanation;
  /// Empty for weights.
  std::string kernel = {};
  size_t launch = 0;
  /// The nodes to try keeping in fp32. The MLIR context owns their names.
  llvm::SmallVector<llvm::StringRef> remedy = {};
};

struct Comparison {
  std::string target;
  double tolerance;
  /// The value that each dimension had, and the inputs that were random.
  Limits sizes;
  std::vector<std::string> randomInputs;
  /// Each output's name and relative L2 error.
  std::vector<std::pair<std::string, double>> errors = {};
  std::optional<Finding> finding = {};

  bool agrees() const {
    return llvm::all_of(
        errors, [&](auto &output) { return output.second <= tolerance; });
  }
};

/// A relative L2 error, in words.
std::string describeError(double error);

/// The first target that this machine runs; null if there is none.
const Device *chooseComparedTarget(const CompileRequest &request);

/// Runs `compiled`, which has its kernels but needs no binaries. Outputs that
/// differ are no failure.
mlir::FailureOr<Comparison> compare(mlir::func::FuncOp imported,
                                    Variant compiled,
                                    const CompileRequest &request);

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_COMPARISON_COMPARISON_H
