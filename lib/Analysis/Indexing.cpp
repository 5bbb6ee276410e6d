//===- Indexing.cpp - Which elements an op reads --------------------------===//

#include "lib/Analysis/Indexing.h"

using namespace mlir;

namespace atlas {

Index inputIndex(Operation *view, ArrayRef<Expr> index) {
  return cast<ViewOpInterface>(view).getInputIndex(index);
}

bool isRearrangement(Operation *op) {
  return isa_and_present<RearrangementOpInterface>(op);
}

Index resultIndex(Operation *rearrangement, ArrayRef<Expr> index) {
  return cast<RearrangementOpInterface>(rearrangement).getResultIndex(index);
}

Access resolveViews(Value value, ArrayRef<Expr> index) {
  Access access{value, Index(index)};
  for (Operation *op; isView(op = access.tensor.getDefiningOp());)
    access = {op->getOperand(0), inputIndex(op, access.index)};
  return access;
}

/// All that a point reaches through views and elementwise ops.
static SmallVector<Access> pointwiseAccesses(Stage stage) {
  Index point = identityIndex(stage.getDomain());
  SmallVector<Access> seen;
  auto visit = [&](Value value, ArrayRef<Expr> index) {
    Access access = resolveViews(value, index);
    if (!llvm::is_contained(seen, access))
      seen.push_back(access);
  };
  for (auto [result, value] : llvm::enumerate(stage.getYielded()))
    visit(value, stage.getResultIndex(result, point));
  for (ReduceOp reduce : stage.getOps<ReduceOp>())
    visit(reduce.getInput(), point);
  for (size_t next = 0; next < seen.size(); ++next) {
    // A copy, since visiting may move the list.
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization)
    Access access = seen[next];
    if (Operation *op = access.tensor.getDefiningOp();
        isElementwise(op) || isa_and_present<MaterializeOp>(op))
      for (Value operand : op->getOperands())
        visit(operand, access.index);
  }
  return seen;
}

SmallVector<Access> pointwiseReads(Stage stage) {
  return llvm::filter_to_vector(
      pointwiseAccesses(stage),
      [](const Access &access) { return isStageInput(access.tensor); });
}

/// Whether two functions of the points of `domain` are seen to differ. Those
/// that merely aren't proved equal are tried at a few points.
static bool differ(const Expr &a, const Expr &b, ArrayRef<Expr> domain) {
  if (a == b)
    return false;
  auto atHints = [](const Expr &value) {
    return value.substitute([](const Atom &atom) {
      return atom.kind == Atom::Dimension ? std::optional<Expr>(atom.hint)
                                          : std::nullopt;
    });
  };
  Shape extents = llvm::map_to_vector<4>(domain, atHints);
  int64_t points = product(extents).upperBound();
  constexpr int64_t samples = 37;
  return llvm::any_of(
      llvm::seq(std::min(points, samples)), [&](int64_t sample) {
        int64_t position = (points / samples * sample + sample) % points;
        Expr gap = atHints((a - b).compose(delinearize(position, extents)));
        return gap.isConstant() && gap != 0;
      });
}

bool isPointwise(Stage stage) {
  return llvm::all_of(stage.getBody()->without_terminator(), [](Operation &op) {
    return isView(&op) || isElementwise(&op) || isa<MaterializeOp>(op) ||
           op.getNumOperands() == 0;
  });
}

Operation *findReadAtAnotherPoint(Stage stage) {
  Operation *anchor = stage.getAnchor();
  std::optional<ReducedAxes> axes = ReducedAxes::of(stage);
  if (!anchor && !axes)
    return nullptr;
  Index point = identityIndex(stage.getDomain()), row;
  if (axes)
    for (int64_t axis : axes->kept)
      row.push_back(point[axis]);
  for (const Access &access : pointwiseAccesses(stage)) {
    Operation *op = access.tensor.getDefiningOp();
    if (!op || (op != anchor && !isa<ReduceOp>(op)))
      continue;
    Access own{access.tensor, op == anchor ? point : row};
    if (differ(access.offset(), own.offset(), stage.getDomain()))
      return op;
  }
  return nullptr;
}

int64_t vectorWidth(Stage stage, const Expr &extent) {
  constexpr int64_t accessBytes = 16, maxLanes = 8;
  SmallVector<Value> tensors = inputsOf(stage);
  llvm::append_range(tensors, stage->getResults());
  // A padded input is smaller than the domain, and still sets the pace.
  int64_t points = 0;
  for (Value tensor : tensors)
    points = std::max(points, elementCount(tensor).hint());
  points = std::min(points, product(stage.getDomain()).hint());
  int64_t narrowest = accessBytes;
  for (Value tensor : tensors)
    if (elementCount(tensor).hint() >= points)
      narrowest = std::min(narrowest, byteWidth(elementTypeOf(tensor)));
  int64_t lanes = std::min(accessBytes / narrowest, maxLanes);
  while (!extent.isMultipleOf(lanes))
    lanes /= 2;
  return lanes;
}

std::optional<ReducedAxes> ReducedAxes::of(Stage stage) {
  auto reductions = stage.getOps<ReduceOp>();
  if (reductions.empty())
    return std::nullopt;
  ArrayRef<int64_t> removed = (*reductions.begin()).getAxes();
  ReducedAxes axes;
  for (int64_t axis = 0; const Expr &extent : stage.getDomain()) {
    bool isReduced = llvm::is_contained(removed, axis);
    (isReduced ? axes.reduced : axes.kept).push_back(axis++);
    (isReduced ? axes.reducedShape : axes.keptShape).push_back(extent);
  }
  return axes;
}

Index ReducedAxes::point(const Expr &row, const Expr &column) const {
  Index index(kept.size() + reduced.size());
  for (auto [axis, value] : llvm::zip_equal(kept, delinearize(row, keptShape)))
    index[axis] = value;
  for (auto [axis, value] :
       llvm::zip_equal(reduced, delinearize(column, reducedShape)))
    index[axis] = value;
  return index;
}

bool ReducedAxes::isPerRow(Stage stage, unsigned result) {
  return elementCount(stage->getResult(result)) != product(stage.getDomain());
}

} // namespace atlas
