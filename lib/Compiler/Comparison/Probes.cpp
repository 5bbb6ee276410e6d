//===- Probes.cpp - Makes every kernel's results visible ------------------===//

#include "lib/Compiler/Comparison/Probes.h"

#include "lib/Analysis/StageGraph.h"
#include "lib/Dialect/Builders.h"
#include "lib/Dialect/Constants.h"
#include "lib/Dialect/NodeNames.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace atlas {

static bool onlyMoves(Operation *op) {
  return isView(op) || isa_and_present<CastOp, MaterializeOp>(op);
}

static StringRef nodeOf(Location location) {
  SmallVector<StringRef> names = nodeNames(location);
  return names.empty() ? "" : names.front();
}

/// The last node to do arithmetic on `value`, or else the last to move it.
static StringRef findWriter(Value value) {
  Value source = value;
  while (Operation *op = source.getDefiningOp()) {
    if (isa<Stage>(op))
      source = yieldedFor(source);
    else if (onlyMoves(op))
      source = op->getOperand(0);
    else
      return nodeOf(op->getLoc());
  }
  return nodeOf(value.getLoc());
}

static SmallVector<StringRef> findReaders(Value value) {
  SetVector<StringRef> names;
  for (SmallVector<Value> pending{value}; !pending.empty();)
    for (OpOperand &use : pending.pop_back_val().getUses()) {
      Operation *user = use.getOwner();
      if (auto fusion = dyn_cast<FusionOp>(user))
        pending.push_back(
            fusion.getBody()->getArgument(use.getOperandNumber()));
      else if (onlyMoves(user))
        pending.push_back(user->getResult(0));
      else if (isa<YieldOp>(user))
        pending.push_back(
            user->getParentOp()->getResult(use.getOperandNumber()));
      else if (!isa<func::ReturnOp>(user))
        names.insert(nodeOf(user->getLoc()));
    }
  names.remove("");
  return llvm::to_vector(names);
}

/// The 16-bit tensors that `fusion` computes for its own products or its later
/// stages to read.
static SmallVector<Value> findRoundings(FusionOp fusion) {
  SetVector<Value> roundings;
  auto add = [&](Value source) {
    if (is16BitFloat(elementTypeOf(source)) && source.getDefiningOp() &&
        !isRunInvariant(source) && !source.getDefiningOp<StageOp>())
      roundings.insert(source);
  };
  StageGraph graph(fusion);
  for (Stage stage : graph.stages()) {
    for (Operation &op : *stage.getBody())
      if (isAnchor(&op))
        for (Value factor :
             op.getOperands().take_front(isa<AttentionOp>(op) ? 3 : 2))
          add(stripViews(factor));
    for (Value result : stage->getResults())
      if (!graph.stores(result))
        add(yieldedFor(result));
  }
  return roundings.takeVector();
}

std::vector<Probe> addProbes(func::FuncOp function) {
  Operation *exit = function.front().getTerminator();
  std::vector<Probe> probes;
  for (auto [launch, fusion] : llvm::enumerate(function.getOps<FusionOp>())) {
    if (holdsAssertions(fusion))
      continue;
    for (Value inner : findRoundings(fusion))
      probes.push_back({launch, inner, /*isStored=*/false, 0, findWriter(inner),
                        findReaders(inner)});
    for (Value result : fusion.getResults()) {
      size_t output =
          llvm::find(exit->getOperands(), result) - exit->operand_begin();
      if (output == exit->getNumOperands()) {
        (void)function.insertResult(output, result.getType(), nullptr);
        exit->insertOperands(output, result);
      }
      probes.push_back({launch, result, /*isStored=*/true, output,
                        findWriter(result), findReaders(result)});
    }
  }
  for (size_t output = exit->getNumOperands(); Probe &probe : probes)
    if (!probe.isStored)
      probe.output = output++;
  return probes;
}

static void inlineStage(Stage stage) {
  Block *body = stage.getBody();
  for (auto [argument, input] :
       llvm::zip_equal(body->getArguments(), stage->getOperands()))
    argument.replaceAllUsesWith(input);
  stage->replaceAllUsesWith(stage.getYielded());
  body->getTerminator()->erase();
  stage->getBlock()->getOperations().splice(stage->getIterator(),
                                            body->getOperations());
  stage->erase();
}

OwningOpRef<func::FuncOp> shadowOf(func::FuncOp function,
                                   ArrayRef<Probe> probes) {
  IRMapping copies;
  OwningOpRef<func::FuncOp> shadow = function.clone(copies);
  shadow->walk(inlineStage);
  Operation *exit = shadow->front().getTerminator();
  for (const Probe &probe : probes)
    if (!probe.isStored) {
      (void)shadow->insertResult(probe.output, probe.tensor.getType(), nullptr);
      exit->insertOperands(probe.output, copies.lookup(probe.tensor));
    }
  shadow->walk([](Operation *op) {
    op->removeAttr("tf32");
    op->removeAttr("approximate");
  });
  TensorBuilder b(exit);
  for (OpOperand &result : exit->getOpOperands())
    if (is16BitFloat(elementTypeOf(result.get())))
      result.set(b.cast(result.get(), b.getF32Type(), /*relaxed=*/true));
  shadow->setType(
      b.getFunctionType(shadow->getArgumentTypes(), exit->getOperandTypes()));
  return shadow;
}

} // namespace atlas
