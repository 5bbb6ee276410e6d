//===- Trace.h - A timeline of the process's runs ---------------*- C++ -*-===//
//
// The file is in the Trace Event Format, which Perfetto and Chrome read. Each
// context has a track, and spans on a track nest by their times.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_CORE_TRACE_H
#define ATLAS_RUNTIME_CORE_TRACE_H

#include "runtime/support/Json.h"

#include <atomic>
#include <span>

namespace atlas::rt {

class Trace {
public:
  struct Span {
    std::string name;
    double start;
    double end;
    json::Members details;
  };

  static Status start();
  /// Without a path the trace is discarded. On a failure it goes on.
  static Status stop(const char *path);

  static bool isOn() { return on.load(std::memory_order_relaxed); }

  /// In microseconds.
  static double now();
  static unsigned newTrack();
  static void add(unsigned track, const std::string &device,
                  std::span<const Span> spans);

private:
  static inline std::atomic<bool> on;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CORE_TRACE_H
