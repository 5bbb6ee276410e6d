//===- Cost.cpp - How long a "wgmma" kernel takes -------------------------===//
//
// A tile takes some steps and an epilogue, and a launch takes as long as its
// busiest block. The constants are fitted to measurements on an H100.
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CUDA/Wgmma/Cost.h"

#include "lib/Analysis/Cost.h"
#include "lib/Analysis/Indexing.h"

#include <cmath>

using namespace mlir;

namespace atlas {

WgmmaWork WgmmaWork::of(const CopyLayouts &layouts) {
  const Contraction &c = layouts.contraction;
  FusionOp fusion = c.fusion();
  WgmmaWork work{c.batches().upperBound(), c.rows().upperBound(),
                 c.columns().upperBound(), layouts.steps().upperBound(),
                 trafficBytes(fusion).upperBound()};
  const SourceOfA &a = layouts.a.back();
  work.readsPixels = a.pixels.has_value();
  Expr pitch = a.pixels ? a.pixels->strides[0] : a.matrix->pitch;
  work.straddles = !(pitch * c.elementBytes()).isMultipleOf(wgmmaStepBytes);

  for (Operation &op : fusion.getBody()->without_terminator()) {
    work.epilogueCost += elementCost(&op);
    if (isa<GatherOp>(op) &&
        elementCount(op.getResult(0)).upperBound() > work.columns)
      ++work.sideBytes; // Neighbours share much of what they gather.
  }
  for (const Access &read : pointwiseReads(fusion))
    if (elementCount(read.tensor).upperBound() >
        std::max(work.rows, work.columns * c.groups()))
      work.sideBytes += byteWidth(elementTypeOf(read.tensor));
  return work;
}

int64_t WgmmaWork::tiles(const WgmmaConfig &config) const {
  if (config.triangle)
    return batches * config.tilesInTriangle(rows);
  return batches * config.multicast *
         llvm::divideCeilSigned(rows, config.tileM * config.multicast) *
         llvm::divideCeilSigned(columns, config.tileN);
}

int64_t usableMultiprocessors(const WgmmaConfig &config, const Device &target) {
  return config.splits > 2 ? target.multiprocessors * 10 / 11
                           : target.multiprocessors;
}

/// The time of things that overlap, but not perfectly if they are about equal.
static double overlapped(std::initializer_list<double> times) {
  constexpr double power = 8;
  double sum = 0;
  for (double time : times)
    sum += std::pow(time, power);
  return std::pow(sum, 1 / power);
}

/// `share` is the fraction of the multiprocessors that are at work.
static double stepTime(const WgmmaJob &job, double share, bool ringTurns) {
  // In a microsecond. The clock falls when all the tensor cores are busy.
  constexpr double cycles = 1850, cyclesAtFullPower = 1580;
  // Lines of 128 bytes, for each multiprocessor. L2 is faster where several
  // ask for the same line.
  constexpr double pixels = 500, straddling = 340, distinctLines = 370,
                   lines = 780, multicastLines = 615;
  constexpr double loadLatency = 0.7, pixelBox = 0.04;
  const auto &[work, config] = job;
  auto m = double(config.tileM), n = double(config.tileN);
  auto loadedM = double(std::min(work.rows, config.tileM));
  auto loadedN = double(std::min(work.columns, config.tileN));

  double clock = std::min(cycles, cyclesAtFullPower / std::sqrt(share));
  double products = m * n / 32 / clock * (config.multicast > 1 ? 0.98 : 1);
  // Shared memory moves a line in a cycle. Every 64 rows read all of B.
  double shared = (m + m / 64 * n + loadedM + loadedN) / cycles;
  double l2 =
      share *
      std::max((loadedM + loadedN / double(config.multicast)) / lines,
               work.columns > config.tileN ? 0 : loadedM / distinctLines);
  // Multicast delivers B more slowly than 64 rows can use it.
  double multicast =
      config.multicast > 1 && config.tileM == 64 ? n / multicastLines : 0;
  return overlapped({products, shared, l2, multicast,
                     work.readsPixels ? pixelBox + loadedM / pixels : 0,
                     work.straddles ? loadedM / straddling : 0,
                     ringTurns ? loadLatency / double(config.stages - 1) : 0});
}

static double epilogueTime(const WgmmaJob &job) {
  const auto &[work, config] = job;
  // In nanoseconds for each sum.
  double computing =
      0.0035 * double(work.epilogueCost) +
      (config.vector == 8 ? 0.02 : 0.045) * double(work.sideBytes);
  double storing = config.triangle ? 0.04 : 0.02;
  if (config.slabs > 0)
    computing *= config.teams > 1 ? 1.6 : 1.1;
  else
    storing = config.vector == 8 ? 0.038 : 0.14;
  auto sums = double(config.tileM * config.ownedColumns());
  double time =
      (config.slabs > 0 ? 0.4 : 0.1) +
      (computing + storing) * (config.groups == 1 ? 1.4 : 1) * sums / 1000;
  if (config.splits == 1)
    return time;
  constexpr double exchangeLatency = 0.45, sumsExchanged = 6500;
  return time + exchangeLatency +
         sums * double(config.splits - 1) / sumsExchanged;
}

/// What a launch takes beyond its tiles.
static double overhead(const WgmmaConfig &block, double share) {
  // The next kernel starts early, and loads its weights, only where this one
  // leaves a multiprocessor free. Two blocks that may share one often do, even
  // if another is idle.
  return 1.1 + 0.5 * share + (block.multicast > 1 ? 0.6 : 0) +
         (block.resident > 1 ? 0.5 : 0);
}

double estimateWgmma(ArrayRef<WgmmaJob> jobs, const Device &target) {
  const WgmmaConfig &block = jobs.front().config;
  int64_t total = 0, traffic = 0;
  for (const WgmmaJob &job : jobs) {
    total += job.work.tiles(block) * block.splits;
    traffic += job.work.traffic;
  }
  int64_t count = std::min(usableMultiprocessors(block, target), total);
  double share = double(count) / double(target.multiprocessors);

  // Tiles are dealt to the multiprocessors in turn.
  SmallVector<double, 0> busy(count);
  int64_t dealt = 0;
  double tail = 0;
  for (const WgmmaJob &job : jobs) {
    int64_t steps = llvm::divideCeilSigned(job.work.steps, block.splits);
    int64_t tiles = job.work.tiles(block) * block.splits;
    double products =
        double(steps) *
        stepTime(job, share, block.stages < steps || total > count);
    double epilogue = epilogueTime(job), perTile = products + epilogue;
    if (block.teams > 1) {
      // The other team's products slow an epilogue down.
      perTile = overlapped({products, (products + 1.3 * epilogue) / 2});
      tail = std::max(products + epilogue - perTile, 0.0);
    }
    // Blocks that load for each other also wait for each other's epilogues.
    if (block.multicast > 1)
      perTile += 0.05 * epilogue;
    for (int64_t turn = 0; turn < std::min(count, tiles); ++turn)
      busy[(dealt + turn) % count] +=
          perTile * double(llvm::divideCeilSigned(tiles - turn, count));
    dealt += tiles;
  }
  double time = tail + *llvm::max_element(busy);

  double memory = double(traffic) / target.bytesPerSecond * 1e6;
  return overhead(block, share) +
         std::pow(std::pow(time, 4) + std::pow(memory, 4), 0.25);
}

} // namespace atlas
