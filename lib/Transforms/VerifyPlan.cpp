//===- VerifyPlan.cpp - Checks a plan from its attributes alone -----------===//

#include "atlas/Analysis/Plan.h"
#include "atlas/Transforms/Passes.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_VERIFYPLANPASS
#include "atlas/Transforms/Passes.h.inc"

namespace {
class PlanVerifier {
public:
  explicit PlanVerifier(func::FuncOp function) : function(function) {}
  LogicalResult verify();

private:
  /// Bytes of the workspace, and the launch that wrote them.
  struct Extent {
    int64_t begin, end;
    FusionOp writer;
    Value result;
  };

  LogicalResult verifyOrder(FusionOp fusion);
  LogicalResult verifyBuffer(FusionOp fusion, const WrittenBuffer &buffer,
                             BufferAttr place);
  bool precedes(Operation *first, Operation *second) const {
    return positions.contains(first) &&
           order.precedes(positions.at(first), positions.at(second));
  }

  func::FuncOp function;
  DenseMap<Operation *, int64_t> positions;
  LaunchOrder order;
  SmallVector<Extent> written;
};
} // namespace

LogicalResult PlanVerifier::verifyOrder(FusionOp fusion) {
  int64_t position = positions.size();
  ArrayRef<int64_t> after = fusion.getAfter().value_or(ArrayRef<int64_t>());
  if (llvm::any_of(after, [&](int64_t i) { return i < 0 || i >= position; }))
    return fusion.emitError("'after' must name earlier launches");
  order.add(after);
  positions[fusion] = position;
  for (Value input : fusion.getInputs())
    if (auto producer = input.getDefiningOp<FusionOp>())
      if (!precedes(producer, fusion))
        return fusion.emitError("may start before its input is written");
  return success();
}

LogicalResult PlanVerifier::verifyBuffer(FusionOp fusion,
                                         const WrittenBuffer &buffer,
                                         BufferAttr place) {
  int64_t begin = place.getPosition(), end = begin + buffer.bytes;
  if (place.getKind() == BufferKind::Output) {
    OperandRange outputs = function.front().getTerminator()->getOperands();
    if (begin < 0 || begin >= std::ssize(outputs) ||
        outputs[begin] != buffer.result)
      return fusion.emitError("writes an output that isn't its result");
    return success();
  }
  bool isState = place.getKind() == BufferKind::State;
  auto size = function->getAttrOfType<IntegerAttr>(
      isState ? stateAttribute : workspaceAttribute);
  if (!size || begin < 0 || end > size.getInt() || begin % bufferAlignment != 0)
    return fusion.emitError("has a buffer that is misaligned or out of bounds");
  if (isState || begin == end)
    return success();

  for (Extent &earlier : written) {
    if (earlier.end <= begin || end <= earlier.begin)
      continue;
    auto isDone = [&](Operation *user) { return precedes(user, fusion); };
    if (!isDone(earlier.writer) ||
        (earlier.result && !llvm::all_of(earlier.result.getUsers(), isDone)))
      return fusion.emitError("may overwrite a tensor that is still in use");
  }
  // Whatever overwrites this buffer will follow all that it covers.
  llvm::erase_if(written, [&](const Extent &earlier) {
    return begin <= earlier.begin && earlier.end <= end;
  });
  written.push_back({begin, end, fusion, buffer.result});
  return success();
}

LogicalResult PlanVerifier::verify() {
  for (FusionOp fusion : function.getOps<FusionOp>()) {
    SmallVector<WrittenBuffer> buffers = writtenBuffers(fusion);
    ArrayAttr places = fusion.getBuffersAttr();
    if (!places || places.size() != buffers.size())
      return fusion.emitError("needs a place for each of its buffers");
    if (failed(verifyOrder(fusion)))
      return failure();
    for (auto [buffer, place] : llvm::zip_equal(buffers, places))
      if (failed(verifyBuffer(fusion, buffer, cast<BufferAttr>(place))))
        return failure();
  }
  return success();
}

namespace {
struct VerifyPlanPass : impl::VerifyPlanPassBase<VerifyPlanPass> {
  void runOnOperation() override {
    if (failed(PlanVerifier(getOperation()).verify()))
      signalPassFailure();
  }
};
} // namespace

} // namespace atlas
