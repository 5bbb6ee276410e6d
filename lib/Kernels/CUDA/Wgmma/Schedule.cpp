//===- Schedule.cpp - The block that follows from a schedule --------------===//

#include "lib/Kernels/CUDA/Wgmma/Schedule.h"

#include <numeric>

using namespace mlir;

namespace atlas {

void WgmmaSchedule::setStep(StepShape shape) {
  halo = shape.halo;
  haloTaps = halo > 0 ? shape.taps : 0;
  stepBytes = shape.bytes;
}

int64_t WgmmaSchedule::boxColumns() const {
  return std::gcd<int64_t>(tileN, 64);
}

int64_t WgmmaSchedule::consumerRegisters() const {
  if (consumerGroups() == 3)
    return 160;
  return consumerGroups() == 2 && blocksPerSm == 1 &&
                 accumulatorsPerThread() > 32
             ? 232
             : 0;
}

int64_t WgmmaSchedule::registerLimit() const {
  if (int64_t raised = consumerRegisters())
    return raised;
  // Each of an SM's four schedulers has 512 registers a lane for its warps.
  int64_t warps = llvm::divideCeilSigned(blocksPerSm * threads(), 128);
  return std::min<int64_t>(512 / warps / 8 * 8, 232);
}

int64_t WgmmaSchedule::lookaheadRegisters() const {
  constexpr int64_t forTheRest = 40;
  return std::clamp<int64_t>(
      registerLimit() - accumulatorsPerThread() - forTheRest, 8, 128);
}

int64_t WgmmaSchedule::threads() const {
  return 128 * consumerGroups() + (consumerRegisters() ? 128 : 32);
}

int64_t WgmmaSchedule::stageBytes() const {
  // A swizzle repeats after eight rows, and every tile starts it anew.
  int64_t rowsOfA = tileM + llvm::divideCeilSigned(halo, 8) * 8;
  return (rowsOfA + step().taps * tileN) * step().bytes;
}

int64_t WgmmaSchedule::scratchOffset() const {
  constexpr int64_t swizzlePeriod = 1024;
  return llvm::divideCeilSigned(stages * stageBytes(), swizzlePeriod) *
         swizzlePeriod;
}

int64_t WgmmaSchedule::barrierOffset() const {
  int64_t received = (splitK - 1) * tileM * ownedColumns() * 4;
  return scratchOffset() + received +
         consumerGroups() * stagingBuffers * 64 * std::min<int64_t>(tileN, 64) *
             2;
}

int64_t WgmmaSchedule::sharedBytes() const {
  return barrierOffset() + (2 * stages + 1) * 8;
}

int64_t WgmmaSchedule::tilesInTriangle(int64_t size) const {
  int64_t count = 0;
  for (int64_t top = 0; top < size; top += tileM)
    count += llvm::divideCeilSigned(std::min(top + tileM, size), tileN);
  return count;
}

Expr WgmmaSchedule::tiles(const TmaOperands &operands) const {
  const Contraction &c = operands.contraction;
  if (triangle)
    return c.batches() * tilesInTriangle(c.rows().upperBound());
  return c.batches() * ceilDiv(operands.rows(), tileM * multicast) *
         ceilDiv(c.columns(), tileN);
}

} // namespace atlas
