//===- Fuse.cpp - Groups ops into fusions ---------------------------------===//

#include "lib/Transforms/Fusion/Crops.h"
#include "lib/Transforms/Fusion/Grouping.h"
#include "lib/Transforms/Fusion/Sharing.h"
#include "lib/Transforms/Rewriting.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_FUSEPASS
#include "lib/Transforms/Passes.h.inc"

/// Each output is a buffer of its own, which some kernel has to write.
static void copyAliasedOutputs(func::FuncOp function) {
  Operation *exit = function.front().getTerminator();
  TensorBuilder b(exit);
  // A state that grows in place is never the copy.
  auto outputs =
      llvm::to_vector(llvm::make_pointer_range(exit->getOpOperands()));
  std::stable_partition(outputs.begin(), outputs.end(), [&](OpOperand *output) {
    return function.getResultAttr(output->getOperandNumber(),
                                  growingAxisAttribute);
  });
  DenseSet<Value> returned;
  for (OpOperand &output : llvm::make_pointee_range(outputs)) {
    Operation *producer = output.get().getDefiningOp();
    if (!producer || isa<ConstantOp, ParameterOp>(producer) ||
        !returned.insert(output.get()).second)
      output.set(b.materialize(output.get()));
  }
}

/// Scatters that start from one fill each write their own, and copy none.
static void separateFills(func::FuncOp function) {
  for (ScatterOp scatter : function.getOps<ScatterOp>())
    if (Value data = scatter.getData(); !data.hasOneUse() && matchSplat(data))
      scatter.getDataMutable().assign(TensorBuilder(scatter).materialize(data));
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
    if (!device->isCpu())
      sinkCrops(function);
    storeVaryingNumbers(function);
    eraseUnusedOps(function);
    copyAliasedOutputs(function);
    separateFills(function);
    Grouping grouping = groupOps(function, *device, remarks);
    outlineGroups(function, grouping);
  }
};
} // namespace

} // namespace atlas
