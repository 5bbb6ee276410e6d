//===- TiledContraction.h - Contractions with a block for each tile -------===//
//
// What the "mma" and "fma" families share. Both read their operands through
// hooks, and so take any layout.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_COMMON_TILEDCONTRACTION_H
#define ATLAS_LIB_KERNELS_CUDA_COMMON_TILEDCONTRACTION_H

#include "lib/Kernels/CUDA/Common/Roofline.h"
#include "lib/Kernels/KernelFamily.h"

namespace atlas {

struct TiledContraction : Problem {
  TiledContraction(const StageGraph &graph, const Device &device,
                   const Contraction &contraction)
      : Problem(graph, device), contraction(contraction),
        a(contraction.access(Side::A)), b(contraction.access(Side::B)),
        batches(contraction.batches().hint()), rows(contraction.rows().hint()),
        columns(contraction.columns().hint()),
        depth(contraction.depth().hint()), work(StreamingWork::of(fusion())) {}

  /// The tiles that the busiest SM computes.
  int64_t waves(int64_t tileM, int64_t tileN) const {
    return llvm::divideCeilSigned(batches *
                                      llvm::divideCeilSigned(rows, tileM) *
                                      llvm::divideCeilSigned(columns, tileN),
                                  device().multiprocessors);
  }

  /// That SM's work for each k, counted in products. Loading one element of an
  /// operand takes as long as `productsPerLoad` of them.
  double productsPerK(int64_t tileM, int64_t tileN,
                      double productsPerLoad) const {
    return double(waves(tileM, tileN)) *
           (double(tileM * tileN) + productsPerLoad * double(tileM + tileN));
  }

  /// For a kernel whose busiest SM spends this long in its main loops.
  Estimate estimate(double mainLoopSeconds) const {
    // The accumulators pass through shared memory, behind two barriers.
    constexpr double barrierCycles = 700, instructionsPerAccumulator = 24;
    // Weights are seldom in L2, and a block loads nothing during its epilogue.
    constexpr double bandwidthEfficiency = 0.9;
    const Device &gpu = device();
    double epilogueCycles =
        (work.instructions +
         instructionsPerAccumulator * double(batches * rows * columns)) /
        (instructionsPerCycle(gpu) * double(gpu.multiprocessors));
    double latency = gpu.memoryLatencySeconds + gpu.seconds(barrierCycles);
    double busy =
        overlapped(mainLoopSeconds + gpu.seconds(epilogueCycles),
                   work.bytes / (bandwidthEfficiency * gpu.bytesPerSecond));
    double seconds = gpu.launchSeconds() + latency + busy;
    // `wgmma` is usually the faster where estimates are within their error of
    // each other, so this one leans high by that much.
    constexpr double relativeError = 0.18, errorCycles = 850;
    if (gpu.hasWgmma && suitsTensorCores(contraction, gpu))
      seconds += relativeError * seconds + gpu.seconds(errorCycles);
    return {seconds,
            {{"bytes", work.bytes},
             {"main_loop_seconds", mainLoopSeconds},
             {"epilogue_cycles", epilogueCycles},
             {"rows", double(batches * rows)},
             {"columns", double(columns)},
             {"depth", double(depth)}}};
  }

  Contraction contraction;
  VectorAccess a, b;
  /// At the hints.
  int64_t batches, rows, columns, depth;
  StreamingWork work;
};

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_COMMON_TILEDCONTRACTION_H
