//===- Stopwatch.cpp - Time on a stream, by CUDA events -------------------===//

#include "runtime/cuda/Stopwatch.h"

namespace atlas::rt {

Status Marks::reserve(size_t count) {
  while (events.size() < count) {
    Event event;
    ATLAS_TRY(ATLAS_CUDA(cuEventCreate, event.receive(), CU_EVENT_DEFAULT));
    events.push_back(std::move(event));
  }
  return {};
}

Status Marks::mark(CUstream stream) {
  ATLAS_TRY(reserve(used + 1));
  ATLAS_TRY(ATLAS_CUDA(cuEventRecord, events[used].get(), stream));
  ++used;
  return {};
}

Result<double> Marks::microseconds(size_t from, size_t to) const {
  float milliseconds = 0;
  ATLAS_TRY(ATLAS_CUDA(cuEventSynchronize, events[to].get()));
  ATLAS_TRY(ATLAS_CUDA(eventElapsedTime, &milliseconds, events[from].get(),
                       events[to].get()));
  return 1e3 * milliseconds;
}

/// An interval that a failure left open counts for nothing.
Status Stopwatch::collect(Marks &interval) {
  if (interval.size() == 2) {
    ATLAS_ASSIGN(double microseconds, interval.microseconds(0, 1));
    seconds += 1e-6 * microseconds;
  }
  interval.clear();
  return {};
}

Status Stopwatch::start(CUstream stream) {
  current = (current + 1) % intervals.size();
  ATLAS_TRY(collect(intervals[current]));
  ATLAS_TRY(intervals[current].reserve(2));
  return intervals[current].mark(stream);
}

Result<double> Stopwatch::totalSeconds() {
  for (Marks &interval : intervals)
    ATLAS_TRY(collect(interval));
  return seconds;
}

} // namespace atlas::rt
