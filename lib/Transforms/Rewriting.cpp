//===- Rewriting.cpp - What several passes need ---------------------------===//

#include "Rewriting.h"

using namespace mlir;

namespace atlas {

Permutation sortingOrder(ArrayRef<int64_t> values) {
  auto order = llvm::to_vector<4>(llvm::seq<int64_t>(std::ssize(values)));
  llvm::sort(order,
             [&](int64_t a, int64_t b) { return values[a] < values[b]; });
  return order;
}

SmallVector<Operation *> opsOf(func::FuncOp function) {
  if (function.isExternal())
    return {};
  return llvm::to_vector(
      llvm::make_pointer_range(function.front().without_terminator()));
}

void eraseUnusedOps(func::FuncOp function) {
  SmallVector<Operation *> ops = opsOf(function);
  for (Operation *op : llvm::reverse(ops))
    if (op->use_empty())
      op->erase();
}

void forEachConsumer(Value value, function_ref<void(OpOperand &)> visit) {
  for (SmallVector<Value> pending{value}; !pending.empty();)
    for (OpOperand &use : pending.pop_back_val().getUses()) {
      if (isView(use.getOwner()))
        pending.push_back(use.getOwner()->getResult(0));
      else
        visit(use);
    }
}

Value replayViews(TensorBuilder &builder, Value view, Value base) {
  SmallVector<Operation *> chain;
  for (Operation *op; isView(op = view.getDefiningOp());
       view = op->getOperand(0))
    chain.push_back(op);
  for (Operation *op : llvm::reverse(chain))
    base = builder.rebuild(op, base, shapeOf(op->getResult(0)),
                           elementTypeOf(base));
  return base;
}

} // namespace atlas
