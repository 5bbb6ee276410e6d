//===- Host.h - The ONNX Runtime that loaded the plugin ---------*- C++ -*-===//
//
// The plugin links no ONNX Runtime. It calls its host through the table that
// the host passes in, with ONNX Runtime's header-only C++ wrappers. Those
// throw, as does the rest of the plugin, so each entry point runs in guarded().
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_PLUGINS_ONNXRUNTIME_HOST_H
#define ATLAS_PLUGINS_ONNXRUNTIME_HOST_H

#include "runtime/support/Status.h"

#include <onnxruntime_cxx_api.h>

#include <source_location>

namespace atlas::ort {

using rt::concat;

inline constexpr const char *providerName = "AtlasExecutionProvider";

/// The version of the structures that the plugin fills in, and the oldest that
/// it runs in. Version N is that of ONNX Runtime 1.N.
inline constexpr uint32_t apiVersion = 23;

/// What differs between ONNX Runtime's releases.
struct Host {
  /// Makes the wrappers usable. Returns an error if the host is too old.
  static OrtStatus *connect(const OrtApiBase &base) noexcept;

  /// Whether a model can be shared with another provider. 1.23.0 puts copies
  /// between the two, for which it has no kernels.
  static bool sharesModels() { return release != "1.23.0"; }
  /// Whether it tells a scalar from a tensor of unknown rank.
  static bool marksUnknownRanks() { return version >= 24; }
  /// Whether nodes can be fused in more than one graph of a model. Before, the
  /// names of the fused nodes collided.
  static bool fusesInSubgraphs() { return version >= 25; }
  /// Whether a fused node's inputs include values that only its subgraphs read.
  static bool passesCaptures() { return version >= 27; }

private:
  static inline std::string_view release;
  static inline uint32_t version = 0;
};

template <typename... Parts>
[[noreturn]] void fail(OrtErrorCode code, const Parts &...message) {
  throw Ort::Exception(concat(message...), code);
}

/// The status for the exception that is being handled.
OrtStatus *currentFailure() noexcept;

/// Runs `body`, and returns what it throws as a status.
template <typename Body>
OrtStatus *guarded(Body &&body) noexcept {
  try {
    body();
    return nullptr;
  } catch (...) {
    return currentFailure();
  }
}

/// Writes to a session's log.
void log(const Ort::Logger &logger, OrtLoggingLevel level,
         const std::string &message,
         std::source_location where = std::source_location::current());

} // namespace atlas::ort

#endif // ATLAS_PLUGINS_ONNXRUNTIME_HOST_H
