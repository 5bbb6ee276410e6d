//===- Plan.cpp - Reading a planned function ------------------------------===//

#include "atlas/Analysis/Plan.h"

#include "atlas/Analysis/Schedule/Family.h"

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

SmallVector<int64_t> LaunchOrder::add(ArrayRef<int64_t> after) {
  SmallVector<int64_t> latestFirst(after), needed;
  llvm::sort(latestFirst, std::greater());
  BitVector reached(ancestors.size());
  for (int64_t launch : latestFirst) {
    if (reached.test(launch))
      continue;
    needed.insert(needed.begin(), launch);
    reached |= ancestors[launch];
    reached.set(launch);
  }
  ancestors.push_back(std::move(reached));
  return needed;
}

} // namespace atlas
