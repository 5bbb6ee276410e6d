//===- OutputAllocator.h - Asks the caller for outputs' room ----*- C++ -*-===//

#ifndef ATLAS_RUNTIME_CORE_OUTPUTALLOCATOR_H
#define ATLAS_RUNTIME_CORE_OUTPUTALLOCATOR_H

#include "runtime/core/Shapes.h"

namespace atlas::rt {

/// The caller's atlas_output_allocator.
struct OutputAllocator {
  /// Replaces `buffer`, if it is deferred, by room for the output `index`,
  /// whose shape must be known.
  Status fill(atlas_buffer &buffer, const fb::ModuleT &module, size_t index,
              Dimensions dimensions) const;

  atlas_output_allocator function = nullptr;
  void *user = nullptr;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CORE_OUTPUTALLOCATOR_H
