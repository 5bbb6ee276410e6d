//===- Upgrade.h - Brings an older module to the present form ---*- C++ -*-===//

#ifndef ATLAS_RUNTIME_FORMAT_UPGRADE_H
#define ATLAS_RUNTIME_FORMAT_UPGRADE_H

#include "runtime/format/artifact_generated.h"

namespace atlas::rt {

/// In formats 1 and 2, a plan with control flow has all of its tensors at fixed
/// offsets in one workspace. This makes that workspace the plan's only
/// intermediate buffer. The module need not be valid.
void upgrade(fb::ModuleT &module);

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_FORMAT_UPGRADE_H
