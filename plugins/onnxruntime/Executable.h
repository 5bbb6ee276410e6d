//===- Executable.h - A compiled partition, and its contexts ----*- C++ -*-===//

#ifndef ATLAS_PLUGINS_ONNXRUNTIME_EXECUTABLE_H
#define ATLAS_PLUGINS_ONNXRUNTIME_EXECUTABLE_H

#include "plugins/onnxruntime/Call.h"

#include <list>
#include <mutex>

namespace atlas::ort {

/// Each thread that is running it has a context to itself.
class Executable {
public:
  /// Takes the inputs and the outputs that the model was written with.
  Executable(runtime::Model model, std::span<const Value> inputs,
             std::span<const Value> outputs, size_t threads);

  /// Returns the reason if it does not take inputs of these sizes, which
  /// another artifact may. Any other failure is thrown.
  std::optional<std::string> tryRun(const Call &call);

private:
  class Lease;
  class Outputs;

  /// The partition's outputs, which are the model's first.
  size_t outputCount() const {
    return model.info().output_count - rankOutputs.size();
  }

  runtime::Model model;
  /// The partition's inputs that the model has: those that are not frozen.
  std::vector<size_t> inputIndices;
  /// An output whose rank comes from data has leading extents of 1 added. This
  /// maps it to the one that holds its real rank.
  std::map<size_t, size_t> rankOutputs;
  size_t threads;
  std::mutex mutex;
  std::list<runtime::Context> idle;
};

} // namespace atlas::ort

#endif // ATLAS_PLUGINS_ONNXRUNTIME_EXECUTABLE_H
