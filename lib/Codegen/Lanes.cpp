//===- Lanes.cpp - Values that step evenly from lane to lane --------------===//

#include "lib/Codegen/Lanes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace atlas {

Value emitSteps(CodeBuilder &b, Value first, int64_t step, int64_t lanes) {
  SmallVector<Attribute> steps;
  for (int64_t i : llvm::seq(lanes))
    steps.push_back(b.getIntegerAttr(first.getType(), i * step));
  auto type = VectorType::get(lanes, first.getType());
  return b.create<arith::AddIOp>(
      broadcastLanes(b, first, lanes),
      b.create<arith::ConstantOp>(DenseElementsAttr::get(type, steps)));
}

std::optional<int64_t> laneStride(const Expr &value) {
  int64_t lanes = IndexEmitter::lanesOf(value);
  if (lanes == 1)
    return 0;
  std::optional<Expr> stride = value.strideOf(IndexEmitter::lane(lanes));
  return stride ? stride->asConstant() : std::nullopt;
}

} // namespace atlas
