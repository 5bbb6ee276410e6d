//===- Compiler.h - Runs atlas-compile, and caches its answers --*- C++ -*-===//
//
// The compiler gets a process of its own. So its LLVM and its protobuf never
// meet the host's, its memory is given back, and the host outlives its faults.
//
// The cache's keys cover the model, the flags, the compiler's files and the
// device. A session whose answers are all there imports and compiles nothing.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_PLUGINS_ONNXRUNTIME_COMPILER_H
#define ATLAS_PLUGINS_ONNXRUNTIME_COMPILER_H

#include "plugins/onnxruntime/ModelWriter.h"
#include "plugins/onnxruntime/Options.h"
#include "plugins/onnxruntime/Process.h"
#include "runtime/support/DiskCache.h"

#include <set>

namespace atlas::ort {

/// What the compiler would have to know of the inputs, to take a model.
struct Needs {
  struct Extent {
    std::string dimension, input;
    size_t axis;
  };
  std::vector<Extent> extents;
  /// The names of inputs.
  std::vector<std::string> ranks, values;

  bool empty() const {
    return extents.empty() && ranks.empty() && values.empty();
  }
};

struct Refusal {
  std::string message;
  /// The label of the node that is at fault; empty if it is the whole model.
  std::string node;
  /// Empty if nothing would help.
  Needs needs;
};

/// Any number of threads may share it.
class Compiler {
public:
  explicit Compiler(const Options &options);

  /// Fails if the compiler is missing, or does not know the precision.
  std::set<std::string> operators() const;

  /// Only imports the model, which is quick and finds nearly every refusal.
  std::optional<Refusal> check(const OnnxModel &model) const;

  /// Loads the model onto the device. Calls `onMiss` if it must compile first.
  std::variant<runtime::Model, Refusal>
  load(const OnnxModel &model, const std::function<void()> &onMiss) const;

private:
  std::string keyOf(const OnnxModel &model, std::string_view purpose) const;
  Printed run(const OnnxModel &model, std::vector<std::string> words,
              std::vector<const MemoryFile *> files) const;
  void store(const std::string &key, rt::Bytes answer) const;

  const Options &options;
  std::string program;
  /// What the answers depend on, besides the model and the flags.
  std::string compilerIdentity, deviceIdentity;
  rt::DiskCache cache;
};

} // namespace atlas::ort

#endif // ATLAS_PLUGINS_ONNXRUNTIME_COMPILER_H
