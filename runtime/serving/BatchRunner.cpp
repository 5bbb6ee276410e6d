//===- BatchRunner.cpp - Runs several requests as one ---------------------===//

#include "runtime/serving/BatchRunner.h"

#include <cstring>

namespace atlas::rt {

bool canMerge(const fb::ModuleT &module, const CheckedRequest &a,
              const CheckedRequest &b) {
  if (a.rows == 0 || b.rows == 0)
    return false;
  for (size_t i = 0; i < a.dimensions.size(); ++i)
    if (a.dimensions[i] != b.dimensions[i] &&
        std::cmp_not_equal(i, module.batch_dimension))
      return false;
  for (size_t i = 0; i < a.request.outputs.size(); ++i)
    if (a.request.outputs[i].memory != b.request.outputs[i].memory)
      return false;
  for (size_t i = 0; i < a.request.inputs.size(); ++i) {
    const atlas_tensor &x = a.request.inputs[i];
    const atlas_tensor &y = b.request.inputs[i];
    if (x.memory != y.memory)
      return false;
    if (hasRows(module, i) || x.data == y.data || a.bytes.inputs[i] == 0)
      continue;
    if (x.memory != ATLAS_HOST_MEMORY ||
        std::memcmp(x.data, y.data, a.bytes.inputs[i]) != 0)
      return false;
  }
  return true;
}

BatchRunner::BatchRunner(const std::shared_ptr<const Model> &model,
                         std::unique_ptr<Executor> executor, int64_t maxRows)
    : module(model->module()), own(model, std::move(executor)),
      maxRows(maxRows), inputs(module.inputs.size()),
      outputs(module.outputs.size()) {}

Status BatchRunner::runAlone(const CheckedRequest &request) {
  RunGate::Pass pass = own.model()->holdWeights();
  ATLAS_TRY(recovery.enqueue(request.request.view(), /*pipelined=*/false));
  return own.synchronize();
}

/// Room for the largest batch, so that the addresses in recorded graphs stay
/// valid, unless that is far more than these `rows` need.
Result<Address> BatchRunner::reserve(Stack &stack, atlas_memory memory,
                                     size_t rowBytes, int64_t rows) {
  constexpr size_t maxSpareBytes = 64 << 20;
  size_t spareRows =
      std::min<size_t>(std::max<int64_t>(maxRows - rows, 0),
                       maxSpareBytes / std::max<size_t>(rowBytes, 1));
  ATLAS_TRY(own.allocator().reserve(
      stack[memory], rowBytes * (rows + spareRows),
      memory == ATLAS_HOST_MEMORY ? Allocator::Kind::Pinned
                                  : Allocator::Kind::Device));
  return stack[memory].address;
}

Status BatchRunner::copy(Address to, Address from, size_t bytes,
                         atlas_memory memory) {
  if (bytes == 0)
    return {};
  if (memory == ATLAS_DEVICE_MEMORY)
    return own.executor().copy(to, from, bytes);
  std::memcpy(pointerTo(to), pointerTo(from), bytes);
  return {};
}

Status BatchRunner::runMerged(std::span<const CheckedRequest *const> requests) {
  const CheckedRequest &first = *requests.front();
  int64_t rows = 0;
  for (const CheckedRequest *request : requests)
    rows += request->rows;
  OwnedRequest batch(first.request.view());
  batch.setRows(module, rows);

  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!hasRows(module, i))
      continue;
    atlas_tensor &input = batch.inputs[i];
    ATLAS_ASSIGN(Address next,
                 reserve(inputs[i], input.memory,
                         first.bytes.inputs[i] / first.rows, rows));
    input.data = pointerTo(next);
    for (const CheckedRequest *request : requests) {
      size_t bytes = request->bytes.inputs[i];
      ATLAS_TRY(copy(next, addressOf(request->request.inputs[i].data), bytes,
                     input.memory));
      next += bytes;
    }
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    atlas_buffer &output = batch.outputs[i];
    size_t rowBytes = first.bytes.outputs[i] / first.rows;
    ATLAS_ASSIGN(Address stack,
                 reserve(outputs[i], output.memory, rowBytes, rows));
    output = {pointerTo(stack), output.memory, rowBytes * rows};
  }

  RunGate::Pass pass = own.model()->holdWeights();
  ATLAS_TRY(recovery.enqueue(batch.view(), /*pipelined=*/false));

  for (size_t i = 0; i < outputs.size(); ++i) {
    if (batch.outputs[i].memory != ATLAS_DEVICE_MEMORY)
      continue;
    Address next = addressOf(batch.outputs[i].data);
    for (const CheckedRequest *request : requests) {
      size_t bytes = request->bytes.outputs[i];
      ATLAS_TRY(copy(addressOf(request->request.outputs[i].data), next, bytes,
                     ATLAS_DEVICE_MEMORY));
      next += bytes;
    }
  }
  return own.synchronize();
}

void BatchRunner::deliver(const CheckedRequest &request,
                          int64_t firstRow) const {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const atlas_buffer &output = request.request.outputs[i];
    int64_t bytes = request.bytes.outputs[i];
    Address stack = outputs[i][ATLAS_HOST_MEMORY].address;
    if (output.memory == ATLAS_HOST_MEMORY && bytes != 0)
      std::memcpy(output.data,
                  pointerTo(stack + bytes / request.rows * firstRow), bytes);
  }
}

} // namespace atlas::rt
