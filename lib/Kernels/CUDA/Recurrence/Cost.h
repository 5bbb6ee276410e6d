//===- Cost.h - How long a recurrence takes -------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_RECURRENCE_COST_H
#define ATLAS_LIB_KERNELS_CUDA_RECURRENCE_COST_H

#include "lib/Kernels/CUDA/Recurrence/Layout.h"

namespace atlas {

Estimate estimateRecurrence(const RecurrenceProblem &problem,
                            const RecurrenceSchedule &schedule);

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_RECURRENCE_COST_H
