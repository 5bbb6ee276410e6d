//===- ContractionHooks.cpp - Contractions that read through hooks --------===//
//
// What all the contraction families share, and the emitter of "skinny".
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CUDA/Common/ContractionHooks.h"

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

/// The type in which the epilogue takes the sums.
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
  writer.addSize("batches", c.batches());
  writer.addSize("rows", c.rows());
  writer.addSize("columns", c.columns());
}

void addEpilogue(KernelWriter &writer, const Contraction &c,
                 VectorAccess access, bool stores) {
  int64_t lanesM = access.axis == Axis::M ? access.width : 1;
  int64_t lanesN = access.width / lanesM;
  addAccess(writer, "output", access);
  writer.addSplitHook(
      {"finish",
       {{"b", c.batches()},
        {"m", c.rows(), lanesM},
        {"n", c.columns(), lanesN}},
       {{"sums", totalType(c), access.width}}},
      "fetch", "Fetched", /*withConstants=*/true,
      [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange sums) {
        Index point =
            c.point(at[0], at[1] + e.lane(lanesM), at[2] + e.lane(lanesN));
        e.defineSums(c.op()->getResult(0), point, sums[0]);
        if (stores) {
          e.storeResults(point);
          return Value();
        }
        FusionOp fusion = writer.fusion();
        Value result = e.storedElement(fusion.getYielded()[0],
                                       fusion.getResultIndex(0, point));
        return broadcastLanes(e.builder(), result, access.width);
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

/// Makes the reductions of a prologue known: the first ones are `totals`.
static void defineTotals(ElementEmitter &e, const Contraction &c,
                         ValueRange totals) {
  for (auto [reduce, total] : llvm::zip(c.fusion().getOps<ReduceOp>(), totals))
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
  int64_t lanesLine = access.width / lanesK;
  SmallVector<Hook::IndexParameter> parameters{
      {"b", c.batches()},
      {isA ? "m" : "n", c.lines(side), lanesLine},
      {"k", c.depth(), lanesK}};
  addAccess(writer, isA ? "a" : "b", access);

  std::string name =
      (byAddress ? "address" : "load") + std::string(isA ? "A" : "B");
  size_t sums = isA ? llvm::range_size(c.fusion().getOps<ReduceOp>()) : 0;
  writer.addHook(
      {name, parameters, totalParameters(c, sums)},
      [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange totals) {
        defineTotals(e, c, totals);
        if (byAddress)
          return emitAddress(
              e, resolveViews(operand, c.index(side, at[0], at[1], at[2])));
        Index index = c.index(side, at[0], at[1] + e.lane(lanesLine),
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

/// Starts a kernel of one of these families.
static Contraction begin(KernelWriter &writer, StringRef header) {
  Contraction c = Contraction::of(writer.fusion().getAnchor(), 0);
  writer.include(header);
  addProblem(writer, c, writer.schedule()["tile_m"],
             writer.schedule()["tile_n"]);
  writer.addSize("depth", c.depth());
  return c;
}

static CudaKernel finish(KernelWriter &writer, const Contraction &c,
                         StringRef skeleton, Type tensorCoreType = {}) {
  ScheduleAttr schedule = writer.schedule();
  ContractionBlock block = ContractionBlock::of(c, schedule);
  writer.addStatement(skeleton + "(op);");
  return writer.finish(
      {.grid = {c.tiles(schedule["tile_m"], schedule["tile_n"])},
       .threads = block.threads,
       .sharedBytes = block.sharedBytes,
       .minBlocks = schedule["resident"],
       .tensorCoreType = tensorCoreType});
}

void addPrologue(KernelWriter &writer, const Contraction &c, int64_t lanes) {
  int64_t count = 0;
  for (ReduceOp reduce : c.fusion().getOps<ReduceOp>())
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
  addConstants(writer, "int", {{"rowSums", count}});
}

CudaKernel emitSkinny(KernelWriter &writer) {
  Contraction c = begin(writer, "contraction_skinny.cuh");
  addConstants(writer, "int", {{"threads", writer.schedule()["threads"]}});
  ScheduleAttr schedule = writer.schedule();
  addPrologue(writer, c, schedule["vector"]);
  if (canReadLinesEarly(c, writer.target()) &&
      schedule["vector"] == c.access(Side::B).width)
    writer.addHook({"lineOfB", {{"b", c.batches()}, {"n", c.columns()}}},
                   [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange) {
                     return emitAddress(
                         e, resolveViews(c.operand(Side::B),
                                         c.index(Side::B, at[0], at[1], 0)));
                   });
  for (Side side : {Side::A, Side::B})
    addOperand(writer, c, side, {Axis::K, writer.schedule()["vector"]});
  addEpilogue(writer, c, {Axis::N, 1});
  return finish(writer, c, "contractSkinny");
}

} // namespace atlas
