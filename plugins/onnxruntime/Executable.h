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
  /// `declared` are the inputs that the model was written with.
  Executable(runtime::Model model, std::span<const Value> declared,
             size_t threads);

  /// Returns the reason if it does not take inputs of these sizes, which
  /// another artifact may. Any other failure is thrown.
  std::optional<std::string> tryRun(const Call &call);

private:
  class Lease;

  runtime::Model model;
  /// The partition's inputs that the model has: those that are not frozen.
  std::vector<size_t> inputIndices;
  size_t threads;
  std::mutex mutex;
  std::list<runtime::Context> idle;
};

} // namespace atlas::ort

#endif // ATLAS_PLUGINS_ONNXRUNTIME_EXECUTABLE_H
