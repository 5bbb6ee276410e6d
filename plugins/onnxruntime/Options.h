//===- Options.h - The provider's options -----------------------*- C++ -*-===//

#ifndef ATLAS_PLUGINS_ONNXRUNTIME_OPTIONS_H
#define ATLAS_PLUGINS_ONNXRUNTIME_OPTIONS_H

#include "plugins/onnxruntime/Host.h"

namespace atlas::ort {

/// docs/execution-provider.md describes them.
struct Options {
  /// Fails on an unknown option, a bad value or a device that isn't there.
  static Options read(const OrtSessionOptions &session);

  /// "cpu" or "cuda:N".
  std::string device;
  std::string precision;
  size_t threads = 0;
  /// Empty if nothing is to be kept.
  std::string cacheFolder;
  uint64_t cacheBytes = 0;
  /// Whether ONNX Runtime may run a partition that turns out to be refused.
  bool allowsFallback = true;
};

} // namespace atlas::ort

#endif // ATLAS_PLUGINS_ONNXRUNTIME_OPTIONS_H
