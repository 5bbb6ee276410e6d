//===- Tiling.h - What an artifact says for tiled inference ---------------===//

#ifndef ATLAS_LIB_COMPILER_TILING_H
#define ATLAS_LIB_COMPILER_TILING_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "runtime/format/artifact_generated.h"

namespace atlas {

/// Fills in the axis links of `module`'s outputs, from the model as imported.
void recordAxisLinks(mlir::func::FuncOp function, fb::ModuleT &module);

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_TILING_H
