//===- Rewriting.cpp - What several passes need ---------------------------===//

#include "lib/Transforms/Rewriting.h"

using namespace mlir;

namespace atlas {

SmallVector<Operation *> opsOf(func::FuncOp function) {
  if (function.isExternal())
    return {};
  // A list has to be walked to be counted, so the vector grows instead.
  SmallVector<Operation *> ops;
  for (Operation &op : function.front().without_terminator())
    ops.push_back(&op);
  return ops;
}

void eraseUnusedOps(func::FuncOp function) {
  if (function.isExternal())
    return;
  for (Operation &op : llvm::make_early_inc_range(
           llvm::drop_begin(llvm::reverse(function.front()))))
    if (isOpTriviallyDead(&op))
      op.erase();
}

bool anyConsumer(Value value, function_ref<bool(OpOperand &)> test) {
  // The next use to look at, of the value and of each view on the way down.
  for (SmallVector<Value::use_iterator> path{value.use_begin()};
       !path.empty();) {
    if (path.back() == value.use_end()) {
      path.pop_back();
      continue;
    }
    OpOperand &use = *path.back()++;
    if (isView(use.getOwner()))
      path.push_back(use.getOwner()->getResult(0).use_begin());
    else if (test(use))
      return true;
  }
  return false;
}

void forEachConsumer(Value value, function_ref<void(OpOperand &)> visit) {
  anyConsumer(value, [&](OpOperand &use) {
    visit(use);
    return false;
  });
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
