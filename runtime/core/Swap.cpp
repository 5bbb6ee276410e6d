//===- Swap.cpp - Replaces parameters, all or none ------------------------===//

#include "runtime/core/Swap.h"

#include "runtime/format/ElementType.h"
#include "runtime/format/Safetensors.h"
#include "runtime/support/Cancellation.h"
#include "runtime/support/Json.h"

#include <algorithm>

namespace atlas::rt {

template <typename... Parts>
static Status refuse(std::string_view name, const Parts &...reason) {
  return failure(Code::InvalidArgument, "parameter '", name, "': ", reason...);
}

Status Swap::begin(void *stream) {
  auto start =
      [&](const Program &program) -> Result<std::unique_ptr<Executor>> {
    ATLAS_ASSIGN(auto executor, program.createExecutor());
    if (stream)
      ATLAS_TRY(executor->setNativeStream(stream));
    return executor;
  };
  ATLAS_ASSIGN(queue, start(parameters.program));
  ATLAS_ASSIGN(Executor::Capture capture, queue->capture());
  if (capture)
    return failure(Code::InvalidArgument,
                   "weights cannot be set on a stream that is being captured");
  const std::shared_ptr<const Model> &prepare = parameters.prepare;
  if (!prepare)
    return {};
  ATLAS_ASSIGN(auto executor, start(prepare->program()));
  preparing.emplace(prepare, std::move(executor));
  // A shortage of memory should come before anything has changed.
  ATLAS_ASSIGN(BoundPlan plan,
               BoundPlan::bind(prepare->module(), prepare->variant(), {}));
  size_t bytes = std::max<size_t>(plan.workspaceBytes, bufferAlignment);
  ATLAS_ASSIGN(temporaries.emplace_back(),
               parameters.program.devicePool().allocate(bytes));
  return preparing->setWorkspace({temporaries.back().address(), bytes});
}

//===----------------------------------------------------------------------===//
// The new values
//===----------------------------------------------------------------------===//

Result<size_t> Swap::find(std::string_view name, std::string_view type,
                          std::span<const int64_t> shape) const {
  auto found = parameters.positions.find(name);
  if (found == parameters.positions.end())
    return failure(Code::InvalidArgument, "the model has no parameter '", name,
                   "'");
  const Parameters::Entry &entry = parameters.entries[found->second];
  if (sources[found->second])
    return refuse(name, "it is given twice");
  if (const char *wanted = traitsOf(entry.tensor->type).name; type != wanted)
    return refuse(name, "it is ", type, ", but the model takes ", wanted);
  auto spell = [](std::span<const int64_t> extents) {
    return json::array(extents, [](int64_t extent) { return extent; });
  };
  if (!std::ranges::equal(shape, entry.shape))
    return refuse(name, "it has the shape ", spell(shape),
                  ", but the model takes ", spell(entry.shape));
  return found->second;
}

Result<Address> Swap::reserve(size_t index) {
  const Parameters::Entry &entry = parameters.entries[index];
  if (staging == Staging::InPlace || entry.bytes == 0)
    return sources[index].emplace(entry.address);
  ATLAS_ASSIGN(temporaries.emplace_back(),
               parameters.program.devicePool().allocate(entry.bytes));
  return sources[index].emplace(temporaries.back().address());
}

Status Swap::addFromHost(size_t index, const void *data) {
  ATLAS_TRY(CancellableCall::poll());
  ATLAS_ASSIGN(Address room, reserve(index));
  if (size_t bytes = parameters.entries[index].bytes; bytes != 0)
    ATLAS_TRY(queue->upload(room, data, bytes));
  return queue->synchronize();
}

Status Swap::addFromDevice(size_t index, Address data) {
  ATLAS_TRY(parameters.program.checkReach(data));
  // The model's own memory may be overwritten before it is read.
  bool isOwn = data - parameters.memory.address() < parameters.memory.bytes();
  if (!isOwn && data % bufferAlignment == 0) {
    sources[index] = data;
    return {};
  }
  ATLAS_ASSIGN(Address room, reserve(index));
  return queue->copy(room, data, parameters.entries[index].bytes);
}

Status Swap::add(std::string_view name, const atlas_tensor &tensor) {
  if (tensor.rank != 0 && !tensor.shape)
    return refuse(name, "its shape is null");
  ATLAS_ASSIGN(size_t index, find(name, atlas_type_name(tensor.type),
                                  {tensor.shape, tensor.rank}));
  if (parameters.entries[index].bytes == 0)
    return reserve(index).status();
  if (!tensor.data)
    return refuse(name, "the data pointer is null");
  if (tensor.memory != ATLAS_HOST_MEMORY &&
      tensor.memory != ATLAS_DEVICE_MEMORY)
    return refuse(name, "it must be in the host's or the device's memory");
  bool isOnDevice =
      tensor.memory == ATLAS_DEVICE_MEMORY || queue->sharesHostMemory();
  Status outcome = isOnDevice ? addFromDevice(index, addressOf(tensor.data))
                              : addFromHost(index, tensor.data);
  return outcome.within("parameter '", name, "'");
}

Status Swap::addFile(const std::string &path, Coverage coverage) {
  ATLAS_ASSIGN(Safetensors file, Safetensors::open(path));
  if (coverage == Coverage::EveryParameter)
    for (const Parameters::Entry &entry : parameters.entries)
      if (!file.find(entry.tensor->name))
        return refuse(entry.tensor->name, "the file lacks it").within(path);
  // All are checked before any is read.
  std::vector<std::pair<size_t, const Safetensors::Entry *>> found;
  for (const auto &[name, entry] : file.entries()) {
    Result<size_t> index = find(name, entry.typeName, entry.shape);
    ATLAS_TRY(index.status().within(path));
    found.emplace_back(*index, &entry);
  }
  for (auto [index, entry] : found) {
    ATLAS_ASSIGN(Mapping bytes, file.read(*entry));
    ATLAS_TRY(addFromHost(index, bytes.data()));
  }
  return {};
}

//===----------------------------------------------------------------------===//
// Replacing the old ones
//===----------------------------------------------------------------------===//

Status Swap::runPrepare(bool withNewValues) {
  if (!preparing)
    return {};
  std::vector<atlas_tensor> inputs;
  for (size_t index : parameters.prepareInputs) {
    const Parameters::Entry &entry = parameters.entries[index];
    inputs.push_back(entry.describe(withNewValues
                                        ? sources[index].value_or(entry.address)
                                        : entry.address));
  }
  std::vector<atlas_buffer> outputs;
  for (size_t bytes : parameters.program.describe().variant->prepared_bytes)
    outputs.push_back({pointerTo(parameters.prepared[outputs.size()]),
                       ATLAS_DEVICE_MEMORY, bytes});
  Status outcome = catchExceptions([&] {
    return preparing->enqueue({inputs, outputs}, /*pipelined=*/false);
  });
  return outcome.ok() ? preparing->synchronize()
                      : preparing->abandon(std::move(outcome));
}

/// The flags are cleared first, so that a failure of the device, or a fork,
/// leaves a model that refuses to run.
Status Swap::replace() {
  std::vector<Parameters::Entry> &entries = parameters.entries;
  bool isComplete = true;
  for (size_t i = 0; i < entries.size(); ++i)
    isComplete &= entries[i].isSet || sources[i];
  bool wasReady = std::exchange(parameters.isReady, false);
  if (Status outcome = isComplete ? runPrepare(true) : Status();
      !outcome.ok()) {
    parameters.isReady = wasReady && runPrepare(false).ok();
    return outcome;
  }
  for (size_t i = 0; i < entries.size(); ++i)
    if (sources[i] && sources[i] != entries[i].address) {
      entries[i].isSet = false;
      ATLAS_TRY(queue->copy(entries[i].address, *sources[i], entries[i].bytes));
    }
  ATLAS_TRY(queue->synchronize());
  for (size_t i = 0; i < entries.size(); ++i)
    entries[i].isSet |= sources[i].has_value();
  parameters.isReady = isComplete;
  return {};
}

Status Swap::commit() {
  ATLAS_TRY(queue->synchronize());
  UncancellableScope whole;
  return parameters.gate().whileClosed([this] { return replace(); });
}

} // namespace atlas::rt
