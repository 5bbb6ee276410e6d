//===- Plan.cpp - Reading a planned function ------------------------------===//

#include "lib/Analysis/Plan.h"

using namespace mlir;

namespace atlas {

int64_t nominalValue(const Expr &size) {
  if (std::optional<int64_t> maximum = size.maximum())
    return *maximum;
  Expr limited = size.substitute([](const Atom &atom) -> std::optional<Expr> {
    if (!atom.isOpenDimension())
      return std::nullopt;
    return limitDimension(atom, atom.hint);
  });
  return std::max<int64_t>(limited.upperBound(), 1);
}

int64_t reservedBytes(const Expr &bytes) {
  // More than any device holds, and little enough that no sum overflows.
  constexpr int64_t maxVaryingBytes = int64_t(1) << 40;
  int64_t nominal = bytes.asConstant().value_or(
      std::clamp<int64_t>(nominalValue(bytes), 0, maxVaryingBytes));
  return static_cast<int64_t>(llvm::alignTo(nominal, bufferAlignment));
}

bool hasOpenSizes(Operation *function) {
  auto isOpen = [](Value tensor) { return !byteCount(tensor).maximum(); };
  return function
      ->walk<WalkOrder::PreOrder>([&](FusionOp fusion) {
        return llvm::any_of(fusion.getResults(), isOpen)
                   ? WalkResult::interrupt()
                   : WalkResult::skip();
      })
      .wasInterrupted();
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
