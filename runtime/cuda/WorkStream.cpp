//===- WorkStream.cpp - The stream that a context uses --------------------===//

#include "runtime/cuda/WorkStream.h"

namespace atlas::rt {

Status WorkStream::create() {
  ATLAS_TRY(ATLAS_CUDA(cuEventCreate, end.receive(), CU_EVENT_DISABLE_TIMING));
  ATLAS_TRY(
      ATLAS_CUDA(cuStreamCreate, ownStream.receive(), CU_STREAM_NON_BLOCKING));
  current = own();
  return {};
}

Result<Executor::Capture> WorkStream::captureOf(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t id = 0;
  ATLAS_TRY(ATLAS_CUDA(cuStreamGetCaptureInfo, stream, &status, &id, nullptr,
                       nullptr, nullptr, nullptr));
  if (status == CU_STREAM_CAPTURE_STATUS_NONE)
    return Executor::Capture();
  return Executor::Capture{id, stream};
}

Status WorkStream::markEnd() {
  Status recorded = ATLAS_CUDA(cuEventRecord, end.get(), current);
  // Without the event, this is the last chance to wait for the work.
  if (!recorded.ok())
    Driver::get().cuStreamSynchronize(current);
  return recorded;
}

Status WorkStream::set(CUstream next) {
  if (current == own()) {
    ATLAS_ASSIGN(Executor::Capture left, capture());
    if (!left)
      ATLAS_TRY(markEnd());
  }
  ATLAS_ASSIGN(Executor::Capture entered, captureOf(next));
  if (!entered)
    ATLAS_TRY(ATLAS_CUDA(cuStreamWaitEvent, next, end.get(), 0));
  current = next;
  return {};
}

Status WorkStream::synchronize() const {
  if (current != own())
    return ATLAS_CUDA(cuEventSynchronize, end.get());
  return synchronizeOwn();
}

Status WorkStream::drain() const {
  ATLAS_TRY(ATLAS_CUDA(cuEventSynchronize, end.get()));
  return synchronizeOwn();
}

Status WorkStream::synchronizeOwn() const {
  // Trying would invalidate the caller's capture.
  if (Result<Executor::Capture> captured = captureOf(own());
      captured.ok() && *captured)
    return failure(Code::Unavailable,
                   "cannot wait for a stream that is being captured");
  return ATLAS_CUDA(cuStreamSynchronize, own());
}

} // namespace atlas::rt
