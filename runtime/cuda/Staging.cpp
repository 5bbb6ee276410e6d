//===- Staging.cpp - Host buffers, copied beside the kernels --------------===//

#include "runtime/cuda/Staging.h"

#include <cstring>

namespace atlas::rt {
namespace {

/// The DMA engine moves one chunk while the host fills the next.
constexpr size_t chunkBytes = size_t{1} << 20;
/// The limit on pinned memory for a run that the caller waits for.
constexpr size_t maxBlockingBytes = 4 * chunkBytes;
/// Below this, staging a buffer is quicker than asking whether it is pinned.
constexpr size_t smallBytes = size_t{16} << 10;
constexpr size_t alignment = 256;

Result<bool> isPinned(const Transfers::Copy &copy) {
  if (copy.bytes < smallBytes)
    return false;
  ATLAS_ASSIGN(PointerFacts facts, describePointer(copy.host));
  return facts.memoryType == CU_MEMORYTYPE_HOST;
}

Result<CUstream> streamOnDemand(Stream &stream) {
  if (!stream.get())
    ATLAS_TRY(
        ATLAS_CUDA(cuStreamCreate, stream.receive(), CU_STREAM_NON_BLOCKING));
  return stream.get();
}

} // namespace

Staging::~Staging() {
  for (const Stream *stream : {&uploads, &downloads})
    if (stream->get())
      Driver::get().cuStreamSynchronize(stream->get());
}

//===----------------------------------------------------------------------===//
// Lanes
//===----------------------------------------------------------------------===//

Result<size_t> Staging::takeLane(CUstream kernels) {
  // Blocking runs stay in one lane, and so need half the memory.
  current = lanes[current].state == Lane::State::Idle ? 0 : 1 - current;
  ATLAS_TRY(finish(lanes[current], kernels));
  return current;
}

Status Staging::wait(const Lane &lane, CUstream kernels) const {
  if (lane.state == Lane::State::Closed &&
      ATLAS_CUDA(cuEventSynchronize, lane.event.get()).ok())
    return {};
  // The run failed before it recorded its last event, so wait for the streams.
  Status outcome = ATLAS_CUDA(cuStreamSynchronize, kernels);
  for (const Stream *stream : {&uploads, &downloads})
    if (stream->get())
      outcome.update(ATLAS_CUDA(cuStreamSynchronize, stream->get()));
  return outcome;
}

Status Staging::finish(Lane &lane, CUstream kernels) {
  if (lane.state == Lane::State::Idle)
    return {};
  Status outcome = wait(lane, kernels);
  if (outcome.ok() && lane.state == Lane::State::Closed)
    for (auto [host, landing, bytes] : lane.deliveries)
      if (host != landing)
        std::memcpy(pointerTo(host), pointerTo(landing), bytes);
  lane.deliveries.clear();
  lane.state = Lane::State::Idle;
  return outcome;
}

Status Staging::finish(CUstream kernels) {
  Status outcome = finish(previous(), kernels);
  outcome.update(finish(lanes[current], kernels));
  return outcome;
}

void Staging::release() {
  for (Lane &lane : lanes)
    if (lane.state == Lane::State::Idle)
      lane.pinned = {};
}

//===----------------------------------------------------------------------===//
// Pinned memory
//===----------------------------------------------------------------------===//

/// What does not fit, or cannot be pinned, is left to the driver's own staging,
/// which is correct too, but blocks.
Status Staging::reservePinned(const Transfers &transfers) {
  Lane &lane = lanes[current];
  // Pinning takes about 0.4 ms a megabyte, which only overlap pays back.
  size_t maxBytes = transfers.pipelined
                        ? program.describe().profile.staging_bytes
                        : std::max(lane.pinned.bytes(), maxBlockingBytes);
  size_t bytes = 0;
  for (const auto *copies : {&transfers.inputs, &transfers.outputs}) {
    for (const Transfers::Copy &copy : *copies) {
      ATLAS_ASSIGN(bool direct, isPinned(copy));
      if (!direct && bytes + copy.bytes <= maxBytes)
        bytes += alignUp(copy.bytes, alignment);
    }
  }
  lane.pinnedUsed = 0;
  if (bytes <= lane.pinned.bytes())
    return {};
  // Where sizes vary, the first run pins for the rest, and none of those
  // stalls.
  size_t ahead = program.module().dimensions.empty() ? 0 : maxBlockingBytes;
  bytes = std::max(
      bytes, std::min(std::max(2 * lane.pinned.bytes(), ahead), maxBytes));
  lane.pinned = {};
  Result<MemoryPool::Block> block = program.pinnedPool().allocate(bytes);
  if (block.status().code() == Code::OutOfMemory)
    return {};
  ATLAS_ASSIGN(lane.pinned, std::move(block));
  return {};
}

/// The host memory that the DMA engine is given for a copy.
Result<Address> Staging::landingFor(const Transfers::Copy &copy) {
  Lane &lane = lanes[current];
  ATLAS_ASSIGN(bool direct, isPinned(copy));
  if (direct || lane.pinnedUsed + copy.bytes > lane.pinned.bytes())
    return copy.host;
  Address landing = lane.pinned.address() + lane.pinnedUsed;
  lane.pinnedUsed += alignUp(copy.bytes, alignment);
  return landing;
}

//===----------------------------------------------------------------------===//
// Copies
//===----------------------------------------------------------------------===//

Status Staging::order(CUstream first, CUstream second) {
  if (first == second)
    return {};
  CUevent event = lanes[current].event.get();
  ATLAS_TRY(ATLAS_CUDA(cuEventRecord, event, first));
  return ATLAS_CUDA(cuStreamWaitEvent, second, event, 0);
}

Status Staging::upload(const Transfers::Copy &copy, CUstream stream) {
  ATLAS_ASSIGN(Address landing, landingFor(copy));
  size_t chunk = landing == copy.host ? copy.bytes : chunkBytes;
  for (size_t done = 0; done < copy.bytes; done += chunk) {
    size_t bytes = std::min(chunk, copy.bytes - done);
    if (landing != copy.host)
      std::memcpy(pointerTo(landing + done), pointerTo(copy.host + done),
                  bytes);
    ATLAS_TRY(ATLAS_CUDA(cuMemcpyHtoDAsync, copy.device + done,
                         pointerTo(landing + done), bytes, stream));
  }
  return {};
}

Status Staging::stageIn(const Transfers &transfers, CUstream kernels) {
  // The previous run's outputs must be in place before this run reads them, or
  // writes over them.
  bool touchesPrevious = false;
  for (const auto *copies : {&transfers.inputs, &transfers.outputs})
    for (const Transfers::Copy &copy : *copies)
      for (const Delivery &delivery : previous().deliveries)
        touchesPrevious |= copy.host < delivery.host + delivery.bytes &&
                           delivery.host < copy.host + copy.bytes;
  if (touchesPrevious)
    ATLAS_TRY(finish(previous(), kernels));

  Lane &lane = lanes[current];
  if (!lane.event.get())
    ATLAS_TRY(ATLAS_CUDA(cuEventCreate, lane.event.receive(),
                         CU_EVENT_DISABLE_TIMING));
  ATLAS_TRY(reservePinned(transfers));
  CUstream stream = kernels;
  if (previous().state != Lane::State::Idle) {
    ATLAS_ASSIGN(stream, streamOnDemand(uploads));
  }
  lane.state = Lane::State::Open;
  for (const Transfers::Copy &copy : transfers.inputs)
    ATLAS_TRY(upload(copy, stream));
  return order(stream, kernels);
}

Status Staging::stageOut(const Transfers &transfers, CUstream kernels) {
  Lane &lane = lanes[current];
  CUstream stream = kernels;
  if (transfers.pipelined && !transfers.outputs.empty()) {
    ATLAS_ASSIGN(stream, streamOnDemand(downloads));
  }
  // A run that waited on its way has finished its own lane.
  lane.state = Lane::State::Open;
  ATLAS_TRY(order(kernels, stream));
  for (const Transfers::Copy &copy : transfers.outputs) {
    ATLAS_ASSIGN(Address landing, landingFor(copy));
    lane.deliveries.push_back({copy.host, landing, copy.bytes});
    ATLAS_TRY(ATLAS_CUDA(cuMemcpyDtoHAsync, pointerTo(landing), copy.device,
                         copy.bytes, stream));
  }
  ATLAS_TRY(ATLAS_CUDA(cuEventRecord, lane.event.get(), stream));
  lane.state = Lane::State::Closed;
  return {};
}

} // namespace atlas::rt
