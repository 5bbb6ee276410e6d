//===- Tuner.h - Picks schedules by timing them ---------------------------===//
//
// A kernel's time depends on its neighbours: on what they leave in the cache,
// and on whether it can start beside them. So candidates are timed inside the
// whole model, one kernel at a time, and a change is kept only if the model is
// then faster. The result is never slower than the default, beyond noise.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_COMPILER_TUNER_H
#define ATLAS_LIB_COMPILER_TUNER_H

#include "lib/Artifact/Variant.h"
#include "lib/Compiler/Progress.h"
#include "lib/Kernels/Tuning.h"

#include <absl/time/time.h>

namespace atlas {

struct TuningOptions {
  /// The time to spend, roughly.
  absl::Duration budget;
  /// Report each candidate's time as a remark.
  bool remarks;
  /// The GPU to measure on, such as "cuda:0".
  std::string device;
  /// If not null, gets a line for each measurement.
  llvm::raw_ostream *log = nullptr;
};

/// Tunes the fusions of a planned function that `file` has no schedule for,
/// and enters them. The function is planned again.
mlir::LogicalResult tune(mlir::func::FuncOp function, const Device &target,
                         TuningFile &file, const TuningOptions &options,
                         const Progress &progress);

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_TUNER_H
