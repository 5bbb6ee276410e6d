//===- ContractionHooks.cpp - Contractions that read through hooks --------===//
//
// What all the contraction families share, and the emitter of "skinny".
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CUDA/Common/ContractionHooks.h"

#include "lib/Analysis/StageGraph.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace atlas {

void addConstants(KernelWriter &writer, StringRef type,
                  ArrayRef<ScheduleAttr::Parameter> constants) {
  SmallVector<std::string> definitions;
  for (auto [name, value] : constants)
    definitions.push_back(type == "bool"
                              ? formatv("{0} = {1}", name, value != 0).str()
                              : formatv("{0} = {1}", name, value).str());
  writer.addMember("static constexpr " + type + " " +
                   llvm::join(definitions, ", ") + ";");
}

StringRef spell(Axis axis) {
  return axis == Axis::M ? "Axis::M" : axis == Axis::N ? "Axis::N" : "Axis::K";
}

static void addAccess(KernelWriter &writer, StringRef name,
                      VectorAccess access) {
  writer.addMember(formatv("static constexpr Access {0}{{{1}, {2}};", name,
                           spell(access.axis), access.width));
}

/// The type in which the epilogue takes the accumulators.
static Type totalType(const Contraction &c) {
  return computeType(elementTypeOf(c.op()->getResult(0)));
}

void addProblem(KernelWriter &writer, const Contraction &c, int64_t tileM,
                int64_t tileN, int64_t stacked) {
  // The tiles of one wave then cover a region that is roughly square.
  constexpr int64_t bandRows = 2048;
  writer.addMember("using Element = " + writer.typeName(c.element()) + ";");
  writer.addMember("using Total = " + writer.typeName(totalType(c)) + ";");
  addConstants(writer, "int",
               {{"tileM", tileM},
                {"tileN", tileN},
                {"band", std::min<int64_t>(bandRows / (tileM * stacked), 16)}});
  for (const Expr &range : c.coordinateRanges())
    writer.guard(range, Contraction::maxCoordinate);
  writer.addSize("batches", c.batches());
  writer.addSize("rows", c.rows());
  writer.addSize("columns", c.columns());
}

/// `finish` returns what `last` makes of the elements of `returned`.
static void addFinish(KernelWriter &writer, const Contraction &c,
                      VectorAccess access, Value returned, bool stores,
                      HookBody last) {
  int64_t lanesM = access.axis == Axis::M ? access.width : 1;
  int64_t lanesN = access.width / lanesM;
  addAccess(writer, "output", access);
  writer.addSplitHook(
      {"finish",
       {{"b", c.batches()},
        {"m", c.rows(), lanesM},
        {"n", c.columns(), lanesN}},
       {{"accumulators", totalType(c), access.width}}},
      "fetch", "Fetched", /*withConstants=*/true,
      [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange accumulators) {
        Index point =
            c.point(at[0], at[1] + e.lane(lanesM), at[2] + e.lane(lanesN));
        e.defineAccumulators(c.op()->getResult(0), point, accumulators[0]);
        Value result;
        if (returned)
          result = broadcastLanes(
              e.builder(),
              e.storedElement(
                  yieldedFor(returned),
                  c.stage().getResultIndex(
                      cast<OpResult>(returned).getResultNumber(), point)),
              access.width);
        if (stores)
          e.storeResults(c.stage(), point);
        return last(e, at, result ? ValueRange(result) : ValueRange());
      });
}

void addEpilogue(KernelWriter &writer, const Contraction &c,
                 VectorAccess access, Value returned, bool stores) {
  addFinish(writer, c, access, returned, stores,
            [&](ElementEmitter &, ArrayRef<Expr>, ValueRange elements) {
              return returned ? elements.front() : Value();
            });
}

void addEpilogueInto(
    KernelWriter &writer, const Contraction &c, VectorAccess access, Value edge,
    function_ref<void(ElementEmitter &, ArrayRef<Expr>, Value)> consume) {
  addFinish(writer, c, access, edge, /*stores=*/true,
            [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange elements) {
              consume(e, at, elements.front());
              return Value();
            });
}

Value emitIsInside(ElementEmitter &e, ArrayRef<Expr> index,
                   ArrayRef<Expr> shape) {
  Value inside;
  for (auto [coordinate, extent] : llvm::zip_equal(index, shape))
    inside = e.emitBoth(inside, e.emitBoth(e.emitLess(-1, coordinate),
                                           e.emitLess(coordinate, extent)));
  return inside ? inside
                : emitConstant(e.builder(), e.builder().getBoolAttr(true));
}

/// The reductions of the stage that computes A, if one does.
static SmallVector<ReduceOp> prologueOf(const Contraction &c) {
  auto stage = stripViews(c.operand(Side::A)).getDefiningOp<StageOp>();
  return stage ? SmallVector<ReduceOp>(stage.getOps<ReduceOp>())
               : SmallVector<ReduceOp>();
}

/// Makes the reductions of a prologue known: the first ones are `totals`.
static void defineTotals(ElementEmitter &e, const Contraction &c,
                         ValueRange totals) {
  for (auto [reduce, total] : llvm::zip(prologueOf(c), totals))
    e.define(reduce, total);
}

/// The parameters for the first `count` of those reductions.
static SmallVector<Hook::ValueParameter> totalParameters(const Contraction &c,
                                                         size_t count) {
  Type real = Float32Type::get(c.op()->getContext());
  SmallVector<Hook::ValueParameter> totals{{"first", real}, {"second", real}};
  totals.truncate(count);
  return totals;
}

void addOperand(KernelWriter &writer, const Contraction &c, Side side,
                VectorAccess access, bool byAddress) {
  bool isA = side == Side::A;
  Value operand = c.operand(side);
  int64_t lanesK = access.axis == Axis::K ? access.width : 1;
  int64_t lanesRow = access.width / lanesK;
  SmallVector<Hook::IndexParameter> parameters{
      {"b", c.batches()},
      {isA ? "m" : "n", c.operandRows(side), lanesRow},
      {"k", c.depth(), lanesK}};
  addAccess(writer, isA ? "a" : "b", access);

  std::string name =
      (byAddress ? "address" : "load") + std::string(isA ? "A" : "B");
  size_t reductions = isA ? prologueOf(c).size() : 0;
  writer.addHook(
      {name, parameters, totalParameters(c, reductions)},
      [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange totals) {
        defineTotals(e, c, totals);
        if (byAddress)
          return emitAddress(
              e, resolveViews(operand, c.index(side, at[0], at[1], at[2])));
        Index index = c.index(side, at[0], at[1] + e.lane(lanesRow),
                              at[2] + e.lane(lanesK));
        return broadcastLanes(e.builder(), e.storedElement(operand, index),
                              access.width);
      });
  if (!isA || !isa<ConvOp>(c.op()))
    return;
  writer.addHook({"hasA", parameters},
                 [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange) {
                   return emitIsInside(e, c.index(side, at[0], at[1], at[2]),
                                       shapeOf(operand));
                 });
}

void addPrologue(KernelWriter &writer, const Contraction &c, int64_t lanes) {
  int64_t count = 0;
  for (ReduceOp reduce : prologueOf(c))
    writer.addHook(
        {"term",
         {{"m", c.rows()}, {"k", c.depth(), lanes}},
         totalParameters(c, count++)},
        [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange totals) {
          defineTotals(e, c, totals);
          Index index = delinearize(at[0] * c.depth() + at[1] + e.lane(lanes),
                                    shapeOf(reduce.getInput()));
          Value terms = broadcastLanes(
              e.builder(), e.element(reduce.getInput(), index), lanes);
          return emitCombineLanes(e.builder(), ReduceKind::Sum,
                                  elementTypeOf(reduce), terms);
        });
  addConstants(writer, "int", {{"reductions", count}});
}

} // namespace atlas
