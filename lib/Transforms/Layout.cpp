//===- Layout.cpp - Sinks transposes until they cancel --------------------===//
//
// One sweep, in order. An op that reads `transpose(x)` is rebuilt to read x,
// with its axes and its other operands permuted to match, and the transpose
// moves to its result, where the next op meets it.
//
//===----------------------------------------------------------------------===//

#include "Rewriting.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_LAYOUTPASS
#include "atlas/Transforms/Passes.h.inc"

/// Whether `value` is a matmul's result, at most a short epilogue later.
static bool followsMatmul(Value value, int depth) {
  Operation *op = value.getDefiningOp();
  if (!op || depth == 0 || !(isElementwise(op) || isa<ReshapeOp>(op)))
    return isa_and_present<MatmulOp>(op);
  return llvm::any_of(op->getOperands(), [&](Value operand) {
    return followsMatmul(operand, depth - 1);
  });
}

/// The transpose that `op` should follow: that of its largest computed operand.
/// An epilogue keeps its matmul's order, or one transposed residual would turn
/// all those after it.
static TransposeOp leadingTranspose(Operation *op) {
  if (isElementwise(op) && followsMatmul(op->getResult(0), /*depth=*/5))
    return {};
  TransposeOp leader;
  int64_t most = 0;
  for (Value operand : op->getOperands().take_front(
           isa<GatherOp>(op) ? 1 : op->getNumOperands())) {
    auto transpose = operand.getDefiningOp<TransposeOp>();
    int64_t size = elementCount(stripViews(operand)).upperBound();
    if (transpose && !isConstantView(operand) && size > most) {
      leader = transpose;
      most = size;
    }
  }
  return leader;
}

/// A transpose that merges with any that it is applied to.
static Value transposed(TensorBuilder &b, Value value,
                        ArrayRef<int64_t> permutation) {
  if (auto inner = value.getDefiningOp<TransposeOp>())
    return b.transpose(inner.getInput(),
                       permute(inner.getPermutation(), permutation));
  return b.transpose(value, permutation);
}

static Value sinkThroughReduce(TensorBuilder &b, ReduceOp op,
                               TransposeOp leader) {
  ArrayRef<int64_t> permutation = leader.getPermutation();
  Permutation kept;
  for (int64_t axis : llvm::seq(rankOf(leader)))
    if (!llvm::is_contained(op.getAxes(), axis))
      kept.push_back(permutation[axis]);
  Value reduced = b.reduce(op.getKind(), leader.getInput(),
                           permute(permutation, op.getAxes()));
  return b.transpose(reduced, sortingOrder(sortingOrder(kept)));
}

/// A reshape turns runs of axes into other runs. It can come first if each run
/// is one before the transpose too, as an image's rows and columns are when
/// they become a sequence.
static Value sinkThroughReshape(TensorBuilder &b, ReshapeOp op,
                                TransposeOp leader) {
  ArrayRef<int64_t> permutation = leader.getPermutation();
  Shape from = shapeOf(leader), to = shapeOf(op);
  // For each axis of the result, a number that sorts it into the new order.
  SmallVector<int64_t> keys;
  for (size_t axis = 0; keys.size() < to.size();) {
    if (axis == from.size())
      return {};
    int64_t first = permutation[axis];
    Expr taken = from[axis++], given = 1;
    do {
      if (given == 1 || given.upperBound() < taken.upperBound()) {
        if (keys.size() == to.size())
          return {};
        given *= to[keys.size()];
        keys.push_back(first * std::ssize(to) + std::ssize(keys));
      } else {
        if (axis == from.size() ||
            permutation[axis] != permutation[axis - 1] + 1)
          return {};
        taken *= from[axis++];
      }
    } while (taken != given);
  }
  Permutation order = sortingOrder(keys);
  return b.transpose(b.reshape(leader.getInput(), permute(to, order)),
                     sortingOrder(order));
}

/// `op` with `leader` sunk through it, or null if it can't work in any order.
static Value sink(Operation *op, TransposeOp leader) {
  TensorBuilder b(op);
  if (auto reduce = dyn_cast<ReduceOp>(op))
    return sinkThroughReduce(b, reduce, leader);
  if (auto reshape = dyn_cast<ReshapeOp>(op))
    return sinkThroughReshape(b, reshape, leader);

  ArrayRef<int64_t> permutation = leader.getPermutation();
  Permutation inverse = sortingOrder(permutation);
  Value result = op->getResult(0);
  auto undo = [&](Value value) { return transposed(b, value, inverse); };
  auto reorder = [&](const auto &list) { return permute(list, inverse); };
  auto shape = [&] { return reorder(shapeOf(result)); };
  Value sunk =
      llvm::TypeSwitch<Operation *, Value>(op)
          .Case([&](SliceOp slice) {
            return b.slice(leader.getInput(),
                           reorder(slice.getStarts().getValues()), shape(),
                           reorder(slice.getSteps()));
          })
          .Case([&](PadOp pad) {
            return b.pad(leader.getInput(), pad.getFill(),
                         reorder(pad.getLow().getValues()), shape(),
                         reorder(pad.getSteps()));
          })
          .Case([&](PoolOp pool) {
            Window window{reorder(pool.getStrides()),
                          reorder(pool.getDilations()),
                          reorder(pool.getPadding())};
            return b.pool(pool.getKind(), leader.getInput(),
                          reorder(pool.getWindow()), window, shape());
          })
          .Case([&](ConcatOp concat) {
            return b.concat(llvm::map_to_vector(concat.getInputs(), undo),
                            permutation[concat.getAxis()]);
          })
          .Case([&](GatherOp gather) {
            return rankOf(gather.getIndices()) != 1
                       ? Value()
                       : b.gather(leader.getInput(), gather.getIndices(),
                                  permutation[gather.getAxis()]);
          })
          .Default([&](Operation *) {
            return !isElementwise(op)
                       ? Value()
                       : b.rebuild(op,
                                   llvm::map_to_vector(op->getOperands(), undo),
                                   shape(), elementTypeOf(result));
          });
  return sunk ? transposed(b, sunk, permutation) : Value();
}

namespace {
struct LayoutPass : impl::LayoutPassBase<LayoutPass> {
  void runOnOperation() override {
    for (Operation *op : opsOf(getOperation())) {
      TensorBuilder b(op);
      if (auto conv = dyn_cast<ConvOp>(op);
          conv && isConstantView(conv.getFilter()))
        conv.getFilterMutable().set(b.materialize(conv.getFilter()));

      TransposeOp leader = leadingTranspose(op);
      if (!leader)
        continue;
      auto outer = dyn_cast<TransposeOp>(op);
      if (Value sunk = outer ? transposed(b, leader, outer.getPermutation())
                             : sink(op, leader))
        op->getResult(0).replaceAllUsesWith(sunk);
    }
    eraseUnusedOps(getOperation());
  }
};
} // namespace

} // namespace atlas
