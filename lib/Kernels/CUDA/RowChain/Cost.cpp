//===- Cost.cpp - Choosing a chain's schedule -----------------------------===//
//
// A chain is worth having only where latency rules, so the estimate follows one
// block from stage to stage. Its constants are nanoseconds on an H100.
//
//===----------------------------------------------------------------------===//

#include "lib/Dialect/Chain.h"
#include "lib/Kernels/CUDA/RowChain/RowChain.h"

using namespace mlir;
using llvm::divideCeilSigned;

namespace atlas {

/// A thread's registers: all the weights, all that the stages load from global
/// memory, and what the busiest stage works in.
static int64_t countRegisters(const RowChain &chain,
                              const RowChainSchedule &schedule,
                              const RowChainLayout &block) {
  int64_t held = 0, working = 0;
  for (auto [stage, layout] : llvm::zip_equal(chain.stages, block.stages)) {
    int64_t elements = layout.chunks() * layout.lanes;
    held += layout.product.registers +
            divideCeilSigned(layout.passes() * elements * stage.loadedBytes, 4);
    int64_t sums = layout.product.onTensorCores
                       ? 4 * divideCeilSigned(schedule.rows, 8)
                       : 2;
    working = std::max({working, layout.product.tiles * sums,
                        stage.reductions.empty() ? 0 : elements});
  }
  return held + working + 24;
}

static double productTime(const RowStage &stage, const StageLayout &layout,
                          const RowChainSchedule &schedule) {
  const ProductLayout &product = layout.product;
  int64_t warps = product.columnWarps * product.depthWarps;
  int64_t pieces = product.tiles * product.steps;
  bool isWide = !is16BitFloat(elementTypeOf(stage.product.getLhs()));
  // A multiprocessor's cycles on the arithmetic, and on shared memory.
  int64_t arithmetic =
      product.onTensorCores
          ? pieces * divideCeilSigned(schedule.rows, 8) * (isWide ? 24 : 14)
          : schedule.rows * (pieces * (isWide ? 10 : 28) + product.tiles * 12);
  int64_t traffic =
      warps * schedule.rows * (product.steps + 2 * product.tiles) / 2;
  int64_t cycles = arithmetic * divideCeilSigned(warps, 4) + traffic +
                   30 * product.steps + 4 * product.depthWarps;
  return 100 + static_cast<double>(cycles) / 1.75;
}

static double stageTime(const RowStage &stage, const StageLayout &layout,
                        const RowChainSchedule &schedule) {
  int64_t warps = divideCeilSigned(layout.team * layout.teams, 32);
  int64_t instructions = layout.passes() * layout.chunks() *
                         (10 + layout.lanes * (2 + stage.instructions));
  int64_t exchanges = layout.passes() * std::ssize(stage.reductions) *
                      (llvm::Log2_64(layout.team) + (layout.team > 32 ? 3 : 1));
  int64_t cycles =
      instructions * std::max<int64_t>(warps / 4, 2) + 30 * exchanges;
  double time = 60 + static_cast<double>(cycles) / 1.75;
  if (stage.product)
    time += productTime(stage, layout, schedule);
  if (layout.isSplit && layout.isHeld) {
    int64_t copies = layout.needsAllRows ? schedule.cluster : 1;
    int64_t bytes = copies * schedule.rows * layout.blockColumns *
                    byteWidth(elementTypeOf(stage.tensor));
    time += 150 + static_cast<double>(bytes) / 28;
  }
  return time;
}

/// None if the schedule doesn't fit.
static std::optional<double> estimate(const RowChain &chain,
                                      const RowChainSchedule &schedule,
                                      const Device &target,
                                      bool followsKernel) {
  std::optional<RowChainLayout> block =
      RowChainLayout::of(chain, schedule, target);
  // Reductions over several warps have a little shared memory of their own.
  if (!block || block->sharedBytes + 1024 > target.blockSharedBytes)
    return std::nullopt;
  int64_t registers = countRegisters(chain, schedule, *block);
  if (registers > std::min<int64_t>(65536 / schedule.threads(), 248))
    return std::nullopt;

  double latency = 0;
  int64_t weightBytes = 0;
  for (auto [stage, layout] : llvm::zip_equal(chain.stages, block->stages)) {
    latency += stageTime(stage, layout, schedule);
    const ProductLayout &product = layout.product;
    weightBytes +=
        product.registers * product.columnWarps * product.depthWarps * 128;
  }
  // Large clusters leave some multiprocessors out.
  int64_t usable = schedule.cluster > 8   ? target.multiprocessors / 2
                   : schedule.cluster > 2 ? target.multiprocessors * 10 / 11
                                          : target.multiprocessors;
  int64_t blocks = divideCeilSigned(chain.rows.upperBound(), schedule.rows) *
                   schedule.cluster;
  // Over many waves throughput rules, where the other families do better.
  constexpr int64_t maxWaves = 2;
  if (blocks > maxWaves * usable)
    return std::nullopt;
  auto waves = static_cast<double>(divideCeilSigned(blocks, usable));

  // One multiprocessor's path to L2, that of a cluster, and L2 itself.
  auto bytes = static_cast<double>(weightBytes);
  double loading = std::max(
      {bytes / 110, bytes * static_cast<double>(schedule.cluster) / 1100,
       bytes * static_cast<double>(std::min(blocks, usable)) /
           (1.5e-9 * target.bytesPerSecond)});
  double hidden = followsKernel && target.hasDependentLaunch ? 1500 : 0;
  // A large grid has to wait for the previous kernel's blocks to make room.
  double early = 2 * blocks > target.multiprocessors ? 0.4 : 0.8;
  double start = schedule.cluster > 1 ? 900 : 750;
  return start + waves * (550 + latency + loading) -
         std::min(early * loading, hidden);
}

/// The schedules that fit, with their times, the best first.
static SmallVector<std::pair<double, RowChainSchedule>>
rankSchedules(const RowChain &chain, const Device &target, bool followsKernel) {
  SmallVector<std::pair<double, RowChainSchedule>> ranked;
  int64_t maxRows =
      std::clamp<int64_t>(llvm::PowerOf2Ceil(chain.rows.upperBound()), 1, 64);
  int64_t largestCluster = target.maxClusterSize;
  for (int64_t rows = 1; rows <= maxRows; rows *= 2)
    for (int64_t cluster = 1; cluster <= largestCluster; cluster *= 2)
      for (int64_t warps : {4, 8, 16})
        for (int64_t whole : {8, 32}) {
          RowChainSchedule schedule{rows, cluster, warps, whole};
          if (cluster == 1 && whole > 8)
            continue;
          if (auto time = estimate(chain, schedule, target, followsKernel))
            ranked.emplace_back(*time, schedule);
        }
  llvm::stable_sort(ranked, llvm::less_first());
  return ranked;
}

std::optional<double> estimateRowChain(const RowChain &chain,
                                       const Device &target,
                                       bool followsKernel) {
  auto ranked = rankSchedules(chain, target, followsKernel);
  return ranked.empty() ? std::nullopt : std::optional(ranked.front().first);
}

Schedules rowChainSchedules(FusionOp fusion, const Device &target) {
  if (!isChain(fusion) || target.isCpu())
    return {};
  std::optional<RowChain> chain = RowChain::of(*fusion.getBody());
  // The kernel reads the weights before it waits for its producers.
  auto hasConstantWeights = [&](const RowStage &stage) {
    return !stage.product || fusion.isConstant(fusion.getBody()->getArgument(
                                 stage.weightArgument));
  };
  if (!chain || !llvm::all_of(chain->stages, hasConstantWeights))
    return {};
  Schedules schedules;
  for (auto [time, schedule] :
       rankSchedules(*chain, target, /*followsKernel=*/true))
    schedules.push_back(ScheduleAttr::get(fusion.getContext(), "row_chain",
                                          {{"rows", schedule.rows},
                                           {"cluster", schedule.cluster},
                                           {"warps", schedule.warps},
                                           {"whole", schedule.whole}}));
  return schedules;
}

} // namespace atlas
