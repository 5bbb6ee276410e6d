//===- EpilogueStage.cpp - A reduction in a contraction's epilogue --------===//

#include "lib/Kernels/CUDA/Common/EpilogueStage.h"

using namespace mlir;

namespace atlas {

static bool isComputedInF32(Value tensor) {
  return elementTypeOf(tensor).isF32() || is16BitFloat(elementTypeOf(tensor));
}

bool EpilogueStage::mayBe(Stage stage) {
  auto reductions = stage.getOps<ReduceOp>();
  return !reductions.empty() && !stage.getAnchor() && !kernelOwner(stage) &&
         llvm::all_of(reductions, isComputedInF32);
}

Index EpilogueStage::edgeIndex(const Expr &b, const Expr &m,
                               const Expr &n) const {
  return c.stage().getResultIndex(cast<OpResult>(passed).getResultNumber(),
                                  c.point(b, m, n));
}

Index EpilogueStage::point(const Expr &b, const Expr &m, const Expr &n) const {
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

std::optional<EpilogueStage> EpilogueStage::of(const Contraction &c,
                                               Stage stage, Value edge) {
  if (!mayBe(stage) || !isComputedInF32(edge) || c.groups() != 1 ||
      product(stage.getDomain()) != elementCount(edge) ||
      elementCount(edge) != c.tiles(1, 1) || !readsPointwise(stage, edge))
    return std::nullopt;

  EpilogueStage epilogue(c, stage, edge);
  Index at = identityIndex({c.batches(), c.rows(), c.columns()});
  Index point = epilogue.point(at[0], at[1], at[2]);
  Access computed{edge, epilogue.edgeIndex(at[0], at[1], at[2])};
  for (const Access &read : pointwiseReads(stage))
    if (read.tensor == edge &&
        read.offset().compose(point) != computed.offset())
      return std::nullopt;
  return epilogue;
}

bool EpilogueStage::reducesAlong(Axis axis) const {
  ReducedAxes axes = *ReducedAxes::of(reader);
  Shape extents{c.batches(), c.rows(), c.columns()};
  Index at = identityIndex(extents), reading = point(at[0], at[1], at[2]);
  size_t along = axis == Axis::M ? 1 : 2;
  return product(axes.reducedShape) == extents[along] &&
         (extents[along] == 1 || llvm::none_of(axes.kept, [&](int64_t kept) {
            return reading[kept].dependsOn(at[along]);
          }));
}

} // namespace atlas
