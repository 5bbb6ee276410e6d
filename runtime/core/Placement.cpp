//===- Placement.cpp - Where kernels find the caller's tensors ------------===//

#include "runtime/core/Placement.h"

#include <algorithm>

namespace atlas::rt {

Result<Address> Placement::locate(Address data, atlas_memory memory,
                                  size_t bytes, size_t tensor, bool isOutput) {
  bool onDevice = memory == ATLAS_DEVICE_MEMORY || executor.sharesHostMemory();
  if (onDevice && bytes != 0 && data % bufferAlignment == 0)
    return data;
  // An empty tensor gets a real address too: masked loads may be aimed at it.
  bool crosses = !onDevice && bytes != 0;
  if (crosses && !lane) {
    ATLAS_ASSIGN(lane, executor.takeLane());
  }
  std::vector<Arena> &arenas =
      bounceBuffers[crosses ? *lane : Executor::laneCount];
  if (arenas.size() <= tensor)
    arenas.resize(tensor + 1);
  ATLAS_TRY(
      allocator.reserve(arenas[tensor], std::max(bytes, bufferAlignment)));
  Address standIn = arenas[tensor].address;

  if (crosses)
    (isOutput ? hostCopies.outputs : hostCopies.inputs)
        .push_back({data, standIn, bytes});
  else if (bytes != 0 && isOutput)
    copiesAfter.push_back({data, standIn, bytes});
  else if (bytes != 0)
    ATLAS_TRY(executor.copy(standIn, data, bytes));
  return standIn;
}

Status Placement::place(const Request &request, const BoundPlan &plan,
                        bool pipelined, Addresses &addresses) {
  lane.reset();
  hostCopies.inputs.clear();
  hostCopies.outputs.clear();
  hostCopies.pipelined = pipelined;
  copiesAfter.clear();
  for (size_t i = 0; i < request.inputs.size(); ++i) {
    const atlas_tensor &input = request.inputs[i];
    ATLAS_ASSIGN(addresses.inputs[i],
                 locate(addressOf(input.data), input.memory, plan.inputBytes[i],
                        i, /*isOutput=*/false));
  }
  std::ranges::fill(addresses.outputs, 0);
  ATLAS_TRY(placeOutputs(request, plan.outputBytes, addresses));
  return lane ? executor.stageIn(hostCopies) : Status();
}

Status Placement::placeOutputs(const Request &request,
                               std::span<const int64_t> outputBytes,
                               Addresses &addresses) {
  for (size_t i = 0; i < request.outputs.size(); ++i) {
    if (addresses.outputs[i] || outputBytes[i] == unknownBytes)
      continue;
    const atlas_buffer &output = request.outputs[i];
    ATLAS_ASSIGN(addresses.outputs[i],
                 locate(addressOf(output.data), output.memory, outputBytes[i],
                        request.inputs.size() + i, /*isOutput=*/true));
  }
  return {};
}

Status Placement::placeLate(const Request &request,
                            std::span<const int64_t> outputBytes,
                            Addresses &addresses) {
  bool hadLane = lane.has_value();
  size_t copies = hostCopies.outputs.size();
  ATLAS_TRY(placeOutputs(request, outputBytes, addresses));
  if (hostCopies.outputs.size() == copies)
    return {};
  // An earlier run may have yet to deliver to the same host memory.
  return hadLane ? executor.synchronize() : executor.stageIn(hostCopies);
}

Status Placement::collect() {
  for (auto [to, from, bytes] : copiesAfter)
    ATLAS_TRY(executor.copy(to, from, bytes));
  return lane ? executor.stageOut(hostCopies) : Status();
}

Status Placement::trim() {
  for (std::vector<Arena> &arenas : bounceBuffers)
    for (Arena &arena : arenas)
      ATLAS_TRY(allocator.trim(arena));
  return {};
}

Status Placement::release() {
  for (std::vector<Arena> &arenas : bounceBuffers)
    for (Arena &arena : arenas)
      ATLAS_TRY(allocator.release(arena));
  executor.dropStaging();
  return {};
}

} // namespace atlas::rt
