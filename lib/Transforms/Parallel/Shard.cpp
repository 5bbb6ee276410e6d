//===- Shard.cpp - One rank's share of a tensor-parallel model ------------===//
//
// As in Megatron-LM, the second matmul of a pair sums over its share of k
// alone, and an all-reduce adds the ranks' sums. Hoisting the slice of its
// operand then does the rest: it passes through activations, gates, rotary
// embeddings and attention heads, and ends on the columns of the first matmuls'
// weights.
//
//===----------------------------------------------------------------------===//

#include "lib/Dialect/ControlOps.h"
#include "lib/Transforms/Parallel/Checks.h"
#include "lib/Transforms/Parts.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_SHARDPASS
#include "lib/Transforms/Passes.h.inc"

/// Whether `op` multiplies floats by a matrix of weights.
static bool isProjection(Operation *op) {
  auto matmul = dyn_cast<MatmulOp>(op);
  return matmul && rankOf(matmul.getRhs()) == 2 &&
         isRunInvariant(matmul.getRhs()) &&
         (is16BitFloat(elementTypeOf(matmul)) || elementTypeOf(matmul).isF32());
}

/// `last` and the ops before it, as far back as projections, in block order.
static SmallVector<Operation *> coneOf(Operation *last) {
  constexpr size_t maxOps = 512;
  SetVector<Operation *> cone;
  cone.insert(last);
  for (size_t next = 0; next < cone.size() && cone.size() < maxOps; ++next)
    if (!isProjection(cone[next]) && !isControl(cone[next]))
      for (Value operand : cone[next]->getOperands())
        if (Operation *producer = operand.getDefiningOp())
          cone.insert(producer);
  SmallVector<Operation *> ops = cone.takeVector();
  llvm::sort(ops,
             [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  return ops;
}

namespace {
class Sharder {
public:
  Sharder(int64_t rank, int64_t ranks) : rank(rank), ranks(ranks) {}

  /// Returns the number of collectives that it has added.
  int64_t run(func::FuncOp function);

private:
  Value share(TensorBuilder &b, Value value, int64_t axis,
              int64_t whose) const {
    Expr extent = floorDiv(shapeOf(value)[axis], ranks);
    return b.sliceAxis(value, axis, extent * whose, extent);
  }
  SmallVector<Operation *> tryShare(MatmulOp matmul, int64_t whose,
                                    bool keep) const;
  SmallVector<Operation *> splitSums(MatmulOp matmul) const;
  bool splitColumns(MatmulOp matmul) const;

  int64_t rank, ranks;
};
} // namespace

/// The projections that would be cut if `matmul` took that rank's share of its
/// left operand, which it goes on doing if `keep` is set.
SmallVector<Operation *> Sharder::tryShare(MatmulOp matmul, int64_t whose,
                                           bool keep) const {
  TensorBuilder b(matmul);
  Value lhs = matmul.getLhs();
  Operation *slice = share(b, lhs, rankOf(lhs) - 1, whose).getDefiningOp();
  matmul.getLhsMutable().set(slice->getResult(0));
  SmallVector<Operation *> cone = coneOf(slice);
  SliceHoister hoister(cone, /*cutsColumns=*/true);
  llvm::erase_if(cone, [&](Operation *op) {
    return !isProjection(op) || !hoister.cuts(op);
  });
  if (keep) {
    hoister.apply();
  } else {
    matmul.getLhsMutable().set(lhs);
    slice->erase();
  }
  return cone;
}

/// Returns the earlier projections that it has cut; none if it has done
/// nothing.
SmallVector<Operation *> Sharder::splitSums(MatmulOp matmul) const {
  Value rhs = matmul.getRhs();
  if (!shapeOf(rhs).front().isMultipleOf(ranks))
    return {};
  // All ranks must decide alike, though one's share may straddle two heads.
  SmallVector<Operation *> cut = tryShare(matmul, 0, /*keep=*/false);
  for (int64_t other = 1; other < ranks; ++other)
    if (cut.empty() || tryShare(matmul, other, /*keep=*/false) != cut)
      return {};
  tryShare(matmul, rank, /*keep=*/true);

  TensorBuilder b(matmul);
  // Partial sums stay in f32, as they would within one kernel.
  Type element = elementTypeOf(matmul);
  Value part = b.rebuild(matmul, {matmul.getLhs(), share(b, rhs, 0, rank)},
                         shapeOf(matmul), b.getF32Type());
  Value sum = AllReduceOp::create(b, b.getLocation(), part.getType(), part,
                                  /*buffers=*/nullptr);
  matmul.replaceAllUsesWith(b.cast(sum, element, /*relaxed=*/true));
  matmul.erase();
  return cut;
}

/// A projection with no partner is worth a collective if its weights are far
/// larger than its result, as a decoder's vocabulary is.
bool Sharder::splitColumns(MatmulOp matmul) const {
  constexpr int64_t minRatio = 8, minBytes = 1 << 20;
  Shape shape = shapeOf(matmul);
  int64_t bytes = byteCount(matmul.getRhs()).hint();
  if (!shape.back().isMultipleOf(ranks) || bytes < minBytes ||
      bytes / minRatio < byteCount(matmul).hint())
    return false;
  TensorBuilder b(matmul);
  Shape own = shape;
  own.back() = floorDiv(own.back(), ranks);
  Value part =
      b.rebuild(matmul, {matmul.getLhs(), share(b, matmul.getRhs(), 1, rank)},
                own, elementTypeOf(matmul));
  own.insert(own.begin(), ranks);
  Value parts = AllGatherOp::create(b, b.getLocation(),
                                    tensorType(own, elementTypeOf(matmul)),
                                    part, /*buffers=*/nullptr);
  auto order = llvm::to_vector(llvm::seq(rankOf(parts)));
  std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
  matmul.replaceAllUsesWith(b.reshape(b.transpose(parts, order), shape));
  matmul.erase();
  return true;
}

int64_t Sharder::run(func::FuncOp function) {
  // A pair erases only ops that come before its second matmul. What it builds
  // differs from rank to rank, and so must not be gathered.
  int64_t collectives = 0;
  auto projections = llvm::filter_to_vector(opsOf(function), isProjection);
  DenseSet<Operation *> paired;
  for (Operation *op : projections)
    if (auto cut = splitSums(cast<MatmulOp>(op)); !cut.empty()) {
      paired.insert(op);
      paired.insert_range(cut);
      ++collectives;
    }
  for (Operation *op : projections)
    if (!paired.contains(op))
      collectives += splitColumns(cast<MatmulOp>(op)) ? 1 : 0;
  eraseUnusedOps(function);
  return collectives;
}

namespace {
struct ShardPass : impl::ShardPassBase<ShardPass> {
  using ShardPassBase::ShardPassBase;

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (failed(checkPartition(function, rank, ranks)))
      return signalPassFailure();
    if (Sharder(rank, ranks).run(function) > 0)
      return;
    emitError(function.getLoc(), "the model has nothing that ")
            .append(ranks.getValue(), " ranks can share")
            .attachNote()
        << "it needs pairs of matmuls by weights, whose inner size or number "
           "of heads is a multiple of "
        << ranks.getValue() << "; quantised weights are not shared";
    signalPassFailure();
  }
};
} // namespace

} // namespace atlas
