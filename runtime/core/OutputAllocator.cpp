//===- OutputAllocator.cpp - Asks the caller for outputs' room ------------===//

#include "runtime/core/OutputAllocator.h"

namespace atlas::rt {

Status OutputAllocator::fill(atlas_buffer &buffer, const fb::ModuleT &module,
                             size_t index, Dimensions dimensions) const {
  if (buffer.memory != ATLAS_DEFERRED_MEMORY)
    return {};
  const fb::TensorT &output = *module.outputs[index];
  std::vector<int64_t> shape(output.shape.size());
  ATLAS_TRY(evaluateShape(output, dimensions, shape));
  ATLAS_ASSIGN(size_t bytes, evaluateBytes(output, dimensions));
  atlas_buffer room{nullptr, ATLAS_HOST_MEMORY, bytes};
  if (function(user, index, shape.data(), &room) != 0)
    return failure(Code::OutOfMemory, "output '", output.name,
                   "': the allocator has no room for ", bytes, " bytes");
  buffer = room;
  return {};
}

} // namespace atlas::rt
