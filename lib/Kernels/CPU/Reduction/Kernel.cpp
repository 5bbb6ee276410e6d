//===- Kernel.cpp - Fusions with reductions -------------------------------===//
//
// A row is passed over once for each level of reductions that need each other
// (the maximum and then the sum, for a softmax), and once more to store the
// results. Only the first pass waits for memory.
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CPU/Reduction/Kernel.h"

#include "lib/Analysis/Cost.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace atlas::cpu {
namespace {

using Level = SmallVector<ReduceOp, 2>;

class ReductionKernel {
public:
  ReductionKernel(KernelEmitter &e, FusionOp fusion, const ReductionNest &nest,
                  const ReductionSchedule &schedule);
  void emit();

private:
  void emitRow();
  void reduce(const Level &level);
  Values reduceInner(const Level &level, int64_t rowLanes);
  Values termsAt(const Level &level, const Expr &column);
  Values lastTerms(const Level &level);
  void storeResults();
  /// Goes to a column of the inner reduced axes.
  void moveTo(const Expr &column);

  Type totalType(ReduceOp op) const;
  int64_t totalLanes(ReduceOp op, int64_t lanes) const;
  Values identities(const Level &level, int64_t lanes);
  Value combine(ReduceOp op, Value total, Value term);
  Values combine(const Level &level, ValueRange lhs, ValueRange rhs);

  KernelEmitter &e;
  CodeBuilder &b;
  FusionOp fusion;
  const ReductionNest &nest;
  ReductionSchedule schedule;
  SmallVector<int64_t, 3> keptWidths{1}, reducedWidths{1};
  /// The columns of a vector that ends the row in place of narrower ones, and
  /// so overlaps the one before.
  std::optional<Expr> lastVector;
  Index point;
  /// Terms that are cached for the row's later passes, and those computed yet.
  llvm::MapVector<Value, Matrix> kept;
  SetVector<Value> known;
  DenseSet<Operation *> ignoringNaN;
};

} // namespace

/// The fusion's reductions, each level needing only the earlier ones.
static SmallVector<Level> levelsOf(FusionOp fusion) {
  SmallVector<Level> levels;
  DenseMap<Value, size_t> levelsNeeded;
  for (Operation &op : fusion.getBody()->without_terminator()) {
    size_t needed = 0;
    for (Value operand : op.getOperands())
      needed = std::max(needed, levelsNeeded.lookup(operand));
    if (auto reduce = dyn_cast<ReduceOp>(op)) {
      levels.resize(std::max(levels.size(), needed + 1));
      levels[needed++].push_back(reduce);
    }
    levelsNeeded[op.getResult(0)] = needed;
  }
  return levels;
}

/// A float, or a vector of them, as `element`.
static Value convert(CodeBuilder &b, Value value, Type element) {
  if (getElementTypeOrSelf(value) == element)
    return value;
  auto vector = dyn_cast<VectorType>(value.getType());
  Type type = vector ? vector.clone(element) : element;
  return element.isF64() ? Value(b.create<arith::ExtFOp>(type, value))
                         : b.create<arith::TruncFOp>(type, value);
}

/// Whether `terms` is a costly function that is needed again, at the same point
/// and nowhere else: a softmax's exponentials.
static bool isWorthKeeping(Value terms, FusionOp fusion) {
  auto op = terms.getDefiningOp<UnaryOp>();
  if (!op || elementCost(op) <= 1 || terms.hasOneUse() ||
      !computeType(elementTypeOf(terms)).isF32())
    return false;
  SetVector<Operation *> users(terms.user_begin(), terms.user_end());
  for (size_t next = 0; next < users.size(); ++next)
    if (isElementwise(users[next]))
      users.insert_range(users[next]->getUsers());
    else if (!isa<ReduceOp, YieldOp>(users[next]))
      return false;
  Index point = identityIndex(fusion.getDomain());
  return llvm::all_of(llvm::seq(fusion.getNumResults()), [&](unsigned result) {
    return ReducedAxes::isPerRow(fusion, result) ||
           fusion.getResultIndex(result, point) == point;
  });
}

/// Whether `op` sums `exp(x - maximum)`, for the x that `maximum` reduces.
static bool sumsExponentials(Operation *op, ReduceOp maximum) {
  auto sum = dyn_cast<ReduceOp>(op);
  if (!sum || sum.getKind() != ReduceKind::Sum)
    return false;
  auto exp = sum.getInput().getDefiningOp<UnaryOp>();
  if (!exp || exp.getKind() != UnaryKind::Exp)
    return false;
  auto shifted = exp.getInput().getDefiningOp<BinaryOp>();
  return shifted && shifted.getKind() == BinaryKind::Sub &&
         shifted.getLhs() == maximum.getInput();
}

/// Whether its result is NaN if an operand is.
static bool passesNaNOn(Operation *op) {
  if (auto binary = dyn_cast<BinaryOp>(op))
    return llvm::is_contained(
        {BinaryKind::Add, BinaryKind::Sub, BinaryKind::Mul, BinaryKind::Div},
        binary.getKind());
  if (auto unary = dyn_cast<UnaryOp>(op))
    return unary.getKind() == UnaryKind::Log;
  return isa<BroadcastOp, CastOp>(op) &&
         isa<FloatType>(elementTypeOf(op->getResult(0)));
}

/// Whether `op` is a maximum that may pass over NaNs, which takes one
/// instruction in place of five. A softmax's may: in a row with a NaN, its sum
/// makes NaN of every result that the maximum bears on.
static bool mayIgnoreNaN(ReduceOp op, FusionOp fusion) {
  if (op.getKind() != ReduceKind::Max)
    return false;
  DenseSet<Value> affected{op}, lost;
  for (Operation &other : fusion.getBody()->without_terminator()) {
    auto reads = [&](const DenseSet<Value> &values) {
      return llvm::any_of(other.getOperands(), [&](Value operand) {
        return values.contains(operand);
      });
    };
    if (reads(affected))
      affected.insert_range(other.getResults());
    if (sumsExponentials(&other, op) || (reads(lost) && passesNaNOn(&other)))
      lost.insert(other.getResult(0));
  }
  return !lost.empty() &&
         llvm::all_of(fusion.getBody()->getTerminator()->getOperands(),
                      [&](Value result) {
                        return !affected.contains(result) ||
                               lost.contains(result);
                      });
}

ReductionKernel::ReductionKernel(KernelEmitter &e, FusionOp fusion,
                                 const ReductionNest &nest,
                                 const ReductionSchedule &schedule)
    : e(e), b(e.builder()), fusion(fusion), nest(nest), schedule(schedule),
      point(fusion.getDomain().size()) {
  for (ReduceOp op : fusion.getOps<ReduceOp>())
    if (mayIgnoreNaN(op, fusion))
      ignoringNaN.insert(op);
  e.setVectorLanes(schedule.vector);
  auto &widths = nest.across ? keptWidths : reducedWidths;
  widths = e.widthsFor(nest.vectorized().extent());
  Expr columns = nest.innerReduced.extent();
  // A result that overwrites an operand must be computed only once.
  if (int64_t lanes = widths.front(); !nest.across && columns.isConstant() &&
                                      widths.back() < lanes &&
                                      !fusion.getTiedOperands()) {
    lastVector = columns - lanes + e.lane(lanes);
    widths.back() = lanes;
  }
  widths.insert(widths.begin(), widths.front() * schedule.unroll);

  constexpr int64_t maxKeptLength = 1 << 18;
  int64_t length = columns.upperBound();
  if (!nest.across && nest.outerReduced.extent() == 1 &&
      length <= maxKeptLength)
    for (ReduceOp op : fusion.getOps<ReduceOp>())
      if (isWorthKeeping(op.getInput(), fusion))
        kept.insert({op.getInput(), e.allocate(1, length)});
}

void ReductionKernel::emit() {
  int64_t height = schedule.rows;
  Expr extent = nest.innerKept.extent();
  Shape grid{nest.outerKept.extent(), ceilDiv(extent, height)};
  e.forEachTask(grid, [&](ArrayRef<Expr> task) {
    nest.outerKept.place(task[0], point);
    Block rows = e.block(task[1] * height, height, extent);
    e.sweep(rows.count, keptWidths, [&](const Expr &row) {
      nest.innerKept.place(rows.first + row, point);
      emitRow();
    });
  });
}

void ReductionKernel::moveTo(const Expr &column) {
  nest.innerReduced.place(column, point);
  for (Value terms : known)
    e.define(terms, e.read(kept[terms], 0, column));
}

void ReductionKernel::emitRow() {
  for (const Level &level : levelsOf(fusion))
    reduce(level);
  storeResults();
}

/// An accumulator that takes so many terms that f32's rounding errors could
/// show is an f64.
Type ReductionKernel::totalType(ReduceOp op) const {
  constexpr int64_t maxTerms = 256;
  Type type = computeType(elementTypeOf(op));
  Expr terms = nest.outerReduced.extent() +
               floorDiv(nest.innerReduced.extent(), reducedWidths.front());
  if (!type.isF32())
    return elementTypeOf(op);
  return op.getKind() == ReduceKind::Sum && terms.upperBound() > maxTerms
             ? b.getF64Type()
             : type;
}

/// Widening is slow, so a step's vectors are summed in f32 before they go to an
/// f64 accumulator.
int64_t ReductionKernel::totalLanes(ReduceOp op, int64_t lanes) const {
  bool isWidened = totalType(op).isF64() && !elementTypeOf(op).isF64();
  return isWidened && !nest.across ? std::min(lanes, schedule.vector) : lanes;
}

Values ReductionKernel::identities(const Level &level, int64_t lanes) {
  Values values;
  for (ReduceOp op : level)
    values.push_back(
        broadcastLanes(b, emitIdentity(b, op.getKind(), totalType(op)),
                       totalLanes(op, lanes)));
  return values;
}

Value ReductionKernel::combine(ReduceOp op, Value total, Value term) {
  if (total.getType() != term.getType() || !ignoringNaN.contains(op))
    return emitCombine(b, op.getKind(), totalType(op), total, term);
  Value wins = b.create<arith::CmpFOp>(arith::CmpFPredicate::OGT, term, total);
  return b.create<arith::SelectOp>(wins, term, total);
}

Values ReductionKernel::combine(const Level &level, ValueRange lhs,
                                ValueRange rhs) {
  Values values;
  for (auto [i, op] : llvm::enumerate(level))
    values.push_back(combine(op, lhs[i], rhs[i]));
  return values;
}

Values ReductionKernel::termsAt(const Level &level, const Expr &column) {
  moveTo(column);
  Values terms;
  for (ReduceOp op : level) {
    Value term = e.element(op.getInput(), point);
    if (kept.contains(op.getInput()))
      e.write(kept[op.getInput()], 0, column, term);
    if (int64_t lanes = e.lanesOf(column); totalLanes(op, lanes) < lanes)
      term =
          e.reduceLanes(broadcastLanes(b, term, lanes), totalLanes(op, lanes),
                        [&](Value x, Value y) -> Value {
                          return b.create<arith::AddFOp>(x, y);
                        });
    terms.push_back(convert(b, term, computeType(totalType(op))));
  }
  return terms;
}

/// The terms that follow the row's whole vectors, behind identities.
Values ReductionKernel::lastTerms(const Level &level) {
  int64_t lanes = reducedWidths.back();
  int64_t left = nest.innerReduced.extent().constantTerm() % lanes;
  SmallVector<int64_t> picks;
  for (int64_t lane : llvm::seq(lanes))
    picks.push_back(lane < lanes - left ? lane : lanes + lane);
  Values terms = termsAt(level, *lastVector);
  for (auto [term, identity] : llvm::zip(terms, identities(level, lanes)))
    term = b.create<vector::ShuffleOp>(identity, broadcastLanes(b, term, lanes),
                                       picks);
  return terms;
}

/// Reduces the inner reduced axes. Totals narrow along with the parts.
Values ReductionKernel::reduceInner(const Level &level, int64_t rowLanes) {
  Values totals;
  auto narrow = [&](int64_t lanes) {
    for (auto [i, total] : llvm::enumerate(totals)) {
      ReduceOp op = level[i];
      total = e.reduceLanes(
          total, lanes, [&](Value x, Value y) { return combine(op, x, y); });
    }
  };
  for (const SweepPart &part :
       sweepParts(nest.innerReduced.extent(), reducedWidths)) {
    int64_t lanes = part.lanes * rowLanes;
    narrow(lanes);
    totals =
        e.loop(part.first, part.limit, part.lanes,
               totals.empty() ? identities(level, lanes) : totals,
               [&](const Expr &column, ValueRange carried) {
                 return combine(level, carried,
                                termsAt(level, column + e.lane(part.lanes)));
               });
  }
  if (lastVector) {
    narrow(reducedWidths.back());
    totals = combine(level, totals, lastTerms(level));
  }
  narrow(rowLanes);
  return totals.empty() ? identities(level, rowLanes) : totals;
}

void ReductionKernel::reduce(const Level &level) {
  nest.innerReduced.place(0, point);
  int64_t rowLanes = e.lanesOf(point);
  Values totals =
      e.loop(0, nest.outerReduced.extent(), 1, identities(level, rowLanes),
             [&](const Expr &outer, ValueRange carried) {
               nest.outerReduced.place(outer, point);
               return combine(level, carried, reduceInner(level, rowLanes));
             });
  for (auto [i, total] : llvm::enumerate(totals)) {
    ReduceOp op = level[i];
    e.define(op, convert(b, total, computeType(elementTypeOf(op))));
    if (kept.contains(op.getInput()))
      known.insert(op.getInput());
  }
}

void ReductionKernel::storeResults() {
  auto isPerRow = [&](unsigned result) {
    return ReducedAxes::isPerRow(fusion, result);
  };
  nest.outerReduced.place(0, point);
  nest.innerReduced.place(0, point);
  e.storeResults(point, isPerRow);
  if (llvm::all_of(llvm::seq(fusion.getNumResults()), isPerRow))
    return;
  auto store = [&](const Expr &column) {
    moveTo(column);
    e.storeResults(point, std::not_fn(isPerRow));
  };
  e.loop(0, nest.outerReduced.extent(), 1, [&](const Expr &outer) {
    nest.outerReduced.place(outer, point);
    // Nothing is carried here, so one register at a time will do.
    e.sweep(nest.innerReduced.extent(), ArrayRef(reducedWidths).take_back(2),
            store);
    if (lastVector)
      store(*lastVector);
  });
}

void emitReductionKernel(KernelEmitter &e, FusionOp fusion,
                         const ReductionNest &nest,
                         const ReductionSchedule &schedule) {
  ReductionKernel(e, fusion, nest, schedule).emit();
}

} // namespace atlas::cpu
