//===- Kernel.cpp - Attention, a block of scores at a time ----------------===//
//
// A task owns some queries, and packs the keys and values a block at a time.
// For each tile of queries it computes their scores, turns them into weights in
// place, and adds the weighted values to its totals.
//
// The softmax is the online one: weights are taken against the maximum score
// so far, and what has been added up is scaled down whenever that grows. The
// totals are divided by the weights' sum at the end.
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CPU/Attention/Kernel.h"

#include "lib/Codegen/CPU/Functions.h"
#include "lib/Kernels/CPU/Common/BlockProduct.h"
#include "lib/Kernels/CPU/Common/Footprint.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using arith::CmpFPredicate;

namespace atlas::cpu {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

class AttentionKernel {
public:
  AttentionKernel(KernelEmitter &e, const AttentionSchedule &schedule,
                  AttentionOp op);
  void emit();

private:
  /// The columns of `rowMax`: with and without the current block of keys.
  enum Extent : uint8_t { Now, Before, ExtentCount };

  void startTask();
  void addKeys(const Block &keys);
  void addToTile(const Block &rows, const Block &keys);
  // `slot` is the row of `scores` that belongs to the task's query `row`.
  void finishScores(const Expr &row, const Expr &slot, const Block &keys);
  Value score(const Expr &row, const Expr &slot, const Expr &column,
              const Block &keys);
  void updateRowMax(const Expr &row, const Expr &slot, const Expr &count);
  void exponentiate(const Expr &row, const Expr &slot, const Expr &count);
  void storeRow(const Expr &row);
  /// Passes `total` through `step` for each vector of a row of scores, several
  /// at a time, and combines those with `merge`.
  Value overScores(const Expr &count, Value identity,
                   function_ref<Value(const Expr &, Value)> step,
                   function_ref<Value(Value, Value)> merge);

  /// How many of all the keys the query `query` sees.
  Expr keysSeenBy(const Expr &query);
  /// How many of a block of keys the task's query `row` sees.
  Expr keysSeenBy(const Expr &row, const Block &keys);
  /// An index into an operand or the result, in the task's batch.
  Index at(const Expr &row, const Expr &column) const;
  Value greater(Value x, Value y);
  Value binary(BinaryKind kind, Value x, Value y) {
    return emitBinary(b, kind, b.getF32Type(), x, y);
  }

  KernelEmitter &e;
  CodeBuilder &b;
  AttentionSchedule schedule;
  AttentionOp op;
  int64_t lanes;
  Expr allKeys, keyDim, valueDim;
  RegisterTile keyTile, valueTile;
  Panels packedKeys, packedValues;
  Matrix packedQueries, scores, totals, rowMax;
  /// A vector for each query, whose lanes add up to the sum of its weights.
  Matrix rowSum;
  /// The scores in one step of a loop over them: several vectors, to hide the
  /// latency of long functions such as exp.
  int64_t unrolledLanes;

  // The task.
  Index batch;
  Block queries;
};

} // namespace

/// Whether `matrices` is contiguous along axis `fromEnd`; the last is 1.
static bool runsAlongAxis(Value matrices, int64_t fromEnd) {
  Index index = identityIndex(shapeOf(matrices));
  return runsAlong(matrices, index, index.end()[-fromEnd]);
}

AttentionKernel::AttentionKernel(KernelEmitter &e,
                                 const AttentionSchedule &schedule,
                                 AttentionOp op)
    : e(e), b(e.builder()), schedule(schedule), op(op), lanes(schedule.vector),
      allKeys(op.getScoreShape().back()), keyDim(shapeOf(op.getQuery()).back()),
      valueDim(shapeOf(op).back()), keyTile(schedule.keyTile()),
      valueTile(schedule.valueTile()),
      packedKeys(e, keyDim.upperBound(), schedule.keys),
      packedValues(e, schedule.keys, valueDim.upperBound()),
      packedQueries(e.allocatePadded(schedule.rows, keyDim.upperBound())),
      scores(e.allocatePadded(keyTile.rows, schedule.keys)),
      totals(e.allocatePadded(
          schedule.rows, roundUp(valueDim, valueTile.columns()).upperBound())),
      rowMax(e.allocate(schedule.rows, ExtentCount)),
      rowSum(e.allocate(schedule.rows, lanes)),
      unrolledLanes(lanes * e.device().vectorRegisters / 8) {}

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

Expr AttentionKernel::keysSeenBy(const Expr &row, const Block &keys) {
  if (!op.getCausalOffset())
    return keys.count;
  Expr seen = keysSeenBy(queries.first + row) - keys.first;
  return e.pin(min(max(seen, 0), keys.count), schedule.keys);
}

void AttentionKernel::emit() {
  int64_t height = schedule.rows, step = schedule.keys;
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
  e.loop(0, queries.count, 1, [&](const Expr &row) {
    e.sweep(keyDim, [&](const Expr &k) {
      e.write(packedQueries, row, k,
              e.element(op.getQuery(), at(queries.first + row, k)));
    });
  });
  e.clear(totals, 0, roundUp(queries.count, valueTile.rows),
          roundUp(valueDim, valueTile.columns()));
  if (op.getSoftmax())
    e.loop(0, queries.count, 1, [&](const Expr &row) {
      e.write(rowMax, row, Now, e.real(-infinity));
      e.write(rowSum, row, e.lane(lanes), e.real(0));
    });
}

void AttentionKernel::addKeys(const Block &keys) {
  auto key = [&](const Expr &k, const Expr &column) {
    return e.element(op.getKey(), at(keys.first + column, k));
  };
  auto value = [&](const Expr &k, const Expr &column) {
    return e.element(op.getValue(), at(keys.first + k, column));
  };
  if (runsAlongAxis(op.getKey(), 1))
    packedKeys.packColumns(keyDim, keys.count, key);
  else
    packedKeys.packRows(keyDim, keys.count, key);
  if (runsAlongAxis(op.getValue(), 2))
    packedValues.packColumns(keys.count, valueDim, value);
  else
    packedValues.packRows(keys.count, valueDim, value);
  e.loop(0, queries.count, keyTile.rows, [&](const Expr &row) {
    Block rows = e.block(row, keyTile.rows, queries.count);
    addToTile(rows,
              {keys.first, keysSeenBy(rows.first + rows.count - 1, keys)});
  });
}

void AttentionKernel::addToTile(const Block &rows, const Block &keys) {
  BlockProduct::AddTerm addTerm;
  if (op.getDistances())
    addTerm = [&](Value query, Value key, Value total) {
      Value difference = e.builder().create<arith::SubFOp>(query, key);
      return e.multiplyAdd(difference, difference, total);
    };
  BlockProduct(e, keyTile, packedKeys, {queries.count, keys.count, keyDim},
               addTerm)
      .multiplyRows(
          rows.first,
          [&](const Expr &slot, const Expr &k) {
            return e.read(packedQueries, rows.first + slot, k);
          },
          [&](const Expr &column, ValueRange vectors) {
            storeTile(e, keyTile, scores, 0, column, vectors);
          });
  e.loop(0, rows.count, 1, [&](const Expr &slot) {
    finishScores(rows.first + slot, slot, keys);
    if (op.getSoftmax())
      updateRowMax(rows.first + slot, slot, keys.count);
  });
  // In a loop of its own, a row's weights needn't wait for its maximum score.
  if (op.getSoftmax())
    e.loop(0, rows.count, 1, [&](const Expr &slot) {
      exponentiate(rows.first + slot, slot, keys.count);
    });
  BlockProduct(e, valueTile, packedValues,
               {queries.count, valueDim, keys.count})
      .multiplyRows(
          rows.first,
          [&](const Expr &slot, const Expr &k) {
            return e.read(scores, slot, k);
          },
          [&](const Expr &column, ValueRange vectors) {
            storeTile(e, valueTile, totals, rows.first, column, vectors,
                      /*accumulate=*/true);
          });
}

Value AttentionKernel::score(const Expr &row, const Expr &slot,
                             const Expr &column, const Block &keys) {
  Value scaled = binary(BinaryKind::Mul, e.read(scores, slot, column),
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
void AttentionKernel::finishScores(const Expr &row, const Expr &slot,
                                   const Block &keys) {
  Expr seen = keysSeenBy(row, keys);
  SmallVector<int64_t, 3> widths = e.widthsFor(seen);
  widths.insert(widths.begin(), unrolledLanes);
  e.sweep(seen, widths, [&](const Expr &column) {
    e.write(scores, slot, column, score(row, slot, column, keys));
  });
  e.loop(seen, roundUp(keys.count, lanes), lanes, [&](const Expr &column) {
    e.write(scores, slot, column + e.lane(lanes),
            e.real(op.getSoftmax() ? -infinity : 0));
  });
}

/// A maximum that skips a NaN `x`, and so is one instruction. The NaN still
/// reaches the sum, through its weight.
Value AttentionKernel::greater(Value x, Value y) {
  return b.create<arith::SelectOp>(
      b.create<arith::CmpFOp>(CmpFPredicate::OGT, x, y), x, y);
}

Value AttentionKernel::overScores(const Expr &count, Value identity,
                                  function_ref<Value(const Expr &, Value)> step,
                                  function_ref<Value(Value, Value)> merge) {
  Value total = broadcastLanes(b, identity, lanes);
  for (const SweepPart &part :
       sweepParts(roundUp(count, lanes), {unrolledLanes, lanes})) {
    Values partial =
        e.loop(part.first, part.limit, part.lanes,
               broadcastLanes(b, identity, part.lanes),
               [&](const Expr &column, ValueRange carried) {
                 return Values{step(column + e.lane(part.lanes), carried[0])};
               });
    total = merge(total, e.reduceLanes(partial[0], lanes, merge));
  }
  return total;
}

void AttentionKernel::updateRowMax(const Expr &row, const Expr &slot,
                                   const Expr &count) {
  auto merge = [&](Value x, Value y) { return greater(x, y); };
  Value before = e.read(rowMax, row, Now);
  Value each = overScores(
      count, before,
      [&](const Expr &column, Value total) {
        return greater(e.read(scores, slot, column), total);
      },
      merge);
  e.write(rowMax, row, Before, before);
  e.write(rowMax, row, Now, e.reduceLanes(each, 1, merge));
}

void AttentionKernel::exponentiate(const Expr &row, const Expr &slot,
                                   const Expr &count) {
  // While every score is minus infinity, the weights must be 0, and not NaN.
  Value base = greater(e.read(rowMax, row, Now),
                       e.real(std::numeric_limits<float>::lowest()));
  auto weightOf = [&](Value score) {
    return emitDecay(b, binary(BinaryKind::Sub, score, base));
  };
  auto add = [&](Value x, Value y) { return binary(BinaryKind::Add, x, y); };
  Value sum = overScores(
      count, e.real(0),
      [&](const Expr &column, Value total) {
        Value weight = weightOf(e.read(scores, slot, column));
        e.write(scores, slot, column, weight);
        return add(total, weight);
      },
      add);
  if (provablyAtMost(allKeys, schedule.keys))
    return e.write(rowSum, row, e.lane(lanes), sum);
  Value decay = weightOf(e.read(rowMax, row, Before));
  e.write(rowSum, row, e.lane(lanes),
          e.multiplyAdd(e.read(rowSum, row, e.lane(lanes)), decay, sum));
  e.loop(0, valueDim, lanes, [&](const Expr &first) {
    Expr column = first + e.lane(lanes);
    e.write(totals, row, column,
            binary(BinaryKind::Mul, e.read(totals, row, column), decay));
  });
}

void AttentionKernel::storeRow(const Expr &row) {
  Value sum, isDefined;
  if (op.getSoftmax()) {
    sum = e.foldLanes(ReduceKind::Sum, b.getF32Type(),
                      e.read(rowSum, row, e.lane(lanes)));
    // With no keys at all, the result is an empty sum.
    isDefined =
        op.getZeroUndefined()
            ? b.create<arith::CmpFOp>(CmpFPredicate::OGT, sum, e.real(0))
            : e.emitLess(0, allKeys);
  }
  e.sweep(valueDim, [&](const Expr &column) {
    Value result = e.read(totals, row, column);
    if (sum)
      result = binary(BinaryKind::Div, result, sum);
    if (isDefined)
      result = emitSelect(b, isDefined, result, e.real(0));
    e.define(op, result);
    e.storeResults(at(queries.first + row, column));
  });
}

void emitAttentionKernel(KernelEmitter &e, AttentionOp op,
                         const AttentionSchedule &schedule) {
  AttentionKernel(e, schedule, op).emit();
}

} // namespace atlas::cpu
