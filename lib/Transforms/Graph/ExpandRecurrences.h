//===- ExpandRecurrences.h - The recurrences that become loops ------------===//

#ifndef ATLAS_LIB_TRANSFORMS_GRAPH_EXPANDRECURRENCES_H
#define ATLAS_LIB_TRANSFORMS_GRAPH_EXPANDRECURRENCES_H

#include "lib/Device/Device.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <vector>

namespace atlas {

/// The ops of `function` that `expand-recurrences` would turn into loops.
/// Targets that agree on these can share the phases before `fuse`.
std::vector<mlir::Operation *>
findLoopedRecurrences(mlir::func::FuncOp function, const Device &target,
                      llvm::StringRef precision);

} // namespace atlas

#endif // ATLAS_LIB_TRANSFORMS_GRAPH_EXPANDRECURRENCES_H
