//===- Matrices.cpp - Matmuls and convolutions as matrices ----------------===//

#include "lib/Kernels/CPU/Common/Cpu.h"

using namespace mlir;

namespace atlas::cpu {

std::optional<Contraction> Contraction::of(FusionOp fusion) {
  if (!fusion.getOps<ReduceOp>().empty())
    return std::nullopt;
  return of(fusion.getAnchor());
}

std::optional<Contraction> Contraction::of(Operation *op) {
  if (!isa_and_present<MatmulOp, ConvOp>(op))
    return std::nullopt;
  Contraction self;
  self.op = op;
  Type element = elementTypeOf(self.lhs());
  Shape result = shapeOf(self.result()), rhs = shapeOf(self.rhs());
  self.columns = result.pop_back_val();
  if (ConvOp conv = self.asConv()) {
    self.batchShape = {conv.getGroupsAttr().getInt()};
    self.rowShape = result;
    self.columns = floorDiv(self.columns, self.batchShape.front());
    self.depth = product(ArrayRef(rhs).drop_front());
  } else {
    self.batchShape.assign(rhs.begin(), rhs.end() - 2);
    self.rowShape.assign(result.begin() + self.batchShape.size(), result.end());
    self.depth = rhs.end()[-2];
  }
  self.batches = product(self.batchShape);
  self.rows = product(self.rowShape);
  if (!(element.isF32() || is16BitFloat(element)) ||
      self.depth.upperBound() == 0 ||
      elementCount(self.result()).upperBound() == 0)
    return std::nullopt;
  return self;
}

Index Contraction::lhsIndex(const Expr &batch, const Expr &row,
                            const Expr &k) const {
  return resultIndex(batch, row, k);
}

Index Contraction::rhsIndex(const Expr &batch, const Expr &k,
                            const Expr &column) const {
  if (asConv()) {
    Index index = delinearize(k, ArrayRef<Expr>(shapeOf(rhs())).drop_front());
    index.insert(index.begin(), batch * columns + column);
    return index;
  }
  Index index = delinearize(batch, batchShape);
  index.append({k, column});
  return index;
}

Index Contraction::resultIndex(const Expr &batch, const Expr &row,
                               const Expr &column) const {
  Index index = asConv() ? Index() : delinearize(batch, batchShape);
  llvm::append_range(index, delinearize(row, rowShape));
  index.push_back(asConv() ? batch * columns + column : column);
  return index;
}

bool Contraction::lhsIsAsGoodAsPacked() const {
  if (asConv() || !elementTypeOf(lhs()).isF32())
    return false;
  Index at = identityIndex({batches, rows, depth});
  Access access = resolveViews(lhs(), lhsIndex(at[0], at[1], at[2]));
  return isa<BlockArgument>(access.tensor) && !at[2].isConstant() &&
         access.offset().strideOf(at[2]) == Expr(1);
}

std::optional<PanelLayout> Contraction::rhsPanels() const {
  Index at = identityIndex(
      {batches, depth, ceilDiv(columns, panelColumns), panelColumns});
  auto access = [&](const Expr &k, const Expr &column) {
    return resolveViews(rhs(), rhsIndex(at[0], k, column));
  };
  Expr column = at[2] * panelColumns + at[3];
  Access any = access(at[1], column);
  Expr within = any.offset() - access(0, 0).offset();
  auto strideOf = [&](const Expr &axis) {
    return axis.isConstant() ? 0 : within.strideOf(axis).value_or(0);
  };
  PanelLayout layout{strideOf(at[2]), strideOf(at[1])};
  bool isAffine = within == layout.offset(at[1], column);
  for (const Expr &stride : {layout.panelStride, layout.rowStride})
    stride.forEachVariable(
        [&](const AtomRef &atom) { isAffine &= atom->kind != Atom::Index; });
  if (!isAffine || !isa<BlockArgument>(any.tensor) ||
      !(columns.isMultipleOf(panelColumns) ||
        provablyLess(any.offset(), elementCount(any.tensor))))
    return std::nullopt;
  return layout;
}

bool Contraction::rhsIsAsGoodAsPacked() const {
  // A copy that is read only once or twice can't earn its cost back.
  constexpr int64_t fewRows = 16;
  std::optional<PanelLayout> layout = rhsPanels();
  return layout &&
         (rows.upperBound() <= fewRows ||
          (elementTypeOf(rhs()).isF32() && layout->rowStride == panelColumns));
}

bool Contraction::isDepthwise() const {
  return asConv() && batches != 1 && shapeOf(rhs()).back() == 1 &&
         columns.upperBound() < panelColumns;
}

bool Contraction::lhsRunsAlongRows() const {
  Index at = identityIndex({batches, rows, depth});
  return !asConv() && runsAlong(lhs(), lhsIndex(at[0], at[1], at[2]), at[1]);
}

bool Contraction::lhsRunsAlongDepth() const {
  Index at = identityIndex({batches, rows, depth});
  return runsAlong(lhs(), lhsIndex(at[0], at[1], at[2]), at[2]);
}

bool Contraction::rhsRunsAlongDepth() const {
  Index at = identityIndex({batches, depth, columns});
  return runsAlong(rhs(), rhsIndex(at[0], at[1], at[2]), at[1]);
}

Shape winogradPatches(ConvOp conv) {
  Shape image = shapeOf(conv);
  return {image[0], ceilDiv(image[1], 2), ceilDiv(image[2], 2)};
}

} // namespace atlas::cpu
