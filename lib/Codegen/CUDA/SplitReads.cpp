//===- SplitReads.cpp - Takes a function's reads out of it ----------------===//

#include "lib/Codegen/CUDA/SplitReads.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

using namespace mlir;

namespace atlas {

void eraseUnusedCode(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
    if (isOpTriviallyDead(&op)) {
      op.erase();
      continue;
    }
    for (Region &region : op.getRegions())
      for (Block &inner : region)
        eraseUnusedCode(inner);
  }
}

func::FuncOp splitReads(func::FuncOp function, ArrayRef<Value> excluded) {
  Block &late = function.front();
  auto earlyFunction = func::FuncOp::create(function.getLoc(), "reads",
                                            function.getFunctionType());
  OpBuilder b = OpBuilder::atBlockEnd(earlyFunction.addEntryBlock());
  IRMapping copies;
  for (auto [from, to] :
       llvm::zip_equal(late.getArguments(), earlyFunction.getArguments()))
    if (!llvm::is_contained(excluded, from))
      copies.map(from, to);

  // Copy every op that needs only what has been copied, and changes nothing.
  SmallVector<Value> reads;
  for (Operation &op : late.without_terminator()) {
    WalkResult needs = op.walk([&](Operation *inner) {
      for (Value operand : inner->getOperands())
        if (operand.getParentBlock() == &late && !copies.contains(operand))
          return WalkResult::interrupt();
      return WalkResult::advance();
    });
    if (needs.wasInterrupted() || !wouldOpBeTriviallyDead(&op))
      continue;
    b.clone(op, copies);
    if (!isMemoryEffectFree(&op))
      llvm::append_range(reads, op.getResults());
  }

  SmallVector<Value> results;
  for (Value read : reads) {
    results.push_back(copies.lookup(read));
    read.replaceAllUsesWith(late.addArgument(read.getType(), read.getLoc()));
  }
  // A read that only other reads needed isn't passed on.
  eraseUnusedCode(late);
  size_t first = late.getNumArguments() - results.size();
  for (size_t position = results.size(); position-- > 0;)
    if (late.getArgument(first + position).use_empty()) {
      late.eraseArgument(first + position);
      results.erase(results.begin() + position);
    }
  auto exit = func::ReturnOp::create(b, function.getLoc(), results);
  exit->setAttr("aggregate", b.getUnitAttr());
  return earlyFunction;
}

} // namespace atlas
