//===- Trial.h - Runs versions of a model on one set of inputs ------------===//

#ifndef ATLAS_LIB_COMPILER_COMPARISON_TRIAL_H
#define ATLAS_LIB_COMPILER_COMPARISON_TRIAL_H

#include "lib/Artifact/Variant.h"
#include "runtime/arrays/Array.h"

namespace atlas {

/// Every method may throw std::runtime_error.
class Trial {
public:
  /// `files` are as atlas-run's `--input` takes them. Other inputs are random.
  /// CUDA code runs on the device named `gpu`.
  Trial(mlir::func::FuncOp function, llvm::ArrayRef<std::string> files,
        std::string gpu);

  /// The value of each dimension.
  const Limits &sizes() const { return dimensions; }
  llvm::ArrayRef<std::string> randomInputs() const { return drawn; }

  /// `variant` has its kernels, and takes the function's arguments.
  std::vector<run::Array> run(const Variant &variant) const;
  /// Likewise, but if the model refuses the random integers, as indices or as
  /// divisors, they become all 0, or else all 1, for this run and the rest.
  std::vector<run::Array> runFirst(const Variant &variant);

private:
  std::string gpu;
  Limits dimensions;
  std::vector<run::Array> inputs;
  std::vector<std::string> drawn;
  std::vector<size_t> randomIntegers;
};

/// How a tensor differs from what it should be.
struct Difference {
  /// The relative L2 error; infinite where NaNs or infinities don't match.
  double error = 0;
  /// The greatest finite magnitude that it should have.
  double magnitude = 0;
  /// Whether an element is infinite because its type cannot hold it.
  bool overflows = false;
};

/// Of types `element` and `wantedElement`, which may be the wider.
Difference measure(mlir::Type element, const run::Array &actual,
                   mlir::Type wantedElement, const run::Array &wanted);

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_COMPARISON_TRIAL_H
