//===- RowEpilogue.cpp - Row reductions in a contraction's epilogue -------===//

#include "lib/Kernels/CUDA/Wgmma/RowEpilogue.h"

#include "lib/Kernels/CUDA/Common/ContractionHooks.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace atlas {

static constexpr std::array<StringLiteral, 4> totalNames{"first", "second",
                                                         "third", "fourth"};

static bool isComputedInF32(Value tensor) {
  return elementTypeOf(tensor).isF32() || is16BitFloat(elementTypeOf(tensor));
}

bool RowEpilogue::mayBe(Stage stage) {
  std::optional<ReducedAxes> axes = ReducedAxes::of(stage);
  auto reductions = stage.getOps<ReduceOp>();
  return axes && !stage.getAnchor() && !kernelOwner(stage) &&
         product(axes->reducedShape).upperBound() <= maxColumns &&
         llvm::range_size(reductions) <= totalNames.size() &&
         llvm::all_of(reductions, isComputedInF32);
}

Index RowEpilogue::edgeIndex(const Expr &b, const Expr &m,
                             const Expr &n) const {
  return c.stage().getResultIndex(cast<OpResult>(passed).getResultNumber(),
                                  c.point(b, m, n));
}

Index RowEpilogue::point(const Expr &b, const Expr &m, const Expr &n) const {
  // A guess, which of() checks: the stage rearranges the edge, and then visits
  // its elements in order.
  Access access{passed, edgeIndex(b, m, n)};
  for (;;) {
    auto readers =
        llvm::make_filter_range(access.tensor.getUsers(), [&](Operation *user) {
          return user->getParentOp() == reader;
        });
    if (!llvm::hasSingleElement(readers) || !isRearrangement(*readers.begin()))
      return delinearize(access.offset(), stage().getDomain());
    Operation *view = *readers.begin();
    access = {view->getResult(0), resultIndex(view, access.index)};
  }
}

/// Whether all that depends on `edge` reads it at indices that pointwiseReads
/// can follow.
static bool readsPointwise(Stage stage, Value edge) {
  DenseSet<Value> dependent{edge};
  for (Operation &op : stage.getBody()->without_terminator()) {
    if (llvm::none_of(
            op.getOperands(),
            [&](Value operand) { return dependent.contains(operand); }) &&
        !isa<ReduceOp>(op))
      continue;
    if (!isView(&op) && !isElementwise(&op) &&
        !isa<ReduceOp, MaterializeOp>(op))
      return false;
    dependent.insert(op.getResult(0));
  }
  return true;
}

std::optional<RowEpilogue> RowEpilogue::of(const Contraction &c, Stage stage,
                                           Value edge) {
  std::optional<ReducedAxes> axes = ReducedAxes::of(stage);
  if (!axes || !mayBe(stage) || !isComputedInF32(edge) || c.groups() != 1 ||
      !c.columns().isConstant() || !c.columns().isMultipleOf(8) ||
      product(axes->reducedShape) != c.columns() ||
      product(stage.getDomain()) != elementCount(edge) ||
      elementCount(edge) != c.tiles(1, 1) || !readsPointwise(stage, edge))
    return std::nullopt;

  RowEpilogue rows(c, stage, edge);
  Index at = identityIndex({c.batches(), c.rows(), c.columns()});
  Index point = rows.point(at[0], at[1], at[2]);
  if (llvm::any_of(axes->kept,
                   [&](int64_t axis) { return point[axis].dependsOn(at[2]); }))
    return std::nullopt;
  Access computed{edge, rows.edgeIndex(at[0], at[1], at[2])};
  for (const Access &read : pointwiseReads(stage))
    if (read.tensor == edge &&
        read.offset().compose(point) != computed.offset())
      return std::nullopt;
  return rows;
}

void RowEpilogue::emit(KernelWriter &writer, int64_t lanes) const {
  SmallVector<ReduceOp> reductions(stage().getOps<ReduceOp>());
  Type element = elementTypeOf(passed);
  Type real = Float32Type::get(element.getContext());
  // Each hook takes the edge's elements, and the totals that are known by then.
  auto hook = [&](StringRef name, size_t totals) {
    Hook result{
        name,
        {{"b", c.batches()}, {"m", c.rows()}, {"n", c.columns(), lanes}},
        {{"x", storageType(element), lanes}}};
    for (StringRef total : ArrayRef(totalNames).take_front(totals))
      result.values.push_back({total, real});
    return result;
  };
  auto enter = [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange values) {
    e.define(passed, fromStorage(e.builder(), values.front(), element));
    for (auto [reduce, total] : llvm::zip(reductions, values.drop_front()))
      e.define(reduce, total);
    return point(at[0], at[1], at[2] + e.lane(lanes));
  };
  auto isPerRow = [&](unsigned result) {
    return ReducedAxes::isPerRow(reader, result);
  };

  for (auto [number, reduce] : llvm::enumerate(reductions)) {
    ReduceKind kind = reduce.getKind();
    Value input = reduce.getInput();
    writer.addMember(llvm::formatv(
        "\nstatic ATLAS_DEVICE {0} combiner({1}) {{ return {{}; }",
        combinerName(kind, real),
        llvm::join(SmallVector<StringRef>(number, "float"), ", ")));
    writer.addHook(
        hook("term", number),
        [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange values) {
          Value terms = e.element(input, enter(e, at, values));
          return emitCombineLanes(e.builder(), kind, real,
                                  broadcastLanes(e.builder(), terms, lanes));
        });
  }
  writer.addSplitHook(
      hook("storePoints", reductions.size()), "fetchPoints", "FetchedPoints",
      /*withConstants=*/false,
      [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange values) {
        e.storeResults(reader, enter(e, at, values), std::not_fn(isPerRow));
        return Value();
      });
  writer.addHook(hook("storeRow", reductions.size()),
                 [&](ElementEmitter &e, ArrayRef<Expr> at, ValueRange values) {
                   enter(e, at, values);
                   e.storeResults(reader, point(at[0], at[1], 0), isPerRow);
                   return Value();
                 });
  addConstants(writer, "int",
               {{"reductions", std::ssize(reductions)},
                {"rowLength", c.columns().constantTerm()}});
}

} // namespace atlas
