//===- Emission.h - From a variant's fusions to machine code --------------===//

#ifndef ATLAS_LIB_COMPILER_EMISSION_H
#define ATLAS_LIB_COMPILER_EMISSION_H

#include "lib/Artifact/Variant.h"
#include "lib/Codegen/KernelName.h"
#include "lib/Compiler/Progress.h"

namespace atlas {

/// The number also keeps a name like `exp` clear of the C library's.
inline std::string kernelName(FusionOp fusion, size_t number) {
  return describeFusion(fusion) + "_" + std::to_string(number);
}

/// Emits the kernels of a planned function: CUDA source, or CPU code.
mlir::LogicalResult emitKernels(Variant &variant, bool checked);

/// Fills in the binaries, for an architecture as NVRTC spells it.
mlir::LogicalResult compileCuda(Variant &variant, llvm::StringRef architecture,
                                const Progress &progress);

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_EMISSION_H
