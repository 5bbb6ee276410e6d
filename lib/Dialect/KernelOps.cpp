//===- KernelOps.cpp - The operations that own their kernels --------------===//

#include "lib/Dialect/FftLengths.h"
#include "lib/Dialect/Ops.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace atlas {

Operation *kernelOwner(Stage stage) {
  for (Operation &op : *stage.getBody())
    if (ownsKernel(&op))
      return &op;
  return nullptr;
}

LogicalResult AssertOp::verify() {
  if (!elementTypeOf(getCondition()).isInteger(1))
    return emitError("the condition must be Boolean");
  if (rankOf(*this) != 0 || !elementTypeOf(*this).isSignlessInteger(32))
    return emitError("the result must be a scalar of i32");
  if (!llvm::all_of(getResult().getUsers(), [](Operation *user) {
        return isa<YieldOp>(user) && isa<FusionOp>(user->getParentOp());
      }))
    return emitError("no op can read the error word");
  return success();
}

Expr FftOp::getLines() {
  Shape shape = shapeOf(getInput());
  return shape[0] * shape[2];
}

LogicalResult FftOp::verify() {
  int64_t length = getLengthAttr().getInt();
  if (length < 2 || length > maxLength || !smallPrimesOf(length))
    return emitError("the length must be from 2 to ")
           << maxLength << ", with no prime factor over " << maxFftPrime;
  for (Value signal : {Value(getInput()), Value(getResult())}) {
    Shape shape = shapeOf(signal);
    if (!elementTypeOf(signal).isF32() || shape.size() != 4 ||
        (shape[3] != 1 && shape[3] != 2))
      return emitError("a signal must be f32 of the shape [A, N, B, 1 or 2]");
    if (!provablyAtMost(shape[1], length))
      return emitError("a signal of ")
             << shape[1].str() << " is longer than the transform";
  }
  Shape from = shapeOf(getInput()), to = shapeOf(getResult());
  if (from[0] != to[0] || from[2] != to[2])
    return emitError("only the second axis and the last may change");
  return success();
}

static LogicalResult verifyCallee(Operation *op, StringRef callee) {
  auto isWordCharacter = [](char c) { return llvm::isAlnum(c) || c == '_'; };
  if (callee.empty() || llvm::isDigit(callee.front()) ||
      !llvm::all_of(callee, isWordCharacter))
    return op->emitError("'") << callee << "' cannot be a function's name";
  return success();
}

LogicalResult CustomOp::verify() {
  // CUDA's limits. A kernel's parameters have 4 KiB.
  constexpr int64_t maxThreads = 1024, maxBlocksAlongX = (1LL << 31) - 1,
                    maxBlocks = 65535, maxParameters = 256;
  ArrayRef<Expr> grid = getGrid().getValues();
  int64_t threads = getThreadsAttr().getInt();
  if (getNumResults() == 0 ||
      getNumResults() + getNumOperands() > maxParameters)
    return emitError("a kernel needs a result, and takes at most ")
           << maxParameters << " tensors";
  if (threads < 1 || threads > maxThreads)
    return emitError("a block has from 1 to ")
           << maxThreads << " threads, not " << threads;
  if (static_cast<int64_t>(getSharedBytes()) < 0)
    return emitError("the shared memory cannot be negative");
  if (grid.empty() || grid.size() > 3)
    return emitError("the grid must have from 1 to 3 extents");
  for (auto [axis, blocks] : llvm::enumerate(grid))
    if (blocks.upperBound() < 0 ||
        blocks.maximum().value_or(0) >
            (axis == 0 ? maxBlocksAlongX : maxBlocks))
      return emitError("the grid ")
             << toString(grid) << " is outside CUDA's limits";
  return verifyCallee(*this, getCallee());
}

int64_t CustomOp::getElementCost() { return exactFunctionCost; }

LogicalResult CustomElementwiseOp::verify() {
  if (getInputs().empty())
    return emitError("an elementwise function needs an input");
  SmallVector<Value> tensors(getInputs());
  tensors.push_back(getResult());
  for (Value tensor : tensors) {
    Type element = elementTypeOf(tensor);
    if (shapeOf(tensor) != shapeOf(getResult()))
      return emitError("the inputs must have the result's shape");
    if (!isa<FloatType>(element) && !element.isSignlessInteger(32) &&
        !element.isSignlessInteger(64))
      return emitError("an elementwise function takes and gives floats, i32 "
                       "or i64, not ")
             << element;
  }
  return verifyCallee(*this, getCallee());
}

int64_t CustomElementwiseOp::getElementCost() { return exactFunctionCost; }

} // namespace atlas
