//===- Distances.cpp - Pairwise distances in the place of a product -------===//

#include "lib/Transforms/Graph/Attention/Distances.h"

#include "lib/Analysis/Indexing.h"
#include "lib/Dialect/Builders.h"
#include "lib/Transforms/Graph/Attention/Matcher.h"

using namespace mlir;

namespace atlas {

static bool isRepeatedAlong(Value value, int64_t axis) {
  Index index = identityIndex(shapeOf(value));
  return index[axis].isConstant() ||
         !resolveViews(value, index).offset().dependsOn(index[axis]);
}

/// One of the copies that `value` holds along `axis`.
static Value oneCopy(TensorBuilder &b, Value value, int64_t axis) {
  Shape shape = shapeOf(value);
  shape.erase(shape.begin() + axis);
  return b.reshape(b.sliceAxis(value, axis, 0, 1), shape);
}

/// The difference whose squares `sum` adds up, or null.
static BinaryOp matchDifference(ReduceOp sum) {
  Value squares = sum.getInput();
  int64_t rank = rankOf(squares);
  if (keepsPrecision(squares.getDefiningOp()))
    squares = squares.getDefiningOp()->getOperand(0);
  auto square = squares.getDefiningOp<BinaryOp>();
  if (sum.getKind() != ReduceKind::Sum || rank < 3 ||
      sum.getAxes() != ArrayRef<int64_t>(rank - 1) || !square ||
      square.getKind() != BinaryKind::Mul || square.getLhs() != square.getRhs())
    return {};
  Type from = elementTypeOf(square), to = elementTypeOf(sum);
  bool isContractible = (is16BitFloat(from) || from.isF32()) &&
                        (to == from || to.isF32()) &&
                        elementCount(square).lowerBound() > 0;
  auto difference = square.getLhs().getDefiningOp<BinaryOp>();
  return isContractible && difference && difference.getKind() == BinaryKind::Sub
             ? difference
             : BinaryOp();
}

static Value buildStandIn(ReduceOp sum) {
  BinaryOp difference = matchDifference(sum);
  if (!difference)
    return {};
  int64_t rows = rankOf(sum) - 2, columns = rows + 1;
  Value x = difference.getLhs(), y = difference.getRhs();
  auto fit = [&] {
    return isRepeatedAlong(x, columns) && isRepeatedAlong(y, rows);
  };
  if (!fit())
    std::swap(x, y);
  if (!fit())
    return {};
  TensorBuilder b(sum);
  auto swapped = llvm::to_vector(llvm::seq(rankOf(sum)));
  std::swap(swapped[rows], swapped[columns]);
  return b.matmul(oneCopy(b, x, columns),
                  b.transpose(oneCopy(b, y, rows), swapped),
                  elementTypeOf(sum));
}

DistanceStandIns::DistanceStandIns(Block &body) {
  for (ReduceOp sum : body.getOps<ReduceOp>())
    if (Value product = buildStandIn(sum)) {
      sum.replaceAllUsesWith(product);
      originals[product.getDefiningOp()] = sum;
    }
}

DistanceStandIns::~DistanceStandIns() {
  for (auto [product, original] : originals)
    product->getResult(0).replaceAllUsesWith(original);
}

} // namespace atlas
