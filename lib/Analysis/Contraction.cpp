//===- Contraction.cpp - Matmuls and convolutions as one problem ----------===//

#include "lib/Analysis/Contraction.h"

#include "lib/Analysis/Indexing.h"
#include "lib/Analysis/SizeLimits.h"

using namespace mlir;

namespace atlas {

bool isDepthwise(Operation *op) {
  auto conv = dyn_cast_if_present<ConvOp>(op);
  return conv && conv.getGroups() > 1 && shapeOf(conv.getFilter()).back() == 1;
}

Contraction::Contraction(Operation *op)
    : anchor(op), shape(shapeOf(op->getResult(0))) {
  if (isa<MatmulOp>(op) && rankOf(operand(Side::B)) > 2)
    batchAxisCount = maxBatchAxes();
  if (auto conv = dyn_cast<ConvOp>(op); conv && !isDepthwise(op))
    groupCount = int64_t(conv.getGroups());
}

std::optional<Contraction> Contraction::of(Operation *op) {
  if (!isa<MatmulOp, ConvOp>(op) || isDepthwise(op) ||
      rankOf(op->getResult(0)) < 2)
    return std::nullopt;
  Contraction c(op);
  for (const Expr &extent : c.coordinateRanges())
    if (extent.upperBound() < 1 || !isWithinHardLimit(extent, maxCoordinate))
      return std::nullopt;
  return c;
}

Shape Contraction::coordinateRanges() const {
  constexpr int64_t smallestTile = 4;
  return {batches() * rows(), columns(), depth(),
          tiles(smallestTile, smallestTile * 8)};
}

std::optional<Contraction> Contraction::ofStage(Stage stage) {
  auto isHeavy = [](Operation &op) {
    return isAnchor(&op) || isa<ReduceOp>(op) || ownsKernel(&op);
  };
  if (!stage.getAnchor() || llvm::count_if(*stage.getBody(), isHeavy) != 1)
    return std::nullopt;
  return of(stage.getAnchor());
}

Contraction Contraction::of(Operation *op, size_t batchAxes) {
  Contraction result(op);
  result.batchAxisCount = std::max(result.batchAxisCount, batchAxes);
  return result;
}

Value Contraction::operand(Side side) const {
  return anchor->getOperand(side == Side::A ? 0 : 1);
}

Type Contraction::element() const { return elementTypeOf(operand(Side::A)); }

//===----------------------------------------------------------------------===//
// Coordinates
//===----------------------------------------------------------------------===//

ArrayRef<Expr> Contraction::batchShape() const {
  return ArrayRef(shape).take_front(batchAxisCount);
}

ArrayRef<Expr> Contraction::rowShape() const {
  return ArrayRef(shape).drop_front(batchAxisCount).drop_back();
}

Expr Contraction::depth() const {
  if (isa<MatmulOp>(anchor))
    return shapeOf(operand(Side::A)).back();
  return product(ArrayRef<Expr>(shapeOf(operand(Side::B))).drop_front());
}

Expr Contraction::tiles(int64_t tileM, int64_t tileN) const {
  return batches() * ceilDiv(rows(), tileM) * ceilDiv(columns(), tileN);
}

Index Contraction::point(const Expr &b, const Expr &m, const Expr &n) const {
  Index index = delinearize(batch(b), batchShape());
  index.append(delinearize(m, rowShape()));
  index.push_back(column(b, n));
  return index;
}

Index Contraction::index(Side side, const Expr &b, const Expr &row,
                         const Expr &k) const {
  Shape right = shapeOf(operand(Side::B));
  auto conv = dyn_cast<ConvOp>(anchor);
  if (!conv) {
    if (side == Side::A)
      return point(b, row, k);
    Index index = right.size() > 2 ? delinearize(b, batchShape()) : Index();
    index.append({k, row});
    return index;
  }
  Index tap = delinearize(k, ArrayRef(right).drop_front());
  if (side == Side::B) {
    tap.insert(tap.begin(), column(b, row));
    return tap;
  }
  Index index = point(b, row, 0);
  index.back() = mod(b, groups()) * right.back() + tap.back();
  for (auto [axis, stride, dilation, padding] : llvm::enumerate(
           conv.getStrides(), conv.getDilations(), conv.getPadding()))
    index[axis + 1] = index[axis + 1] * stride + tap[axis] * dilation - padding;
  return index;
}

//===----------------------------------------------------------------------===//
// Access patterns
//===----------------------------------------------------------------------===//

bool Contraction::allowsTf32() const {
  auto conv = dyn_cast<ConvOp>(anchor);
  return conv ? conv.getTf32() : cast<MatmulOp>(anchor).getTf32();
}

bool Contraction::isKMajor() const {
  return isa<FloatType>(element()) && !element().isF64() &&
         access(Side::A).axis == Axis::K && access(Side::B).axis == Axis::K;
}

bool Contraction::isGemv() const {
  return rows().upperBound() <= maxGemvRows && isKMajor();
}

Expr Contraction::vectorExtent(Side side, Axis axis) const {
  if (isa<MatmulOp>(anchor))
    return axis == Axis::K ? depth() : operandRows(side);
  // All of a vector must be on the same side of the padding's edge.
  if (axis == Axis::K)
    return side == Side::A ? shapeOf(operand(Side::B)).back() : depth();
  return side == Side::A ? 1 : columns();
}

bool Contraction::isContiguous(Side side, Axis axis, int64_t width) const {
  if (!vectorExtent(side, axis).isMultipleOf(width))
    return false;
  Expr lane = Expr::index(3, width);
  auto coordinate = [&](unsigned id, const Expr &extent, bool isVector) {
    return isVector ? Expr::index(id, floorDiv(extent, width)) * width + lane
                    : Expr::index(id, extent);
  };
  Index at = index(side, Expr::index(0, batches()),
                   coordinate(1, operandRows(side), axis != Axis::K),
                   coordinate(2, depth(), axis == Axis::K));
  Expr first = resolveViews(operand(side), at).offset() - lane;
  return first.isMultipleOf(width) && (width == 1 || !first.dependsOn(lane));
}

VectorAccess Contraction::access(Side side) const {
  constexpr int64_t widestBytes = 16;
  Operation *source = stripViews(operand(side)).getDefiningOp();
  bool isStored = !source || !isa<Stage>(source->getParentOp());
  auto offset = [&](int64_t row, int64_t k) {
    return resolveViews(operand(side), index(side, 0, row, k)).offset();
  };
  Axis axis = Axis::K;
  if (isStored && operandRows(side) != 1 && offset(0, 1) != offset(0, 0) + 1 &&
      offset(1, 0) == offset(0, 0) + 1)
    axis = side == Side::A ? Axis::M : Axis::N;

  int64_t width =
      widestBytes / std::max<int64_t>(elementBytes(), axis == Axis::K ? 1 : 2);
  while (isStored ? !isContiguous(side, axis, width)
                  : !vectorExtent(side, axis).isMultipleOf(width))
    width /= 2;
  return {axis, width, isStored};
}

VectorAccess Contraction::outputAccess() const {
  Stage parent = stage();
  auto offset = [&](int64_t m, int64_t n) {
    return linearize(parent.getResultIndex(0, point(0, m, n)),
                     shapeOf(parent->getResult(0)));
  };
  if (rows() != 1 && offset(1, 0) == offset(0, 0) + 1)
    return {Axis::M, vectorWidth(parent, rows())};
  return {Axis::N, vectorWidth(parent, columns())};
}

} // namespace atlas
