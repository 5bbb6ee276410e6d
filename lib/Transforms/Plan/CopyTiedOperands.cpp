//===- CopyTiedOperands.cpp - Gives tied results buffers to take ----------===//

#include "lib/Analysis/Aliasing.h"
#include "lib/Transforms/Passes.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_COPYTIEDOPERANDSPASS
#include "lib/Transforms/Passes.h.inc"

/// A fusion that copies `tensor`, just before `user`.
static Value copyBefore(Operation *user, Value tensor) {
  OpBuilder b(user);
  Location location = user->getLoc();
  Shape shape = shapeOf(tensor);
  auto copy = FusionOp::create(b, location, tensor.getType(), tensor,
                               ArrayRef<NamedAttribute>());
  copy.setMapsAttr(b.getArrayAttr(
      MapAttr::get(b.getContext(), shape, identityIndex(shape))));
  Block *body =
      b.createBlock(&copy.getRegion(), {}, tensor.getType(), location);
  YieldOp::create(b, location, body->getArguments());
  return copy.getResult(0);
}

namespace {
struct CopyTiedOperandsPass
    : impl::CopyTiedOperandsPassBase<CopyTiedOperandsPass> {
  void runOnOperation() override {
    for (Operation &op : getOperation().getOps())
      for (OpOperand *tied : tiedOperandsOf(&op))
        if (!reasonToCopy(*tied).empty())
          tied->set(copyBefore(&op, tied->get()));
  }
};
} // namespace

} // namespace atlas
