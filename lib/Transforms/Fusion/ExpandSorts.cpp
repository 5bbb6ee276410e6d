//===- ExpandSorts.cpp - Makes sorts of what one kernel can do ------------===//

#include "lib/Transforms/Rewriting.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_EXPANDSORTSPASS
#include "lib/Transforms/Passes.h.inc"

constexpr int64_t halfBits = 32, lowHalf = (int64_t(1) << halfBits) - 1;
constexpr int64_t signBit = int64_t(1) << (halfBits - 1);

/// The first `kept` positions of each row. Any that it lacks are 0.
static Value firstOf(TensorBuilder &b, Value positions, const Expr &kept) {
  Shape shape = shapeOf(positions);
  if (provablyAtMost(kept, shape[1]))
    return b.sliceAxis(positions, 1, 0, kept);
  return b.pad(positions, b.size(0), {0, 0}, {shape[0], kept});
}

/// A stable sort by the high half of the keys, after one by the low half.
static Value sortByHalves(TensorBuilder &b, SortOp op) {
  Type i32 = b.getI32Type();
  Value keys = op.getKeys();
  if (op.getBits())
    return b.sort(b.cast(keys, i32), shapeOf(op)[1], op.getBitsAttr().getInt());
  // The low half is unsigned.
  Value low = b.cast(b.binary(BinaryKind::Xor, keys, b.size(signBit)), i32);
  Value high = b.cast(b.binary(BinaryKind::Shr, keys, b.size(halfBits)), i32);
  Value byLow = b.sort(low, shapeOf(keys)[1]);
  return b.gatherInRows(byLow,
                        b.sort(b.gatherInRows(high, byLow), shapeOf(op)[1]));
}

/// From the least digit up, on words that have a key above its position. Each
/// pass counts the digits in each tile, sums the counts, and moves the words.
static Value radixSort(TensorBuilder &b, SortOp op, const Device &target) {
  int64_t tile = target.isCpu() ? 1 << 12 : 1 << 11;
  int64_t bits = op.getBits() ? op.getBitsAttr().getInt() : halfBits;
  int64_t passes = llvm::divideCeilSigned(bits, RadixPassOp::maxDigitBits);
  int64_t digitBits = llvm::divideCeilSigned(bits, passes);
  int64_t radix = int64_t(1) << digitBits;
  Shape shape = shapeOf(op.getKeys());
  Expr tiles = ceilDiv(shape[1], tile);

  Type i32 = b.getI32Type();
  Value keys = b.cast(op.getKeys(), b.getI64Type()), places = b.iota(shape[1]);
  if (!op.getBits())
    keys = b.add(keys, b.size(signBit));
  Value words = b.binary(BinaryKind::Or, places,
                         b.binary(BinaryKind::Shl, keys, b.size(halfBits)));
  Expr width = min(shape[1], tile);
  for (int64_t pass : llvm::seq(passes)) {
    int64_t shift = halfBits + pass * digitBits;
    Value digits = b.binary(BinaryKind::And,
                            b.binary(BinaryKind::Shr, words, b.size(shift)),
                            b.size(radix - 1));
    Shape byTile{shape[0] * tiles, width, 1};
    Value counts = b.scatter(
        ReduceKind::Sum,
        b.broadcast(b.integer(i32, 0), {shape[0], tiles, radix}, {}),
        b.reshape(b.pad(digits, b.size(-1), {0, 0}, {shape[0], tiles * width}),
                  {byTile[0], width}),
        b.broadcast(b.integer(i32, 1), byTile, {}), radix);
    Value totals = b.transpose(counts, {0, 2, 1});
    if (tiles != 1)
      totals = b.scan(ReduceKind::Sum, totals, 2);
    words = b.radixPass(words, totals, shift, tile);
  }
  return firstOf(b, b.binary(BinaryKind::And, words, b.size(lowHalf)),
                 shapeOf(op)[1]);
}

/// The parts that each row of a selection should be cut into.
static int64_t wantedParts(SortOp op, const Device &target) {
  constexpr int64_t cpuTasks = 16, blocksPerSm = 4, minShrinking = 16;
  int64_t minPart = target.isCpu() ? 1 << 18 : 1 << 12;
  int64_t tasks =
      target.isCpu() ? cpuTasks : blocksPerSm * target.multiprocessors;
  Shape shape = shapeOf(op);
  int64_t length = shapeOf(op.getKeys())[1].hint();
  if (length < 4 * minPart)
    return 1;
  return std::min(tasks / std::max<int64_t>(shape[0].hint(), 1),
                  length / std::max(minPart, minShrinking * shape[1].hint()));
}

/// Selects from each part, and then from the parts' selections. Those are in
/// the parts' order, so equal keys keep theirs. The padding loses all ties.
static Value selectInParts(TensorBuilder &b, SortOp op, int64_t parts) {
  constexpr int64_t alignment = 16;
  Expr rows = shapeOf(op)[0], kept = shapeOf(op)[1];
  Expr length = max(
      ceilDiv(shapeOf(op.getKeys())[1], parts * alignment) * alignment, kept);
  Value keys = b.pad(op.getKeys(), b.integer(b.getI32Type(), signBit - 1),
                     {0, 0}, {rows, length * parts});
  Value inParts = b.sort(b.reshape(keys, {rows * parts, length}), kept);
  Value starts = b.reshape(b.mul(b.iota(parts), b.size(length)), {parts, 1});
  Value selected =
      b.reshape(b.add(b.reshape(inParts, {rows, parts, kept}), starts),
                {rows, kept * parts});
  return b.gatherInRows(selected, b.sort(b.gatherInRows(keys, selected), kept));
}

/// Whether a CPU's heap, whose time grows with its depth, beats a radix sort.
static bool suitsHeap(SortOp op) {
  constexpr int64_t shortRow = 128, smallShare = 16;
  int64_t kept = shapeOf(op)[1].hint();
  return kept <= shortRow ||
         kept * smallShare <= shapeOf(op.getKeys())[1].hint();
}

/// What replaces `op`, which may hold further sorts; `op` if a kernel takes it.
static Value expand(TensorBuilder &b, SortOp op, const Device &target) {
  if (elementTypeOf(op.getKeys()).isInteger(64))
    return sortByHalves(b, op);
  if (!op.fitsKernel() || (target.isCpu() && !suitsHeap(op)))
    return radixSort(b, op, target);
  int64_t parts = wantedParts(op, target);
  return parts > 1 ? selectInParts(b, op, parts) : op;
}

namespace {
struct ExpandSortsPass : impl::ExpandSortsPassBase<ExpandSortsPass> {
  using ExpandSortsPassBase::ExpandSortsPassBase;

  void runOnOperation() override {
    const Device *device = findDevice(getOperation(), target);
    if (!device)
      return signalPassFailure();
    auto pending = llvm::to_vector(getOperation().getOps<SortOp>());
    if (pending.empty())
      return markAllAnalysesPreserved();
    while (!pending.empty()) {
      SortOp op = pending.pop_back_val();
      Operation *before = op->getPrevNode();
      TensorBuilder b(op);
      Value result = expand(b, op, *device);
      if (!result)
        return signalPassFailure();
      if (result == op)
        continue;
      for (Operation *added = op->getPrevNode(); added != before;
           added = added->getPrevNode())
        if (auto sort = dyn_cast<SortOp>(added))
          pending.push_back(sort);
      op.replaceAllUsesWith(result);
      op.erase();
    }
  }
};
} // namespace

} // namespace atlas
