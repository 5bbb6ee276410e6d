//===- Roofline.cpp - What the estimates of GPU kernels share -------------===//

#include "lib/Kernels/CUDA/Common/Roofline.h"

#include "lib/Analysis/Cost.h"

#include <cmath>

using namespace mlir;

namespace atlas {

double memorySeconds(double bytes, const Device &device) {
  // L2 serves loads and stores at once, and the device states its rate for
  // loads alone.
  constexpr double duplexGain = 1.6;
  // Hits fall from all to none as the tensors grow from half of L2 to all.
  double missRate = std::clamp(2 * bytes / double(device.l2Bytes) - 1, 0., 1.);
  return bytes * (missRate / device.bytesPerSecond +
                  (1 - missRate) / (duplexGain * device.l2BytesPerSecond));
}

double overlapped(double a, double b) {
  return std::sqrt(std::hypot(a * a, b * b));
}

double slowTensorCoreSeconds(double flops, int64_t elementBytes,
                             const Device &device) {
  // An instruction takes 32 bytes of k, whatever the type.
  double work = flops * double(elementBytes) / 2;
  double fitted = device.seconds(
      work / (mmaFlopsPerCycle * double(device.multiprocessors)));
  return std::max(work / device.tensorFlopsPerSecond - fitted, 0.0);
}

double instructionsPerCycle(const Device &device) {
  // An FMA is one instruction, and two operations.
  return device.scalarFlopsPerSecond / 2 /
         (double(device.multiprocessors) * device.clockHz);
}

StreamingWork StreamingWork::of(Stage stage) {
  // For conversions, and for stalls.
  constexpr double overhead = 1.5;
  StreamingWork work{.bytes = hintOf(trafficBytes(stage))};
  for (Operation &op : stage.getBody()->without_terminator()) {
    if (isAnchor(&op) || op.getNumResults() == 0)
      continue;
    Value counted = isa<ReduceOp>(op) ? op.getOperand(0) : op.getResult(0);
    work.instructions +=
        overhead * double(elementCost(&op)) * hintOf(elementCount(counted));
  }
  return work;
}

Estimate StreamingWork::estimate(const Device &device) const {
  // The whole GPU starts blocks no faster than this.
  constexpr double cyclesPerBlock = 2.1;
  constexpr double bytesPerCycleOfSm = 48, startCycles = 200;
  auto busySms = double(device.multiprocessors);
  if (blocks > 0)
    busySms = std::min(busySms, blocks);
  double smCycles = overlapped(instructions / instructionsPerCycle(device),
                               bytes / bytesPerCycleOfSm) /
                    busySms;
  double throughput =
      overlapped(memorySeconds(bytes, device),
                 device.seconds(overlapped(smCycles, cyclesPerBlock * blocks)));
  return {device.launchSeconds() + device.seconds(startCycles + serialCycles) +
              throughput,
          {{"bytes", bytes},
           {"instructions", instructions},
           {"blocks", blocks},
           {"serial_cycles", serialCycles}}};
}

} // namespace atlas
