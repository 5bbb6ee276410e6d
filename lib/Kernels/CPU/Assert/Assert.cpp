//===- Assert.cpp - `cpu_assert`: fails a run on bad data -----------------===//

#include "lib/Kernels/CPU/Common/Cost.h"
#include "lib/Kernels/CPU/CpuFamily.h"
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
static void emitAssertions(KernelEmitter &e, FusionOp fusion) {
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

namespace {
struct AssertFamily final : CpuFamily<Problem, EmptySchedule> {
  StringRef name() const override { return "cpu_assert"; }

  Match match(const StageGraph &graph, const Device &device) const override {
    if (!isa_and_present<AssertOp>(kernelOwner(graph.fusion())))
      return Refusal{"needs an atlas.assert"};
    return Problem(graph, device);
  }

  Schedules candidates(const Problem &) const override {
    return {EmptySchedule{}};
  }

  Estimate estimate(const Problem &problem,
                    const EmptySchedule &) const override {
    return estimateKernel(problem, /*mainLoopCycles=*/0);
  }

  void emit(const Problem &problem, const EmptySchedule &,
            KernelEmitter &e) const override {
    emitAssertions(e, problem.fusion());
  }
};
} // namespace
} // namespace atlas::cpu

namespace atlas {

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createCpuAssertFamily() {
  return std::make_unique<cpu::AssertFamily>();
}

} // namespace atlas
