//===- Registry.h - The dialects that the compiler reads ------------------===//

#ifndef ATLAS_LIB_COMPILER_REGISTRY_H
#define ATLAS_LIB_COMPILER_REGISTRY_H

#include "mlir/IR/DialectRegistry.h"

namespace atlas {

/// `func` and `atlas`, the latter with an Evaluator that uses the CPU back end.
void registerDialects(mlir::DialectRegistry &registry);

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_REGISTRY_H
