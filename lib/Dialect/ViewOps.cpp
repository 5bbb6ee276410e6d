//===- ViewOps.cpp - Ops that only change an index ------------------------===//

#include "lib/Dialect/Builders.h"
#include "lib/Dialect/ShapeRules.h"
#include "lib/Dialect/Verifiers.h"
#include "lib/Support/Permutation.h"
#include "mlir/IR/PatternMatch.h"

using namespace mlir;

namespace atlas {

/// Replaces `view` by what `build` makes.
static LogicalResult replace(Operation *view, PatternRewriter &rewriter,
                             function_ref<Value(TensorBuilder &)> build) {
  TensorBuilder b(rewriter, view->getLoc());
  Value simpler = build(b);
  if (simpler)
    rewriter.replaceOp(view, simpler);
  return success(simpler != nullptr);
}

//===----------------------------------------------------------------------===//
// atlas.reshape
//===----------------------------------------------------------------------===//

LogicalResult ReshapeOp::verify() {
  if (elementCount(getInput()) != elementCount(*this))
    return emitError("cannot reshape ")
           << toString(shapeOf(getInput())) << " to "
           << toString(shapeOf(*this)) << ": the element counts differ";
  return verifyElements(*this, getInput());
}

static Index reshapeIndex(ArrayRef<Expr> index, ArrayRef<Expr> from,
                          ArrayRef<Expr> to) {
  // Axes that the shapes share at either end pass through untouched. That
  // keeps the result simple even where the index can't be proved in range.
  size_t front = 0, back = 0, shared = std::min(from.size(), to.size());
  while (front < shared && from[front] == to[front])
    ++front;
  while (front + back < shared && from.rbegin()[back] == to.rbegin()[back])
    ++back;
  auto middle = [&](ArrayRef<Expr> list) {
    return list.drop_front(front).drop_back(back);
  };
  Index result(index.take_front(front));
  llvm::append_range(
      result, delinearize(linearize(middle(index), middle(from)), middle(to)));
  llvm::append_range(result, index.take_back(back));
  return result;
}

Index ReshapeOp::getInputIndex(ArrayRef<Expr> index) {
  return reshapeIndex(index, shapeOf(*this), shapeOf(getInput()));
}

Index ReshapeOp::getResultIndex(ArrayRef<Expr> index) {
  return reshapeIndex(index, shapeOf(getInput()), shapeOf(*this));
}

OpFoldResult ReshapeOp::fold(FoldAdaptor) {
  return getInput().getType() == getType() ? getInput() : Value();
}

LogicalResult ReshapeOp::canonicalize(ReshapeOp op, PatternRewriter &rewriter) {
  auto inner = op.getInput().getDefiningOp<ReshapeOp>();
  if (!inner)
    return failure();
  return replace(op, rewriter, [&](TensorBuilder &b) {
    return b.reshape(inner.getInput(), shapeOf(op));
  });
}

//===----------------------------------------------------------------------===//
// atlas.transpose
//===----------------------------------------------------------------------===//

LogicalResult TransposeOp::verify() {
  return failure(failed(verifyElements(*this, getInput())) ||
                 failed(verifyShape(
                     *this, transposedShape(getInput(), getPermutation()))));
}

Index TransposeOp::getInputIndex(ArrayRef<Expr> index) {
  Index input(index.size());
  for (auto [axis, source] : llvm::enumerate(getPermutation()))
    input[source] = index[axis];
  return input;
}

Index TransposeOp::getResultIndex(ArrayRef<Expr> index) {
  return permute(index, getPermutation());
}

OpFoldResult TransposeOp::fold(FoldAdaptor) {
  return llvm::is_sorted(getPermutation()) ? getInput() : Value();
}

/// Composes transposes, and moves one ahead of a broadcast.
LogicalResult TransposeOp::canonicalize(TransposeOp op,
                                        PatternRewriter &rewriter) {
  ArrayRef<int64_t> permutation = op.getPermutation();
  if (auto inner = op.getInput().getDefiningOp<TransposeOp>())
    return replace(op, rewriter, [&](TensorBuilder &b) {
      return b.transpose(inner.getInput(),
                         permute(inner.getPermutation(), permutation));
    });
  auto inner = op.getInput().getDefiningOp<BroadcastOp>();
  if (!inner)
    return failure();
  Permutation axes = permute(sortingOrder(permutation), inner.getAxes());
  Permutation order = sortingOrder(axes);
  return replace(op, rewriter, [&](TensorBuilder &b) {
    return b.broadcast(b.transpose(inner.getInput(), order), shapeOf(op),
                       permute(axes, order));
  });
}

//===----------------------------------------------------------------------===//
// atlas.broadcast
//===----------------------------------------------------------------------===//

LogicalResult BroadcastOp::verify() {
  Shape from = shapeOf(getInput()), to = shapeOf(*this);
  if (getAxes().size() != from.size() ||
      !areIncreasingAxes(getAxes(), rankOf(*this)))
    return emitError("needs an increasing result axis for each input axis");
  for (auto [extent, axis] : llvm::zip_equal(from, getAxes()))
    if (extent != to[axis])
      return emitError("cannot broadcast ")
             << toString(from) << " to " << toString(to);
  return verifyElements(*this, getInput());
}

Index BroadcastOp::getInputIndex(ArrayRef<Expr> index) {
  return permute(index, getAxes());
}

OpFoldResult BroadcastOp::fold(FoldAdaptor) {
  return getInput().getType() == getType() ? getInput() : Value();
}

LogicalResult BroadcastOp::canonicalize(BroadcastOp op,
                                        PatternRewriter &rewriter) {
  auto inner = op.getInput().getDefiningOp<BroadcastOp>();
  if (!inner)
    return failure();
  return replace(op, rewriter, [&](TensorBuilder &b) {
    return b.broadcast(inner.getInput(), shapeOf(op),
                       permute(op.getAxes(), inner.getAxes()));
  });
}

//===----------------------------------------------------------------------===//
// atlas.slice
//===----------------------------------------------------------------------===//

LogicalResult SliceOp::verify() {
  Shape from = shapeOf(getInput()), to = shapeOf(*this);
  ArrayRef<Expr> starts = getStarts().getValues();
  if (to.size() != from.size() || starts.size() != from.size() ||
      getSteps().size() != from.size())
    return emitError("needs a start, a step and an extent for each axis");
  for (auto [limit, start, step, extent] :
       llvm::zip_equal(from, starts, getSteps(), to)) {
    if (extent.lowerBound() <= 0)
      continue;
    for (const Expr &end : {start, start + (extent - 1) * step})
      if (provablyLess(end, 0) || provablyAtMost(limit, end))
        return emitError("the slice reaches element ")
               << end.str() << " of an axis of " << limit.str();
  }
  return verifyElements(*this, getInput());
}

Index SliceOp::getInputIndex(ArrayRef<Expr> index) {
  Index input;
  for (auto [start, coordinate, step] :
       llvm::zip(getStarts().getValues(), index, getSteps()))
    input.push_back(start + coordinate * step);
  return input;
}

Expr SliceOp::getElementsRead(unsigned) { return elementCount(*this); }

OpFoldResult SliceOp::fold(FoldAdaptor) {
  bool isWhole =
      getInput().getType() == getType() &&
      llvm::count(getStarts().getValues(), Expr(0)) == rankOf(*this) &&
      llvm::count(getSteps(), 1) == rankOf(*this);
  return isWhole ? getInput() : Value();
}

/// Composes slices, and takes one that lies within a piece of a concatenation
/// from that piece.
LogicalResult SliceOp::canonicalize(SliceOp op, PatternRewriter &rewriter) {
  Shape starts(op.getStarts().getValues()), extents = shapeOf(op);
  SmallVector<int64_t> steps(op.getSteps());
  auto takeFrom = [&](Value source) {
    return replace(op, rewriter, [&](TensorBuilder &b) {
      return b.slice(source, starts, extents, steps);
    });
  };
  if (auto inner = op.getInput().getDefiningOp<SliceOp>()) {
    for (auto [axis, first] : llvm::enumerate(inner.getStarts().getValues())) {
      starts[axis] = first + starts[axis] * inner.getSteps()[axis];
      steps[axis] =
          extents[axis] == 1 ? 1 : steps[axis] * inner.getSteps()[axis];
    }
    return takeFrom(inner.getInput());
  }
  if (auto concat = op.getInput().getDefiningOp<ConcatOp>()) {
    size_t axis = concat.getAxis();
    for (Value piece : concat.getInputs()) {
      Expr extent = shapeOf(piece)[axis];
      Expr last = starts[axis] + (extents[axis] - 1) * steps[axis];
      if (steps[axis] > 0 && provablyAtMost(0, starts[axis]) &&
          provablyLess(last, extent))
        return takeFrom(piece);
      starts[axis] += -extent;
    }
  }
  return failure();
}

} // namespace atlas
