//===- AttentionKernel.cpp - Attention, a block of scores at a time -------===//
//
// A task owns some queries. For each block of keys it computes their scores,
// turns them into weights in place, and adds the weighted values to its totals.
//
// The softmax is the online one: weights are taken against the greatest score
// so far, and what has been added up is scaled down whenever that grows. The
// totals are divided by the weights' sum at the end.
//
//===----------------------------------------------------------------------===//

#include "BlockProduct.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using arith::CmpFPredicate;

namespace atlas::cpu {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

class AttentionKernel {
public:
  AttentionKernel(KernelEmitter &e, ScheduleAttr schedule, AttentionOp op);
  void emit();

private:
  /// The columns of `statistics`.
  enum Statistic : uint8_t { Greatest, Sum, StatisticCount };

  void startTask();
  void addKeys(const Block &keys);
  void finishScores(const Expr &row, const Block &keys);
  Value score(const Expr &row, const Expr &column, const Block &keys);
  Value greatestScore(const Expr &row, const Expr &count);
  void weigh(const Expr &row, const Expr &count);
  void storeRow(const Expr &row);

  /// How many of all the keys the query `query` sees.
  Expr keysSeenBy(const Expr &query);
  /// An index into an operand or the result, in the task's batch.
  Index at(const Expr &row, const Expr &column) const;
  Value greater(Value x, Value y);
  Value binary(BinaryKind kind, Value x, Value y) {
    return emitBinary(b, kind, b.getF32Type(), x, y);
  }

  KernelEmitter &e;
  CodeBuilder &b;
  ScheduleAttr schedule;
  AttentionOp op;
  int64_t lanes;
  Expr allKeys, depth, width;
  BlockProduct blocks;
  Matrix packedQueries, scores, totals, statistics;

  // The task.
  Index batch;
  Block queries;
};

} // namespace

/// Whether `matrices` has neighbours in memory along axis `fromEnd`, counting
/// the last as 1.
static bool runsAlongAxis(Value matrices, int64_t fromEnd) {
  Index index = identityIndex(shapeOf(matrices));
  return runsAlong(matrices, index, index.end()[-fromEnd]);
}

AttentionKernel::AttentionKernel(KernelEmitter &e, ScheduleAttr schedule,
                                 AttentionOp op)
    : e(e), b(e.builder()), schedule(schedule), op(op),
      lanes(schedule["vector"]), allKeys(op.getScoreShape().back()),
      depth(shapeOf(op.getQuery()).back()), width(shapeOf(op).back()),
      blocks(e, RegisterTile::of(schedule),
             std::max(depth.upperBound(), schedule["keys"])),
      packedQueries(blocks.allocate(schedule["rows"], depth.upperBound())),
      scores(blocks.allocate(schedule["rows"], schedule["keys"])),
      totals(blocks.allocate(schedule["rows"], width.upperBound())),
      statistics(e.allocate(schedule["rows"], StatisticCount)) {}

Index AttentionKernel::at(const Expr &row, const Expr &column) const {
  Index index = batch;
  index.append({row, column});
  return index;
}

Expr AttentionKernel::keysSeenBy(const Expr &query) {
  std::optional<Expr> diagonal = op.getCausalOffset();
  if (!diagonal)
    return allKeys;
  return min(max(query + *diagonal + 1, 0), allKeys);
}

void AttentionKernel::emit() {
  int64_t height = schedule["rows"], step = schedule["keys"];
  Shape batches = shapeOf(op);
  batches.pop_back();
  Expr allQueries = batches.pop_back_val();
  Shape grid{product(batches), ceilDiv(allQueries, height)};
  e.forEachTask(grid, [&](ArrayRef<Expr> task) {
    batch = delinearize(task[0], batches);
    queries = e.block(task[1] * height, height, allQueries);
    startTask();
    Expr seen = keysSeenBy(queries.first + queries.count - 1);
    if (seen != allKeys)
      seen = e.pin(seen, allKeys.upperBound());
    e.loop(0, seen, step,
           [&](const Expr &first) { addKeys(e.block(first, step, seen)); });
    e.loop(0, queries.count, 1, [&](const Expr &row) { storeRow(row); });
  });
}

void AttentionKernel::startTask() {
  RegisterTile tile = RegisterTile::of(schedule);
  blocks.packRows(packedQueries, queries.count, depth,
                  [&](const Expr &row, const Expr &k) {
                    return e.element(op.getQuery(), at(queries.first + row, k));
                  });
  e.clear(totals, 0, roundUp(queries.count, tile.rows),
          roundUp(width, tile.columns()));
  if (op.getSoftmax())
    e.loop(0, queries.count, 1, [&](const Expr &row) {
      e.write(statistics, row, Greatest, e.real(-infinity));
      e.write(statistics, row, Sum, e.real(0));
    });
}

void AttentionKernel::addKeys(const Block &keys) {
  auto key = [&](const Expr &k, const Expr &column) {
    return e.element(op.getKey(), at(keys.first + column, k));
  };
  auto value = [&](const Expr &k, const Expr &column) {
    return e.element(op.getValue(), at(keys.first + k, column));
  };
  blocks.multiply(packedQueries, {key, runsAlongAxis(op.getKey(), 1)}, scores,
                  {queries.count, keys.count, depth}, /*depthBefore=*/0);
  e.loop(0, queries.count, 1, [&](const Expr &row) {
    finishScores(row, keys);
    if (op.getSoftmax())
      weigh(row, keys.count);
  });
  blocks.multiply(scores, {value, runsAlongAxis(op.getValue(), 2)}, totals,
                  {queries.count, width, keys.count}, /*depthBefore=*/1);
}

Value AttentionKernel::score(const Expr &row, const Expr &column,
                             const Block &keys) {
  Value scaled = binary(BinaryKind::Mul, e.read(scores, row, column),
                        e.real(op.getScale().convertToDouble()));
  Value yielded = op.getYieldedScore();
  if (!yielded)
    return scaled;
  Index index = at(queries.first + row, keys.first + column);
  Values inputs{scaled};
  for (Value extra : op.getExtras())
    inputs.push_back(e.element(extra, index));
  for (auto [argument, input] :
       llvm::zip_equal(op.getScore().getArguments(), inputs))
    e.define(argument, input);
  return e.element(yielded, index);
}

/// Turns a row's products into scores. Those of the keys that it leaves out,
/// and the rest of the last vector, get no weight.
void AttentionKernel::finishScores(const Expr &row, const Block &keys) {
  Expr seen = keys.count;
  if (op.getCausalOffset())
    seen =
        e.pin(min(max(keysSeenBy(queries.first + row) - keys.first, 0), seen),
              schedule["keys"]);
  e.sweep(seen, {lanes, 1}, [&](const Expr &column) {
    e.write(scores, row, column, score(row, column, keys));
  });
  e.loop(seen, roundUp(keys.count, lanes), lanes, [&](const Expr &column) {
    e.write(scores, row, column + e.lane(lanes),
            e.real(op.getSoftmax() ? -infinity : 0));
  });
}

/// A maximum that skips a NaN `x`, and so is one instruction. The NaN still
/// reaches the sum, through its weight.
Value AttentionKernel::greater(Value x, Value y) {
  return b.create<arith::SelectOp>(
      b.create<arith::CmpFOp>(CmpFPredicate::OGT, x, y), x, y);
}

Value AttentionKernel::greatestScore(const Expr &row, const Expr &count) {
  Value before = broadcastLanes(b, e.read(statistics, row, Greatest), lanes);
  Values greatest = e.loop(
      0, count, lanes, before, [&](const Expr &column, ValueRange carried) {
        return Values{
            greater(e.read(scores, row, column + e.lane(lanes)), carried[0])};
      });
  return e.foldLanes(ReduceKind::Max, b.getF32Type(), greatest[0]);
}

void AttentionKernel::weigh(const Expr &row, const Expr &count) {
  Value greatest = greatestScore(row, count);
  // While every score is minus infinity, the weights must be 0, and not NaN.
  Value base = greater(greatest, e.real(std::numeric_limits<float>::lowest()));
  auto weightOf = [&](Value score) -> Value {
    return b.create<math::ExpOp>(binary(BinaryKind::Sub, score, base));
  };
  Values sums =
      e.loop(0, count, lanes, e.real(0, lanes),
             [&](const Expr &first, ValueRange carried) {
               Expr column = first + e.lane(lanes);
               Value weight = weightOf(e.read(scores, row, column));
               e.write(scores, row, column, weight);
               return Values{binary(BinaryKind::Add, carried[0], weight)};
             });
  Value decay = weightOf(e.read(statistics, row, Greatest));
  Value sum = e.foldLanes(ReduceKind::Sum, b.getF32Type(), sums[0]);
  e.write(statistics, row, Greatest, greatest);
  e.write(statistics, row, Sum,
          e.multiplyAdd(e.read(statistics, row, Sum), decay, sum));
  e.loop(0, width, lanes, [&](const Expr &first) {
    Expr column = first + e.lane(lanes);
    e.write(totals, row, column,
            binary(BinaryKind::Mul, e.read(totals, row, column), decay));
  });
}

void AttentionKernel::storeRow(const Expr &row) {
  Value sum, isDefined;
  if (op.getSoftmax()) {
    sum = e.read(statistics, row, Sum);
    // With no keys at all, the result is an empty sum.
    isDefined =
        op.getZeroUndefined()
            ? b.create<arith::CmpFOp>(CmpFPredicate::OGT, sum, e.real(0))
            : e.emitLess(0, allKeys);
  }
  e.sweep(width, {lanes, 1}, [&](const Expr &column) {
    Value result = e.read(totals, row, column);
    if (sum)
      result = binary(BinaryKind::Div, result, sum);
    if (isDefined)
      result = emitSelect(b, isDefined, result, e.real(0));
    e.define(op, result);
    e.storeResults(at(queries.first + row, column));
  });
}

void emitAttentionKernel(KernelEmitter &e, FusionOp fusion) {
  AttentionKernel(e, fusion.getScheduleAttr(),
                  cast<AttentionOp>(fusion.getAnchor()))
      .emit();
}

} // namespace atlas::cpu
