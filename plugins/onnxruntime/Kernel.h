//===- Kernel.h - Runs one fused node ---------------------------*- C++ -*-===//
//
// A run takes the first of these that accepts its inputs:
//
//   1. the artifact for the declared shapes, which nearly always does;
//   2. one for a signature of more detail, up to the run's exact shapes;
//   3. ONNX Runtime, with a warning.
//
// If ONNX Runtime fails too, the inputs are wrong, and ATLAS's error says how.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_PLUGINS_ONNXRUNTIME_KERNEL_H
#define ATLAS_PLUGINS_ONNXRUNTIME_KERNEL_H

#include "plugins/onnxruntime/Fallback.h"
#include "plugins/onnxruntime/Specializer.h"
#include "runtime/support/LruCache.h"

#include <mutex>

namespace atlas::ort {

/// Any number of threads may run it at once. One that has to compile holds up
/// only those that need the same artifact.
class Kernel : public OrtNodeComputeInfo {
public:
  Kernel(GraphRef partition, Ort::ConstNode fusedNode, const Options &options,
         const Compiler &compiler, Ort::Logger logger);

private:
  class Variant;
  using VariantRef = std::shared_ptr<Variant>;

  void compileAhead();
  void run(const Call &call);
  void runElsewhere(const Call &call, const std::string &reason);
  VariantRef find(const Signature &signature);
  VariantRef variantFor(const Call &call, Detail detail);
  std::string title() const;

  GraphRef partition;
  Ports ports;
  const Options &options;
  const Compiler &compiler;
  Ort::Logger logger;

  /// Guards the two below.
  std::mutex mutex;
  Specializer specializer;
  rt::LruCache<Signature, VariantRef> variants;

  std::mutex fallbackMutex;
  /// Null until it has served a run.
  std::unique_ptr<Fallback> fallback;
};

} // namespace atlas::ort

#endif // ATLAS_PLUGINS_ONNXRUNTIME_KERNEL_H
