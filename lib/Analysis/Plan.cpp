//===- Plan.cpp - Reading a planned function ------------------------------===//

#include "lib/Analysis/Plan.h"

using namespace mlir;

namespace atlas {

SmallVector<WrittenBuffer> writtenBuffers(FusionOp fusion) {
  auto aligned = [](uint64_t bytes) {
    return static_cast<int64_t>(llvm::alignTo(bytes, bufferAlignment));
  };
  SmallVector<WrittenBuffer> buffers;
  for (Value result : fusion.getResults())
    buffers.push_back({aligned(byteCount(result).upperBound()), result});
  if (fusion.getScratchBytes() > 0)
    buffers.push_back({aligned(fusion.getScratchBytes()), {}});
  if (fusion.getCounterBytes() > 0)
    buffers.push_back(
        {aligned(fusion.getCounterBytes()), {}, /*isCounters=*/true});
  return buffers;
}

} // namespace atlas
