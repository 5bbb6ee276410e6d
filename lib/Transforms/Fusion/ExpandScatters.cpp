//===- ExpandScatters.cpp - Makes scatters parallel and deterministic -----===//
//
// Atomic additions of floats would give other bits in each run. Here each slice
// of the result sums its own updates, in their order:
//
//   indices   2 0 2 1 2
//   order     1 3 0 2 4     a stable sort of them
//   bounds    0 1 2 5       where each slice's segment of that starts
//
// The updates are read where they are summed, so messages that are gathered or
// computed for each edge of a graph are never stored.
//
//===----------------------------------------------------------------------===//

#include "lib/Transforms/Rewriting.h"

#include "lib/Analysis/Scatters.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_EXPANDSCATTERSPASS
#include "lib/Transforms/Passes.h.inc"

namespace {

class ScatterExpander {
public:
  explicit ScatterExpander(ScatterOp op)
      : b(op), op(op), shape(op.getSliceShape()),
        count(shapeOf(op.getIndices())[1]) {}

  Value expand();

private:
  Value replace();
  Value compareAsIntegers();
  Value reduce();
  Value reduceSegments(Value rows, Value begins, Value ends, int64_t span);
  Value reduceChunks(Value rows, int64_t span);
  Value combine(Value x, Value y);
  Value amongAllUpdates(Value positions);
  Value takeRows(Value updates, Value positions);
  Value reorder(Value updates, Value order);

  /// A thread sums fewer than twice this many rows of each level but the last.
  static constexpr int64_t chunk = 64, maxSpan = chunk * chunk;

  TensorBuilder b;
  ScatterOp op;
  /// [B, N, S], and U.
  Shape shape;
  Expr count;
  /// The sorted indices of all batches, as a vector.
  Value sorted;
  /// The ops that `reorder` has looked at.
  int reordered = 0;
};

} // namespace

/// Whether one of the nearest few ops that `op` reads through is a gather.
static bool readsGather(Operation *op, int depth = 4) {
  if (!op || isa<GatherOp>(op))
    return op != nullptr;
  return depth > 0 && (isElementwise(op) || isa<ReshapeOp>(op)) &&
         llvm::any_of(op->getOperands(), [&](Value operand) {
           return readsGather(operand.getDefiningOp(), depth - 1);
         });
}

/// From positions in each batch's updates to those in all batches' together.
Value ScatterExpander::amongAllUpdates(Value positions) {
  if (shape[0] == 1)
    return positions;
  return b.add(positions, b.reshape(b.mul(b.iota(shape[0]), b.size(count)),
                                    {shape[0], 1}));
}

/// `updates` has the elements of the op's, in any shape.
Value ScatterExpander::takeRows(Value updates, Value positions) {
  return b.gather(b.reshape(updates, {shape[0] * count, shape[2]}), positions,
                  0,
                  /*clamp=*/true);
}

/// The same for a vector of positions. Where the updates are themselves
/// gathered, their indices are put in order beforehand. Otherwise each step of
/// a segment would wait for one more load from a random place.
Value ScatterExpander::reorder(Value updates, Value order) {
  constexpr int maxOps = 32;
  Shape rows{shape[0] * count, shape[2]};
  Operation *source = updates.getDefiningOp();
  if (!source || ++reordered > maxOps)
    return takeRows(updates, order);
  if (isa<ReshapeOp>(source))
    return reorder(source->getOperand(0), order);
  if (isElementwise(source) && source->hasOneUse() && readsGather(source)) {
    auto operands =
        llvm::map_to_vector(source->getOperands(), [&](Value operand) {
          return reorder(operand, order);
        });
    return b.rebuild(source, operands, rows, elementTypeOf(updates));
  }
  auto gather = dyn_cast<GatherOp>(source);
  if (!gather || gather.getAxis() != 0 ||
      elementCount(gather.getIndices()) != rows[0] ||
      product(ArrayRef<Expr>(shapeOf(gather.getInput())).drop_front()) !=
          rows[1])
    return takeRows(updates, order);
  Value sources = b.gather(b.reshape(gather.getIndices(), rows[0]), order, 0,
                           /*clamp=*/true);
  // Each thread of a slice clamps them again, in half the time if they are i32.
  Expr extent = shapeOf(gather.getInput())[0];
  if (elementTypeOf(sources).isSignlessInteger(64) &&
      extent.upperBound() <= llvm::maxIntN(32))
    sources =
        b.cast(b.binary(BinaryKind::Max,
                        b.binary(BinaryKind::Min, sources, b.size(extent)),
                        b.size(Expr(0) - extent)),
               b.getI32Type());
  return b.gather(b.reshape(gather.getInput(), {extent, rows[1]}),
                  b.materialize(sources), 0, /*clamp=*/true);
}

Value ScatterExpander::replace() {
  Type i32 = b.getI32Type();
  Value none = b.integer(i32, -1), first = b.integer(i32, 0);
  Value last = b.scatter(
      ReduceKind::Max, b.broadcast(none, {shape[0], shape[1]}, {}),
      op.getIndices(),
      b.broadcast(b.cast(b.iota(count), i32), {shape[0], count, 1}, {1}),
      shape[1]);
  Value isHit = b.reshape(b.compare(CompareKind::Ge, last, first),
                          {shape[0], shape[1], 1});
  return b.select(
      isHit,
      takeRows(op.getUpdates(), amongAllUpdates(b.cast(last, b.getI64Type()))),
      b.reshape(op.getData(), shape));
}

/// Floats are ordered as their bits are, once a negative one's magnitude is
/// inverted. A NaN becomes the extreme, which is a NaN again when turned back.
Value ScatterExpander::compareAsIntegers() {
  Type real = elementTypeOf(op);
  unsigned width = real.getIntOrFloatBitWidth();
  Type integer = b.getIntegerType(width);
  Value largest = b.integer(integer, llvm::maxIntN(width));
  Value extreme = op.getKind() == ReduceKind::Max
                      ? largest
                      : b.integer(integer, llvm::minIntN(width));
  auto invert = [&](Value bits) {
    return b.select(b.compare(CompareKind::Lt, bits, b.integer(integer, 0)),
                    b.binary(BinaryKind::Xor, bits, largest), bits);
  };
  auto keysOf = [&](Value x) {
    return b.select(b.compare(CompareKind::Ne, x, x), extreme,
                    invert(b.bitcast(x, integer)));
  };
  Value keys = b.scatter(op.getKind(), keysOf(op.getData()), op.getIndices(),
                         keysOf(op.getUpdates()), shape[1]);
  return b.bitcast(invert(keys), real);
}

Value ScatterExpander::combine(Value x, Value y) {
  return b.combine(*op.getKind(), x, y);
}

/// The total of each chunk of `rows` that lies within one segment. No segment
/// needs the others. A row stands for `span` updates.
Value ScatterExpander::reduceChunks(Value rows, int64_t span) {
  Expr chunks = floorDiv(shapeOf(rows)[0], chunk);
  int64_t step = span * chunk;
  Value numbers = b.iota(chunks);
  auto indexAt = [&](int64_t offset) {
    return b.gather(sorted, b.add(b.mul(numbers, b.size(step)), b.size(offset)),
                    0, /*clamp=*/true);
  };
  Value isWithin = b.compare(CompareKind::Eq, indexAt(0), indexAt(step - 1));
  Value begins = b.mul(numbers, b.size(chunk));
  Value ends = b.select(isWithin, b.add(begins, b.size(chunk)), begins);
  return b.materialize(
      b.segmentReduce(*op.getKind(), rows, begins, ends, /*lengthHint=*/0));
}

/// A segment is a head, some whole chunks, and a tail.
Value ScatterExpander::reduceSegments(Value rows, Value begins, Value ends,
                                      int64_t span) {
  int64_t usual =
      span == 1 ? count.hint() / std::max<int64_t>(shape[1].hint(), 1) : 0;
  auto reduceRange = [&](Value from, Value to, int64_t lengthHint) {
    return b.segmentReduce(*op.getKind(), rows, from, to, lengthHint);
  };
  if (span == maxSpan || count.upperBound() / span <= 2 * chunk)
    return reduceRange(begins, ends, usual);

  Value size = b.size(chunk), shift = b.size(llvm::Log2_64(chunk));
  Value first =
      b.binary(BinaryKind::Shr, b.add(begins, b.size(chunk - 1)), shift);
  Value last =
      b.binary(BinaryKind::Max, b.binary(BinaryKind::Shr, ends, shift), first);
  Value head = reduceRange(
      begins, b.binary(BinaryKind::Min, b.mul(first, size), ends), usual);
  Value middle =
      reduceSegments(reduceChunks(rows, span), first, last, span * chunk);
  return combine(combine(head, middle),
                 reduceRange(b.mul(last, size), ends, 0));
}

Value ScatterExpander::reduce() {
  // The updates that are dropped sort after the last slice's.
  Type i32 = b.getI32Type();
  Value indices = op.getIndices(), slices = b.size(shape[1]);
  Value keys =
      b.cast(b.select(b.compare(CompareKind::Lt, indices, b.size(0)), slices,
                      b.binary(BinaryKind::Min, indices, slices)),
             i32);
  int64_t largest = std::min(shape[1].upperBound(), llvm::maxIntN(32));
  Value order = b.sort(keys, count, llvm::bit_width<uint64_t>(largest));
  Value sortedRows = b.materialize(b.gatherInRows(keys, order));
  sorted = b.reshape(sortedRows, {shape[0] * count});

  Value numbers = b.broadcast(b.cast(b.iota(shape[1] + 1), i32),
                              {shape[0], shape[1] + 1}, {1});
  Value bounds = b.materialize(amongAllUpdates(b.search(sortedRows, numbers)));
  auto boundsFrom = [&](int64_t first) {
    return b.reshape(b.sliceAxis(bounds, 1, first, shape[1]),
                     {shape[0] * shape[1]});
  };
  Value rows = reorder(op.getUpdates(),
                       b.reshape(amongAllUpdates(order), {shape[0] * count}));
  Value totals =
      b.materialize(reduceSegments(rows, boundsFrom(0), boundsFrom(1), 1));
  // Adding an empty sum would lose the sign of a zero.
  Value isHit = b.compare(CompareKind::Lt, boundsFrom(0), boundsFrom(1));
  Value data = b.reshape(op.getData(), {shape[0] * shape[1], shape[2]});
  return b.select(b.reshape(isHit, {shape[0] * shape[1], 1}),
                  combine(data, totals), data);
}

Value ScatterExpander::expand() {
  // In wider slices, an atomic instruction for each element is slower than a
  // sort of the slices.
  constexpr int64_t maxAtomicWidth = 8;
  if (!op.getKind())
    return b.reshape(replace(), shapeOf(op));
  bool compares =
      op.getKind() == ReduceKind::Max || op.getKind() == ReduceKind::Min;
  if (compares && isa<FloatType>(elementTypeOf(op)) &&
      shape[2].hint() <= maxAtomicWidth)
    return compareAsIntegers();
  return b.reshape(reduce(), shapeOf(op));
}

/// Whether a block for each batch has neither too much to do nor too little.
static bool suitsBlocks(ScatterOp op) {
  constexpr int64_t maxUpdated = 1 << 12, minCopied = 1 << 9;
  constexpr int64_t manyBatches = 1 << 9;
  Shape updates = shapeOf(op.getUpdates()), data = op.getSliceShape();
  return data[0].hint() < manyBatches
             ? (updates[1] * updates[2]).hint() <= maxUpdated
             : (data[1] * data[2]).hint() >= minCopied;
}

static bool needsExpanding(ScatterOp op) {
  return !op.commutes() && !(canReplaceInBlock(op) && suitsBlocks(op));
}

namespace {
struct ExpandScattersPass : impl::ExpandScattersPassBase<ExpandScattersPass> {
  void runOnOperation() override {
    auto scatters = llvm::filter_to_vector(getOperation().getOps<ScatterOp>(),
                                           needsExpanding);
    if (scatters.empty())
      return markAllAnalysesPreserved();
    for (ScatterOp op : scatters) {
      Value result = ScatterExpander(op).expand();
      if (!result)
        return signalPassFailure();
      op.replaceAllUsesWith(result);
      op.erase();
    }
  }
};
} // namespace

} // namespace atlas
