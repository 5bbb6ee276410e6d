//===- SplitScans.cpp - Scans few long lines in parts ---------------------===//

#include "lib/Transforms/Rewriting.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_SPLITSCANSPASS
#include "lib/Transforms/Passes.h.inc"

/// The length of the parts that each line should be cut into, if it should be.
static std::optional<int64_t> wantedLength(ScanOp op, const Device &target) {
  // One block scans this much in about the time that two more launches take.
  constexpr int64_t maxUnsplit = 1 << 15, elementsInPart = 1 << 12;
  constexpr int64_t maxLinesInBlock = 32;
  Shape shape = op.getLineShape();
  int64_t together = std::clamp<int64_t>(shape[2].hint(), 1, maxLinesInBlock);
  int64_t blocks = (shape[0] * shape[2]).hint() / together;
  if (shape[1].hint() * together <= maxUnsplit ||
      blocks >= target.multiprocessors)
    return std::nullopt;
  int64_t most =
      elementsInPart / static_cast<int64_t>(llvm::PowerOf2Ceil(together));
  // Parts that divide the line need no padding.
  constexpr int64_t vector = 4;
  for (int64_t length = most; 2 * length > most; length -= vector)
    if (shape[1].isMultipleOf(length))
      return length;
  return most;
}

static Value split(ScanOp op, int64_t length) {
  TensorBuilder b(op);
  ReduceKind kind = op.getKind();
  Type element = elementTypeOf(op);
  Value identity = b.constant(DenseElementsAttr::get(
      tensorType({}, element), reductionIdentity(kind, element)));
  Shape shape = op.getLineShape();
  Expr parts = ceilDiv(shape[1], length);
  Shape padded{shape[0], parts * length, shape[2]};
  Value input = b.reshape(
      b.pad(b.reshape(op.getInput(), shape), identity, {0, 0, 0}, padded),
      {shape[0], parts, length, shape[2]});

  // Without padding, the parts' scans store the result, so they must wait for
  // the totals. With it, a last launch cuts that off, and can add the totals.
  Value inParts = padded == shape ? Value() : b.scan(kind, input, 2);
  Value totals = b.scan(kind,
                        inParts ? b.sliceAxis(inParts, 2, length - 1, 1)
                                : b.reduce(kind, input, 2, /*keepAxes=*/true),
                        1);
  Value before =
      b.pad(totals, identity, {0, 1, 0, 0}, {shape[0], parts, 1, shape[2]});
  Value result =
      b.combine(kind, before, inParts ? inParts : b.scan(kind, input, 2));
  return b.reshape(b.sliceAxis(b.reshape(result, padded), 1, 0, shape[1]),
                   shapeOf(op));
}

namespace {
struct SplitScansPass : impl::SplitScansPassBase<SplitScansPass> {
  using SplitScansPassBase::SplitScansPassBase;

  void runOnOperation() override {
    const Device *device = findDevice(getOperation(), target);
    if (!device)
      return signalPassFailure();
    auto scans = llvm::to_vector(getOperation().getOps<ScanOp>());
    if (scans.empty())
      return markAllAnalysesPreserved();
    for (ScanOp op : scans) {
      std::optional<int64_t> length = wantedLength(op, *device);
      if (!length)
        continue;
      Value result = split(op, *length);
      if (!result)
        return signalPassFailure();
      op.replaceAllUsesWith(result);
      op.erase();
    }
  }
};
} // namespace

} // namespace atlas
