//===- Lowering.h - From a kernel's ops to the LLVM dialect ---------------===//

#ifndef ATLAS_LIB_CODEGEN_CPU_LOWERING_H
#define ATLAS_LIB_CODEGEN_CPU_LOWERING_H

#include "lib/Device/Device.h"
#include "mlir/IR/BuiltinOps.h"

namespace atlas::cpu {

/// Leaves nothing in `module` but ops of the LLVM dialect. A failed `cf.assert`
/// calls `atlas_index_failure` with its message.
mlir::LogicalResult lowerToLLVM(mlir::ModuleOp module, const Device &device);

} // namespace atlas::cpu

#endif // ATLAS_LIB_CODEGEN_CPU_LOWERING_H
