//===- Assert.cpp - Fails a run on bad data -------------------------------===//

#include "lib/Codegen/CPU/KernelEmitter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace atlas::cpu {

/// Whether every element of `condition` is true.
static Value emitAll(KernelEmitter &e, Value condition) {
  constexpr int64_t vectorLanes = 8;
  CodeBuilder &b = e.builder();
  Type flag = b.getI1Type();
  Shape shape = shapeOf(condition);
  Value all = emitIdentity(b, ReduceKind::Min, flag);
  for (const SweepPart &part : sweepParts(product(shape), {vectorLanes, 1})) {
    auto step = [&](const Expr &first, ValueRange soFar) {
      Index index = delinearize(first + e.lane(part.lanes), shape);
      return Values{emitCombine(b, ReduceKind::Min, flag, soFar[0],
                                e.element(condition, index))};
    };
    Values lanes = e.loop(part.first, part.limit, part.lanes,
                          broadcastLanes(b, all, part.lanes), step);
    all = emitCombineLanes(b, ReduceKind::Min, flag, lanes[0]);
  }
  return all;
}

/// A single task takes the assertions in order, so the first to fail is the one
/// that is reported.
void emitAssertionKernel(KernelEmitter &e, FusionOp fusion) {
  CodeBuilder &b = e.builder();
  auto number = [&](int32_t value) {
    return emitConstant(b, b.getI32IntegerAttr(value));
  };
  e.forEachTask({1}, [&](ArrayRef<Expr>) {
    Value word = e.resultBuffer(0);
    for (int32_t position = 0; AssertOp op : fusion.getOps<AssertOp>()) {
      Value holds = emitAll(e, op.getCondition());
      Value seen = e.load(word, 0, 1);
      Value keeps = b.create<arith::OrIOp>(
          holds,
          b.create<arith::CmpIOp>(arith::CmpIPredicate::ne, seen, number(0)));
      Value own = b.create<arith::AddIOp>(e.firstError(), number(position++));
      e.store(word, 0, 1, emitSelect(b, keeps, seen, own));
    }
  });
}

} // namespace atlas::cpu
