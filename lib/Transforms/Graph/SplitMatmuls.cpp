//===- SplitMatmuls.cpp - Splits that spare a pass over memory ------------===//

#include "lib/Transforms/Parts.h"

#include "lib/Analysis/Indexing.h"
#include "lib/Kernels/FamilyRegistry.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_SPLITMATMULSPASS
#include "lib/Transforms/Passes.h.inc"

//===----------------------------------------------------------------------===//
// Batch axes
//===----------------------------------------------------------------------===//
//
// PyTorch's `bmm` has one batch axis, so models merge the batch with the heads.
// An operand that was a transpose, or was repeated for each sample, then has no
// one stride along that axis, and would have to be copied:
//
//   [8, 384, 12, 64] -> transpose -> [8, 12, 384, 64] -> [96, 384, 64]
//
// With the batch as [8, 12] again, the kernel reads it where it is.

/// What the address of `operand` divides its batch's index by, if anything.
static std::optional<Expr> innerBatchOf(Value operand) {
  Index point = identityIndex(shapeOf(operand));
  Expr offset = resolveViews(operand, point).offset();
  for (const Term &term : offset.terms())
    for (const AtomRef &atom : term.factors)
      if ((atom->kind == Atom::FloorDiv || atom->kind == Atom::Mod) &&
          atom->lhs == point.front())
        return atom->rhs;
  return std::nullopt;
}

static int64_t countCopies(Operation *matmul, const Device &target) {
  return llvm::count_if(matmul->getOpOperands(), [&](OpOperand &operand) {
    return FamilyRegistry::of(matmul).access(operand, target) ==
           OperandAccess::DenseCopy;
  });
}

/// Returns whether it built any op.
static bool splitBatch(MatmulOp matmul, const Device &target) {
  std::optional<Expr> inner = innerBatchOf(matmul.getLhs());
  if (!inner)
    inner = innerBatchOf(matmul.getRhs());
  std::optional<Expr> outer =
      inner ? exactDiv(shapeOf(matmul).front(), *inner) : std::nullopt;
  if (!outer)
    return false;
  auto split = [&](Value value) {
    Shape shape = shapeOf(value);
    return Shape{*outer, *inner, shape[1], shape[2]};
  };
  TensorBuilder b(matmul);
  Value lhs = matmul.getLhs(), rhs = matmul.getRhs();
  Value product = b.rebuild(
      matmul, {b.reshape(lhs, split(lhs)), b.reshape(rhs, split(rhs))},
      split(matmul), elementTypeOf(matmul));
  if (countCopies(product.getDefiningOp(), target) <
      countCopies(matmul, target))
    matmul.replaceAllUsesWith(b.reshape(product, shapeOf(matmul)));
  return true;
}

//===----------------------------------------------------------------------===//
// Gated linear units
//===----------------------------------------------------------------------===//

/// The first few ops that `value` reaches through elementwise ops alone.
static SetVector<Operation *> elementwiseAfter(Value value) {
  constexpr size_t maxOps = 32;
  SetVector<Operation *> ops;
  auto addUsers = [&](Value used) {
    ops.insert_range(llvm::make_filter_range(used.getUsers(), isElementwise));
  };
  addUsers(value);
  for (size_t next = 0; next < ops.size() && ops.size() < maxOps; ++next)
    addUsers(ops[next]->getResult(0));
  return ops;
}

/// The users of `value`, if they are its two halves along the last axis, and
/// meet again in an elementwise op.
static SmallVector<SliceOp, 2> gatedHalvesOf(Value value) {
  Part half = wholeOf(value);
  if (!half.back().extent.isMultipleOf(2) || !value.hasNUses(2))
    return {};
  half.back().extent = floorDiv(half.back().extent, 2);
  SmallVector<SliceOp, 2> halves;
  for (const Expr &start : {Expr(0), half.back().extent}) {
    half.back().start = start;
    auto found = llvm::find_if(value.getUsers(), [&](Operation *user) {
      return isa<SliceOp>(user) && partOf(cast<SliceOp>(user)) == half;
    });
    if (found == value.user_end())
      return {};
    halves.push_back(cast<SliceOp>(*found));
  }
  SetVector<Operation *> after = elementwiseAfter(halves[0]);
  bool meet = llvm::any_of(elementwiseAfter(halves[1]),
                           [&](Operation *op) { return after.contains(op); });
  return meet ? halves : SmallVector<SliceOp, 2>();
}

/// Returns whether it built any op.
static bool splitColumns(MatmulOp matmul) {
  // With fewer rows, the weights take the time, and one launch streams them
  // best.
  constexpr int64_t minRows = 512;
  Shape shape = shapeOf(matmul);
  if (product(ArrayRef(shape).drop_back()).hint() < minRows ||
      stripViews(matmul.getRhs()).getDefiningOp<DequantizeOp>())
    return false;
  auto bias = matmul->hasOneUse() ? dyn_cast<BinaryOp>(*matmul->user_begin())
                                  : BinaryOp();
  SmallVector<SliceOp, 2> halves =
      gatedHalvesOf(bias ? bias.getResult() : matmul.getResult());
  for (SliceOp half : halves) {
    TensorBuilder b(half);
    Shape narrow = shapeOf(half);
    auto columnsOf = [&](Value value) {
      return b.sliceAxis(value, rankOf(value) - 1,
                         half.getStarts().getValues().back(), narrow.back());
    };
    Value result =
        b.rebuild(matmul, {matmul.getLhs(), columnsOf(matmul.getRhs())}, narrow,
                  elementTypeOf(matmul));
    if (bias) {
      auto operands = llvm::map_to_vector(bias->getOperands(), [&](Value term) {
        return term == matmul ? result : columnsOf(term);
      });
      result = b.rebuild(bias, operands, narrow, elementTypeOf(bias));
    }
    half.replaceAllUsesWith(result);
  }
  return !halves.empty();
}

namespace {
struct SplitMatmulsPass : impl::SplitMatmulsPassBase<SplitMatmulsPass> {
  using SplitMatmulsPassBase::SplitMatmulsPassBase;

  void runOnOperation() override {
    const Device *device = findDevice(getOperation(), target);
    if (!device)
      return signalPassFailure();
    bool changed = false;
    for (MatmulOp matmul : llvm::to_vector(getOperation().getOps<MatmulOp>())) {
      if (rankOf(matmul.getRhs()) == 2)
        changed |= splitColumns(matmul);
      else if (rankOf(matmul.getRhs()) == 3)
        changed |= splitBatch(matmul, *device);
    }
    if (!changed)
      return markAllAnalysesPreserved();
    eraseUnusedOps(getOperation());
  }
};
} // namespace

} // namespace atlas
