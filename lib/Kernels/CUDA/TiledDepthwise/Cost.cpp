//===- Cost.cpp - How long a tiled depthwise convolution takes ------------===//
//
// The counts of cycles are fitted to an H200.
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CUDA/TiledDepthwise/Problem.h"

#include <cmath>
#include <numeric>

using namespace mlir;
using llvm::divideCeilSigned;

namespace atlas {

/// What a thread issues for one tile.
static double instructionsPerTile(const TiledDepthwiseProblem &problem,
                                  const TiledDepthwiseSchedule &schedule) {
  constexpr double perTile = 80, perCopy = 7, perStore = 2, perPooled = 7;
  // The shared count of instructions allows for indexing and stalls, which a
  // patch has few of.
  constexpr double epilogueShare = 1.0 / 3, copyBytes = 16;
  const auto &y = problem.y, &x = problem.x;
  auto lanes = double(schedule.vector);
  double perLoad = 1 + (problem.elementBytes == 2 ? lanes : 0);
  double perResult =
      double(y.taps * x.taps) + (problem.pool ? perPooled : 0) +
      epilogueShare * problem.work.instructions /
          double(problem.images * y.extent * x.extent * problem.channels);
  return perTile +
         perCopy * double(problem.bufferBytes(schedule)) / copyBytes /
             double(schedule.threads()) +
         perLoad * double(y.reads(schedule.patchHeight) *
                          x.reads(schedule.patchWidth)) +
         (perResult * lanes + perStore) *
             double(schedule.patchHeight * schedule.patchWidth);
}

/// The time of the loads and the stores, where the busiest SM has `tiles`.
static double movingSeconds(const TiledDepthwiseProblem &problem,
                            const TiledDepthwiseSchedule &schedule,
                            double tiles) {
  constexpr int64_t sectorBytes = 32, lineBytes = 128;
  // An SM's cycles for each byte that it copies, and for each cache line that a
  // pixel's slice touches.
  constexpr double copyCycles = 0.076, loadCycles = 0.3, storeCycles = 3.3,
                   sideCycles = 5.1;
  // What a sector costs that two blocks each write a part of, in sectors.
  constexpr double splitSectorCost = 1.7;
  int64_t slice = schedule.tileChannels * problem.elementBytes;
  int64_t alignment = std::gcd(slice, lineBytes);
  bool isWhole = schedule.tileChannels == problem.channels;
  double linesPerPixel =
      double(isWhole ? slice : lineBytes + slice - alignment) / lineBytes;
  auto copied = double(problem.bufferBytes(schedule));
  auto stored = double(schedule.tileHeight * schedule.tileWidth);
  double cycles =
      copied * copyCycles +
      linesPerPixel *
          (copied / double(slice) * loadCycles +
           stored * (storeCycles + (problem.sideBytes > 0 ? sideCycles : 0)));
  double waste = !isWhole && alignment < sectorBytes
                     ? splitSectorCost * sectorBytes / double(slice)
                     : 0;
  const Device &device = problem.device();
  return overlapped(memorySeconds(problem.work.bytes, device) * (1 + waste),
                    device.seconds(tiles * cycles));
}

Estimate estimateTiledDepthwise(const TiledDepthwiseProblem &problem,
                                const TiledDepthwiseSchedule &schedule) {
  constexpr double setupInstructions = 60, schedulers = 4;
  // An instruction's cycles in a scheduler, and those that no other warp hides.
  constexpr double issueCycles = 0.9, exposedCycles = 1.18;
  // Loads and arithmetic overlap less than in other kernels.
  constexpr double overlapPower = 2.35, latenciesPerWave = 0.39;
  // The last block of an image waits for a counter, and then loads the parts.
  constexpr double counterLatencies = 2, partsPerLatency = 16;
  const Device &device = problem.device();
  int64_t blocks = problem.images * problem.blocksPerImage(schedule);
  int64_t perSm = divideCeilSigned(blocks, device.multiprocessors);
  int64_t resident = std::min(perSm, problem.residentBlocks(schedule));
  int64_t warps = schedule.threads() / warpSize;
  auto turns =
      double(divideCeilSigned(problem.tiles(schedule), schedule.parts));
  double instructions =
      setupInstructions +
      double(problem.y.taps * problem.x.taps * (1 + schedule.vector)) +
      turns * instructionsPerTile(problem, schedule);
  auto waves = double(divideCeilSigned(perSm, resident));
  double issue =
      instructions * (double(perSm * warps) / schedulers * issueCycles +
                      waves * exposedCycles);
  auto sliceBytes = double(schedule.tileChannels * problem.elementBytes);
  double moving = movingSeconds(problem, schedule, double(perSm) * turns);
  double tail =
      problem.pool && schedule.parts > 1
          ? counterLatencies + double(schedule.parts) / partsPerLatency
          : 0;
  double seconds = device.launchSeconds() +
                   device.memoryLatencySeconds * latenciesPerWave * (1 + tail) *
                       (1 + waves) +
                   std::pow(std::pow(device.seconds(issue), overlapPower) +
                                std::pow(moving, overlapPower),
                            1 / overlapPower);
  return {seconds,
          {{"bytes", problem.work.bytes},
           {"instructions", instructions},
           {"issue_share", device.seconds(issue) / seconds},
           {"moving_share", moving / seconds},
           {"blocks", double(blocks)},
           {"waves", waves},
           {"turns", turns},
           {"warps", double(warps)},
           {"resident_warps", double(resident) * warps},
           {"registers", double(problem.registers(schedule))},
           {"taps", double(problem.y.taps * problem.x.taps)},
           {"results", double(schedule.vector * schedule.patchHeight *
                              schedule.patchWidth)},
           {"slice_bytes", sliceBytes},
           {"pixel_bytes", double(problem.channels * problem.elementBytes)},
           {"buffer_bytes", double(problem.bufferBytes(schedule))},
           {"element_bytes", double(problem.elementBytes)},
           {"side_bytes", double(problem.sideBytes)},
           {"pools", double(problem.pool.has_value())}}};
}

} // namespace atlas
