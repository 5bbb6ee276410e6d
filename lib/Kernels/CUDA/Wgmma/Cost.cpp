//===- Cost.cpp - How long a wgmma kernel takes ---------------------------===//
//
// A tile takes some steps of the main loop and an epilogue, and a launch takes
// as long as its busiest SM. The counts of cycles are fitted to an H100.
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CUDA/Wgmma/Cost.h"

#include "lib/Analysis/Cost.h"
#include "lib/Analysis/Indexing.h"
#include "lib/Analysis/StageGraph.h"

#include <cmath>

using namespace mlir;

namespace atlas {

void WgmmaWork::addEpilogue(Stage stage, const Contraction &c) {
  trafficBytes += atlas::trafficBytes(stage).hint();
  for (Operation &op : stage.getBody()->without_terminator()) {
    if (isa<GatherOp>(op) && elementCount(op.getResult(0)).hint() > columns)
      ++sideBytes; // Neighbours share much of what they gather.
    // Work on a row's statistics is spread over its columns.
    if (reductions == 0 || isa<ReduceOp>(op) ||
        elementCount(op.getResult(0)) == product(stage.getDomain()))
      epilogueCost += elementCost(&op);
  }
  for (const Access &read : pointwiseReads(stage))
    if (isa<BlockArgument>(read.tensor) &&
        elementCount(read.tensor).hint() > std::max(rows, columns * c.groups()))
      sideBytes += byteWidth(elementTypeOf(read.tensor));
}

WgmmaWork WgmmaWork::of(const TmaOperands &operands) {
  const Contraction &c = operands.contraction;
  WgmmaWork work;
  work.batches = c.batches().hint();
  work.rows = operands.rows().hint();
  work.columns = c.columns().hint();
  work.steps = operands.steps().hint();
  const SourceOfA &a = operands.a.back();
  work.isIm2col = a.pixels.has_value();
  Expr pitch = a.pixels ? a.pixels->axes.front().stride : a.matrix->pitch;
  work.straddles =
      !(pitch * c.elementBytes()).isMultipleOf(operands.step.bytes);
  if (!a.isTransposed() &&
      operands.bytesPerTap().hint() % operands.step.bytes != 0)
    work.filledShare =
        hintOf(a.steps) / hintOf(a.stepsPerTap) / double(work.steps);
  work.addEpilogue(c.stage(), c);
  return work;
}

void WgmmaWork::addRowEpilogue(const RowEpilogue &epilogue,
                               const Contraction &c) {
  Stage stage = epilogue.stage();
  edgeBytes = byteWidth(elementTypeOf(epilogue.edge()));
  reductions = int64_t(llvm::range_size(stage.getOps<ReduceOp>()));
  addEpilogue(stage, c);
  StageGraph graph(c.fusion());
  stores = 0;
  for (Stage part : {c.stage(), stage})
    for (Value result : part->getResults())
      stores += graph.stores(result) &&
                elementCount(result) == product(stage.getDomain());
}

void WgmmaWork::addPairEpilogue(Stage stage, const Contraction &c) {
  int64_t before = epilogueCost;
  addEpilogue(stage, c);
  epilogueCost -= (epilogueCost - before) / 2;
}

int64_t WgmmaWork::tiles(const WgmmaSchedule &schedule) const {
  if (schedule.triangle)
    return batches * schedule.tilesInTriangle(rows);
  return batches * schedule.multicast *
         llvm::divideCeilSigned(rows, schedule.tileM * schedule.multicast) *
         llvm::divideCeilSigned(columns, schedule.tileN);
}

/// The time of things that overlap, but not perfectly if they are about equal.
/// The lower the power, the less they overlap.
static double overlapped(std::initializer_list<double> times,
                         double power = 8) {
  double sum = 0;
  for (double time : times)
    sum += std::pow(time, power);
  return std::pow(sum, 1 / power);
}

/// `share` is the fraction of the SMs that are at work. `reusesStages` says
/// whether the pipeline's stages are filled more than once.
static double stepCycles(const WgmmaJob &job, double share, bool reusesStages) {
  // The clock falls to this fraction when all the tensor cores are busy.
  constexpr double clockAtFullPower = 0.85405;
  // For each operand row of 128 bytes that an SM loads. L2 is faster where
  // several SMs ask for the same row.
  constexpr double im2colCycles = 3.7, shortIm2colCycles = 2.6,
                   straddlingCycles = 5.4412, distinctRowCycles = 5,
                   sharedRowCycles = 2.3718, multicastCycles = 3.0081,
                   filledRowCycles = 12;
  constexpr double loadLatencyCycles = 1295, im2colBoxCycles = 74;
  const auto &[work, schedule] = job;
  StepShape step = schedule.step();
  auto taps = double(step.taps);
  auto m = double(schedule.tileM), n = double(schedule.tileN) * taps;
  auto loadedM = double(std::min(work.rows, schedule.tileM) + step.halo);
  auto loadedN = double(std::min(work.columns, schedule.tileN)) * taps;
  // A shorter row takes less arithmetic, but is still one request to L2.
  double length = double(step.bytes) / wgmmaStepBytes;

  double clock = std::min(1.0, clockAtFullPower / std::sqrt(share));
  // A halo is for kernels that wait for their loads, so it must win clearly.
  double products = length * m * n / 32 / clock *
                    (schedule.multicast > 1 ? 0.98 : 1) *
                    (step.halo > 0 ? 1.1 : 1);
  // Shared memory moves 128 bytes in a cycle. Every 64 rows read all of B.
  double shared = length * (m * taps + m / 64 * n + loadedM + loadedN);
  double l2 =
      share * std::max((loadedM + loadedN / double(schedule.multicast)) *
                           sharedRowCycles,
                       work.columns > schedule.tileN
                           ? 0
                           : length * loadedM * distinctRowCycles);
  // Multicast delivers B more slowly than 64 rows can use it.
  double multicast =
      schedule.multicast > 1 && schedule.tileM == 64 ? n * multicastCycles : 0;
  double im2col = im2colBoxCycles +
                  loadedM * (length < 1 ? shortIm2colCycles : im2colCycles);
  // With a halo, the filter's rows straddle as the pixels do, and are as many.
  double straddling = loadedM + (step.halo > 0 ? loadedN : 0);
  double filling = (loadedM + loadedN / double(schedule.multicast)) *
                   work.filledShare * filledRowCycles;
  return overlapped(
      {products, shared, l2, multicast, filling, work.isIm2col ? im2col : 0,
       work.straddles ? straddling * straddlingCycles : 0,
       reusesStages ? loadLatencyCycles / double(schedule.stages - 1) : 0});
}

static double epilogueCycles(const WgmmaJob &job) {
  const auto &[work, schedule] = job;
  bool isStaged = schedule.stagingBuffers > 0;
  // These two are for each accumulator.
  double computing =
      0.006475 * double(work.epilogueCost) +
      (schedule.permutesN() ? 0.037 : 0.08325) * double(work.sideBytes);
  double storing = schedule.triangle ? 0.074 : 0.037;
  if (isStaged)
    computing *= schedule.pingPong ? 1.6 : 1.1;
  else
    storing = (schedule.permutesN() ? 0.0703 : 0.259) * double(work.stores);
  // A reduction's shuffles, and the arithmetic on its total, form one chain.
  constexpr double reductionCycles = 150;
  auto accumulators =
      double(schedule.tileM *
             (work.reductions ? work.columns : schedule.ownedColumns()));
  double cycles = (isStaged ? 740 : 185) +
                  reductionCycles * double(work.reductions) +
                  (computing + storing) * (schedule.warpGroups == 1 ? 1.4 : 1) *
                      accumulators;
  if (schedule.splitK == 1)
    return cycles;
  constexpr double exchangeLatencyCycles = 832.5, exchangedPerCycle = 3.5135;
  return cycles + exchangeLatencyCycles +
         accumulators * double(schedule.splitK - 1) / exchangedPerCycle;
}

/// What a kernel takes beyond its launch and its tiles.
static double overheadCycles(const WgmmaSchedule &block, double share) {
  // The next kernel's dependent launch loads its weights early only where this
  // one leaves an SM free. Two blocks that may share an SM often do, even if
  // another is idle.
  return 647.5 + 925 * share + (block.multicast > 1 ? 1110 : 0) +
         (block.blocksPerSm > 1 ? 925 : 0);
}

Estimate estimateWgmma(ArrayRef<WgmmaJob> jobs, const Device &device) {
  const WgmmaSchedule &block = jobs.front().schedule;
  int64_t total = 0, traffic = 0;
  for (const WgmmaJob &job : jobs) {
    total += job.work.tiles(block) * block.splitK;
    traffic += job.work.trafficBytes;
  }
  int64_t count = std::clamp<int64_t>(
      total, 1, device.usableMultiprocessors(block.clusterSize()));
  double share = double(count) / double(device.multiprocessors);

  // Tiles go to the SMs round-robin.
  SmallVector<double, 0> busy(count);
  int64_t assigned = 0;
  double fill = 0, tail = 0, step = 0, mainLoop = 0, epilogue = 0;
  for (const WgmmaJob &job : jobs) {
    int64_t steps = llvm::divideCeilSigned(job.work.steps, block.splitK);
    int64_t tiles = job.work.tiles(block) * block.splitK;
    step = stepCycles(job, share, block.stages < steps || total > count);
    mainLoop = double(steps) * step;
    // No tap starts until all those of the first step have arrived.
    fill = step * (1 - 1 / double(block.step().taps));
    epilogue = epilogueCycles(job);
    double perTile = mainLoop + epilogue;
    if (block.pingPong) {
      // The other consumers' main loop slows an epilogue down.
      perTile = overlapped({mainLoop, (mainLoop + 1.3 * epilogue) / 2});
      tail = std::max(mainLoop + epilogue - perTile, 0.0);
    }
    // Blocks that load for each other also wait for each other's epilogues.
    if (block.multicast > 1)
      perTile += 0.05 * epilogue;
    for (int64_t turn = 0; turn < std::min(count, tiles); ++turn)
      busy[(assigned + turn) % count] +=
          perTile * double(llvm::divideCeilSigned(tiles - turn, count));
    assigned += tiles;
  }
  double cycles = fill + tail + *llvm::max_element(busy);
  double memorySeconds = double(traffic) / device.bytesPerSecond;
  const WgmmaWork &last = jobs.back().work;
  return {device.launchSeconds() +
              device.seconds(overheadCycles(block, share)) +
              overlapped({device.seconds(cycles), memorySeconds}, 4),
          {{"cycles", cycles},
           {"bytes", double(traffic)},
           {"tiles", double(total)},
           {"waves", double(total) / double(device.multiprocessors)},
           {"jobs", double(jobs.size())},
           {"memory_share", memorySeconds / device.seconds(cycles)},
           {"epilogue_share", epilogue / (epilogue + mainLoop)},
           {"column_tiles", double(last.columns) / double(block.tileN)},
           {"row_tiles", double(last.rows) / double(block.tileM)},
           {"rows", double(last.batches * last.rows)},
           {"columns", double(last.columns)},
           {"steps", double(last.steps)},
           {"step_cycles", step},
           {"epilogue_cycles", epilogue},
           {"epilogue_instructions", double(last.epilogueCost)},
           {"side_bytes", double(last.sideBytes)},
           {"reductions", double(last.reductions)},
           {"im2col", double(last.isIm2col)},
           {"straddles", double(last.straddles)},
           {"filled_share", last.filledShare},
           {"shared_bytes", double(block.sharedBytes())}}};
}

} // namespace atlas
