//===- Fuse.cpp - Groups ops into fusions ---------------------------------===//

#include "lib/Transforms/Fusion/Grouping.h"
#include "lib/Transforms/Fusion/Sharing.h"
#include "lib/Transforms/Rewriting.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_FUSEPASS
#include "lib/Transforms/Passes.h.inc"

/// Each output is a buffer of its own, which some kernel has to write.
static void copyAliasedOutputs(Operation *exit) {
  TensorBuilder b(exit);
  DenseSet<Value> returned;
  for (OpOperand &output : exit->getOpOperands()) {
    Operation *producer = output.get().getDefiningOp();
    if (!producer || isa<ConstantOp>(producer) ||
        !returned.insert(output.get()).second)
      output.set(b.materialize(output.get()));
  }
}

namespace {
struct FusePass : impl::FusePassBase<FusePass> {
  using FusePassBase::FusePassBase;

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    const Device *device = findDevice(function, target);
    if (!device)
      return signalPassFailure();
    if (function.isExternal() || !function.getOps<FusionOp>().empty())
      return;
    storeVaryingNumbers(function);
    eraseUnusedOps(function);
    copyAliasedOutputs(function.front().getTerminator());
    Grouping grouping = groupOps(function, *device, remarks);
    outlineGroups(function, grouping);
  }
};
} // namespace

} // namespace atlas
