//===- Emitter.cpp - Kernels in which a team of threads shares a row ------===//
//
// The kernel makes a pass over the row for each reduction, and a last one to
// store. Where the schedule has `chunks` the passes are unrolled, and as the
// element emitter emits each element once, what the first pass loads stays in
// registers for the others.
//
// Every thread takes part in every exchange, so a thread with no work repeats
// that of the last row or chunk, and only its contribution and its stores are
// masked.
//
//===----------------------------------------------------------------------===//

#include "lib/Codegen/CUDA/KernelWriter.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace atlas {
namespace {

class ReductionEmitter {
public:
  explicit ReductionEmitter(KernelWriter &writer);
  CudaKernel emit();

private:
  /// Takes a column, whether it exists (null if it must), and the value so far.
  using Visit = function_ref<Value(const Expr &, Value, Value)>;

  void locateThread(ElementEmitter &e);
  Value forEachChunk(ElementEmitter &e, Value initial, Visit visit);
  Value reduce(ElementEmitter &e, ReduceOp op);
  void storeResults(ElementEmitter &e);

  KernelWriter &writer;
  FusionOp fusion;
  ReducedAxes axes;
  int64_t team, teams, chunks;
  bool across;
  int64_t rowLanes, columnLanes;
  /// Counted in vectors.
  Expr rows, columns;

  Expr row, member;
  Value rowExists;
};

} // namespace

ReductionEmitter::ReductionEmitter(KernelWriter &writer)
    : writer(writer), fusion(writer.fusion()),
      axes(ReducedAxes::of(fusion).value_or(ReducedAxes())),
      team(writer.schedule()["team"]), teams(writer.schedule()["teams"]),
      chunks(writer.schedule()["chunks"]), across(writer.schedule()["across"]),
      rowLanes(across ? writer.schedule()["vector"] : 1),
      columnLanes(across ? 1 : writer.schedule()["vector"]),
      rows(floorDiv(product(axes.keptShape), rowLanes)),
      columns(floorDiv(product(axes.reducedShape), columnLanes)) {}

void ReductionEmitter::locateThread(ElementEmitter &e) {
  Type index = e.builder().getIndexType();
  Expr block = e.variable(emitCall(e, "blockIndex<Index>", index, {}, "block"),
                          ceilDiv(rows, teams));
  Expr thread = e.variable(
      emitCall(e, "threadIndex<Index>", index, {}, "thread"), team * teams);
  member = across ? floorDiv(thread, teams) : mod(thread, team);
  Expr wanted =
      block * teams + (across ? mod(thread, teams) : floorDiv(thread, team));
  rowExists = e.emitLess(wanted, rows);
  row = e.variable(e.emit(min(wanted, rows - 1)), rows) * rowLanes +
        e.lane(rowLanes);
}

Value ReductionEmitter::forEachChunk(ElementEmitter &e, Value initial,
                                     Visit visit) {
  auto widen = [&](const Expr &chunk) {
    return chunk * columnLanes + e.lane(columnLanes);
  };
  if (chunks == 0) {
    SmallVector<Value> last = e.emitFor(
        member, columns, team, 1, initial ? ValueRange(initial) : ValueRange(),
        [&](const Expr &chunk, ValueRange carried) {
          Value next = visit(widen(chunk), {}, initial ? carried[0] : Value());
          return SmallVector<Value>(initial ? 1 : 0, next);
        });
    return initial ? last[0] : Value();
  }
  for (int64_t step = 0; step < chunks; ++step) {
    Expr chunk = member + step * team;
    initial = visit(widen(min(chunk, columns - 1)), e.emitLess(chunk, columns),
                    initial);
  }
  return initial;
}

StringRef combinerName(ReduceKind kind, Type element) {
  bool isUnsigned = element.isUnsignedInteger() || element.isInteger(1);
  switch (kind) {
  case ReduceKind::Sum:
    return "Sum";
  case ReduceKind::Prod:
    return "Product";
  case ReduceKind::Max:
    return isUnsigned ? "MaximumUnsigned" : "Maximum";
  case ReduceKind::Min:
    return isUnsigned ? "MinimumUnsigned" : "Minimum";
  }
  llvm_unreachable("an unknown reduction");
}

Value ReductionEmitter::reduce(ElementEmitter &e, ReduceOp op) {
  CodeBuilder &b = e.builder();
  ReduceKind kind = op.getKind();
  Type element = elementTypeOf(op);
  Value identity = emitIdentity(b, kind, element);
  Value start = broadcastLanes(b, identity, rowLanes);
  Value own = forEachChunk(
      e, start, [&](const Expr &column, Value exists, Value total) {
        Value part =
            broadcastLanes(b, e.element(op.getInput(), axes.point(row, column)),
                           rowLanes * columnLanes);
        if (!across)
          part = emitCombineLanes(b, kind, element, part);
        if (exists)
          part = emitSelect(b, exists, part, identity);
        return total == start ? part
                              : emitCombine(b, kind, element, total, part);
      });
  if (team == 1)
    return own;
  return emitCall(e,
                  llvm::formatv("reduce{0}<{1}, {2}, {3}>",
                                across ? "Across" : "Along",
                                combinerName(kind, element), team, teams),
                  own.getType(), own);
}

void ReductionEmitter::storeResults(ElementEmitter &e) {
  auto isPerRow = [&](unsigned result) {
    return ReducedAxes::isPerRow(fusion, result);
  };
  auto isPerPoint = [&](unsigned result) { return !isPerRow(result); };
  auto results = llvm::seq(fusion.getNumResults());
  if (llvm::any_of(results, isPerPoint))
    forEachChunk(e, {}, [&](const Expr &column, Value exists, Value) {
      e.emitIf(e.emitBoth(rowExists, exists),
               [&] { e.storeResults(axes.point(row, column), isPerPoint); });
      return Value();
    });
  if (llvm::any_of(results, isPerRow))
    e.emitIf(e.emitBoth(rowExists, e.emitLess(member, 1)),
             [&] { e.storeResults(axes.point(row, 0), isPerRow); });
}

CudaKernel ReductionEmitter::emit() {
  writer.include("reduce.cuh");
  writer.addStatement("releaseConsumers();\nwaitForProducers();");
  writer.addCode([&](ElementEmitter &e) {
    locateThread(e);
    for (ReduceOp op : fusion.getOps<ReduceOp>())
      e.define(op, reduce(e, op));
    storeResults(e);
  });
  return writer.finish(
      {.grid = {ceilDiv(rows, teams)}, .threads = team * teams});
}

CudaKernel emitReduction(KernelWriter &writer) {
  return ReductionEmitter(writer).emit();
}

} // namespace atlas
