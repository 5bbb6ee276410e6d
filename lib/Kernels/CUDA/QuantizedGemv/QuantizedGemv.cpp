//===- QuantizedGemv.cpp - A few rows times weights of 4 or 8 bits --------===//
//
// Any family that loads its operands through hooks can dequantise as it goes.
// For a few rows, where the time is that of reading the weights, this one does
// so in fewer instructions.
//
//===----------------------------------------------------------------------===//

#include "lib/Analysis/Indexing.h"
#include "lib/Dialect/Constants.h"
#include "lib/Kernels/CUDA/Common/ContractionHooks.h"
#include "lib/Kernels/CUDA/Common/Gemv.h"

using namespace mlir;

namespace atlas {

/// The neighbours along k that a thread dequantises together.
constexpr int64_t runLength = 16;

/// The op that `value` is a view of, or null.
static DequantizeOp dequantizerOf(Value value) {
  return stripViews(value).getDefiningOp<DequantizeOp>();
}

/// Whether B's rows are those of the stored weights, in runs that share a
/// scale.
static bool readsWholeRuns(const Contraction &c) {
  DequantizeOp weights = dequantizerOf(c.operand(Side::B));
  if (!weights || !isa<MatmulOp>(c.op()) || c.batches() != 1 ||
      weights.getBlockSize() % runLength != 0 ||
      !c.depth().isMultipleOf(runLength))
    return false;
  Value stored = weights.getCodes();
  while (auto reshape = stored.getDefiningOp<ReshapeOp>())
    stored = reshape.getInput();
  Index at = identityIndex({c.columns(), c.depth()});
  return isa<BlockArgument>(stored) &&
         resolveViews(c.operand(Side::B), c.index(Side::B, 0, at[0], at[1]))
                 .index == at;
}

static int64_t busyBlocks(const Device &device) {
  return device.multiprocessors * 3 / 4;
}

/// Adds the hooks that give a run's address, scale and zero point.
static void addWeights(KernelWriter &writer, const Contraction &c) {
  DequantizeOp weights = dequantizerOf(c.operand(Side::B));
  int64_t bits = weights.getBitsAttr().getInt();
  bool areConstant = llvm::all_of(weights->getOperands(), isReadOnlyInRun);
  addConstants(writer, "int", {{"bits", bits}, {"run", runLength}});
  addConstants(writer, "bool", {{"constantB", areConstant}});
  writer.addMember("static constexpr Access b{Axis::K, run};");

  SmallVector<Hook::IndexParameter> run{{"n", c.columns()},
                                        {"k", c.depth(), runLength}};
  writer.addHook(
      {"weights", run}, [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange) {
        return emitAddress(e, resolveViews(weights.getCodes(),
                                           {at[0], floorDiv(at[1], 8 / bits)}));
      });
  for (auto [name, table] : {std::pair("scale", weights.getScales()),
                             std::pair("zero", weights.getZeros())})
    writer.addHook({name, run}, [&](ElementEmitter &e, ArrayRef<Expr> at,
                                    ValueRange) {
      return e.element(table, {at[0], floorDiv(at[1], weights.getBlockSize())});
    });
}

namespace {

struct QuantizedGemvSchedule {
  /// See GemvTile.
  int64_t tileM = 0, tileN = 0, threads = 0;

  static constexpr auto fields() {
    using S = QuantizedGemvSchedule;
    return std::array{Field("tile_m", &S::tileM), Field("tile_n", &S::tileN),
                      Field("threads", &S::threads)};
  }
  GemvTile tile() const { return {tileM, tileN, threads}; }
};

class QuantizedGemvFamily final
    : public CudaFamily<GemvProblem, QuantizedGemvSchedule> {
public:
  StringRef name() const override { return "quantized_gemv"; }

  /// For many rows it pays to dequantise once, into the workspace.
  std::optional<OperandAccess> access(OpOperand &operand,
                                      const Device &) const override {
    constexpr int64_t maxRows = 64;
    Operation *op = operand.getOwner();
    if (!isa<MatmulOp, ConvOp>(op) || operand.getOperandNumber() != 1 ||
        !dequantizerOf(operand.get()) ||
        product(ArrayRef<Expr>(shapeOf(op->getResult(0))).drop_back()).hint() >
            maxRows)
      return std::nullopt;
    return OperandAccess::ComputedOnLoad;
  }

  MergeRole mergeRole(Stage stage, const Device &) const override {
    std::optional<Contraction> c = Contraction::ofStage(stage);
    return c && !dequantizerOf(c->operand(Side::B))
               ? MergeRole::None
               : GemvProblem::mergeRole(stage);
  }

  Match match(const StageGraph &graph, const Device &device) const override {
    constexpr int64_t maxRows = 8;
    if (auto c = Contraction::ofStage(graph.stages().back())) {
      if (!readsWholeRuns(*c))
        return Refusal{"needs quantised weights in blocks of 16 along k"};
      if (c->rows().upperBound() > maxRows ||
          c->access(Side::A).axis != Axis::K)
        return Refusal{"takes up to 8 rows, with k contiguous"};
    }
    return GemvProblem::match(graph, device);
  }

  Schedules candidates(const GemvProblem &problem) const override {
    constexpr int64_t maxAccumulators = 32;
    const Contraction &c = problem.c;
    int64_t tileM = std::min<int64_t>(llvm::PowerOf2Ceil(c.rows().upperBound()),
                                      Contraction::maxGemvRows);
    int64_t runs = c.depth().hint() / runLength;
    Schedules schedules;
    for (int64_t tileN : {16, 8, 4})
      for (int64_t limit : {tileM == 1 ? 512 : 256, 128})
        if (tileM * tileN <= maxAccumulators && (limit > 128 || runs > limit))
          schedules.push_back(
              {tileM, tileN,
               std::min<int64_t>(llvm::alignTo(runs, 32), limit)});
    demoteSparse<QuantizedGemvSchedule>(schedules, c,
                                        busyBlocks(problem.device()));
    return schedules;
  }

  Resources resources(const GemvProblem &,
                      const QuantizedGemvSchedule &schedule) const override {
    return schedule.tile().resources();
  }

  Estimate estimate(const GemvProblem &problem,
                    const QuantizedGemvSchedule &schedule) const override {
    return schedule.tile().estimate(problem, busyBlocks(problem.device()));
  }

  Launch emit(const GemvProblem &problem, const QuantizedGemvSchedule &schedule,
              KernelWriter &writer) const override {
    const Contraction &c = problem.c;
    writer.include("quantized_gemv.cuh");
    schedule.tile().begin(writer, problem);
    addPrologue(writer, c, c.access(Side::A).width);
    addOperand(writer, c, Side::A, c.access(Side::A));
    addWeights(writer, c);
    addEpilogue(writer, c, {Axis::N, 1});
    writer.addStatement("contractQuantized(op);");
    return {.grid = {c.tiles(schedule.tileM, schedule.tileN)}};
  }
};

} // namespace

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createQuantizedGemvFamily() {
  return std::make_unique<QuantizedGemvFamily>();
}

} // namespace atlas
