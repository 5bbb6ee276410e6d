//===- AttentionEmitter.cpp - The hooks that attention kernels share ------===//

#include "lib/Kernels/CUDA/Common/AttentionEmitter.h"

#include "lib/Kernels/CUDA/Common/AttentionScore.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace atlas {

/// The largest power of two up to `limit` that divides `extent`.
static int64_t widestDividing(const Expr &extent, int64_t limit) {
  while (!extent.isMultipleOf(limit))
    limit /= 2;
  return limit;
}

/// The skeletons count in `int`, whatever the hooks index with.
static Value emitInt(ElementEmitter &e, const Expr &value) {
  CodeBuilder &b = e.builder();
  return b.createOrFold<arith::IndexCastOp>(b.getI32Type(), e.emit(value));
}

/// Whether a key mask is added to the scores, and not selected in their place.
static bool isAdditiveMask(Value score) {
  while (auto cast = score.getDefiningOp<CastOp>())
    score = cast.getInput();
  return score.getDefiningOp<BinaryOp>();
}

void AttentionEmitter::addIntegers(
    ArrayRef<std::pair<StringRef, int64_t>> values) {
  for (auto [name, value] : values)
    writer.addMember(formatv("static constexpr int {0} = {1};", name, value));
}

void AttentionEmitter::addFlags(ArrayRef<std::pair<StringRef, bool>> values) {
  for (auto [name, value] : values)
    writer.addMember(formatv("static constexpr bool {0} = {1};", name, value));
}

void AttentionEmitter::addProblem(const AttentionTiling &tiling,
                                  int64_t splitKv) {
  writer.addMember("using Element = " + writer.typeName(problem.element()) +
                   ";");
  std::array<std::pair<StringRef, Expr>, 6> sizes = {
      {{"batches", problem.batches},
       {"rows", problem.rows},
       {"keys", problem.keys},
       {"headDim", problem.headDim},
       {"headDimV", problem.headDimV},
       {"diagonal", problem.diagonal().value_or(0)}}};
  // The skeletons count tokens in ints.
  constexpr int64_t maxTokens = 1 << 30;
  writer.guard(problem.batches * problem.rows, maxTokens);
  for (auto &[name, size] : sizes) {
    writer.guard(max(size, -size), maxTokens);
    writer.addHook({name, {}}, [&](ElementEmitter &e, ArrayRef<Expr>,
                                   ValueRange) { return emitInt(e, size); });
  }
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
  addIntegers({{"RowTile", tiling.rows},
               {"KeyTile", tiling.keys},
               {"SplitKv", splitKv},
               {"SectionBatches", tiling.section}});
}

Hook AttentionEmitter::operandHook(size_t operand, int64_t lanes) const {
  const AttentionOperand &source = problem.operands[operand];
  return {operandNames[operand],
          {{"batch", problem.batches},
           {"token", source.tokens, source.transposed ? lanes : 1},
           {"feature", source.features, source.transposed ? 1 : lanes}}};
}

void AttentionEmitter::addLoadHook(size_t operand, int64_t maxLanes) {
  const AttentionOperand &source = problem.operands[operand];
  int64_t lanes = widestDividing(source.innerExtent(), maxLanes);
  writer.addHook(operandHook(operand, lanes),
                 [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange) {
                   Index index =
                       matrixIndex(source.tensor, at[0], at[1], at[2]);
                   index.end()[source.transposed ? -2 : -1] += e.lane(lanes);
                   return e.storedElement(source.tensor, index);
                 });
}

void AttentionEmitter::addAddressHook(size_t operand) {
  const AttentionOperand &source = problem.operands[operand];
  writer.addHook(operandHook(operand, source.chunk()),
                 [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange) {
                   Index index =
                       matrixIndex(source.tensor, at[0], at[1], at[2]);
                   return emitAddress(e, resolveViews(source.tensor, index));
                 });
}

void AttentionEmitter::addOriginHook(size_t operand) {
  const AttentionOperand &source = problem.operands[operand];
  writer.addHook(operandHook(operand, 1),
                 [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange) {
                   Expr origin = source.placement->origin.compose(at[0]);
                   return emitInt(e, floorDiv(origin, source.chunk()));
                 });
}

void AttentionEmitter::addKeyMask() {
  addFlags({{"MaskSelects", !isAdditiveMask(op.getYieldedScore())}});
  writer.addHook(
      {"maskOf", {{"batch", problem.batches}, {"key", problem.keys}}},
      [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange) {
        CodeBuilder &b = e.builder();
        return emitScore(e, op, matrixIndex(op, at[0], problem.rows - 1, at[1]),
                         emitConstant(b, b.getF32FloatAttr(0)));
      });
}

void AttentionEmitter::addScoreHooks(int64_t lanes) {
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

void AttentionEmitter::addEpilogue(int64_t maxLanes) {
  int64_t lanes = widestDividing(problem.headDimV, maxLanes);
  addIntegers({{"OutputWidth", lanes}});
  Hook hook = {"epilogue",
               {{"batch", problem.batches},
                {"row", problem.rows},
                {"column", problem.headDimV, lanes}},
               {{"accumulators", Float32Type::get(op.getContext()), lanes}}};
  writer.addHook(
      hook, [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange accumulators) {
        e.define(op, emitDeferredFactor(e, op, accumulators[0]));
        e.storeResults(matrixIndex(op, at[0], at[1], at[2] + e.lane(lanes)));
        return Value();
      });
}

} // namespace atlas
