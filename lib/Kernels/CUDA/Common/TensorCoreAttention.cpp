//===- TensorCoreAttention.cpp - Attention on mma.sync or wgmma -----------===//

#include "lib/Kernels/CUDA/Common/TensorCoreAttention.h"

#include "lib/Analysis/Cost.h"
#include "lib/Analysis/SizeLimits.h"

using namespace mlir;
using llvm::divideCeilSigned;

namespace atlas {

//===----------------------------------------------------------------------===//
// Candidates
//===----------------------------------------------------------------------===//

std::optional<Refusal> findTensorCoreRefusal(const AttentionProblem &problem) {
  constexpr int64_t maxHeadDim = 256;
  if (problem.op.getDistances())
    return Refusal{"computes no distances"};
  if (std::max(problem.paddedHeadDim(), problem.paddedHeadDimV()) > maxHeadDim)
    return Refusal{"needs head dimensions of at most 256"};
  return std::nullopt;
}

/// Split-KV in global memory keeps partial results for each of these rows, and
/// a counter for each of these groups of rows.
static std::array<Expr, 2> mergedSizes(const AttentionProblem &problem) {
  return {problem.batches * problem.rows,
          problem.batches * ceilDiv(problem.rows, 16)};
}

void forEachSplit(const AttentionProblem &problem, TensorCoreTiling &tiling,
                  function_ref<void()> visit) {
  constexpr int64_t maxParts = 32, maxWaves = 4, maxPortableCluster = 8;
  const Device &device = problem.device();
  int64_t items = tiling.workItems(problem).hint();
  int64_t tiles = divideCeilSigned(problem.keys.hint(), tiling.keys);
  tiling.splitKv = 1;
  tiling.cluster = false;
  visit();
  for (int64_t splits : {2, 3, 4, 6, 8, 12, 16, 32}) {
    tiling.splitKv = splits;
    if (splits > tiles || tiling.parts() > maxParts ||
        items * splits > maxWaves * device.multiprocessors)
      return;
    for (bool cluster : {false, true}) {
      tiling.cluster = cluster;
      if (cluster
              ? splits <= std::min(device.maxClusterSize, maxPortableCluster)
              : capacityFor(mergedSizes(problem)[0], problem.op).has_value())
        visit();
    }
  }
}

int64_t largestSection(const AttentionProblem &problem) {
  if (!problem.diagonal())
    return 0;
  int64_t batchBytes = problem.keys.hint() * byteWidth(problem.element()) *
                       (problem.paddedHeadDim() + problem.paddedHeadDimV());
  int64_t fitting =
      problem.device().l2Bytes / 3 / std::max<int64_t>(batchBytes, 1);
  return std::max<int64_t>(std::min(fitting, problem.batches.hint()), 1);
}

/// The neighbouring keys that a thread scores at once.
static int64_t scoreWidth(const AttentionProblem &problem) {
  return problem.keys.isMultipleOf(2) ? 2 : 1;
}

/// The registers that hold the score function's inputs, such as a bias.
static int64_t scoreInputRegisters(const AttentionProblem &problem,
                                   int64_t warpKeys) {
  if (problem.op.getKeyMask())
    return divideCeilSigned(warpKeys, warpSize) + 3;
  int64_t registers = 0, width = scoreWidth(problem);
  for (Value extra : problem.op.getExtras()) {
    Index index = identityIndex(shapeOf(extra));
    Expr offset = resolveViews(extra, index).offset();
    auto variesWith = [&](const Expr &axis) {
      return !axis.isConstant() && offset.dependsOn(axis);
    };
    // A thread has two rows, and a quarter of the keys.
    int64_t bytes = width * byteWidth(elementTypeOf(extra));
    int64_t perRow = warpKeys / 4 / width * divideCeilSigned(bytes, 4);
    registers += (variesWith(index.end()[-2]) ? 2 : 1) *
                 (variesWith(index.back()) ? perRow : 1);
  }
  return registers;
}

int64_t liveRegisters(const AttentionProblem &problem, int64_t warpKeys) {
  int64_t instructions = 0;
  for (Operation &op : problem.op.getScore().getOps())
    instructions += elementCost(&op);
  return warpKeys / 2 + problem.paddedHeadDimV() / 2 +
         scoreInputRegisters(problem, warpKeys) + (instructions > 16 ? 16 : 0);
}

//===----------------------------------------------------------------------===//
// Resources
//===----------------------------------------------------------------------===//

/// The size of all the PartialRows of one row; see attention_merge.cuh.
static int64_t partialRowBytes(const AttentionProblem &problem,
                               const TensorCoreTiling &tiling) {
  return tiling.parts() * (problem.paddedHeadDimV() + 4) * 4;
}

/// The most rows that a work item has.
static int64_t maxItemRows(const AttentionProblem &problem,
                           const TensorCoreTiling &tiling) {
  return std::min(tiling.rows, problem.rows.upperBound());
}

AttentionLayout::AttentionLayout(const AttentionProblem &problem,
                                 const TensorCoreTiling &tiling,
                                 int64_t barrierBytes, TileBytes tileBytes) {
  auto tile = [&](size_t operand, int64_t tokens, int64_t features) {
    return problem.operands[operand].transposed
               ? tileBytes(operand, features, tokens)
               : tileBytes(operand, tokens, features);
  };
  keyOffset =
      tiling.queryStages * tile(0, tiling.rows, problem.paddedHeadDim());
  valueOffset =
      keyOffset + tiling.stages * tile(1, tiling.keys, problem.paddedHeadDim());
  barrierOffset = valueOffset + tiling.stages * tile(2, tiling.keys,
                                                     problem.paddedHeadDimV());
  bytes = mergeOffset = barrierOffset + barrierBytes;
  if (tiling.parts() > 1 && !tiling.mergesInGlobalMemory()) {
    constexpr int64_t mergeBarrierBytes = 8;
    bytes += divideCeilSigned(maxItemRows(problem, tiling), tiling.splitKv) *
                 partialRowBytes(problem, tiling) +
             mergeBarrierBytes;
  }
}

int64_t AttentionLayout::maxBlocksPerSm(const Device &device) const {
  if (bytes > device.blockSharedBytes)
    return 0;
  return device.multiprocessorSharedBytes /
         (bytes + device.reservedSharedBytes);
}

Resources tensorCoreResources(const AttentionProblem &problem,
                              const TensorCoreTiling &tiling,
                              const AttentionLayout &layout, int64_t threads) {
  Resources resources{.threads = threads,
                      .sharedBytes = layout.bytes,
                      .clusterSize = tiling.clusterSize(),
                      .blocksPerSm = tiling.blocksPerSm};
  if (tiling.mergesInGlobalMemory()) {
    auto [rows, counters] = mergedSizes(problem);
    resources.scratchBytes = capacityFor(rows, problem.op).value() *
                             partialRowBytes(problem, tiling);
    resources.counterBytes = capacityFor(counters, problem.op).value() * 4;
  }
  return resources;
}

//===----------------------------------------------------------------------===//
// Estimates
//===----------------------------------------------------------------------===//

double tileCycles(const AttentionProblem &problem, int64_t keys,
                  double flopsPerCycle, double softmaxScale) {
  // The softmax and the matmuls share the register file, so their times add.
  constexpr double softmaxCyclesPerKey = 4.336, scoreCyclesPerKey = 2.891;
  double flopsPerKey =
      2 * 64 * double(problem.paddedHeadDim() + problem.paddedHeadDimV());
  double scalarCycles =
      problem.op.getSoftmax() ? softmaxCyclesPerKey : scoreCyclesPerKey;
  return double(keys) *
         (softmaxScale * scalarCycles + flopsPerKey / flopsPerCycle);
}

int64_t keyTilesOfBlock(const AttentionProblem &problem,
                        const TensorCoreTiling &tiling, int64_t firstRow) {
  return divideCeilSigned(problem.visibleKeys(firstRow, tiling.rows),
                          tiling.keys * tiling.splitKv);
}

/// The cycles that merging an item's partial results takes.
static double mergeCycles(const AttentionProblem &problem,
                          const TensorCoreTiling &tiling) {
  constexpr double cyclesPerSplit = 46, cyclesPerPart = 18.5;
  constexpr double blockCycles = 416, clusterCycles = 1018, globalCycles = 3700;
  constexpr double bytesPerCycle = 15.1;
  if (tiling.parts() == 1)
    return 0;
  double adding = cyclesPerSplit * double(tiling.splitKv) +
                  cyclesPerPart * double(tiling.parts());
  if (tiling.splitKv == 1)
    return blockCycles + adding;
  int64_t rows = std::min(tiling.rows, problem.rows.hint());
  int64_t rowBytes = problem.paddedHeadDimV() * 4;
  double sending = double(rows * tiling.keyWarps * rowBytes) / bytesPerCycle;
  if (tiling.cluster)
    return clusterCycles + adding + sending;
  // One warp loads all the parts of 16 rows from L2, 16 bytes for each thread.
  constexpr double cyclesPerLoad = 70;
  int64_t loads =
      tiling.parts() *
      divideCeilSigned(std::min<int64_t>(rows, 16) * rowBytes, 16 * warpSize);
  return globalCycles + adding + sending + cyclesPerLoad * double(loads);
}

Estimate estimateTensorCoreAttention(const AttentionProblem &problem,
                                     const TensorCoreTiling &tiling,
                                     const BlockCycles &cycles) {
  const Device &device = problem.device();
  int64_t lastRow = llvm::alignDown(
      std::max<int64_t>(problem.rows.hint() - 1, 0), tiling.rows);
  auto maxTiles = double(keyTilesOfBlock(problem, tiling, lastRow));
  double meanTiles =
      (double(keyTilesOfBlock(problem, tiling, 0)) + maxTiles) / 2;
  int64_t blocks =
      divideCeilSigned(tiling.workItems(problem).hint() * tiling.splitKv,
                       device.usableMultiprocessors(tiling.clusterSize()));
  auto waves = double(divideCeilSigned(blocks, tiling.blocksPerSm));

  // The busiest SM takes as long as its work, unless too few blocks run
  // together to hide each other's latency.
  double work =
      double(blocks) * (meanTiles * cycles.tileWork + cycles.itemWork);
  double latency = std::max(waves * meanTiles, maxTiles) * cycles.tileLatency +
                   waves * cycles.itemLatency;
  double merge = mergeCycles(problem, tiling);
  double busy = device.launchSeconds(tiling.clusterSize()) +
                device.seconds(std::max(work, latency) +
                               std::min(work, latency) / 16 + merge);
  double meanKeys = double(problem.visibleKeys(0, 1) +
                           problem.visibleKeys(0, problem.rows.hint())) /
                    2;
  double flops = 2 * hintOf(problem.batches * problem.rows) * meanKeys *
                 hintOf(problem.headDim + problem.headDimV);
  busy += slowTensorCoreSeconds(flops, byteWidth(problem.element()), device);
  return {overlapped(busy, memorySeconds(problem.work.bytes, device)),
          {{"bytes", problem.work.bytes},
           {"work_cycles", work},
           {"latency_cycles", latency},
           {"merge_cycles", merge}}};
}

//===----------------------------------------------------------------------===//
// Code
//===----------------------------------------------------------------------===//

void beginTensorCoreKernel(KernelWriter &writer,
                           const AttentionProblem &problem,
                           const TensorCoreTiling &tiling,
                           const AttentionLayout &layout) {
  AttentionEmitter emitter(writer, problem);
  emitter.addProblem(tiling, tiling.splitKv);
  emitter.addIntegers({{"KeyWarps", tiling.keyWarps},
                       {"WarpKeys", tiling.warpKeys()},
                       {"PaddedHeadDim", problem.paddedHeadDim()},
                       {"PaddedHeadDimV", problem.paddedHeadDimV()},
                       {"MergeRows", maxItemRows(problem, tiling)},
                       {"Stages", tiling.stages},
                       {"KeyOffset", layout.keyOffset},
                       {"ValueOffset", layout.valueOffset},
                       {"MergeOffset", layout.mergeOffset}});
  // A causal item's split may reach past the keys, however many there are.
  bool hasWholeTiles =
      problem.keys.isMultipleOf(tiling.keys * tiling.splitKv) &&
      (tiling.splitKv == 1 || !problem.diagonal());
  emitter.addFlags({{"Cluster", tiling.cluster}, {"Ragged", !hasWholeTiles}});
}

Launch finishTensorCoreKernel(KernelWriter &writer,
                              const AttentionProblem &problem,
                              const TensorCoreTiling &tiling,
                              StringRef skeleton, StringRef arguments) {
  AttentionEmitter emitter(writer, problem);
  emitter.addScoreHooks(scoreWidth(problem));
  emitter.addEpilogue(4);
  if (tiling.mergesInGlobalMemory())
    for (const Expr &size : mergedSizes(problem))
      writer.guard(size, capacityFor(size, problem.op).value());
  writer.addStatement(
      skeleton + "(" + arguments +
      (tiling.mergesInGlobalMemory() ? ", {scratch, counters});" : ");"));
  return {.grid = {tiling.workItems(problem) * tiling.splitKv},
          .tensorCoreType = problem.element()};
}

} // namespace atlas
