//===- OutputArrays.h - Arrays that fit a run's outputs ---------*- C++ -*-===//

#ifndef ATLAS_RUNTIME_ARRAYS_OUTPUTARRAYS_H
#define ATLAS_RUNTIME_ARRAYS_OUTPUTARRAYS_H

#include "runtime/arrays/Array.h"

namespace atlas::run {

/// Makes each deferred output of the context's runs an array on the host.
class OutputArrays {
public:
  /// This must outlive the runs.
  OutputArrays(const runtime::Model &model, runtime::Context &context);
  OutputArrays(const OutputArrays &) = delete;
  OutputArrays &operator=(const OutputArrays &) = delete;

  /// Runs the model, and returns all of its outputs.
  static std::vector<Array> compute(const runtime::Model &model,
                                    runtime::Context &context,
                                    runtime::Inputs inputs);

private:
  std::vector<Array> arrays;
};

} // namespace atlas::run

#endif // ATLAS_RUNTIME_ARRAYS_OUTPUTARRAYS_H
