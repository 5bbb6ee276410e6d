//===- SplitBatches.cpp - Undoes the merging of a matmul's batch axes -----===//
//
// PyTorch's `bmm` has one batch axis, so models merge the batch with the heads.
// An operand that was a transpose, or was repeated for each sample, then has no
// one stride along that axis, and would have to be copied:
//
//   [8, 384, 12, 64] -> transpose -> [8, 12, 384, 64] -> reshape -> [96, 384,
//   64]
//
// With the batch as [8, 12] again, the kernel reads it where it is.
//
//===----------------------------------------------------------------------===//

#include "lib/Transforms/Rewriting.h"

#include "lib/Analysis/Indexing.h"
#include "lib/Kernels/FamilyRegistry.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_SPLITBATCHESPASS
#include "lib/Transforms/Passes.h.inc"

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

static Value splitBatch(MatmulOp matmul, const Expr &inner,
                        const Device &target) {
  std::optional<Expr> outer = exactDiv(shapeOf(matmul).front(), inner);
  if (!outer)
    return {};
  auto split = [&](Value value) {
    Shape shape = shapeOf(value);
    return Shape{*outer, inner, shape[1], shape[2]};
  };
  TensorBuilder b(matmul);
  Value lhs = matmul.getLhs(), rhs = matmul.getRhs();
  Value product = b.rebuild(
      matmul, {b.reshape(lhs, split(lhs)), b.reshape(rhs, split(rhs))},
      split(matmul), elementTypeOf(matmul));
  return countCopies(product.getDefiningOp(), target) <
                 countCopies(matmul, target)
             ? b.reshape(product, shapeOf(matmul))
             : Value();
}

namespace {
struct SplitBatchesPass : impl::SplitBatchesPassBase<SplitBatchesPass> {
  using SplitBatchesPassBase::SplitBatchesPassBase;

  void runOnOperation() override {
    const Device *device = findDevice(getOperation(), target);
    if (!device)
      return signalPassFailure();
    bool tried = false;
    for (MatmulOp matmul : llvm::to_vector(getOperation().getOps<MatmulOp>())) {
      if (rankOf(matmul.getRhs()) != 3)
        continue;
      std::optional<Expr> inner = innerBatchOf(matmul.getLhs());
      if (!inner)
        inner = innerBatchOf(matmul.getRhs());
      tried |= inner.has_value();
      if (Value split = inner ? splitBatch(matmul, *inner, *device) : Value())
        matmul.replaceAllUsesWith(split);
    }
    if (!tried)
      return markAllAnalysesPreserved();
    eraseUnusedOps(getOperation());
  }
};
} // namespace

} // namespace atlas
