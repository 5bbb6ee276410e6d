//===- Families.h - The registry of the built-in families -----------------===//

#ifndef ATLAS_LIB_COMPILER_FAMILIES_H
#define ATLAS_LIB_COMPILER_FAMILIES_H

#include "lib/Kernels/FamilyRegistry.h"

namespace atlas {

/// Holds the families of Families.def.
struct BuiltinFamilies final : FamilyRegistry {
  explicit BuiltinFamilies(mlir::Dialect *dialect);
};

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_FAMILIES_H
