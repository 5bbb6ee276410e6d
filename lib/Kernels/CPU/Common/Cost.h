//===- Cost.h - What the CPU's estimates share ----------------------------===//
//
// A family counts the cycles that one core spends in its main loop. The time
// for the fusion's elementwise ops and memory traffic is the same in all.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CPU_COMMON_COST_H
#define ATLAS_LIB_KERNELS_CPU_COMMON_COST_H

#include "lib/Kernels/KernelFamily.h"

namespace atlas::cpu {

/// The f32 elements that a core can stream from L2 in a cycle, and the vector
/// FMAs that it can start.
constexpr double l2ElementsPerCycle = 6, fmasPerCycle = 2;

/// The size to choose a schedule for: the hint, and at least 1.
inline int64_t typicalExtent(const Expr &extent) {
  return std::max<int64_t>(extent.hint(), 1);
}

/// The cycles of the fusion's contractions, if they are summed term by term.
double plainContractionCycles(FusionOp fusion);

/// The points of the domain that make a task worth handing to another thread.
int64_t pointsPerTask(FusionOp fusion);

/// The time on one core of a kernel whose main loop takes `mainLoopCycles`.
Estimate estimateKernel(const Problem &problem, double mainLoopCycles);

} // namespace atlas::cpu

#endif // ATLAS_LIB_KERNELS_CPU_COMMON_COST_H
