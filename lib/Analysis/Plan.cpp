//===- Plan.cpp - Reading a planned function ------------------------------===//

#include "lib/Analysis/Plan.h"

using namespace mlir;

namespace atlas {

int64_t reservedBytes(const Expr &bytes) {
  return static_cast<int64_t>(
      llvm::alignTo(bytes.upperBound(), bufferAlignment));
}

SmallVector<WrittenBuffer> writtenBuffers(FusionOp fusion) {
  SmallVector<WrittenBuffer> buffers;
  for (Value result : fusion.getResults())
    buffers.push_back({reservedBytes(byteCount(result)), result});
  if (auto bytes = static_cast<int64_t>(fusion.getScratchBytes()))
    buffers.push_back({reservedBytes(bytes), {}});
  if (auto bytes = static_cast<int64_t>(fusion.getCounterBytes()))
    buffers.push_back({reservedBytes(bytes), {}, /*isCounters=*/true});
  return buffers;
}

} // namespace atlas
