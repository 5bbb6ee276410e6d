//===- AttentionEmitter.cpp - The glue of the attention kernels -----------===//
//
// device/attention.cuh says what the generated struct must hold.
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CUDA/Common/Attention.h"

#include "lib/Codegen/CUDA/KernelWriter.h"
#include "lib/Kernels/CUDA/Common/AttentionScore.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace atlas {

constexpr std::array<StringLiteral, 3> hookNames = {"query", "key", "value"};

/// The largest power of two up to `most` that divides `extent`.
static int64_t widestDividing(const Expr &extent, int64_t most) {
  while (!extent.isMultipleOf(most))
    most /= 2;
  return most;
}

/// The skeletons count in `int`, whatever the hooks index with.
static Value emitInt(ElementEmitter &e, const Expr &value) {
  CodeBuilder &b = e.builder();
  return b.createOrFold<arith::IndexCastOp>(b.getI32Type(), e.emit(value));
}

/// Whether a key mask, which has one step but for casts, is a sum.
static bool addsToProducts(Value score) {
  while (auto cast = score.getDefiningOp<CastOp>())
    score = cast.getInput();
  return score.getDefiningOp<BinaryOp>();
}

namespace {

class AttentionEmitter {
public:
  explicit AttentionEmitter(KernelWriter &writer)
      : writer(writer), problem(cast<AttentionOp>(writer.fusion().getAnchor())),
        op(problem.op), schedule(AttentionSchedule::of(writer.schedule())) {}

  CudaKernel emitSimt() {
    writer.include("attention_simt.cuh");
    addProblem();
    addIntegers({{"ColumnTile", schedule.columns}});
    for (auto [name, operand] : llvm::zip_equal(hookNames, problem.operands))
      addLoadHook(name, operand, 4);
    addScoreHooks(1);
    addEpilogue(std::min<int64_t>(schedule.columns / 16, 4));
    writer.addStatement("simtAttention(op);");
    // Given no bound, ptxas spills registers so that more blocks fit.
    bool isLarge = schedule.rows * schedule.columns > 4096;
    return writer.finish({.grid = {schedule.workItems(problem),
                                   ceilDiv(problem.width, schedule.columns)},
                          .threads = 256,
                          .minBlocks = isLarge ? 1 : 2});
  }

  CudaKernel emitMma() {
    writer.include("attention_mma.cuh");
    AttentionBlock block = AttentionBlock::ofMma(problem, schedule);
    addProblem();
    addWarpLayout(block);
    for (auto [name, operand] : llvm::zip_equal(hookNames, problem.operands))
      if (operand.copiesAsynchronously(writer.target()))
        addAddressHook(name, operand);
      else
        addLoadHook(name, operand, operand.chunk());
    return finishTensorCoreKernel("mmaAttention(op", block);
  }

  CudaKernel emitWgmma() {
    writer.include("attention_wgmma.cuh");
    AttentionBlock block = AttentionBlock::ofWgmma(problem, schedule);
    addProblem();
    addWarpLayout(block);
    addIntegers({{"QueryStages", schedule.queryStages},
                 {"BarrierOffset", block.barrierOffset},
                 {"ConsumerRegisters", block.consumerRegisters}});
    addFlags({{"Persistent", schedule.persistent},
              {"Overlap", schedule.overlap},
              {"TakeTurns", schedule.turns}});
    addTensorMap(0, schedule.rows, problem.paddedDepth());
    addTensorMap(1, schedule.keys, problem.paddedDepth());
    addTensorMap(2, schedule.keys, problem.paddedWidth());
    return finishTensorCoreKernel(
        "wgmmaAttention(op, queryMap, keyMap, valueMap", block);
  }

private:
  void addIntegers(ArrayRef<std::pair<StringRef, int64_t>> constants) {
    for (auto [name, value] : constants)
      writer.addMember(formatv("static constexpr int {0} = {1};", name, value));
  }

  void addFlags(ArrayRef<std::pair<StringRef, bool>> flags) {
    for (auto [name, value] : flags)
      writer.addMember(
          formatv("static constexpr bool {0} = {1};", name, value));
  }

  /// Without a softmax, the scale alone is a score function too.
  bool isScored() { return op.getYieldedScore() || !op.getSoftmax(); }

  void addProblem() {
    writer.addMember("using Element = " + writer.typeName(problem.element()) +
                     ";");
    std::array<std::pair<StringRef, Expr>, 6> sizes = {
        {{"batches", problem.batches},
         {"rows", problem.rows},
         {"keys", problem.keys},
         {"depth", problem.depth},
         {"width", problem.width},
         {"diagonal", problem.diagonal().value_or(0)}}};
    for (auto &[name, size] : sizes)
      writer.addHook({name, {}}, [&](ElementEmitter &e, ArrayRef<Expr>,
                                     ValueRange) { return emitInt(e, size); });
    writer.addMember(formatv("static constexpr float Scale = {0:e8}f;",
                             op.getScale().convertToDouble()));
    addFlags({{"Softmax", op.getSoftmax()},
              {"ZeroUndefined", op.getZeroUndefined()},
              {"Distances", op.getDistances()},
              {"Causal", problem.diagonal().has_value()},
              {"KeyMask", op.getKeyMask()},
              {"MaskHasDiagonal", problem.diagonal() && !op.getDiagonal()},
              {"Scored", isScored()},
              {"QueryTransposed", problem.operands[0].transposed},
              {"KeyTransposed", problem.operands[1].transposed},
              {"ValueTransposed", problem.operands[2].transposed}});
    addIntegers({{"RowTile", schedule.rows},
                 {"KeyTile", schedule.keys},
                 {"Splits", schedule.splits},
                 {"SectionBatches", schedule.section}});
  }

  void addWarpLayout(const AttentionBlock &block) {
    addIntegers(
        {{"KeyWarps", schedule.keyWarps},
         {"WarpKeys", schedule.keys / schedule.keyWarps},
         {"PaddedDepth", problem.paddedDepth()},
         {"PaddedWidth", problem.paddedWidth()},
         {"MergeRows", std::min(schedule.rows, problem.rows.upperBound())},
         {"Stages", schedule.stages},
         {"KeyOffset", block.keyOffset},
         {"ValueOffset", block.valueOffset},
         {"MergeOffset", block.mergeOffset}});
    // A causal item's split may reach past the keys, however many there are.
    bool isWhole = problem.keys.isMultipleOf(schedule.keys * schedule.splits) &&
                   (schedule.splits == 1 || !problem.diagonal());
    addFlags({{"Cluster", schedule.cluster}, {"Ragged", !isWhole}});
  }

  CudaKernel finishTensorCoreKernel(StringRef call,
                                    const AttentionBlock &block) {
    addScoreHooks(problem.scoreWidth());
    addEpilogue(4);
    writer.addStatement(call + (schedule.mergesInGlobalMemory()
                                    ? ", {scratch, counters});"
                                    : ");"));
    Expr blocks = schedule.workItems(problem) * schedule.splits;
    int64_t persistentBlocks = schedule.persistent ? schedule.resident : 0;
    return writer.finish({.grid = {blocks},
                          .threads = block.threads,
                          .sharedBytes = block.sharedBytes,
                          .cluster = schedule.cluster ? schedule.splits : 1,
                          .minBlocks = schedule.resident,
                          .persistentBlocks = persistentBlocks,
                          .tensorCoreType = problem.element()});
  }

  /// The signature of a hook that takes `lanes` elements along a line.
  Hook operandHook(StringRef name, const AttentionOperand &operand,
                   int64_t lanes) const {
    return {name,
            {{"batch", problem.batches},
             {"token", operand.tokens, operand.transposed ? lanes : 1},
             {"feature", operand.features, operand.transposed ? 1 : lanes}}};
  }

  void addLoadHook(StringRef name, const AttentionOperand &operand,
                   int64_t maxLanes) {
    int64_t lanes = widestDividing(operand.lineLength(), maxLanes);
    writer.addHook(operandHook(name, operand, lanes),
                   [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange) {
                     Index index =
                         matrixIndex(operand.tensor, at[0], at[1], at[2]);
                     index.end()[operand.transposed ? -2 : -1] += e.lane(lanes);
                     return e.storedElement(operand.tensor, index);
                   });
  }

  void addAddressHook(StringRef name, const AttentionOperand &operand) {
    writer.addHook(operandHook(name, operand, operand.chunk()),
                   [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange) {
                     Index index =
                         matrixIndex(operand.tensor, at[0], at[1], at[2]);
                     return emitAddress(e, resolveViews(operand.tensor, index));
                   });
  }

  /// The map's third dimension steps by one chunk, so a matrix may start at any
  /// aligned place, however the batches are laid out.
  void addTensorMap(size_t position, int64_t tileTokens, int64_t tileFeatures) {
    const AttentionOperand &operand = problem.operands[position];
    auto [buffer, origin, lineStride] =
        operand.placement.value_or(AttentionOperand::Placement());
    Expr span = (operand.lines() - 1) * lineStride + operand.lineLength();
    Expr origins = floorDiv(elementCount(buffer) - span, operand.chunk()) + 1;
    auto boxLines =
        static_cast<uint32_t>(operand.transposed ? tileFeatures : tileTokens);
    writer.addTensorMap(
        (hookNames[position] + "Map").str(),
        {.buffer = cast<BlockArgument>(buffer).getArgNumber(),
         .element = problem.element(),
         .extents = {operand.lineLength(), operand.lines(), origins},
         .byteStrides = {lineStride * byteWidth(problem.element()), 16},
         .box = {64, boxLines, 1},
         .swizzleBytes = 128,
         .l2PromotionBytes = 128});
    writer.addHook(operandHook(hookNames[position], operand, 1),
                   [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange) {
                     return emitInt(
                         e, floorDiv(origin.compose(at[0]), operand.chunk()));
                   });
  }

  void addKeyMask() {
    addFlags({{"MaskSelects", !addsToProducts(op.getYieldedScore())}});
    writer.addHook(
        {"maskOf", {{"batch", problem.batches}, {"key", problem.keys}}},
        [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange) {
          CodeBuilder &b = e.builder();
          return emitScore(e, op,
                           matrixIndex(op, at[0], problem.rows - 1, at[1]),
                           emitConstant(b, b.getF32FloatAttr(0)));
        });
  }

  void addScoreHooks(int64_t lanes) {
    if (!isScored())
      return;
    if (op.getKeyMask())
      addKeyMask();
    addIntegers({{"ScoreWidth", lanes}});
    Hook hook = {"score",
                 {{"batch", problem.batches},
                  {"row", problem.rows},
                  {"key", problem.keys, lanes}},
                 {{"products", Float32Type::get(op.getContext()), lanes}}};
    writer.addSplitHook(
        hook, "fetchScore", "ScoreReads", /*withConstants=*/true,
        [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange products) {
          return emitScore(e, op,
                           matrixIndex(op, at[0], at[1], at[2] + e.lane(lanes)),
                           products[0]);
        });
  }

  void addEpilogue(int64_t maxLanes) {
    int64_t lanes = widestDividing(problem.width, maxLanes);
    addIntegers({{"OutputWidth", lanes}});
    Hook hook = {"epilogue",
                 {{"batch", problem.batches},
                  {"row", problem.rows},
                  {"column", problem.width, lanes}},
                 {{"sums", Float32Type::get(op.getContext()), lanes}}};
    writer.addHook(
        hook, [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange sums) {
          e.define(op, emitDeferredFactor(e, op, sums[0]));
          e.storeResults(matrixIndex(op, at[0], at[1], at[2] + e.lane(lanes)));
          return Value();
        });
  }

  KernelWriter &writer;
  AttentionProblem problem;
  AttentionOp op;
  AttentionSchedule schedule;
};

} // namespace

CudaKernel emitSimtAttention(KernelWriter &writer) {
  return AttentionEmitter(writer).emitSimt();
}

CudaKernel emitMmaAttention(KernelWriter &writer) {
  return AttentionEmitter(writer).emitMma();
}

CudaKernel emitWgmmaAttention(KernelWriter &writer) {
  return AttentionEmitter(writer).emitWgmma();
}

} // namespace atlas
