//===- LoopSchedules.cpp - Schedules for loops and reductions on the CPU --===//
//
// `cpu_loop` takes any fusion without a reduction. It is the plain path for a
// contraction too.
//
//   vector          neighbouring columns that are computed at once
//   rows, columns   of the LoopNest, in a task
//
// `cpu_reduction` takes any fusion with one.
//
//   vector          elements in a register
//   unroll          registers that are filled at once, each with its own total
//   rows            steps of the ReductionNest's inner kept axes, in a task
//
//===----------------------------------------------------------------------===//

#include "lib/Analysis/Cost.h"
#include "lib/Kernels/CPU/Common/Cpu.h"
#include "lib/Kernels/Unported.h"

#include <bit>

using namespace mlir;

namespace atlas {

/// The points of the domain that are worth handing to another thread.
static int64_t pointsInTask(FusionOp fusion) {
  constexpr int64_t taskCost = 1 << 16, memoryCost = 4;
  int64_t points = product(fusion.getDomain()).upperBound();
  int64_t cost = memoryCost + contractionFlops(fusion).upperBound() /
                                  std::max<int64_t>(points, 1);
  for (Operation &op : fusion.getBody()->without_terminator())
    cost += elementCost(&op);
  return std::max<int64_t>(taskCost / cost, 1);
}

static int64_t largestExtent(const cpu::AxisGroup &group) {
  return std::max<int64_t>(group.extent().upperBound(), 1);
}

static int64_t powerOfTwoBelow(int64_t value) {
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(value)));
}

static int64_t lanesFor(const cpu::AxisGroup &group, const Device &target) {
  return std::min(cpu::InstructionSet::of(target).lanes,
                  powerOfTwoBelow(largestExtent(group)));
}

Schedules cpuLoopSchedules(FusionOp fusion, const Device &target) {
  // A crossing tile uses whole cache lines of both tensors, and fits in L2.
  constexpr int64_t crossingSide = 128;
  if (!target.isCpu() || !fusion.getOps<ReduceOp>().empty())
    return {};
  auto nest = cpu::LoopNest::of(fusion);
  int64_t vector = lanesFor(nest.columns, target),
          points = pointsInTask(fusion);
  int64_t columns = std::max(powerOfTwoBelow(points), vector);
  int64_t rows = std::max<int64_t>(points / largestExtent(nest.columns), 1);
  if (nest.crosses)
    rows = columns = crossingSide;
  return {ScheduleAttr::get(
      fusion.getContext(), "cpu_loop",
      {{"vector", vector}, {"rows", rows}, {"columns", columns}})};
}

Schedules cpuReductionSchedules(FusionOp fusion, const Device &target) {
  // Enough independent totals to hide the latency of an addition.
  constexpr int64_t maxUnroll = 4;
  if (!target.isCpu() || fusion.getOps<ReduceOp>().empty())
    return {};
  auto nest = cpu::ReductionNest::of(fusion);
  const cpu::AxisGroup &run = nest.across ? nest.innerKept : nest.innerReduced;
  int64_t vector = lanesFor(run, target);
  bool isLong = largestExtent(run) >= 2 * maxUnroll * vector;
  int64_t unroll = nest.isDense && isLong ? maxUnroll : 1;
  int64_t length =
      largestExtent(nest.outerReduced) * largestExtent(nest.innerReduced);
  int64_t rows = std::max(powerOfTwoBelow(pointsInTask(fusion) / length),
                          nest.across ? vector * unroll : 1);
  return {ScheduleAttr::get(
      fusion.getContext(), "cpu_reduction",
      {{"vector", vector}, {"unroll", unroll}, {"rows", rows}})};
}

} // namespace atlas
