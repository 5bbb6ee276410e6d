//===- Emitter.h - A recurrence's kernel ----------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_RECURRENCE_EMITTER_H
#define ATLAS_LIB_KERNELS_CUDA_RECURRENCE_EMITTER_H

#include "lib/Kernels/CUDA/CudaFamily.h"
#include "lib/Kernels/CUDA/Recurrence/Layout.h"

namespace atlas {

Launch emitRecurrence(const RecurrenceProblem &problem,
                      const RecurrenceSchedule &schedule, KernelWriter &writer);

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_RECURRENCE_EMITTER_H
