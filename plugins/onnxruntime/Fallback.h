//===- Fallback.h - Runs a partition in ONNX Runtime after all --*- C++ -*-===//
//
// A partition whose ranks or values are known only in a run may be refused only
// then, when its nodes are no longer in the user's session. They run in a
// session of their own, on ONNX Runtime's CPU provider.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_PLUGINS_ONNXRUNTIME_FALLBACK_H
#define ATLAS_PLUGINS_ONNXRUNTIME_FALLBACK_H

#include "plugins/onnxruntime/Call.h"

namespace atlas::ort {

/// Takes inputs of any shape. Any number of threads may share it.
class Fallback {
public:
  Fallback(const Graph &partition, size_t threads);

  void run(const Call &call);

private:
  std::vector<const char *> inputNames, outputNames;
  /// A reference to the process's one environment, which is the host's.
  Ort::Env environment;
  Ort::Session session{nullptr};
};

} // namespace atlas::ort

#endif // ATLAS_PLUGINS_ONNXRUNTIME_FALLBACK_H
