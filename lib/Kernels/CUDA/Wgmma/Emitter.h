//===- Emitter.h - The code of a wgmma kernel -----------------------------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_WGMMA_EMITTER_H
#define ATLAS_LIB_KERNELS_CUDA_WGMMA_EMITTER_H

#include "lib/Kernels/CUDA/CudaFamily.h"
#include "lib/Kernels/CUDA/Wgmma/Problem.h"

namespace atlas {

Launch emitWgmma(const WgmmaProblem &problem, const WgmmaSchedule &schedule,
                 KernelWriter &writer);

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_WGMMA_EMITTER_H
