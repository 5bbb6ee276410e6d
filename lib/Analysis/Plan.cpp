//===- Plan.cpp - Reading a planned function ------------------------------===//

#include "lib/Analysis/Plan.h"

#include "lib/Kernels/Family.h"

using namespace mlir;

namespace atlas {

SmallVector<WrittenBuffer> writtenBuffers(FusionOp fusion) {
  auto aligned = [](int64_t bytes) {
    return static_cast<int64_t>(llvm::alignTo(bytes, bufferAlignment));
  };
  SmallVector<WrittenBuffer> buffers;
  for (Value result : fusion.getResults())
    buffers.push_back({aligned(byteCount(result).upperBound()), result});
  ExtraMemory extra = extraMemory(fusion);
  if (extra.scratchBytes > 0)
    buffers.push_back({aligned(extra.scratchBytes), {}});
  if (extra.counterBytes > 0)
    buffers.push_back({aligned(extra.counterBytes), {}, /*isCounters=*/true});
  return buffers;
}

} // namespace atlas
