//===- Scan.cpp - `cpu_scan`: running totals, a line in each lane ---------===//
//
// A line is summed in order. Sums of f32 are carried in f64, so that their
// error doesn't grow with the line.
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CPU/Common/Cost.h"
#include "lib/Kernels/CPU/CpuFamily.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace atlas::cpu {

/// Scans the lines at `outer` and `inner`, which may have lanes.
static void scanLines(KernelEmitter &e, ScanOp op, const Expr &outer,
                      const Expr &inner) {
  CodeBuilder &b = e.builder();
  Type element = elementTypeOf(op);
  bool widens = element.isF32() && op.getKind() == ReduceKind::Sum;
  Type carried = widens ? b.getF64Type() : element;
  int64_t lanes = IndexEmitter::lanesOf(inner);
  Value start =
      broadcastLanes(b, emitIdentity(b, op.getKind(), carried), lanes);
  e.loop(0, op.getLineShape()[1], 1, start,
         [&](const Expr &position, ValueRange before) {
           Index index = op.getIndex(outer, position, inner);
           Value term = e.storedElement(op.getInput(), index);
           Type narrow = term.getType();
           if (widens)
             term = b.create<arith::ExtFOp>(start.getType(), term);
           Value total = emitCombine(b, op.getKind(), carried, before[0], term);
           e.define(op,
                    widens ? b.create<arith::TruncFOp>(narrow, total) : total);
           e.storeResults(index);
           return Values{total};
         });
}

namespace {
struct ScanSchedule {
  /// The lines in a task, along the axes before the scan's and after it.
  int64_t rows = 0, columns = 0;

  static constexpr auto fields() {
    using S = ScanSchedule;
    return std::array{Field("rows", &S::rows), Field("columns", &S::columns)};
  }
};

struct ScanFamily final : CpuFamily<Problem, ScanSchedule> {
  StringRef name() const override { return "cpu_scan"; }

  Match match(const StageGraph &graph, const Device &device) const override {
    if (!isa_and_present<ScanOp>(kernelOwner(graph.fusion())))
      return Refusal{"needs an atlas.scan"};
    return Problem(graph, device);
  }

  Schedules candidates(const Problem &problem) const override {
    constexpr int64_t columns = 256;
    Shape shape = cast<ScanOp>(kernelOwner(problem.fusion())).getLineShape();
    int64_t points = typicalExtent(shape[1] * min(shape[2], columns));
    return {ScanSchedule{
        std::max<int64_t>(pointsPerTask(problem.fusion()) / points, 1),
        columns}};
  }

  Estimate estimate(const Problem &problem,
                    const ScanSchedule &) const override {
    // Each addition waits for the last.
    constexpr double cyclesPerStep = 4;
    Shape shape = cast<ScanOp>(kernelOwner(problem.fusion())).getLineShape();
    shape[2] = ceilDiv(shape[2], problem.device().vectorLanes());
    return estimateKernel(problem, cyclesPerStep * hintOf(product(shape)));
  }

  void emit(const Problem &problem, const ScanSchedule &schedule,
            KernelEmitter &e) const override {
    auto op = cast<ScanOp>(kernelOwner(problem.fusion()));
    Shape shape = op.getLineShape();
    Shape grid{ceilDiv(shape[0], schedule.rows),
               ceilDiv(shape[2], schedule.columns)};
    e.forEachTask(grid, [&](ArrayRef<Expr> task) {
      Block rows = e.block(task[0] * schedule.rows, schedule.rows, shape[0]);
      Block columns =
          e.block(task[1] * schedule.columns, schedule.columns, shape[2]);
      // Going down the lines, a step should use a few whole cache lines.
      SmallVector<int64_t, 3> widths = e.widthsFor(columns.count);
      widths.insert(widths.begin(), 4 * problem.device().vectorLanes());
      e.loop(0, rows.count, 1, [&](const Expr &row) {
        e.sweep(columns.count, widths, [&](const Expr &column) {
          scanLines(e, op, rows.first + row, columns.first + column);
        });
      });
    });
  }
};
} // namespace
} // namespace atlas::cpu

namespace atlas {

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createCpuScanFamily() {
  return std::make_unique<cpu::ScanFamily>();
}

} // namespace atlas
