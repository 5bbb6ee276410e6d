//===- Emitter.cpp - The code of a reduction kernel -----------------------===//
//
// With `cachedVectors`, the passes over a row are unrolled. The element emitter
// emits each element once, so what the first pass loads stays in registers for
// the others.
//
// Every thread takes part in every shuffle and barrier. A thread with no work
// therefore repeats that of the last row or vector, and only its contribution
// and its stores are masked.
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CUDA/Reduction/Reduction.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace atlas {
namespace {

class ReductionEmitter {
public:
  ReductionEmitter(const ReductionProblem &problem,
                   const ReductionSchedule &schedule)
      : fusion(problem.fusion()), axes(problem.axes), schedule(schedule),
        rows(floorDiv(product(axes.keptShape), schedule.rowLanes())),
        columns(floorDiv(product(axes.reducedShape), schedule.columnLanes())) {}

  Expr blocks() const { return ceilDiv(rows, schedule.rowsPerBlock); }
  void emitBody(ElementEmitter &e);

private:
  /// Takes a column, whether it exists (null if it must), and the value so far.
  using Visit = function_ref<Value(const Expr &, Value, Value)>;

  void locateThread(ElementEmitter &e);
  Value forEachVector(ElementEmitter &e, Value initial, Visit visit);
  Value reduce(ElementEmitter &e, ReduceOp op);
  void storeResults(ElementEmitter &e);

  FusionOp fusion;
  const ReducedAxes &axes;
  const ReductionSchedule &schedule;
  /// Counted in vectors.
  Expr rows, columns;

  Expr row, threadInRow;
  Value rowExists;
};

} // namespace

void ReductionEmitter::emitBody(ElementEmitter &e) {
  locateThread(e);
  for (ReduceOp op : fusion.getOps<ReduceOp>())
    e.define(op, reduce(e, op));
  storeResults(e);
}

void ReductionEmitter::locateThread(ElementEmitter &e) {
  Type index = e.builder().getIndexType();
  Expr block = e.variable(emitCall(e, "blockIndex<Index>", index, {}, "block"),
                          blocks());
  Expr thread =
      e.variable(emitCall(e, "threadIndex<Index>", index, {}, "thread"),
                 schedule.threads());
  Expr rowInBlock;
  if (schedule.columnMajor) {
    threadInRow = floorDiv(thread, schedule.rowsPerBlock);
    rowInBlock = mod(thread, schedule.rowsPerBlock);
  } else {
    threadInRow = mod(thread, schedule.threadsPerRow);
    rowInBlock = floorDiv(thread, schedule.threadsPerRow);
  }
  Expr wanted = block * schedule.rowsPerBlock + rowInBlock;
  rowExists = e.emitLess(wanted, rows);
  row = e.variable(e.emit(min(wanted, rows - 1)), rows) * schedule.rowLanes() +
        e.lane(schedule.rowLanes());
}

Value ReductionEmitter::forEachVector(ElementEmitter &e, Value initial,
                                      Visit visit) {
  auto columnOf = [&](const Expr &vector) {
    return vector * schedule.columnLanes() + e.lane(schedule.columnLanes());
  };
  if (schedule.cachedVectors == 0) {
    SmallVector<Value> last =
        e.emitFor(threadInRow, columns, schedule.threadsPerRow, 1,
                  initial ? ValueRange(initial) : ValueRange(),
                  [&](const Expr &vector, ValueRange carried) {
                    Value next = visit(columnOf(vector), {},
                                       initial ? carried[0] : Value());
                    return SmallVector<Value>(initial ? 1 : 0, next);
                  });
    return initial ? last[0] : Value();
  }
  for (int64_t step = 0; step < schedule.cachedVectors; ++step) {
    Expr vector = threadInRow + step * schedule.threadsPerRow;
    initial = visit(columnOf(min(vector, columns - 1)),
                    e.emitLess(vector, columns), initial);
  }
  return initial;
}

Value ReductionEmitter::reduce(ElementEmitter &e, ReduceOp op) {
  CodeBuilder &b = e.builder();
  ReduceKind kind = op.getKind();
  Type element = elementTypeOf(op);
  Value identity = emitIdentity(b, kind, element);
  Value start = broadcastLanes(b, identity, schedule.rowLanes());
  Value partial = forEachVector(
      e, start, [&](const Expr &column, Value exists, Value total) {
        Value part =
            broadcastLanes(b, e.element(op.getInput(), axes.point(row, column)),
                           schedule.vector);
        if (!schedule.columnMajor)
          part = emitCombineLanes(b, kind, element, part);
        if (exists)
          part = emitSelect(b, exists, part, identity);
        return total == start ? part
                              : emitCombine(b, kind, element, total, part);
      });
  if (schedule.threadsPerRow == 1)
    return partial;
  return emitCall(
      e,
      llvm::formatv("reduce{0}<{1}, {2}, {3}>",
                    schedule.columnMajor ? "ColumnMajor" : "RowMajor",
                    combinerName(kind, element), schedule.threadsPerRow,
                    schedule.rowsPerBlock),
      partial.getType(), partial);
}

void ReductionEmitter::storeResults(ElementEmitter &e) {
  auto isPerRow = [&](unsigned result) {
    return ReducedAxes::isPerRow(fusion, result);
  };
  auto isPerPoint = [&](unsigned result) { return !isPerRow(result); };
  auto results = llvm::seq(fusion.getNumResults());
  if (llvm::any_of(results, isPerPoint))
    forEachVector(e, {}, [&](const Expr &column, Value exists, Value) {
      e.emitIf(e.emitBoth(rowExists, exists),
               [&] { e.storeResults(axes.point(row, column), isPerPoint); });
      return Value();
    });
  if (llvm::any_of(results, isPerRow))
    e.emitIf(e.emitBoth(rowExists, e.emitLess(threadInRow, 1)),
             [&] { e.storeResults(axes.point(row, 0), isPerRow); });
}

Launch emitReduction(const ReductionProblem &problem,
                     const ReductionSchedule &schedule, KernelWriter &writer) {
  ReductionEmitter emitter(problem, schedule);
  writer.include("reduce.cuh");
  writer.addStatement("releaseConsumers();\nwaitForProducers();");
  writer.addCode([&](ElementEmitter &e) { emitter.emitBody(e); });
  return {.grid = {emitter.blocks()}};
}

} // namespace atlas
