//===- Variance.cpp - A long row's variance, in the mean's pass -----------===//

#include "lib/Transforms/Fusion/Variance.h"

#include "lib/Analysis/Indexing.h"
#include "lib/Support/Permutation.h"

using namespace mlir;

namespace atlas {

static BinaryOp asBinary(Value value, BinaryKind kind) {
  auto op = value.getDefiningOp<BinaryOp>();
  return op && op.getKind() == kind ? op : BinaryOp();
}

/// Whether `mean` is a quotient of the sum of `x`, the same all along `axes`.
static bool isMeanOf(Value mean, Value x, ArrayRef<int64_t> axes) {
  Index point = identityIndex(shapeOf(mean));
  Access source = resolveViews(mean, point);
  BinaryOp quotient = asBinary(source.tensor, BinaryKind::Div);
  auto sum = quotient ? stripViews(quotient.getLhs()).getDefiningOp<ReduceOp>()
                      : ReduceOp();
  return sum && sum.getKind() == ReduceKind::Sum && sum.getInput() == x &&
         sum.getAxes() == axes && llvm::none_of(axes, [&](int64_t axis) {
           return point[axis] != 0 && source.offset().dependsOn(point[axis]);
         });
}

std::optional<SquaredDeviations> SquaredDeviations::of(ReduceOp op) {
  BinaryOp square = asBinary(op.getInput(), BinaryKind::Mul);
  if (op.getKind() != ReduceKind::Sum || !elementTypeOf(op).isF32() ||
      !square || square.getLhs() != square.getRhs())
    return std::nullopt;
  BinaryOp deviation = asBinary(square.getLhs(), BinaryKind::Sub);
  if (!deviation)
    return std::nullopt;
  auto upcast = stripViews(deviation.getLhs()).getDefiningOp<CastOp>();
  if (!upcast || !is16BitFloat(elementTypeOf(upcast.getInput())) ||
      !isMeanOf(deviation.getRhs(), deviation.getLhs(), op.getAxes()))
    return std::nullopt;
  return SquaredDeviations{deviation.getLhs(), deviation.getRhs()};
}

Value SquaredDeviations::sumParts(TensorBuilder &b, ArrayRef<Expr> shape,
                                  ArrayRef<int64_t> axes) const {
  // Even if c is a lone outlier, the error is then about that of one f16.
  constexpr int64_t maxLength = 1 << 12;
  Expr length = product(permute(shape, axes));
  if (length.lowerBound() < 1 || length.upperBound() > maxLength)
    return {};
  auto firstOf = [&](Value tensor) {
    tensor = b.reshape(tensor, shape);
    for (int64_t axis : axes)
      tensor = b.sliceAxis(tensor, axis, 0, 1);
    return tensor;
  };
  Value c = firstOf(x), y = b.sub(b.reshape(x, shape), c);
  Value sums = b.reduce(ReduceKind::Sum, y, axes);
  Value squares = b.reduce(ReduceKind::Sum, b.mul(y, y), axes);
  Value n = b.cast(b.size(length), b.getF32Type());
  Value shift = b.div(sums, n);
  Value ownMean = b.materialize(b.add(b.reshape(c, shapeOf(sums)), shift));
  Value within = b.materialize(b.sub(squares, b.mul(sums, shift)));
  Value offset = b.sub(ownMean, b.reshape(firstOf(mean), shapeOf(sums)));
  return b.add(within, b.mul(n, b.mul(offset, offset)));
}

} // namespace atlas
