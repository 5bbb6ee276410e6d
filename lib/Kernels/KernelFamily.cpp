//===- KernelFamily.cpp - One way to compute a fusion ---------------------===//

#include "lib/Kernels/KernelFamily.h"

using namespace mlir;

namespace atlas {

void Candidate::applyTo(FusionOp fusion) const {
  auto unlessZero = [&](int64_t bytes) {
    return bytes ? Builder(fusion).getI64IntegerAttr(bytes) : IntegerAttr();
  };
  fusion.setScheduleAttr(schedule);
  fusion.setScratchBytesAttr(unlessZero(resources.scratchBytes));
  fusion.setCounterBytesAttr(unlessZero(resources.counterBytes));
}

bool Candidate::isAppliedTo(FusionOp fusion) const {
  return fusion.getScheduleAttr() == schedule &&
         std::cmp_equal(fusion.getScratchBytes(), resources.scratchBytes) &&
         std::cmp_equal(fusion.getCounterBytes(), resources.counterBytes);
}

SmallVector<size_t> fastestThatFit(ArrayRef<Candidate> candidates,
                                   const Device &device, size_t limit) {
  SmallVector<size_t> positions;
  for (auto [position, candidate] : llvm::enumerate(candidates))
    if (candidate.resources.fits(device))
      positions.push_back(position);
  llvm::stable_sort(positions, [&](size_t a, size_t b) {
    return candidates[a].estimate.seconds < candidates[b].estimate.seconds;
  });
  positions.truncate(std::min(limit, positions.size()));
  return positions;
}

} // namespace atlas
