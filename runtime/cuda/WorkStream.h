//===- WorkStream.h - The stream that a context uses ------------*- C++ -*-===//
//
// A context works on its own stream, or on one of the caller's. The handle of
// such a stream means something only during a call that gives it work:
// afterwards the stream may be destroyed, and CU_STREAM_PER_THREAD names
// another stream on each thread. So an event is recorded after each piece of
// work there, and whatever comes later waits for the event. Captured work stays
// outside that order, as no event may cross into a capture or out of one.
//
// The CUDA context must be current in every call.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_CUDA_WORKSTREAM_H
#define ATLAS_RUNTIME_CUDA_WORKSTREAM_H

#include "runtime/core/Backend.h"
#include "runtime/cuda/Driver.h"

namespace atlas::rt {

class WorkStream {
public:
  Status create();

  CUstream get() const { return current; }
  /// Outlives any stream of the caller's.
  CUstream own() const { return ownStream.get(); }
  /// The new stream waits for the work so far.
  Status set(CUstream next);

  /// Calls `body`, which adds work to get() after all the work so far.
  template <typename Body>
  Status submit(Body body) {
    if (current == own())
      return body();
    ATLAS_ASSIGN(Executor::Capture captured, capture());
    if (captured)
      return body();
    ATLAS_TRY(ATLAS_CUDA(cuStreamWaitEvent, current, end.get(), 0));
    Status outcome = catchExceptions(body);
    outcome.update(markEnd());
    return outcome;
  }

  /// Waits for the work so far.
  Status synchronize() const;
  /// The same, for any thread: it does not ask which stream is current.
  Status drain() const;

  Result<Executor::Capture> capture() const { return captureOf(current); }

private:
  static Result<Executor::Capture> captureOf(CUstream stream);
  Status markEnd();
  Status synchronizeOwn() const;

  Stream ownStream;
  CUstream current = nullptr;
  /// Follows the work so far, whenever `current` is the caller's.
  Event end;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CUDA_WORKSTREAM_H
