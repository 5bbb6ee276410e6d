//===- Schedule.h - Schedules for the ops that own their kernels ----------===//
//
// `fft` gives each transform a team of threads, which hold it in registers.
//
//   lines    transforms in a block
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

/// A block of the `fft` family.
struct FftBlock {
  int64_t length, lines;

  /// The elements that one thread holds, which is the largest radix.
  int64_t held() const { return std::min<int64_t>(length, 16); }
  int64_t threads() const { return lines * length / held(); }
  /// Complex numbers are exchanged with one of padding after every `held`.
  int64_t sharedBytes() const {
    return length == held() ? 0 : (lines * length + threads()) * 8;
  }
};

Schedules fftSchedules(FusionOp fusion, const Device &target);
Schedules cpuFftSchedules(FusionOp fusion, const Device &target);
Schedules customSchedules(FusionOp fusion, const Device &target);
Schedules cpuCustomSchedules(FusionOp fusion, const Device &target);
Schedules assertSchedules(FusionOp fusion, const Device &target);
Schedules cpuAssertSchedules(FusionOp fusion, const Device &target);

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_FFT_SCHEDULE_H
