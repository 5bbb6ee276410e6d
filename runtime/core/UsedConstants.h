//===- UsedConstants.h - The constants that a variant needs -----*- C++ -*-===//

#ifndef ATLAS_RUNTIME_CORE_USEDCONSTANTS_H
#define ATLAS_RUNTIME_CORE_USEDCONSTANTS_H

#include "runtime/format/artifact_generated.h"

namespace atlas::rt {

/// The indices of the constants that a variant's plans name, with repeats.
std::vector<uint32_t> usedConstants(const fb::VariantT &variant);

/// The indices of the constants that initialise its state.
std::vector<uint32_t> initialConstants(const fb::VariantT &variant);

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_CORE_USEDCONSTANTS_H
