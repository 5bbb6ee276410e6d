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
  auto extentOf = [](const auto &buffer, const fb::TensorT &tensor,
                     int64_t bytes) {
    return Extent{addressOf(buffer.data), addressOf(buffer.data) + bytes,
                  &tensor};
  };
  for (size_t i = 0; i < request.inputs.size(); ++i)
    ATLAS_TRY(checkPointer(request.inputs[i].data, request.inputs[i].memory,
                           inputBytes[i])
                  .within("input '", module.inputs[i]->name, "'"));
  outputs.clear();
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
    ATLAS_TRY(checkPointer(output.data, output.memory, outputBytes[i])
                  .within("output '", module.outputs[i]->name, "'"));
    if (outputBytes[i] != 0)
      outputs.push_back(extentOf(output, *module.outputs[i], outputBytes[i]));
  }

  // Host and device memory share one address space, so one order serves both.
  std::ranges::sort(outputs, {}, &Extent::begin);
  for (size_t i = 1; i < outputs.size(); ++i)
    ATLAS_TRY(checkApart(outputs[i], std::span(outputs).first(i)));
  for (size_t i = 0; i < request.inputs.size(); ++i)
    if (inputBytes[i] != 0)
      ATLAS_TRY(checkApart(
          extentOf(request.inputs[i], *module.inputs[i], inputBytes[i]),
          outputs));
  return {};
}

Status BufferChecker::checkApart(const Extent &extent,
                                 std::span<const Extent> others) {
  auto next = std::ranges::upper_bound(others, extent.begin, {}, &Extent::end);
  if (next == others.end() || next->begin >= extent.end)
    return {};
  auto [first, second] = next->begin < extent.begin
                             ? std::pair(next->tensor, extent.tensor)
                             : std::pair(extent.tensor, next->tensor);
  return failure(Code::InvalidArgument, "the buffers of '", first->name,
                 "' and '", second->name, "' overlap");
}

bool InputShapes::matches(std::span<const atlas_tensor> inputs) const {
  if (words.empty() || words.front() != std::ssize(inputs))
    return false;
  const int64_t *word = words.data() + 1;
  for (const atlas_tensor &input : inputs) {
    if (*word++ != input.type || std::cmp_not_equal(*word++, input.rank) ||
        (input.rank != 0 && !input.shape))
      return false;
    for (int64_t extent : std::span(input.shape, input.rank))
      if (*word++ != extent)
        return false;
  }
  return true;
}

void InputShapes::assign(std::span<const atlas_tensor> inputs) {
  words.assign(1, -1); // Until it is whole.
  for (const atlas_tensor &input : inputs) {
    words.insert(words.end(), {input.type, static_cast<int64_t>(input.rank)});
    words.insert(words.end(), input.shape, input.shape + input.rank);
  }
  words.front() = std::ssize(inputs);
}

} // namespace atlas::rt
