//===- Layout.cpp - Sinks transposes until they cancel --------------------===//
//
// One sweep, in order. An op that reads `transpose(x)` is rebuilt to read x,
// with its axes and its other operands permuted to match, and the transpose
// moves to its result, where the next op meets it.
//
// A group norm merges channels with pixels, which no transpose can pass. So
// there the merge is sunk first, and the norm works on the separate axes.
//
//===----------------------------------------------------------------------===//

#include "lib/Transforms/Rewriting.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_LAYOUTPASS
#include "lib/Transforms/Passes.h.inc"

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
    int64_t size = elementCount(stripViews(operand)).hint();
    if (transpose && !isWeight(operand) && size > most) {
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
      if (given == 1 || given.hint() < taken.hint()) {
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
                                  permutation[gather.getAxis()],
                                  gather.getClamp());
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

static void sinkTranspose(Operation *op) {
  TransposeOp leader = leadingTranspose(op);
  if (!leader)
    return;
  TensorBuilder b(op);
  auto outer = dyn_cast<TransposeOp>(op);
  if (Value sunk = outer ? transposed(b, leader, outer.getPermutation())
                         : sink(op, leader))
    op->getResult(0).replaceAllUsesWith(sunk);
}

//===----------------------------------------------------------------------===//
// Merged axes
//===----------------------------------------------------------------------===//

namespace {
/// A shape whose neighbouring axes merge into those of another.
struct Refinement {
  Shape shape;
  /// For each axis, the one that it becomes part of.
  Permutation merged;
};
} // namespace

/// The coarsest shape that both `from` and `to` are merges of, if there is one.
static std::optional<Refinement> refine(Shape from, Shape to) {
  auto quotient = [](const Expr &a, const Expr &b) -> std::optional<Expr> {
    if (b.lowerBound() > 0 && floorDiv(a, b) * b == a)
      return floorDiv(a, b);
    return std::nullopt;
  };
  Refinement fine;
  size_t i = 0, j = 0;
  while (i < from.size() && j < to.size()) {
    fine.merged.push_back(static_cast<int64_t>(j));
    if (from[i] == to[j]) {
      fine.shape.push_back(from[i++]);
      ++j;
    } else if (std::optional<Expr> rest = quotient(to[j], from[i])) {
      fine.shape.push_back(from[i++]);
      to[j] = *rest;
    } else if (std::optional<Expr> left = quotient(from[i], to[j])) {
      fine.shape.push_back(to[j++]);
      from[i] = *left;
    } else {
      return std::nullopt;
    }
  }
  if (i < from.size() || j < to.size() || fine.shape.size() > maxRank)
    return std::nullopt;
  return fine;
}

static bool isReduced(Value value) {
  return llvm::any_of(value.getUsers(), [](Operation *user) {
    return isa<ReduceOp>(user) ||
           (isa<CastOp>(user) && isReduced(user->getResult(0)));
  });
}

namespace {
/// Reshapes that only merge the axes of a transpose, and that are being sunk.
class Merges {
public:
  /// Rebuilds `op` on separate axes, and returns the new op; or else `op`.
  Operation *sinkThrough(Operation *op);

private:
  Operation *start(ReshapeOp op);
  /// Sends the users of `op` to `fine`, merged as `op` has it.
  Operation *replace(Operation *op, Value fine, Permutation merged = {});

  DenseMap<Value, Permutation> merges;
};
} // namespace

Operation *Merges::replace(Operation *op, Value fine, Permutation merged) {
  TensorBuilder b(op);
  Value coarse = b.reshape(fine, shapeOf(op->getResult(0)));
  op->getResult(0).replaceAllUsesWith(coarse);
  if (!merged.empty())
    merges[coarse] = std::move(merged);
  return fine.getDefiningOp();
}

Operation *Merges::start(ReshapeOp op) {
  TransposeOp leader = leadingTranspose(op);
  TensorBuilder b(op);
  if (!leader || !isReduced(op) || sinkThroughReshape(b, op, leader))
    return op;
  Shape from = shapeOf(op.getInput()), to = shapeOf(op);
  std::optional<Refinement> fine = refine(from, to);
  if (!fine || fine->shape == to)
    return op;
  return replace(op, b.reshape(op.getInput(), fine->shape), fine->merged);
}

Operation *Merges::sinkThrough(Operation *op) {
  auto reshape = dyn_cast<ReshapeOp>(op);
  auto found = llvm::find_if(op->getOperands(), [&](Value operand) {
    return merges.contains(operand);
  });
  if (found == op->operand_end())
    return reshape ? start(reshape) : op;

  TensorBuilder b(op);
  Permutation merged = merges.at(*found);
  Value fine = (*found).getDefiningOp()->getOperand(0);
  if (reshape) {
    reshape.getInputMutable().set(fine);
    return op;
  }
  if (auto reduce = dyn_cast<ReduceOp>(op)) {
    Permutation axes;
    for (auto [axis, coarse] : llvm::enumerate(merged))
      if (llvm::is_contained(reduce.getAxes(), coarse))
        axes.push_back(static_cast<int64_t>(axis));
    return replace(op, b.reduce(reduce.getKind(), fine, axes));
  }
  if (!isElementwise(op))
    return op;
  Shape shape = shapeOf(fine);
  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    return b.reshape(merges.contains(operand)
                         ? operand.getDefiningOp()->getOperand(0)
                         : operand,
                     shape);
  });
  return replace(
      op, b.rebuild(op, operands, shape, elementTypeOf(op->getResult(0))),
      merged);
}

namespace {
struct LayoutPass : impl::LayoutPassBase<LayoutPass> {
  void runOnOperation() override {
    Merges merges;
    for (Operation *op : opsOf(getOperation())) {
      if (auto conv = dyn_cast<ConvOp>(op); conv && isWeight(conv.getFilter()))
        conv.getFilterMutable().set(
            TensorBuilder(op).materialize(conv.getFilter()));
      sinkTranspose(merges.sinkThrough(op));
    }
    eraseUnusedOps(getOperation());
  }
};
} // namespace

} // namespace atlas
