//===- Cost.cpp - How long a row chain takes ------------------------------===//
//
// A chain is worth having only where latency rules, so the estimate follows one
// block from step to step. The counts of cycles are fitted to an H100.
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CUDA/RowChain/Cost.h"

using namespace mlir;
using llvm::divideCeilSigned;

namespace atlas {

/// Measured cycles over counted ones.
constexpr double stallFactor = 1.0571;

/// A thread's registers: all the weights, all that the steps load from global
/// memory, and what the busiest step works in.
static int64_t countRegisters(const RowChain &chain,
                              const RowChainSchedule &schedule,
                              const RowChainLayout &block) {
  int64_t held = 0, working = 0;
  for (auto [step, layout] : llvm::zip_equal(chain.steps, block.steps)) {
    int64_t elements = layout.chunks() * layout.lanes;
    held += layout.product.registers +
            divideCeilSigned(layout.passes() * elements * step.loadedBytes, 4);
    int64_t accumulators = layout.product.onTensorCores
                               ? 4 * divideCeilSigned(schedule.rows, 8)
                               : 2;
    working = std::max({working, layout.product.tiles * accumulators,
                        step.reductions.empty() ? 0 : elements});
  }
  return held + working + 24;
}

static double productCycles(const Step &step, const StepLayout &layout,
                            const RowChainSchedule &schedule) {
  constexpr double barrierCycles = 185;
  const ProductLayout &product = layout.product;
  int64_t warps = product.columnWarps * product.kWarps;
  int64_t pieces = product.tiles * product.kTiles;
  bool isWide = !is16BitFloat(elementTypeOf(step.product.getLhs()));
  // An SM's cycles on the arithmetic, and on shared memory.
  int64_t arithmetic =
      product.onTensorCores
          ? pieces * divideCeilSigned(schedule.rows, 8) * (isWide ? 24 : 14)
          : schedule.rows * (pieces * (isWide ? 10 : 28) + product.tiles * 12);
  int64_t traffic =
      warps * schedule.rows * (product.kTiles + 2 * product.tiles) / 2;
  int64_t cycles = arithmetic * divideCeilSigned(warps, 4) + traffic +
                   30 * product.kTiles + 4 * product.kWarps;
  return barrierCycles + stallFactor * double(cycles);
}

static double stepCycles(const Step &step, const StepLayout &layout,
                         const RowChainSchedule &schedule) {
  int64_t warps =
      divideCeilSigned(layout.threadsPerRow * layout.rowsPerPass, 32);
  int64_t instructions = layout.passes() * layout.chunks() *
                         (10 + layout.lanes * (2 + step.instructions));
  int64_t exchanges = layout.passes() * std::ssize(step.reductions) *
                      (llvm::Log2_64(layout.threadsPerRow) +
                       (layout.threadsPerRow > 32 ? 3 : 1));
  int64_t cycles =
      instructions * std::max<int64_t>(warps / 4, 2) + 30 * exchanges;
  constexpr double startCycles = 111, exchangeCycles = 277.5,
                   exchangedBytesPerCycle = 15.135;
  double total = startCycles + stallFactor * double(cycles);
  if (step.product)
    total += productCycles(step, layout, schedule);
  if (layout.isSplit && layout.isHeld) {
    int64_t copies = layout.needsAllRows ? schedule.cluster : 1;
    int64_t bytes = copies * schedule.rows * layout.blockColumns *
                    byteWidth(elementTypeOf(step.computed));
    total += exchangeCycles + double(bytes) / exchangedBytesPerCycle;
  }
  return total;
}

static int64_t countBlocks(const RowChain &chain,
                           const RowChainSchedule &schedule) {
  return divideCeilSigned(chain.rows.hint(), schedule.rows) * schedule.cluster;
}

bool isWorthwhile(const RowChain &chain, const RowChainSchedule &schedule,
                  const RowChainLayout &layout, const Device &device) {
  // Reductions over several warps have a little static shared memory.
  constexpr int64_t staticBytes = 1024, registersPerSm = 65536,
                    maxRegisters = 248;
  return layout.sharedBytes + staticBytes <= device.blockSharedBytes &&
         countRegisters(chain, schedule, layout) <=
             std::min(registersPerSm / schedule.threads(), maxRegisters) &&
         countBlocks(chain, schedule) <=
             maxChainWaves * device.usableMultiprocessors(schedule.cluster);
}

Estimate estimateRowChain(const RowChain &chain,
                          const RowChainSchedule &schedule,
                          const RowChainLayout &block, const Device &device) {
  double cycles = 0, weightBytes = 0;
  for (auto [step, layout] : llvm::zip_equal(chain.steps, block.steps)) {
    cycles += stepCycles(step, layout, schedule);
    const ProductLayout &product = layout.product;
    weightBytes +=
        double(product.registers * product.columnWarps * product.kWarps * 128);
  }
  int64_t blocks = countBlocks(chain, schedule);
  int64_t usable = device.usableMultiprocessors(schedule.cluster);
  auto waves = double(divideCeilSigned(blocks, usable));

  // The weights pass through one SM's path to L2, a cluster's, and L2 itself.
  constexpr double smBytesPerCycle = 59.46, clusterBytesPerCycle = 594.6;
  double loading =
      std::max({device.seconds(weightBytes / smBytesPerCycle),
                device.seconds(weightBytes * double(schedule.cluster) /
                               clusterBytesPerCycle),
                weightBytes * double(std::min(blocks, usable)) /
                    device.l2BytesPerSecond});
  // A dependent launch hides some of that under the previous kernel. A large
  // grid has to wait for that kernel's blocks to make room.
  constexpr double maxHiddenCycles = 2775;
  double early = 2 * blocks > device.multiprocessors ? 0.4 : 0.8;
  double hidden =
      device.hasDependentLaunch
          ? std::min(early * loading, device.seconds(maxHiddenCycles))
          : 0;
  return {
      device.launchSeconds(schedule.cluster) +
          waves *
              (device.memoryLatencySeconds + device.seconds(cycles) + loading) -
          hidden,
      {{"cycles", cycles}, {"weight_bytes", weightBytes}, {"waves", waves}}};
}

} // namespace atlas
