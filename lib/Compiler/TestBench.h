//===- TestBench.h - Runs versions of one model on the GPU ----------------===//
//
// The weights and one set of random inputs are put on the device once. Each
// version of the model is then loaded with its weights as further inputs, which
// takes milliseconds however large they are.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_COMPILER_TESTBENCH_H
#define ATLAS_LIB_COMPILER_TESTBENCH_H

#include "atlas/runtime.hpp"
#include "lib/Artifact/Variant.h"
#include "runtime/support/Memory.h"

#include <deque>

namespace atlas {

/// Every method may throw runtime::Error. Dynamic dimensions take their hints.
class TestBench {
public:
  /// Whether the hints keep every slice within its input. They need not, where
  /// they fail a guard of the branch that `function` is a segment of.
  static bool canRun(mlir::func::FuncOp function);

  /// The other versions are compared with `reference`, on `device`.
  TestBench(const Variant &reference, std::string device);

  /// `variant` has the reference's signature and fusions. The launches of the
  /// kernel numbered `skipped` are left out, so the outputs are then garbage.
  runtime::Context load(const Variant &variant,
                        std::optional<unsigned> skipped = {}) const;

  /// The largest relative L2 distance of an output from the reference's.
  double error(runtime::Context &version);
  /// The time that a run takes: the median of a few short bursts of runs.
  double seconds(runtime::Context &version);

private:
  void addInput(atlas_type type, runtime::Shape shape, rt::Bytes data);
  std::vector<std::vector<char>> run(runtime::Context &version);

  std::string device;
  /// Owns the device memory.
  runtime::Context owner;
  std::deque<runtime::Shape> shapes;
  std::vector<atlas_tensor> inputs;
  std::vector<atlas_buffer> outputs;
  llvm::SmallVector<mlir::Type> outputElements;
  /// The bytes that each output has before a run: a growing state's old rows.
  std::vector<std::vector<char>> outputStarts;
  std::vector<std::vector<char>> expected;
  size_t runsPerBurst = 1;
};

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_TESTBENCH_H
