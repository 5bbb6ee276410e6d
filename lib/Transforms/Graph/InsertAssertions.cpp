//===- InsertAssertions.cpp - Spells out how a run can fail on its data ---===//

#include "lib/Transforms/Rewriting.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_INSERTASSERTIONSPASS
#include "lib/Transforms/Passes.h.inc"

static void assertIndices(GatherOp op) {
  if (op.getClamp())
    return;
  Expr extent = shapeOf(op.getInput())[op.getAxis()];
  TensorBuilder(op).assertBetween(op.getIndices(), -extent, extent - 1,
                                  "an index");
  op.setClamp(true);
}

static void assertDivisors(BinaryOp op) {
  Type element = elementTypeOf(op);
  if (!element.isInteger() ||
      (op.getKind() != BinaryKind::Div && op.getKind() != BinaryKind::Rem))
    return;
  TensorBuilder b(op);
  b.assertion(b.compare(CompareKind::Ne, op.getRhs(), b.integer(element, 0)),
              "an integer is divided by zero");
}

namespace {
struct InsertAssertionsPass
    : impl::InsertAssertionsPassBase<InsertAssertionsPass> {
  void runOnOperation() override {
    // An op that no result needs is never computed, and so cannot fail.
    eraseUnusedOps(getOperation());
    for (Operation *op : opsOf(getOperation())) {
      if (auto gather = dyn_cast<GatherOp>(op))
        assertIndices(gather);
      else if (auto binary = dyn_cast<BinaryOp>(op))
        assertDivisors(binary);
    }
  }
};
} // namespace

} // namespace atlas
