//===- Cost.cpp - What the CPU's estimates share --------------------------===//

#include "lib/Kernels/CPU/Common/Cost.h"

#include "lib/Analysis/Cost.h"

using namespace mlir;

namespace atlas::cpu {

static int64_t instructionsPerPoint(FusionOp fusion) {
  int64_t instructions = 0;
  for (Operation &op : fusion.getBody()->without_terminator())
    instructions += elementCost(&op);
  return instructions;
}

double plainContractionCycles(FusionOp fusion) {
  // Index arithmetic, two loads, and an addition that waits for the last one.
  constexpr double cyclesPerTerm = 12;
  return hintOf(contractionFlops(fusion)) / 2 * cyclesPerTerm;
}

int64_t pointsPerTask(FusionOp fusion) {
  constexpr int64_t taskInstructions = 1 << 16, memoryInstructions = 4;
  int64_t flopsPerPoint = contractionFlops(fusion).hint() /
                          typicalExtent(product(fusion.getDomain()));
  int64_t instructions =
      memoryInstructions + flopsPerPoint + instructionsPerPoint(fusion);
  return std::max<int64_t>(taskInstructions / instructions, 1);
}

Estimate estimateKernel(const Problem &problem, double mainLoopCycles) {
  FusionOp fusion = problem.fusion();
  const Device &device = problem.device();
  double vectors =
      hintOf(product(fusion.getDomain())) / double(device.vectorLanes());
  double elementwiseCycles = vectors * double(instructionsPerPoint(fusion));
  Estimate estimate = estimateStreaming(fusion, device);
  estimate.seconds += device.seconds(mainLoopCycles + elementwiseCycles);
  estimate.features.append({{"main_loop_cycles", mainLoopCycles},
                            {"elementwise_cycles", elementwiseCycles}});
  return estimate;
}

} // namespace atlas::cpu
