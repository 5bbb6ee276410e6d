//===- Measurement.h - A line of the tuner's log --------------------------===//
//
// The log sets each candidate's estimate beside its time, so that the cost
// model can be fitted to a card. docs/tuning.md lists the fields.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_COMPILER_MEASUREMENT_H
#define ATLAS_LIB_COMPILER_MEASUREMENT_H

#include "lib/Kernels/KernelFamily.h"

namespace atlas {

/// One candidate, timed inside the whole model.
struct Measurement {
  const Device &device;
  llvm::StringRef kernel;
  /// How many of the model's launches run the kernel.
  size_t launches;
  /// The incumbent is the fastest candidate so far.
  const Candidate &candidate, &incumbent;
  /// A run of the model with each of them, and without those launches.
  double modelSeconds, incumbentModelSeconds, restSeconds;
  /// Whether the candidate is the incumbent from now on.
  bool kept;

  /// One line of JSON, with its newline.
  void print(llvm::raw_ostream &os) const;
};

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_MEASUREMENT_H
