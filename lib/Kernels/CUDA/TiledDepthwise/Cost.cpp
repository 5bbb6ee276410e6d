//===- Cost.cpp - How long a tiled depthwise convolution takes ------------===//

#include "lib/Kernels/CUDA/TiledDepthwise/Problem.h"

#include <cmath>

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

Estimate estimateTiledDepthwise(const TiledDepthwiseProblem &problem,
                                const TiledDepthwiseSchedule &schedule) {
  constexpr double setupInstructions = 60, schedulers = 4, stalls = 1.1;
  constexpr double sectorBytes = 32, bytesPerCycleOfSm = 48;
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
      instructions * (double(perSm * warps) / schedulers + waves / 2) * stalls;
  double copied = double(perSm) * turns * double(problem.bufferBytes(schedule));
  auto sliceBytes = double(schedule.tileChannels * problem.elementBytes);
  double sectors = 1 + sectorBytes / sliceBytes;
  double moving =
      overlapped(memorySeconds(problem.work.bytes, device),
                 device.seconds(copied * sectors / bytesPerCycleOfSm));
  double tail =
      problem.pool && schedule.parts > 1
          ? counterLatencies + double(schedule.parts) / partsPerLatency
          : 0;
  double seconds = device.launchSeconds() +
                   device.memoryLatencySeconds * (1 + tail) * (1 + waves) / 2 +
                   overlapped(device.seconds(issue), moving);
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
