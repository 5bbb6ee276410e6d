//===- PackedWeights.cpp - A chain's weights, as its kernel loads them ----===//

#include "lib/Kernels/CUDA/RowChain/PackedWeights.h"

#include "lib/Dialect/Constants.h"
#include "lib/Support/Permutation.h"

#include <array>

using namespace mlir;

namespace atlas {

// The stored axes are: tile, k-tile, load, g, t, word, half, and the element in
// a word, where the lane is 4g + t. This puts those of k before those of n.
constexpr std::array<int64_t, 8> matrixOrder{1, 4, 2, 5, 7, 0, 6, 3};

RankedTensorType PackedWeights::type() const {
  return RankedTensorType::get({tiles(), kTiles(), loads(), 8, 4, 4 / loads(),
                                2, 4 / byteWidth(element)},
                               stored);
}

int64_t PackedWeights::offsetOf(int64_t k, int64_t n) const {
  int64_t perWord = is16BitFloat(element) ? 2 : 1, words = 4 / loads();
  int64_t word = k / perWord;
  int64_t load = (n / 16 * kTiles() + word / 16) * loads() + word % 4 / words;
  int64_t lane = n % 8 * 4 + word / 4 % 4;
  return (((load * 32 + lane) * words + word % words) * 2 + n / 8 % 2) *
             perWord +
         k % perWord;
}

std::pair<Expr, Expr> PackedWeights::weightAt(ArrayRef<Expr> index) const {
  constexpr size_t axesOfK = 5;
  Expr k, n;
  for (auto [place, axis] : llvm::enumerate(matrixOrder)) {
    Expr &position = place < axesOfK ? k : n;
    position = position * type().getDimSize(axis) + index[axis];
  }
  return {k, n};
}

static Shape paddedShape(const PackedWeights &form) {
  return {form.kTiles() * PackedWeights::kTileBytes / byteWidth(form.element),
          form.tiles() * PackedWeights::tileColumns};
}

Value PackedWeights::unpack(TensorBuilder &b, Value packed) const {
  Value ordered = b.transpose(packed, matrixOrder);
  Value matrix = b.slice(b.reshape(ordered, paddedShape(*this)), {0, 0},
                         {depth, columns}, {1, 1});
  return stored == element
             ? matrix
             : b.mul(b.cast(matrix, element), b.scalar(element, factor));
}

Value PackedWeights::pack(TensorBuilder &b, Value matrix) const {
  Value padded =
      b.pad(matrix, b.scalar(element, 0), {0, 0}, paddedShape(*this));
  Value ordered = b.reshape(padded, permute(shapeOf(type()), matrixOrder));
  return b.materialize(b.transpose(ordered, sortingOrder(matrixOrder)));
}

BlockArgument PackedWeights::sourceOf(Value rhs) {
  while (Operation *op = rhs.getDefiningOp())
    rhs = op->getOperand(0);
  return cast<BlockArgument>(rhs);
}

std::optional<PackedWeights> PackedWeights::match(Value rhs) {
  if (rankOf(rhs) != 2)
    return std::nullopt;
  PackedWeights form{shapeOf(rhs)[0].upperBound(), shapeOf(rhs)[1].upperBound(),
                     elementTypeOf(rhs), elementTypeOf(rhs)};
  if (auto product = rhs.getDefiningOp<BinaryOp>()) {
    auto cast = product.getLhs().getDefiningOp<CastOp>();
    std::optional<double> factor = matchScalar(product.getRhs());
    if (product.getKind() != BinaryKind::Mul || !cast || !factor ||
        !form.element.isF32())
      return std::nullopt;
    rhs = cast.getInput();
    form.stored = Float16Type::get(rhs.getContext());
    form.factor = *factor;
  }
  if (auto slice = rhs.getDefiningOp<SliceOp>();
      slice && slice.getStarts().getValues() == ArrayRef<Expr>{0, 0} &&
      slice.getSteps() == ArrayRef<int64_t>{1, 1})
    rhs = slice.getInput();
  auto reshape = rhs.getDefiningOp<ReshapeOp>();
  auto transpose =
      reshape ? reshape.getInput().getDefiningOp<TransposeOp>() : nullptr;
  if (!transpose || transpose.getPermutation() != ArrayRef(matrixOrder) ||
      shapeOf(reshape) != paddedShape(form))
    return std::nullopt;
  auto packed = dyn_cast<BlockArgument>(transpose.getInput());
  if (!packed || packed.getType() != form.type())
    return std::nullopt;
  return form;
}

} // namespace atlas
