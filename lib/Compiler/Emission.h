//===- Emission.h - From a variant's fusions to kernels -------------------===//

#ifndef ATLAS_LIB_COMPILER_EMISSION_H
#define ATLAS_LIB_COMPILER_EMISSION_H

#include "lib/Artifact/Variant.h"
#include "lib/Codegen/KernelName.h"

namespace atlas {

/// The number also keeps a name like `exp` clear of the C library's.
inline std::string kernelName(FusionOp fusion, size_t number) {
  return describeFusion(fusion) + "_" + std::to_string(number);
}

/// Emits the kernels of a planned function: CUDA source, or CPU code.
mlir::LogicalResult emitKernels(Variant &variant, bool checked);

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_EMISSION_H
