//===- Schedule.cpp - Schedules for the ops that own their kernels --------===//

#include "lib/Kernels/CUDA/Fft/Schedule.h"

using namespace mlir;

namespace atlas {

Schedules cpuFftSchedules(FusionOp fusion, const Device &target) {
  // Wider vectors would push the longest transforms out of L2.
  constexpr int64_t lanes = 8;
  if (!target.isCpu() || !isa_and_present<FftOp>(kernelOwner(fusion)))
    return {};
  return {
      ScheduleAttr::get(fusion.getContext(), "cpu_fft", {{"vector", lanes}})};
}

/// The one schedule of a family that has no parameters, if it `applies`.
template <typename Owner>
static Schedules onlySchedule(FusionOp fusion, StringRef family, bool applies) {
  if (!applies || !isa_and_present<Owner>(kernelOwner(fusion)))
    return {};
  return {ScheduleAttr::get(fusion.getContext(), family,
                            ArrayRef<ScheduleAttr::Parameter>())};
}

Schedules cpuCustomSchedules(FusionOp fusion, const Device &target) {
  return onlySchedule<CustomOp>(fusion, "cpu_custom", target.isCpu());
}

Schedules cpuAssertSchedules(FusionOp fusion, const Device &target) {
  return onlySchedule<AssertOp>(fusion, "cpu_assert", target.isCpu());
}

} // namespace atlas
