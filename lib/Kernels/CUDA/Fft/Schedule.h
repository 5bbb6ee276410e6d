//===- Schedule.h - Schedules for the ops that own their kernels ----------===//
//
// `cpu_fft` does one transform in each lane of a vector.
//
//   vector   transforms in a task
//
// `custom` and `cpu_custom` have no parameters: the op states its launch. Nor
// have `assert`, in which a thread tests one element of each condition, and
// `cpu_assert`, which is a single task.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_FFT_SCHEDULE_H
#define ATLAS_LIB_KERNELS_CUDA_FFT_SCHEDULE_H

#include "lib/Kernels/Unported.h"

namespace atlas {

Schedules cpuFftSchedules(FusionOp fusion, const Device &target);
Schedules cpuCustomSchedules(FusionOp fusion, const Device &target);
Schedules cpuAssertSchedules(FusionOp fusion, const Device &target);

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_FFT_SCHEDULE_H
