//===- Stopwatch.h - Time on a stream, by CUDA events -----------*- C++ -*-===//
//
// The context must be current in every call.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_CUDA_STOPWATCH_H
#define ATLAS_RUNTIME_CUDA_STOPWATCH_H

#include "runtime/cuda/Driver.h"

#include <array>
#include <vector>

namespace atlas::rt {

/// Timing events in a stream.
class Marks {
public:
  /// Makes the events for `count` marks, so that marking takes little time.
  Status reserve(size_t count);
  Status mark(CUstream stream);
  void clear() { used = 0; }

  size_t size() const { return used; }
  /// Waits for the mark `to`.
  Result<double> microseconds(size_t from, size_t to) const;

private:
  std::vector<Event> events;
  size_t used = 0;
};

/// Adds up intervals, and reads each one late, so as not to block.
class Stopwatch {
public:
  Status start(CUstream stream);
  Status stop(CUstream stream) { return intervals[current].mark(stream); }
  Result<double> totalSeconds();

private:
  Status collect(Marks &interval);

  std::array<Marks, 64> intervals;
  size_t current = 0;
  double seconds = 0;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CUDA_STOPWATCH_H
