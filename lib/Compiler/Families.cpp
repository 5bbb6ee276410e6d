//===- Families.cpp - The registry of the built-in families ---------------===//

#include "lib/Compiler/Families.h"

using namespace mlir;

namespace atlas {

#define ATLAS_FAMILY(Name) std::unique_ptr<KernelFamily> create##Name##Family();
#include "lib/Compiler/Families.def"
#undef ATLAS_FAMILY

BuiltinFamilies::BuiltinFamilies(Dialect *dialect) : FamilyRegistry(dialect) {
#define ATLAS_FAMILY(Name) add(create##Name##Family());
#include "lib/Compiler/Families.def"
#undef ATLAS_FAMILY
}

} // namespace atlas
