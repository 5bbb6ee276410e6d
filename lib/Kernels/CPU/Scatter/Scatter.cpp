//===- Scatter.cpp - `cpu_scatter`: updates in place, in their order ------===//
//
// The result starts as the data. A task has some columns of some batches, so no
// two tasks write one element.
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CPU/Common/Cost.h"
#include "lib/Kernels/CPU/CpuFamily.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace atlas::cpu {

static void applyUpdate(KernelEmitter &e, ScatterOp op, const Expr &batch,
                        const Expr &update, const Block &columns) {
  CodeBuilder &b = e.builder();
  Shape shape = op.getSliceShape();
  Type element = elementTypeOf(op);
  Value result = e.resultBuffer(0);
  Value index = b.create<arith::IndexCastOp>(
      b.getIndexType(), e.element(op.getIndices(), {batch, update}));
  Value exists = b.create<arith::CmpIOp>(arith::CmpIPredicate::ult, index,
                                         e.emit(shape[1]));
  // A wrongly predicted branch costs more than a slice of one element. So such
  // an update that is dropped writes the first slice's old value back.
  bool branches = shape[2] != 1;
  e.emitIf(branches ? exists : e.emitLess(0, shape[1]), [&] {
    Expr slice = e.variable(
        branches ? index : emitSelect(b, exists, index, e.emit(0)), shape[1]);
    e.sweep(columns.count, [&](const Expr &i) {
      Expr column = columns.first + i;
      Expr offset = linearize({batch, slice, column}, shape);
      Value old = e.load(result, offset, product(shape));
      Value value = e.element(op.getUpdates(), {batch, update, column});
      if (std::optional<ReduceKind> kind = op.getKind())
        value =
            emitCombine(b, *kind, element, fromStorage(b, old, element), value);
      value = toStorage(b, value, element);
      e.store(result, offset, product(shape),
              branches ? value : emitSelect(b, exists, value, old));
    });
  });
}

namespace {
struct ScatterSchedule {
  /// The block of the updates that a task applies.
  int64_t batches = 0, columns = 0;

  static constexpr auto fields() {
    using S = ScatterSchedule;
    return std::array{Field("batches", &S::batches),
                      Field("columns", &S::columns)};
  }
};

struct ScatterFamily final : CpuFamily<Problem, ScatterSchedule> {
  StringRef name() const override { return "cpu_scatter"; }

  Match match(const StageGraph &graph, const Device &device) const override {
    if (!isa_and_present<ScatterOp>(kernelOwner(graph.fusion())))
      return Refusal{"needs an atlas.scatter"};
    return Problem(graph, device);
  }

  Schedules candidates(const Problem &problem) const override {
    constexpr int64_t minColumns = 64, maxColumnTasks = 16;
    auto op = cast<ScatterOp>(kernelOwner(problem.fusion()));
    Shape shape = shapeOf(op.getUpdates());
    auto columns = static_cast<int64_t>(llvm::PowerOf2Ceil(
        std::max(shape[2].hint() / maxColumnTasks, minColumns)));
    int64_t points = typicalExtent(shape[1] * min(shape[2], columns));
    return {ScatterSchedule{
        std::max<int64_t>(pointsPerTask(problem.fusion()) / points, 1),
        columns}};
  }

  Estimate estimate(const Problem &problem,
                    const ScatterSchedule &) const override {
    // Most accesses miss L1.
    constexpr double cyclesPerAccess = 8;
    auto op = cast<ScatterOp>(kernelOwner(problem.fusion()));
    Shape shape = shapeOf(op.getUpdates());
    shape[2] = ceilDiv(shape[2], problem.device().vectorLanes());
    return estimateKernel(problem, cyclesPerAccess * hintOf(product(shape)));
  }

  void emit(const Problem &problem, const ScatterSchedule &schedule,
            KernelEmitter &e) const override {
    auto op = cast<ScatterOp>(kernelOwner(problem.fusion()));
    Shape shape = shapeOf(op.getUpdates());
    Shape grid{ceilDiv(shape[0], schedule.batches),
               ceilDiv(shape[2], schedule.columns)};
    e.forEachTask(grid, [&](ArrayRef<Expr> task) {
      Block batches =
          e.block(task[0] * schedule.batches, schedule.batches, shape[0]);
      Block columns =
          e.block(task[1] * schedule.columns, schedule.columns, shape[2]);
      e.loop(0, batches.count, 1, [&](const Expr &batch) {
        e.loop(0, shape[1], 1, [&](const Expr &update) {
          applyUpdate(e, op, batches.first + batch, update, columns);
        });
      });
    });
  }
};
} // namespace
} // namespace atlas::cpu

namespace atlas {

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createCpuScatterFamily() {
  return std::make_unique<cpu::ScatterFamily>();
}

} // namespace atlas
