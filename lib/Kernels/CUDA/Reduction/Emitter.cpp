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
  using Values = SmallVector<Value>;
  /// Takes a column, whether it exists (null if it must), and the values so
  /// far.
  using Visit = function_ref<Values(const Expr &, Value, ValueRange)>;

  void locateThread(ElementEmitter &e);
  Values forEachVector(ElementEmitter &e, Values initial, Visit visit);
  void reduce(ElementEmitter &e, ArrayRef<ReduceOp> pass);
  Value combineThreads(ElementEmitter &e, ReduceOp op, Value partial) const;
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
  // A pass takes reductions until one needs the result of another of them. A
  // cached row costs nothing to pass over again.
  SmallVector<ReduceOp> pass;
  DenseSet<Value> pending;
  for (Operation &op : fusion.getBody()->without_terminator()) {
    bool waits = llvm::any_of(op.getOperands(), [&](Value operand) {
      return pending.contains(operand);
    });
    auto reduction = dyn_cast<ReduceOp>(op);
    if (reduction && (waits || schedule.cachedVectors > 0)) {
      reduce(e, std::exchange(pass, {}));
      pending.clear();
    }
    if (reduction)
      pass.push_back(reduction);
    if (reduction || waits)
      pending.insert_range(op.getResults());
  }
  reduce(e, pass);
  storeResults(e);
}

void ReductionEmitter::locateThread(ElementEmitter &e) {
  Type index = e.builder().getIndexType();
  Expr block = e.variable(
      emitCall(e, "blockIndexFromEnd<Index>", index, {}, "block"), blocks());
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

SmallVector<Value> ReductionEmitter::forEachVector(ElementEmitter &e,
                                                   Values initial,
                                                   Visit visit) {
  auto columnOf = [&](const Expr &vector) {
    return vector * schedule.columnLanes() + e.lane(schedule.columnLanes());
  };
  if (schedule.cachedVectors == 0)
    return e.emitFor(threadInRow, columns, schedule.threadsPerRow, 1, initial,
                     [&](const Expr &vector, ValueRange carried) {
                       return visit(columnOf(vector), {}, carried);
                     });
  for (int64_t step = 0; step < schedule.cachedVectors; ++step) {
    Expr vector = threadInRow + step * schedule.threadsPerRow;
    initial = visit(columnOf(min(vector, columns - 1)),
                    e.emitLess(vector, columns), initial);
  }
  return initial;
}

void ReductionEmitter::reduce(ElementEmitter &e, ArrayRef<ReduceOp> pass) {
  if (pass.empty())
    return;
  CodeBuilder &b = e.builder();
  Values identities, starts;
  for (ReduceOp op : pass) {
    identities.push_back(emitIdentity(b, op.getKind(), elementTypeOf(op)));
    starts.push_back(broadcastLanes(b, identities.back(), schedule.rowLanes()));
  }
  auto accumulate = [&](const Expr &column, Value exists, ValueRange totals) {
    Values next;
    for (size_t i = 0; i < pass.size(); ++i) {
      ReduceOp op = pass[i];
      Type element = elementTypeOf(op);
      Value part =
          broadcastLanes(b, e.element(op.getInput(), axes.point(row, column)),
                         schedule.vector);
      if (!schedule.columnMajor)
        part = emitCombineLanes(b, op.getKind(), element, part);
      if (exists)
        part = emitSelect(b, exists, part, identities[i]);
      next.push_back(
          totals[i] == starts[i]
              ? part
              : emitCombine(b, op.getKind(), element, totals[i], part));
    }
    return next;
  };
  for (auto [op, partial] :
       llvm::zip_equal(pass, forEachVector(e, starts, accumulate)))
    e.define(op->getResult(0), combineThreads(e, op, partial));
}

Value ReductionEmitter::combineThreads(ElementEmitter &e, ReduceOp op,
                                       Value partial) const {
  if (schedule.threadsPerRow == 1)
    return partial;
  return emitCall(
      e,
      llvm::formatv("reduce{0}<{1}, {2}, {3}>",
                    schedule.columnMajor ? "ColumnMajor" : "RowMajor",
                    combinerName(op.getKind(), elementTypeOf(op)),
                    schedule.threadsPerRow, schedule.rowsPerBlock),
      partial.getType(), partial);
}

void ReductionEmitter::storeResults(ElementEmitter &e) {
  auto isPerRow = [&](unsigned result) {
    return ReducedAxes::isPerRow(fusion, result);
  };
  auto isPerPoint = [&](unsigned result) { return !isPerRow(result); };
  auto results = llvm::seq(fusion.getNumResults());
  if (llvm::any_of(results, isPerPoint))
    forEachVector(e, {}, [&](const Expr &column, Value exists, ValueRange) {
      e.emitIf(e.emitBoth(rowExists, exists),
               [&] { e.storeResults(axes.point(row, column), isPerPoint); });
      return Values();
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
