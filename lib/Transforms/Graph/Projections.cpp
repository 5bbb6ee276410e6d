//===- Projections.cpp - A matmul by weights, with its bias ---------------===//

#include "lib/Transforms/Graph/Projections.h"

#include "lib/Transforms/Rewriting.h"

using namespace mlir;

namespace atlas {

Projection Projection::of(MatmulOp matmul) {
  Projection plain{matmul, {}, matmul};
  auto add = matmul->hasOneUse() ? dyn_cast<BinaryOp>(*matmul->user_begin())
                                 : BinaryOp();
  if (!add || add.getKind() != BinaryKind::Add)
    return plain;
  Value other = add.getLhs() == plain.result ? add.getRhs() : add.getLhs();
  auto broadcast = other.getDefiningOp<BroadcastOp>();
  if (!broadcast || !isRunInvariant(other) ||
      llvm::any_of(broadcast.getAxes(),
                   [&](int64_t axis) { return axis != rankOf(add) - 1; }))
    return plain;
  return {matmul, broadcast.getInput(), add};
}

Value copyConstant(TensorBuilder &b, Value view) {
  Operation *constant = stripViews(view).getDefiningOp();
  constant->moveBefore(&constant->getBlock()->front());
  return replayViews(b, view, constant->getResult(0));
}

} // namespace atlas
