//===- Schedule.cpp - Schedules for the ops that own their kernels --------===//

#include "lib/Kernels/CUDA/Fft/Schedule.h"

using namespace mlir;

namespace atlas {

Schedules fftSchedules(FusionOp fusion, const Device &target) {
  constexpr int64_t minThreads = 128, maxThreads = 1024;
  constexpr int64_t linesInSector = 4;
  auto op = dyn_cast_if_present<FftOp>(kernelOwner(fusion));
  if (!op || target.isCpu())
    return {};
  int64_t length = op.getLengthAttr().getInt();
  // Where the lines lie side by side, a block reads whole sectors of them.
  int64_t wanted = std::max(minThreads / FftBlock{length, 1}.threads(),
                            shapeOf(op.getInput())[2] == 1 ? 1 : linesInSector);
  Schedules schedules;
  for (int64_t lines : {wanted, wanted * 2, wanted / 2, wanted / 4}) {
    FftBlock block{length, lines};
    if (lines > 0 && block.threads() <= maxThreads &&
        block.sharedBytes() <= target.blockSharedBytes)
      schedules.push_back(
          ScheduleAttr::get(fusion.getContext(), "fft", {{"lines", lines}}));
  }
  return schedules;
}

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

Schedules customSchedules(FusionOp fusion, const Device &target) {
  return onlySchedule<CustomOp>(fusion, "custom", !target.isCpu());
}

Schedules cpuCustomSchedules(FusionOp fusion, const Device &target) {
  return onlySchedule<CustomOp>(fusion, "cpu_custom", target.isCpu());
}

Schedules assertSchedules(FusionOp fusion, const Device &target) {
  return onlySchedule<AssertOp>(fusion, "assert", !target.isCpu());
}

Schedules cpuAssertSchedules(FusionOp fusion, const Device &target) {
  return onlySchedule<AssertOp>(fusion, "cpu_assert", target.isCpu());
}

} // namespace atlas
