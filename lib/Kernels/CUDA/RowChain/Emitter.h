//===- Emitter.h - The kernel of a row chain ------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_ROWCHAIN_EMITTER_H
#define ATLAS_LIB_KERNELS_CUDA_ROWCHAIN_EMITTER_H

#include "lib/Kernels/CUDA/CudaFamily.h"
#include "lib/Kernels/CUDA/RowChain/Layout.h"

namespace atlas {

/// The chain's weights must be packed.
Launch emitRowChain(const RowChain &chain, const RowChainSchedule &schedule,
                    const RowChainLayout &layout, KernelWriter &writer);

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_ROWCHAIN_EMITTER_H
