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
  Estimate estimate(double mainLoopCycles) const {
    // The first loads and the epilogue's stores; and what each accumulator
    // takes on its way through shared memory.
    constexpr double latencyCycles = 900, instructionsPerAccumulator = 16;
    const Device &gpu = device();
    double epilogueCycles =
        (work.instructions +
         instructionsPerAccumulator * double(batches * rows * columns)) /
        (instructionsPerCycle(gpu) * double(gpu.multiprocessors));
    double busy = gpu.seconds(latencyCycles + mainLoopCycles + epilogueCycles);
    return {gpu.launchSeconds() +
                overlapped(busy, memorySeconds(work.bytes, gpu)),
            {{"bytes", work.bytes},
             {"main_loop_cycles", mainLoopCycles},
             {"epilogue_cycles", epilogueCycles}}};
  }

  Contraction contraction;
  VectorAccess a, b;
  /// At the hints.
  int64_t batches, rows, columns, depth;
  StreamingWork work;
};

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_COMMON_TILEDCONTRACTION_H
