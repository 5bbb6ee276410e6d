//===- Validate.h - The rules that the schema cannot state ------*- C++ -*-===//
//
// The reader and the writer both apply these, so the rest of the runtime may
// follow any index without a check. What depends on the dimensions' values is
// checked when they are bound; see core/BoundPlan.h.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_FORMAT_VALIDATE_H
#define ATLAS_RUNTIME_FORMAT_VALIDATE_H

#include "runtime/format/artifact_generated.h"
#include "runtime/support/Status.h"

namespace atlas::rt {

/// `dataBytes` is the size of the section that the module's blobs lie in.
Status validate(const fb::ModuleT &module, uint64_t dataBytes);

/// None if an extent depends on a dimension, or if the size overflows.
std::optional<uint64_t> fixedBytes(const fb::TensorT &tensor);

/// Whether such buffers belong to the model, and never move.
constexpr bool isWeight(fb::BufferKind kind) {
  using enum fb::BufferKind;
  return kind == Constant || kind == Parameter || kind == Prepared;
}

/// Whether the host takes a plan's steps, which are then no launches or copies.
bool hasControlFlow(const fb::RegionT &plan);

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_FORMAT_VALIDATE_H
