//===- Rows.cpp - Proves that a batch's rows are independent --------------===//

#include "lib/Analysis/Rows.h"

#include "lib/Analysis/Indexing.h"
#include "lib/Analysis/SizeLimits.h"
#include "lib/Dialect/Constants.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace atlas {

//===----------------------------------------------------------------------===//
// Axes that pass through an op
//===----------------------------------------------------------------------===//

/// An axis of a result, if there is one.
using Axis = std::optional<int64_t>;

static Axis keptIf(bool condition, int64_t axis) {
  return condition ? Axis(axis) : std::nullopt;
}

static Axis throughMatmul(MatmulOp op, bool isLhs, int64_t axis) {
  if (isLhs)
    return keptIf(axis != rankOf(op.getLhs()) - 1, axis);
  int64_t rank = rankOf(op.getRhs());
  return axis == rank - 1 ? rankOf(op) - 1 : keptIf(axis < rank - 2, axis);
}

static Axis throughGather(GatherOp op, bool isIndices, int64_t axis) {
  auto picked = static_cast<int64_t>(op.getAxis());
  if (isIndices)
    return picked + axis;
  return axis > picked ? axis + rankOf(op.getIndices()) - 1
                       : keptIf(axis < picked, axis);
}

Axis passesThrough(OpOperand &operand, int64_t axis) {
  Operation *owner = operand.getOwner();
  bool isFirst = operand.getOperandNumber() == 0;
  int64_t rank = rankOf(operand.get());
  if (isElementwise(owner) || isa<MaterializeOp>(owner))
    return axis;
  return llvm::TypeSwitch<Operation *, Axis>(owner)
      .Case([&](TransposeOp op) {
        return llvm::find(op.getPermutation(), axis) -
               op.getPermutation().begin();
      })
      .Case([&](BroadcastOp op) { return op.getAxes()[axis]; })
      .Case([&](SliceOp op) {
        return keptIf(op.getStarts().getValues()[axis] == 0 &&
                          op.getSteps()[axis] == 1,
                      axis);
      })
      .Case([&](PadOp op) {
        return keptIf(op.getLow().getValues()[axis] == 0 &&
                          op.getSteps()[axis] == 1,
                      axis);
      })
      .Case([&](ConcatOp op) {
        return keptIf(std::cmp_not_equal(axis, op.getAxis()), axis);
      })
      .Case([&](GatherOp op) { return throughGather(op, !isFirst, axis); })
      .Case([&](SearchOp) { return keptIf(!isFirst || axis < rank - 1, axis); })
      .Case([&](ReduceOp op) {
        auto earlier = [&](int64_t reduced) { return reduced < axis; };
        return keptIf(!llvm::is_contained(op.getAxes(), axis),
                      axis - llvm::count_if(op.getAxes(), earlier));
      })
      .Case([&](PoolOp op) {
        return keptIf(op.getWindow()[axis] == 1 && op.getStrides()[axis] == 1 &&
                          op.getPadding()[axis] == 0,
                      axis);
      })
      .Case([&](MatmulOp op) { return throughMatmul(op, isFirst, axis); })
      .Case([&](ConvOp) { return keptIf(isFirst && axis == 0, axis); })
      .Case([&](ScanOp op) {
        return keptIf(std::cmp_not_equal(axis, op.getAxis()), axis);
      })
      .Case([&](SortOp) { return keptIf(axis == 0, axis); })
      .Case([&](ScatterOp op) {
        return keptIf(axis == 0 && rankOf(op) > 0 &&
                          shapeOf(op)[0] == shapeOf(op.getIndices())[0],
                      axis);
      })
      .Case([&](FftOp) { return keptIf(axis == 0 || axis == 2, axis); })
      .Case([&](RecurrenceOp) { return keptIf(!isFirst && axis == 1, axis); })
      .Case([&](AttentionOp op) {
        bool isQueryRow = isFirst && axis == rank - 2 && !op.getDiagonal();
        return keptIf(axis < rank - 2 || isQueryRow, axis);
      })
      .Default(Axis());
}

//===----------------------------------------------------------------------===//
// Indices that are made of ranges
//===----------------------------------------------------------------------===//

namespace {
/// Evaluates an element of an integer tensor as an expression. Exporters spell
/// `mask[rows, columns]` as a gather by such indices.
class IndexEvaluator {
public:
  /// Variables from `firstFree` up stand for the elements of constants, which
  /// must be the same elements whatever `row` and `batch` are.
  IndexEvaluator(unsigned firstFree, Expr row, Expr batch)
      : nextVariable(firstFree), row(std::move(row)), batch(std::move(batch)) {}

  std::optional<Expr> evaluate(Value value, ArrayRef<Expr> index) {
    Type element = elementTypeOf(value);
    Operation *op = value.getDefiningOp();
    if (!op || --budget < 0 ||
        !(element.isSignlessInteger(32) || element.isSignlessInteger(64)))
      return std::nullopt;
    std::optional<Expr> result = evaluate(op, index);
    // Anything larger might wrap.
    if (result && isSmallInteger(*result, element, 32))
      return result;
    return std::nullopt;
  }

private:
  std::optional<Expr> evaluate(Operation *op, ArrayRef<Expr> index) {
    if (isView(op))
      return evaluate(op->getOperand(0), inputIndex(op, index));
    return llvm::TypeSwitch<Operation *, std::optional<Expr>>(op)
        .Case([&](IotaOp) { return index.front(); })
        .Case([&](SizeOp size) { return size.getSize().getValues().front(); })
        .Case([&](CastOp cast) { return evaluate(cast.getInput(), index); })
        .Case<ConstantOp, BinaryOp, SelectOp, ConcatOp>(
            [&](auto known) { return compute(known, index); })
        .Default(std::optional<Expr>());
  }

  std::optional<Expr> compute(ConstantOp op, ArrayRef<Expr> index) {
    ConstantData data(op);
    if (data.size() == 0 || llvm::any_of(index, [&](const Expr &position) {
          return position.dependsOn(row) || position.dependsOn(batch);
        }))
      return std::nullopt;
    int64_t least = INT64_MAX, most = INT64_MIN;
    for (int64_t i = 0; i < data.size(); ++i) {
      least = std::min(least, data.asInteger(i));
      most = std::max(most, data.asInteger(i));
    }
    if (!llvm::isInt<32>(least) || !llvm::isInt<32>(most))
      return std::nullopt;
    return Expr::index(nextVariable++, most - least + 1) + least;
  }

  std::optional<Expr> compute(BinaryOp op, ArrayRef<Expr> index) {
    std::optional<Expr> lhs = evaluate(op.getLhs(), index);
    std::optional<Expr> rhs = evaluate(op.getRhs(), index);
    if (!lhs || !rhs)
      return std::nullopt;
    switch (op.getKind()) {
    case BinaryKind::Add:
      return *lhs + *rhs;
    case BinaryKind::Sub:
      return *lhs - *rhs;
    case BinaryKind::Mul:
      return *lhs * *rhs;
    case BinaryKind::Min:
      return min(*lhs, *rhs);
    case BinaryKind::Max:
      return max(*lhs, *rhs);
    default:
      return std::nullopt;
    }
  }

  /// Knows the select that makes a negative index count from the end.
  std::optional<Expr> compute(SelectOp op, ArrayRef<Expr> index) {
    auto test = op.getCondition().getDefiningOp<CompareOp>();
    if (!test || test.getKind() != CompareKind::Lt)
      return std::nullopt;
    std::optional<Expr> lhs = evaluate(test.getLhs(), index);
    std::optional<Expr> rhs = evaluate(test.getRhs(), index);
    if (lhs && rhs && provablyLess(*lhs, *rhs))
      return evaluate(op.getOnTrue(), index);
    if (lhs && rhs && provablyAtMost(*rhs, *lhs))
      return evaluate(op.getOnFalse(), index);
    return std::nullopt;
  }

  std::optional<Expr> compute(ConcatOp op, ArrayRef<Expr> index) {
    Index local(index);
    Expr &position = local[op.getAxis()];
    for (Value part : op.getInputs()) {
      Expr extent = shapeOf(part)[op.getAxis()];
      if (provablyLess(position, extent))
        return evaluate(part, local);
      if (!provablyAtMost(extent, position))
        break;
      position = position - extent;
    }
    return std::nullopt;
  }

  /// Bounds the walk, which visits shared operands repeatedly.
  int budget = 1000;
  unsigned nextVariable;
  Expr row, batch;
};

//===----------------------------------------------------------------------===//
// The walk
//===----------------------------------------------------------------------===//

/// How a tensor holds the rows.
struct Rows {
  static Rows mixedBy(Operation *op) { return {.mixer = op}; }

  /// None if the tensor is the same whatever the batch, or is mixed.
  Axis axis;
  /// Position p of the axis belongs to row `p / run % batch`.
  Expr run = 1;
  /// Whether every position of the axis holds the same, so any `run` is true.
  bool repeats = false;
  Operation *mixer = nullptr;
};

class RowWalk {
public:
  explicit RowWalk(Expr batch) : batch(std::move(batch)) {}

  /// False if the input has the batch other than as its first extent.
  bool addInput(BlockArgument input) {
    Shape shape = shapeOf(input);
    bool leads = !shape.empty() && shape.front() == batch;
    known[input] = {keptIf(leads, 0)};
    return llvm::none_of(llvm::drop_begin(shape, leads ? 1 : 0),
                         [&](const Expr &e) { return e.dependsOn(batch); });
  }

  void visit(Operation *op) {
    Rows rows = infer(op);
    for (Value result : op->getResults())
      known[result] = rows;
  }

  const Rows &rowsOf(Value value) const { return known.at(value); }

private:
  /// The one axis whose extent has the batch, and what multiplies it there.
  struct BatchAxis {
    int64_t axis;
    Expr factor;
  };

  bool hasBatch(ArrayRef<Expr> sizes) const {
    return llvm::any_of(sizes, [&](auto &e) { return e.dependsOn(batch); });
  }
  std::optional<BatchAxis> findBatchAxis(Value value) const;

  Rows infer(Operation *op) const;
  Rows join(Operation *op) const;
  Rows reshape(ReshapeOp op) const;
  std::optional<Rows> gatherWithinRows(GatherOp op) const;

  Expr batch;
  DenseMap<Value, Rows> known;
};
} // namespace

std::optional<RowWalk::BatchAxis> RowWalk::findBatchAxis(Value value) const {
  std::optional<BatchAxis> found;
  for (auto [axis, extent] : llvm::enumerate(shapeOf(value))) {
    if (!extent.dependsOn(batch))
      continue;
    std::optional<Expr> factor = exactDiv(extent, batch);
    if (found || !factor || factor->dependsOn(batch))
      return std::nullopt;
    found = {static_cast<int64_t>(axis), *factor};
  }
  return found;
}

Rows RowWalk::infer(Operation *op) const {
  if (auto gather = dyn_cast<GatherOp>(op))
    if (std::optional<Rows> rows = gatherWithinRows(gather))
      return *rows;
  for (Value operand : op->getOperands())
    if (rowsOf(operand).mixer)
      return rowsOf(operand);
  for (NamedAttribute attribute : op->getAttrDictionary())
    if (auto sizes = dyn_cast<SizesAttr>(attribute.getValue());
        sizes && hasBatch(sizes.getValues()))
      return Rows::mixedBy(op);

  if (llvm::any_of(op->getOperands(), [&](Value x) { return rowsOf(x).axis; }))
    return isa<ReshapeOp>(op) ? reshape(cast<ReshapeOp>(op)) : join(op);
  if (llvm::none_of(op->getResults(),
                    [&](Value result) { return hasBatch(shapeOf(result)); }))
    return {};
  if (isa<BroadcastOp>(op))
    if (std::optional<BatchAxis> found = findBatchAxis(op->getResult(0)))
      return {found->axis, found->factor, /*repeats=*/true};
  return Rows::mixedBy(op);
}

/// Every operand that has rows must pass them to the same places.
Rows RowWalk::join(Operation *op) const {
  std::optional<BatchAxis> found;
  if (op->getNumResults() == 1 || isa<RecurrenceOp>(op))
    found = findBatchAxis(op->getResult(0));
  if (!found)
    return Rows::mixedBy(op);
  Rows joined{found->axis, found->factor, /*repeats=*/true};
  for (OpOperand &operand : op->getOpOperands()) {
    const Rows &rows = rowsOf(operand.get());
    if (!rows.axis)
      continue;
    if (passesThrough(operand, *rows.axis) != found->axis ||
        shapeOf(operand.get())[*rows.axis] != found->factor * batch)
      return Rows::mixedBy(op);
    if (rows.repeats)
      continue;
    if (!joined.repeats && joined.run != rows.run)
      return Rows::mixedBy(op);
    joined = {found->axis, rows.run};
  }
  return joined;
}

/// A reshape keeps the number of elements from one row's run to the next's.
Rows RowWalk::reshape(ReshapeOp op) const {
  const Rows &rows = rowsOf(op.getInput());
  std::optional<BatchAxis> found = findBatchAxis(op);
  if (!found)
    return Rows::mixedBy(op);
  Shape from = shapeOf(op.getInput()), to = shapeOf(op);
  Expr fromStride = product(ArrayRef(from).drop_front(*rows.axis + 1));
  Expr toStride = product(ArrayRef(to).drop_front(found->axis + 1));
  if (fromStride == 0 || toStride == 0)
    return Rows::mixedBy(op);
  std::optional<Expr> run = exactDiv(rows.run * fromStride, toStride);
  if (!run || *run == 0 || !exactDiv(found->factor, *run))
    return Rows::mixedBy(op);
  bool keepsAxis =
      fromStride == toStride && from[*rows.axis] == to[found->axis];
  return {found->axis, *run, rows.repeats && keepsAxis};
}

/// A gather along the rows' own axis, in which row r picks from its own run.
std::optional<Rows> RowWalk::gatherWithinRows(GatherOp op) const {
  const Rows &source = rowsOf(op.getInput());
  auto picked = static_cast<int64_t>(op.getAxis());
  std::optional<BatchAxis> found = findBatchAxis(op.getIndices());
  if (source.axis != picked || !found ||
      shapeOf(op.getInput())[picked] != source.run * batch)
    return std::nullopt;

  Index index = identityIndex(shapeOf(op.getIndices()));
  Expr row = Expr::index(index.size(), batch);
  index[found->axis] =
      row * found->factor + Expr::index(found->axis, found->factor);
  std::optional<Expr> position = IndexEvaluator(index.size() + 1, row, batch)
                                     .evaluate(op.getIndices(), index);
  if (!position)
    return std::nullopt;
  Expr inRun = *position - row * source.run;
  if (inRun.dependsOn(row) || inRun.dependsOn(batch) ||
      !provablyAtMost(0, inRun) || !provablyLess(inRun, source.run))
    return std::nullopt;
  return Rows{picked + found->axis, found->factor};
}

//===----------------------------------------------------------------------===//
// The proof
//===----------------------------------------------------------------------===//

static BatchProof refuse(const Twine &why, Operation *culprit = nullptr) {
  return {std::nullopt, why.str(), culprit};
}

/// The named dimension that is the first extent of every result.
static std::optional<Expr> leadingDimension(TypeRange results) {
  std::optional<Expr> leading;
  for (Type type : results) {
    Shape shape = shapeOf(type);
    const Atom *atom = shape.empty() ? nullptr : shape.front().asAtom();
    if (!atom || atom->kind != Atom::Dimension ||
        atom->lowerBound == atom->upperBound ||
        (leading && *leading != shape.front()))
      return std::nullopt;
    leading = shape.front();
  }
  return leading;
}

BatchProof proveRowsIndependent(func::FuncOp function) {
  std::optional<Expr> batch = leadingDimension(function.getResultTypes());
  if (!batch)
    return refuse("no dynamic dimension is the first axis of every output; if "
                  "the inputs' batches have different names, equate them with "
                  "--dim NAME=OTHER");
  std::string name = "'" + batch->str() + "'";
  if (int64_t divisor = batch->asAtom()->divisor; divisor != 1)
    return refuse(name + " must be a multiple of " + Twine(divisor));

  RowWalk walk(*batch);
  for (BlockArgument input : function.getArguments())
    if (!walk.addInput(input))
      return refuse("an input has " + name + " other than as its first axis");
  for (Operation &op : function.front().without_terminator()) {
    // A batcher runs each request of a batch that fails on its own.
    if (isa<AssertOp>(op))
      continue;
    if (!isPure(&op) ||
        (op.getNumRegions() != 0 && !isa<AttentionOp, RecurrenceOp>(op)))
      return refuse("decides what runs, for all rows at once", &op);
    walk.visit(&op);
  }
  for (Value result : function.front().getTerminator()->getOperands())
    if (Operation *mixer = walk.rowsOf(result).mixer)
      return refuse("may mix the rows of " + name +
                        ", or depend on their order or number",
                    mixer);
  return {batch};
}

} // namespace atlas
