//===- Guards.h - Checks what a model needs of its sizes --------*- C++ -*-===//
//
// A failure names the inputs, the node and, if it finds any, the nearest sizes
// that would do:
//
//   input 'image' has the height 500, but node 'skip_add' needs a multiple of
//   32
//     note: pad or resize it to 480 or 512
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_CORE_GUARDS_H
#define ATLAS_RUNTIME_CORE_GUARDS_H

#include "runtime/core/Shapes.h"

namespace atlas::rt {

using Guards = std::span<const std::unique_ptr<fb::ModelGuardT>>;

/// Passes over those that the signature implies.
Status checkGuards(const fb::ModuleT &module, Guards guards,
                   Dimensions dimensions);

/// Checks only those. Where `inputs` do not fit the signature, this tells which
/// node is the reason, if any is.
Status checkImpliedGuards(const fb::ModuleT &module,
                          std::span<const atlas_tensor> inputs,
                          Dimensions dimensions);

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CORE_GUARDS_H
