//===- ContractionWgmmaTime.cpp - How long a "wgmma" kernel takes ---------===//
//
// A tile takes some steps and an epilogue, and a launch takes as long as its
// busiest block. The constants are fitted to measurements on an H100.
//
//===----------------------------------------------------------------------===//

#include "ContractionWgmmaTime.h"

#include "atlas/Analysis/Cost.h"
#include "atlas/Analysis/Indexing.h"

#include <cmath>

using namespace mlir;

namespace atlas {

WgmmaWork WgmmaWork::of(const CopyLayouts &layouts) {
  const Contraction &c = layouts.contraction;
  FusionOp fusion = c.fusion();
  WgmmaWork work{c.batches().upperBound(), c.rows().upperBound(),
                 c.columns().upperBound(), layouts.steps().upperBound(),
                 trafficBytes(fusion).upperBound()};
  work.readsPixels = layouts.a.back().pixels.has_value();
  work.writesAlongM = c.outputAccess().axis == Axis::M;
  for (Operation &op : fusion.getBody()->without_terminator()) {
    work.epilogueCost += elementCost(&op);
    if (isa<GatherOp>(op) &&
        elementCount(op.getResult(0)).upperBound() > work.columns)
      work.sideBytes += 2 * byteWidth(elementTypeOf(op.getResult(0)));
  }
  for (const Access &read : pointwiseReads(fusion))
    if (elementCount(read.tensor).upperBound() >
        std::max(work.rows, work.columns * c.groups()))
      work.sideBytes += byteWidth(elementTypeOf(read.tensor));
  return work;
}

int64_t WgmmaWork::tiles(const WgmmaConfig &config) const {
  return batches * config.multicast *
         llvm::divideCeilSigned(rows, config.tileM * config.multicast) *
         llvm::divideCeilSigned(columns, config.tileN);
}

int64_t usableMultiprocessors(const WgmmaConfig &config, const Target &target) {
  return config.splits > 2 ? target.multiprocessors * 10 / 11
                           : target.multiprocessors;
}

/// `blocks` is the number that run at once.
static double stepTime(const WgmmaJob &job, int64_t blocks, bool ringTurns) {
  constexpr double cyclesPerMicrosecond = 1600, loadLatency = 0.7;
  constexpr double blockBytesPerCycle = 60, l2BytesPerCycle = 5600;
  const auto &[work, config] = job;
  auto m = double(config.tileM), n = double(config.tileN);
  auto loadedM = double(std::min(work.rows, config.tileM));
  auto loadedN = double(std::min(work.columns, config.tileN));
  // A narrow wgmma waits for its A to come from shared memory.
  double products = m / 16 * std::max(n / 2, 24 + n * 0.35);
  double loads = (loadedM + loadedN) * wgmmaStepBytes / blockBytesPerCycle;
  double l2 = double(blocks) * (loadedM + loadedN / double(config.multicast)) *
              wgmmaStepBytes / l2BytesPerCycle;
  // What the loads take is not quite hidden by the products, and conversely.
  double cycles = std::max({products, loads, l2}) +
                  0.1 * std::min(products, std::max(loads, l2));
  return std::max(cycles / cyclesPerMicrosecond,
                  ringTurns ? loadLatency / double(config.stages - 1) : 0);
}

static double epilogueTime(const WgmmaJob &job) {
  const auto &[work, config] = job;
  double nanosecondsPerSum = 0.018 + 0.0035 * double(work.epilogueCost) +
                             0.02 * double(work.sideBytes);
  if (config.splits == 1 && config.slabs == 0)
    nanosecondsPerSum += work.writesAlongM    ? 0.2
                         : config.vector == 8 ? 0.01
                                              : 0.2 / double(config.vector);
  if (config.groups == 1)
    nanosecondsPerSum *= 1.6;
  auto sums = double(config.tileM * config.tileN);
  double time = (config.slabs > 0 ? 0.4 : 0.3) +
                nanosecondsPerSum * sums / double(config.splits) / 1000;
  return config.splits > 1 ? time + 0.7 + sums / 5000 : time;
}

double estimateWgmma(ArrayRef<WgmmaJob> jobs, const Target &target) {
  constexpr double launch = 0.7;
  const WgmmaConfig &block = jobs.front().config;
  int64_t usable = usableMultiprocessors(block, target), total = 0, traffic = 0;
  for (const WgmmaJob &job : jobs) {
    total += job.work.tiles(block) * block.splits;
    traffic += job.work.traffic;
  }

  // Tiles are dealt to the multiprocessors in turn.
  SmallVector<double, 0> busy(std::min(usable, total));
  int64_t dealt = 0, count = std::ssize(busy);
  double lead = 0;
  for (const WgmmaJob &job : jobs) {
    int64_t steps = llvm::divideCeilSigned(job.work.steps, block.splits);
    int64_t tiles = job.work.tiles(block) * block.splits;
    double products =
        stepTime(job, count, block.stages < steps || total > usable) *
        double(steps);
    double both = products + epilogueTime(job);
    double perTile = block.teams > 1 ? std::max(products, both / 2) : both;
    lead = both - perTile;
    for (int64_t turn = 0; turn < std::min(count, tiles); ++turn)
      busy[(dealt + turn) % count] +=
          perTile * double(llvm::divideCeilSigned(tiles - turn, count));
    dealt += tiles;
  }
  double time = lead + *llvm::max_element(busy);
  double memory = double(traffic) / target.bytesPerSecond * 1e6;
  // Multicast saves power and L2's bandwidth, but ties two blocks together.
  bool isBrief =
      jobs.front().work.steps < 12 || total <= usable || block.tileN < 128;
  double pairing = block.multicast > 1 && isBrief ? 0.1 * time + 0.8 : 0;
  return launch + pairing + (block.resident > 1 ? 0.3 : 0) +
         std::pow(std::pow(time, 4) + std::pow(memory, 4), 0.25);
}

} // namespace atlas
