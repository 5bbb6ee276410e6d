//===- SplitReductions.cpp - Reduces few long rows in two steps -----------===//

#include "Rewriting.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_SPLITREDUCTIONSPASS
#include "atlas/Transforms/Passes.h.inc"

/// The number of parts that each row of `op` should be cut into.
static int64_t wantedParts(ReduceOp op, const Target &target) {
  // One block reads this much in about the time that another launch takes.
  constexpr int64_t longestWholeRow = 1 << 15, shortestPart = 1 << 12;
  constexpr int64_t rowsInABlockAcross = 32, cpuTasks = 16;
  int64_t rows = std::max<int64_t>(elementCount(op).upperBound(), 1);
  int64_t length = elementCount(op.getInput()).upperBound() / rows;
  if (op.getAxes().back() != rankOf(op.getInput()) - 1) {
    int64_t together = std::min(rows, rowsInABlockAcross);
    rows /= together;
    length *= together;
  }
  int64_t blocks = target.isCpu() ? cpuTasks : 2 * target.multiprocessors;
  if (length <= longestWholeRow || rows * 4 > blocks)
    return 1;
  return std::min(blocks / rows, length / shortestPart);
}

static Value split(ReduceOp op, int64_t parts) {
  // Cut the outermost axis that is long enough, or else the longest.
  Shape shape = shapeOf(op.getInput());
  int64_t axis = *llvm::max_element(op.getAxes(), [&](int64_t a, int64_t b) {
    return std::min(shape[a].upperBound(), parts) <
           std::min(shape[b].upperBound(), parts);
  });
  parts = static_cast<int64_t>(
      llvm::bit_floor<uint64_t>(std::min(parts, shape[axis].upperBound())));
  if (parts < 2 || shape.size() == maxRank)
    return {};

  TensorBuilder b(op);
  Type stored = elementTypeOf(op);
  Type element = isNarrow(stored) ? b.getF32Type() : stored;
  Value input = b.cast(op.getInput(), element, /*relaxed=*/true);
  Expr partLength = ceilDiv(shape[axis], parts);
  if (!shape[axis].isMultipleOf(parts)) {
    shape[axis] = partLength * parts;
    Value identity = b.constant(DenseElementsAttr::get(
        tensorType({}, element), reductionIdentity(op.getKind(), element)));
    input = b.pad(input, identity, Shape(shape.size()), shape);
  }
  shape[axis] = partLength;
  shape.insert(shape.begin() + axis, parts);

  Permutation axes;
  int64_t partAxis = axis;
  for (int64_t reduced : op.getAxes()) {
    axes.push_back(reduced < axis ? reduced : reduced + 1);
    partAxis -= reduced < axis ? 1 : 0;
  }
  Value partial = b.reduce(op.getKind(), b.reshape(input, shape), axes);
  return b.cast(b.reduce(op.getKind(), partial, partAxis), stored,
                /*relaxed=*/true);
}

namespace {
struct SplitReductionsPass
    : impl::SplitReductionsPassBase<SplitReductionsPass> {
  using SplitReductionsPassBase::SplitReductionsPassBase;

  void runOnOperation() override {
    const Target *device = findTarget(getOperation(), target);
    if (!device)
      return signalPassFailure();
    for (ReduceOp op : llvm::to_vector(getOperation().getOps<ReduceOp>())) {
      if (op.getAxes().empty())
        continue;
      if (Value result = split(op, wantedParts(op, *device))) {
        op.replaceAllUsesWith(result);
        op.erase();
      }
    }
  }
};
} // namespace

} // namespace atlas
