//===- CostModel.cpp - What the estimates of all families share -----------===//

#include "lib/Kernels/CostModel.h"

#include "lib/Analysis/Cost.h"

using namespace mlir;

namespace atlas {

Estimate estimateStreaming(FusionOp fusion, const Device &device,
                           double efficiency) {
  double bytes = hintOf(trafficBytes(fusion));
  return {device.launchSeconds() + device.memoryLatencySeconds +
              bytes / (efficiency * device.bytesPerSecond),
          {{"bytes", bytes}}};
}

double rooflineSeconds(Operation *op, const Device &device) {
  // Without tensor cores, about ten operations take as long as one byte.
  double flopsPerSecond = device.tensorFlopsPerSecond > 0
                              ? 0.75 * device.tensorFlopsPerSecond
                              : 10 * device.bytesPerSecond;
  double bytes = 0;
  if (auto fusion = dyn_cast<FusionOp>(op))
    bytes = hintOf(trafficBytes(fusion));
  else if (isAnchor(op) || isa<ReduceOp>(op))
    for (Value value : llvm::concat<Value>(ValueRange(op->getOperands()),
                                           ValueRange(op->getResults())))
      bytes += std::min(hintOf(byteCount(value)),
                        hintOf(byteCount(stripViews(value))));
  else
    return 0;
  return smallKernelSeconds(device) +
         std::max(hintOf(contractionFlops(op)) / flopsPerSecond,
                  bytes / device.bytesPerSecond);
}

bool suitsTensorCores(const Contraction &contraction, const Device &device) {
  Type element = contraction.element();
  if (is16BitFloat(element))
    return element.isF16() ? device.hasF16Mma : device.hasBf16Mma;
  return element.isF32() && contraction.allowsTf32() && device.hasTf32Mma;
}

} // namespace atlas
