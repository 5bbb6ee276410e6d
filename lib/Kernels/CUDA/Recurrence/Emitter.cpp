//===- Emitter.cpp - A recurrence's kernel --------------------------------===//

#include "lib/Kernels/CUDA/Recurrence/Emitter.h"

#include "lib/Dialect/Constants.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <numeric>

using namespace mlir;
using llvm::formatv;

namespace atlas {

/// Hooks take and give a list of floats as the first lanes of a vector.
static int64_t lanesFor(int64_t count) {
  return static_cast<int64_t>(llvm::PowerOf2Ceil(count));
}

static Value pack(CodeBuilder &b, SmallVector<Value> values) {
  if (values.size() == 1)
    return values.front();
  values.resize(lanesFor(std::ssize(values)), values.front());
  return b.create<vector::FromElementsOp>(
      laneType(b.getF32Type(), std::ssize(values)), values);
}

static SmallVector<Value> unpack(CodeBuilder &b, Value packed, int64_t count) {
  if (count == 1)
    return {packed};
  return llvm::map_to_vector(llvm::seq(count), [&](int64_t lane) -> Value {
    return b.create<vector::ExtractOp>(packed, lane);
  });
}

/// The states that `cell` yields, from an element of each of its arguments.
static SmallVector<Value> emitCell(CodeBuilder &b, Block &cell,
                                   ValueRange arguments) {
  IRMapping elements;
  elements.map(cell.getArguments(), arguments);
  auto elementsOf = [&](Operation &user) {
    return llvm::map_to_vector(user.getOperands(), [&](Value operand) {
      TypedAttr splat = matchSplat(operand);
      return splat ? emitConstant(b, splat) : elements.lookup(operand);
    });
  };
  for (Operation &op : cell)
    if (isElementwise(&op))
      elements.map(op.getResult(0), emitElementwise(b, &op, elementsOf(op)));
  return elementsOf(cell.back());
}

namespace {
class RecurrenceEmitter {
public:
  RecurrenceEmitter(const RecurrenceProblem &problem,
                    const RecurrenceSchedule &schedule, KernelWriter &writer)
      : problem(problem), schedule(schedule), writer(writer), op(problem.op()),
        f32(Float32Type::get(op.getContext())),
        states(std::ssize(op.getLast())),
        weightLanes(std::gcd(op.getUnits(), 16 / byteWidth(problem.operand))),
        place{{"sequence", op.getBatch()},
              {"direction", op.getDirections()},
              {"unit", op.getUnits()}},
        point(place) {
    point.insert(point.begin(), {"step", op.getSteps()});
  }

  void addConstants();
  void addReads();
  void addUpdate();
  void addWrites();

private:
  static Index stateIndex(ArrayRef<Expr> at) {
    return {0, at[0], at[1], at[2]};
  }

  const RecurrenceProblem &problem;
  const RecurrenceSchedule &schedule;
  KernelWriter &writer;
  RecurrenceOp op;
  Type f32;
  int64_t states, weightLanes;
  /// The parameters for an element of a state, and for one of the history.
  SmallVector<Hook::IndexParameter> place, point;
};
} // namespace

void RecurrenceEmitter::addConstants() {
  using Named = std::pair<StringRef, int64_t>;
  auto add = [&](std::initializer_list<Named> constants) {
    auto texts = llvm::map_to_vector(constants, [](const Named &constant) {
      return formatv("{0} = {1}", constant.first, constant.second).str();
    });
    writer.addMember("static constexpr int " + llvm::join(texts, ", ") + ";");
  };
  uint64_t reversed = 0;
  for (bool isReversed : llvm::reverse(op.getReversed()))
    reversed = 2 * reversed + (isReversed ? 1 : 0);
  writer.addMember(formatv(
      "using Weight = {0};\nusing Operand = {1};\n"
      "static constexpr bool hasConstantWeights = {2};\n"
      "static constexpr u64 reversed = {3:x}; // A bit for each direction.",
      KernelWriter::typeName(elementTypeOf(op.getWeights())),
      KernelWriter::typeName(problem.operand), isReadOnlyInRun(op.getWeights()),
      reversed));

  RecurrenceLayout layout(problem, schedule);
  add({{"directions", op.getDirections()},
       {"gates", op.getGates()},
       {"units", op.getUnits()},
       {"cells", std::ssize(op.getCells())}});
  add({{"gateLanes", lanesFor(op.getGates())},
       {"stateLanes", lanesFor(states)},
       {"weightLanes", weightLanes}});
  add({{"cluster", schedule.cluster},
       {"sequences", schedule.sequences},
       {"blockUnits", layout.blockUnits},
       {"threads", schedule.threads()}});
  add({{"warpsK", schedule.warpsK},
       {"tilesPerWarp", layout.tilesPerWarp},
       {"chunksPerWarp", layout.chunksPerWarp},
       {"chains", layout.chains}});
  add({{"registerChunks", layout.registerChunks},
       {"sharedChunks", layout.sharedChunks},
       {"chunksInFlight", layout.chunksInFlight}});
  add({{"stateBytes", layout.stateBytes},
       {"sumsOffset", layout.sumsOffset},
       {"sumStride", layout.sumStride}});
  add({{"barriersOffset", layout.barriersOffset},
       {"weightsOffset", layout.weightsOffset}});
  writer.addSize("steps", op.getSteps());
  writer.addSize("batch", op.getBatch());
}

void RecurrenceEmitter::addReads() {
  writer.addHook({"weights",
                  {{"direction", op.getDirections()},
                   {"gate", op.getGates()},
                   {"unit", op.getUnits()},
                   {"k", op.getUnits(), weightLanes}}},
                 [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange) {
                   Expr k = at[3] + IndexEmitter::lane(weightLanes);
                   return e.storedElement(op.getWeights(),
                                          {at[0], at[1], at[2], k});
                 });
  writer.addHook({"initial", place}, [&](ElementEmitter &e, ArrayRef<Expr> at,
                                         ValueRange) {
    return pack(e.builder(),
                llvm::map_to_vector(op.getInitial(), [&](Value state) {
                  return e.element(state, stateIndex(at));
                }));
  });
}

/// The skeleton unrolls its loop over the cells, so the choice costs nothing.
void RecurrenceEmitter::addUpdate() {
  Type i32 = IntegerType::get(op.getContext(), 32);
  auto body = [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange values) {
    CodeBuilder &b = e.builder();
    SmallVector<Value> arguments = unpack(b, values[1], op.getGates());
    arguments.append(unpack(b, values[2], states));
    for (Value extra : op.getExtras())
      arguments.push_back(e.element(extra, at));
    Value next;
    for (auto [number, cell] : llvm::enumerate(op.getCells())) {
      Value own = pack(b, emitCell(b, cell.front(), arguments));
      Value isChosen = b.create<arith::CmpIOp>(
          arith::CmpIPredicate::eq, values[0],
          emitConstant(b, b.getIntegerAttr(i32, static_cast<int64_t>(number))));
      next = next ? emitSelect(b, isChosen, own, next) : own;
    }
    return next;
  };
  writer.addSplitHook({"update",
                       point,
                       {{"cell", i32},
                        {"products", f32, lanesFor(op.getGates())},
                        {"states", f32, lanesFor(states)}}},
                      "fetch", "Fetched", /*withConstants=*/true, body);
}

void RecurrenceEmitter::addWrites() {
  FusionOp fusion = problem.fusion();
  auto isLastState = [&](unsigned result) {
    return llvm::is_contained(op.getLast(), fusion.getYielded()[result]);
  };
  writer.addHook({"write", point, {{"state", f32}}},
                 [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange values) {
                   e.define(op.getHistory(), values[0]);
                   e.storeResults(at, std::not_fn(isLastState));
                   return Value();
                 });
  writer.addHook(
      {"finish", place, {{"states", f32, lanesFor(states)}}},
      [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange values) {
        SmallVector<Value> last = unpack(e.builder(), values[0], states);
        for (auto [result, yielded] :
             llvm::zip_equal(fusion.getResults(), fusion.getYielded()))
          for (auto [state, value] : llvm::zip_equal(op.getLast(), last))
            if (state == yielded)
              e.storeResult(result, stateIndex(at), value);
        return Value();
      });
}

Launch emitRecurrence(const RecurrenceProblem &problem,
                      const RecurrenceSchedule &schedule,
                      KernelWriter &writer) {
  RecurrenceEmitter emitter(problem, schedule, writer);
  emitter.addConstants();
  emitter.addReads();
  emitter.addUpdate();
  emitter.addWrites();

  bool isSplit = schedule.cluster > 1;
  writer.include(problem.onTensorCores ? "recurrence_mma.cuh"
                                       : "recurrence.cuh");
  if (isSplit)
    writer.include("recurrence_cluster.cuh");
  writer.addStatement(formatv(
      "Sweep<Op, {0}Products<Op>, {1}State<Op>>(op).run();",
      problem.onTensorCores ? "Mma" : "Fma", isSplit ? "Cluster" : "Block"));
  RecurrenceOp op = problem.op();
  return {.grid = {ceilDiv(op.getBatch(), schedule.sequences) *
                   (op.getDirections() * schedule.cluster)},
          .tensorCoreType = problem.onTensorCores ? problem.operand : Type()};
}

} // namespace atlas
