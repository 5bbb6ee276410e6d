//===- MatrixProduct.cpp - Contractions as the CPU multiplies them --------===//

#include "lib/Analysis/MatrixProduct.h"

using namespace mlir;

namespace atlas {

std::optional<MatrixProduct> MatrixProduct::of(Operation *op, bool isWide) {
  if (!isa_and_present<MatmulOp, ConvOp>(op))
    return std::nullopt;
  MatrixProduct self;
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
  bool isBytes =
      element.isInteger(8) && elementTypeOf(self.result()).isInteger(32);
  bool sumsWords = element.isF32() || is16BitFloat(element) || isBytes;
  if (!(isWide ? element.isF64() : sumsWords) || self.depth.upperBound() == 0 ||
      elementCount(self.result()).upperBound() == 0)
    return std::nullopt;
  return self;
}

Index MatrixProduct::lhsIndex(const Expr &batch, const Expr &row,
                              const Expr &k) const {
  return resultIndex(batch, row, k);
}

Index MatrixProduct::rhsIndex(const Expr &batch, const Expr &k,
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

Index MatrixProduct::resultIndex(const Expr &batch, const Expr &row,
                                 const Expr &column) const {
  Index index = asConv() ? Index() : delinearize(batch, batchShape);
  llvm::append_range(index, delinearize(row, rowShape));
  index.push_back(asConv() ? batch * columns + column : column);
  return index;
}

bool MatrixProduct::isDepthwise() const {
  return asConv() && batches != 1 && shapeOf(rhs()).back() == 1 &&
         columns.upperBound() < panelColumns;
}

bool MatrixProduct::isThin() const {
  constexpr int64_t maxExtent = 4;
  return !asConv() && std::min(rows.hint(), columns.hint()) <= maxExtent;
}

std::optional<PanelLayout> MatrixProduct::rhsPanels() const {
  int64_t perWord = depthPerWord();
  Index at =
      identityIndex({batches, ceilDiv(depth, perWord),
                     ceilDiv(columns, panelColumns), panelColumns, perWord});
  auto access = [&](const Expr &k, const Expr &column) {
    return resolveViews(rhs(), rhsIndex(at[0], k, column));
  };
  Expr column = at[2] * panelColumns + at[3];
  Access any = access(at[1] * perWord + at[4], column);
  Expr start = access(0, 0).offset(), within = any.offset() - start;
  auto strideOf = [&](const Expr &axis) {
    return axis.isConstant()
               ? 0
               : floorDiv(within.strideOf(axis).value_or(0), perWord);
  };
  PanelLayout layout{strideOf(at[2]), strideOf(at[1])};
  bool isAffine = start.isMultipleOf(perWord) &&
                  within == layout.offset(at[1], column) * perWord + at[4];
  for (const Expr &stride : {layout.panelStride, layout.rowStride})
    stride.forEachVariable(
        [&](const AtomRef &atom) { isAffine &= atom->kind != Atom::Index; });
  if (!isAffine || !isa<BlockArgument>(any.tensor) ||
      !((columns.isMultipleOf(panelColumns) && depth.isMultipleOf(perWord)) ||
        provablyLess(any.offset(), elementCount(any.tensor))))
    return std::nullopt;
  return layout;
}

} // namespace atlas
