//===- Request.cpp - The caller's side of a run ---------------------------===//

#include "runtime/core/Request.h"

#include <algorithm>

namespace atlas::rt {
namespace {

Status checkPointer(const void *data, atlas_memory memory, int64_t bytes) {
  if (memory == ATLAS_DEFERRED_MEMORY)
    return failure(
        Code::InvalidArgument,
        "only the outputs of a context's untiled run can be deferred");
  if (memory != ATLAS_HOST_MEMORY && memory != ATLAS_DEVICE_MEMORY)
    return failure(Code::InvalidArgument, "unknown kind of memory");
  if (bytes != 0 && !data)
    return failure(Code::InvalidArgument, "the data pointer is null");
  return {};
}

} // namespace

void Request::findHostOutputs(std::span<const int64_t> outputBytes,
                              std::vector<Bytes> &ranges) const {
  for (size_t i = 0; i < outputs.size(); ++i)
    if (outputs[i].memory == ATLAS_HOST_MEMORY && outputBytes[i] > 0)
      ranges.emplace_back(static_cast<const std::byte *>(outputs[i].data),
                          outputBytes[i]);
}

Result<TensorBytes> TensorBytes::evaluate(const fb::ModuleT &module,
                                          Dimensions dimensions) {
  TensorBytes bytes;
  for (const auto &input : module.inputs) {
    ATLAS_ASSIGN(bytes.inputs.emplace_back(),
                 evaluateBytes(*input, dimensions));
  }
  for (const auto &output : module.outputs) {
    ATLAS_ASSIGN(bytes.outputs.emplace_back(),
                 evaluateKnownBytes(*output, dimensions));
  }
  return bytes;
}

Status BufferChecker::check(const fb::ModuleT &module, const Request &request,
                            std::span<const int64_t> inputBytes,
                            std::span<const int64_t> outputBytes) {
  if (request.outputs.size() != module.outputs.size())
    return failure(Code::InvalidArgument, "the model has ",
                   module.outputs.size(), " outputs, not ",
                   request.outputs.size());
  extents.clear();
  auto add = [&](const auto &buffer, const fb::TensorT &tensor, int64_t bytes,
                 bool isOutput) {
    Address begin = addressOf(buffer.data);
    if (bytes != 0)
      extents.push_back({begin, begin + bytes, &tensor, isOutput});
    return checkPointer(buffer.data, buffer.memory, bytes)
        .within(isOutput ? "output '" : "input '", tensor.name, "'");
  };
  for (size_t i = 0; i < request.inputs.size(); ++i)
    ATLAS_TRY(add(request.inputs[i], *module.inputs[i], inputBytes[i], false));
  for (size_t i = 0; i < request.outputs.size(); ++i) {
    const atlas_buffer &output = request.outputs[i];
    if (outputBytes[i] == unknownBytes)
      continue;
    if (std::cmp_less(output.bytes, outputBytes[i]))
      return failure(Code::InvalidArgument, "output '", module.outputs[i]->name,
                     "' needs ", outputBytes[i], " bytes, but its buffer has ",
                     output.bytes,
                     isShapedByData(module, *module.outputs[i])
                         ? "; its size comes from the data, so bound it with "
                           "--dim, or let the run allocate it"
                         : "");
    ATLAS_TRY(add(output, *module.outputs[i], outputBytes[i], true));
  }
  return checkOverlap();
}

/// Host and device memory share one address space, so one sweep serves both.
Status BufferChecker::checkOverlap() {
  std::ranges::sort(extents, {}, &Extent::begin);
  const Extent *furthest = nullptr;
  for (const Extent &extent : extents) {
    if (furthest && extent.begin < furthest->end &&
        (extent.isOutput || furthest->isOutput))
      return failure(Code::InvalidArgument, "the buffers of '",
                     furthest->tensor->name, "' and '", extent.tensor->name,
                     "' overlap");
    if (!furthest || extent.end > furthest->end)
      furthest = &extent;
  }
  return {};
}

} // namespace atlas::rt
