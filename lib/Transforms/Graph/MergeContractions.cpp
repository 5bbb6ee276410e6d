//===- MergeContractions.cpp - Products as tensor cores like them ---------===//

#include "lib/Transforms/Graph/Groups.h"
#include "lib/Transforms/Graph/NewestPiece.h"
#include "lib/Transforms/Rewriting.h"

#include "lib/Kernels/FamilyRegistry.h"

#include <numeric>

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_MERGECONTRACTIONSPASS
#include "lib/Transforms/Passes.h.inc"

//===----------------------------------------------------------------------===//
// Matmuls that are summed
//===----------------------------------------------------------------------===//

static bool isAdd(Operation *op) {
  auto binary = dyn_cast_if_present<BinaryOp>(op);
  return binary && binary.getKind() == BinaryKind::Add;
}

/// Collects the terms of a sum, through the additions that only it needs.
static void collectTerms(Operation *add, SmallVectorImpl<Value> &terms) {
  constexpr size_t maxTerms = 8;
  terms.assign(add->operand_begin(), add->operand_end());
  for (size_t next = 0; next < terms.size() && terms.size() < maxTerms;) {
    Operation *inner = terms[next].getDefiningOp();
    if (!isAdd(inner) || !inner->hasOneUse()) {
      ++next;
      continue;
    }
    terms[next] = inner->getOperand(0);
    terms.push_back(inner->getOperand(1));
  }
}

/// `term`, if it is a product with weights that nothing else needs.
static MatmulOp asProjection(Value term) {
  auto matmul = term.getDefiningOp<MatmulOp>();
  bool suits = matmul && matmul->hasOneUse() && rankOf(matmul.getRhs()) == 2 &&
               isRunInvariant(matmul.getRhs());
  return suits ? matmul : MatmulOp();
}

/// `a1 x w1 + a2 x w2` as `[a1 a2] x [w1; w2]`, or null if the kernel couldn't
/// read a1 and a2 where they are.
static Value joinAlongK(TensorBuilder &b, MatmulOp first, MatmulOp second,
                        const Device &target) {
  if (elementTypeOf(first.getLhs()) != elementTypeOf(second.getLhs()) ||
      first.getTf32() != second.getTf32())
    return {};
  auto lines = [&](MatmulOp op) { return b.transpose(op.getRhs(), {1, 0}); };
  Value weights = b.materialize(b.concat({lines(first), lines(second)}, 1));
  Value joined =
      b.matmul(b.concat({first.getLhs(), second.getLhs()}, rankOf(first) - 1),
               b.transpose(weights, {1, 0}), elementTypeOf(first));
  auto matmul = joined.getDefiningOp<MatmulOp>();
  matmul.setTf32(first.getTf32());
  OperandAccess access =
      FamilyRegistry::of(matmul).access(matmul.getLhsMutable(), target);
  return access == OperandAccess::PiecesInPlace ? joined : Value();
}

static void shareSums(Operation *add, const Device &target) {
  SmallVector<Value> terms;
  collectTerms(add, terms);
  auto *others =
      std::stable_partition(terms.begin(), terms.end(), [](Value term) {
        return asProjection(term) != nullptr;
      });
  if (others - terms.begin() < 2)
    return;
  MatmulOp first = asProjection(terms[0]), second = asProjection(terms[1]);
  TensorBuilder b(add);
  b.setLocation(b.getFusedLoc({first.getLoc(), second.getLoc()}));
  Value sum = joinAlongK(b, first, second, target);
  if (!sum)
    sum = joinAlongK(b, second, first, target);
  if (!sum)
    return;
  b.setLocation(add->getLoc());
  // The biases are added to each other, once, when constants are folded.
  Value bias;
  for (Value term : ArrayRef(terms).drop_front(2)) {
    if (isRunInvariant(term))
      bias = bias ? b.add(bias, term) : term;
    else
      sum = b.add(sum, term);
  }
  add->getResult(0).replaceAllUsesWith(bias ? b.add(sum, bias) : sum);
}

//===----------------------------------------------------------------------===//
// Narrow groups of a convolution
//===----------------------------------------------------------------------===//

/// Joins groups until their channels fill whole steps of k. The products that
/// this adds take the place of those that a narrow tile would leave idle.
static void widenGroups(ConvOp conv, const Device &target) {
  constexpr int64_t maxSteps = 3;
  std::optional<Contraction> c = Contraction::of(conv);
  Shape filter = shapeOf(conv.getFilter());
  if (!c || !suitsTensorCores(*c, target) || !isWeight(conv.getFilter()) ||
      !product(filter).isConstant())
    return;
  int64_t bytes = filter.back().upperBound() * c->elementBytes();
  // Tensor-core kernels read k a cache line at a time.
  constexpr int64_t lineBytes = 128;
  int64_t factor = lineBytes / std::gcd(bytes, lineBytes);
  if (factor == 1 || c->groups() % factor != 0 ||
      bytes * factor > maxSteps * lineBytes)
    return;
  joinGroups(conv, factor);
}

//===----------------------------------------------------------------------===//
// Operands that can't be read in whole accesses
//===----------------------------------------------------------------------===//

/// Gives a large matmul copies of its operands that have k contiguous, and
/// padded with zeros to a multiple of 16 bytes, where it would crawl without.
static void alignOperands(MatmulOp matmul, const Device &target) {
  constexpr int64_t minProducts = 1 << 27, minUses = 128, accessBytes = 16;
  // A shorter k takes as long as this one does.
  constexpr int64_t minDepth = 128;
  std::optional<Contraction> c = Contraction::of(matmul);
  if (!c || !suitsTensorCores(*c, target) || !c->depth().isConstant() ||
      (c->tiles(1, 1) * max(c->depth(), minDepth)).hint() < minProducts ||
      std::min(c->rows().hint(), c->columns().hint()) < minUses)
    return;
  int64_t whole = accessBytes / c->elementBytes();
  Expr depth = ceilDiv(c->depth(), whole) * whole;
  auto isSlow = [&](Side side) {
    VectorAccess access = c->access(side);
    // `ldmatrix` and `wgmma` transpose only 16-bit operands, so TF32 must be
    // K-major.
    return access.width < whole ||
           (access.axis != Axis::K && !is16BitFloat(c->element()));
  };
  bool pads = depth != c->depth() && (isSlow(Side::A) || isSlow(Side::B));
  TensorBuilder b(matmul);
  auto copy = [&](Value lines) {
    Shape shape = shapeOf(lines);
    shape.back() = depth;
    return b.materialize(!pads ? lines
                               : b.pad(lines, b.scalar(c->element(), 0),
                                       Shape(shape.size(), 0), shape));
  };
  auto order = llvm::to_vector(llvm::seq(rankOf(matmul.getRhs())));
  std::swap(order.end()[-1], order.end()[-2]);
  if (pads || isSlow(Side::B))
    matmul.getRhsMutable().set(
        b.transpose(copy(b.transpose(matmul.getRhs(), order)), order));
  if (pads)
    matmul.getLhsMutable().set(copy(matmul.getLhs()));
}

/// Starts each row of a large matmul's weights on a cache line. TMA would
/// otherwise read two lines for every step of k.
static void alignWeightRows(MatmulOp matmul, const Device &target) {
  constexpr int64_t minExtent = 1024, lineBytes = 128;
  std::optional<Contraction> c = Contraction::of(matmul);
  Value weights = matmul.getRhs();
  if (!c || !target.hasTma || !suitsTensorCores(*c, target) ||
      rankOf(weights) != 2 || !isRunInvariant(weights) ||
      !elementCount(weights).isConstant() ||
      std::min({c->rows().hint(), c->columns().hint(), c->depth().hint()}) <
          minExtent)
    return;
  int64_t perLine = lineBytes / c->elementBytes();
  if (c->depth().isMultipleOf(perLine))
    return;
  TensorBuilder b(matmul);
  Value rows = b.materialize(
      b.pad(b.transpose(weights, {1, 0}), b.scalar(c->element(), 0), {0, 0},
            {c->columns(), ceilDiv(c->depth(), perLine) * perLine}));
  matmul.getRhsMutable().set(
      b.transpose(b.sliceAxis(rows, 1, 0, c->depth()), {1, 0}));
}

namespace {
struct MergeContractionsPass
    : impl::MergeContractionsPassBase<MergeContractionsPass> {
  using MergeContractionsPassBase::MergeContractionsPassBase;

  void runOnOperation() override {
    const Device *device = findDevice(getOperation(), target);
    if (!device)
      return signalPassFailure();
    for (Operation *op : opsOf(getOperation())) {
      if (auto conv = dyn_cast<ConvOp>(op))
        widenGroups(conv, *device);
      else if (auto matmul = dyn_cast<MatmulOp>(op))
        alignOperands(matmul, *device);
      else if (device->hasTma && isAdd(op) &&
               !(op->hasOneUse() && isAdd(*op->user_begin())))
        shareSums(op, *device);
    }
    eraseUnusedOps(getOperation());
    for (Operation *op : opsOf(getOperation()))
      if (auto matmul = dyn_cast<MatmulOp>(op); matmul && device->hasTma)
        splitOffNewestPiece(matmul, *device);
    for (Operation *op : opsOf(getOperation()))
      if (auto matmul = dyn_cast<MatmulOp>(op))
        alignWeightRows(matmul, *device);
    eraseUnusedOps(getOperation());
  }
};
} // namespace

} // namespace atlas
