//===- Upsampling.cpp - Convolutions of images whose pixels repeat --------===//

#include "lib/Transforms/Graph/Upsampling.h"

#include "lib/Analysis/Indexing.h"
#include "lib/Transforms/Rewriting.h"

#include <cmath>

using namespace mlir;

namespace atlas {

/// Whether `image` has each element `factor` times in a row along `axis`.
static bool repeats(Value image, size_t axis, int64_t factor) {
  Shape shape = shapeOf(image);
  if (!shape[axis].isMultipleOf(factor))
    return false;
  shape[axis] = floorDiv(shape[axis], factor);
  shape.push_back(factor);
  Index index = identityIndex(shape);
  Expr copy = index.pop_back_val();
  index[axis] = index[axis] * factor + copy;
  return !resolveViews(image, index).offset().dependsOn(copy);
}

/// The factor along each axis of the input, or 1. Each phase must get the same
/// number of taps, and fewer than the filter has.
static Permutation findFactors(ConvOp conv) {
  Shape filter = shapeOf(conv.getFilter());
  Permutation factors(filter.size(), 1);
  for (size_t axis = 1; axis + 1 < filter.size(); ++axis) {
    int64_t reach = filter[axis].upperBound() - 1;
    for (int64_t factor : {2, 3, 4})
      if (reach > 0 && reach % factor == 0 &&
          repeats(conv.getInput(), axis, factor))
        factors[axis] = factor;
  }
  return factors;
}

static Value stripCopies(Value filter) {
  filter = stripViews(filter);
  while (isa_and_present<CastOp, MaterializeOp>(filter.getDefiningOp()))
    filter = stripViews(filter.getDefiningOp()->getOperand(0));
  return filter;
}

constexpr double largestSum = 0x1p15;

/// Whether f16 is known to hold the sum of any `terms` weights.
static bool sumsStayInRange(Value source, int64_t terms) {
  auto weights = source.getDefiningOp<ConstantOp>();
  if (!weights)
    return false;
  ConstantData data(weights);
  return llvm::all_of(llvm::seq(data.size()), [&](int64_t offset) {
    return std::abs(data.asDouble(offset)) * double(terms) <= largestSum;
  });
}

/// For each channel, what brings the sums of `terms` weights into f16's range.
/// It is 1 where that will do, so that small weights lose no digits.
static Value findDivisors(TensorBuilder &b, Value filter, int64_t terms) {
  Type f32 = b.getF32Type();
  Value peaks =
      b.reduce(ReduceKind::Max, b.unary(UnaryKind::Abs, b.cast(filter, f32)),
               llvm::to_vector(llvm::seq<int64_t>(1, rankOf(filter))));
  Value isLarge = b.compare(CompareKind::Gt, peaks,
                            b.scalar(f32, largestSum / double(terms)));
  return b.materialize(
      b.select(isLarge, b.scalar(f32, double(llvm::bit_ceil<uint64_t>(terms))),
               b.scalar(f32, 1)));
}

ConvOp absorbUpsampling(ConvOp conv) {
  // With fewer pixels the time goes to reading the filter, which grows.
  // Summing it in each run takes longer still.
  constexpr int64_t minPixels = 256, minPixelsToSum = 2048, minChannels = 16;
  Value input = conv.getInput(), filter = conv.getFilter();
  Value source = stripCopies(filter);
  Shape window = shapeOf(filter), result = shapeOf(conv);
  auto isOne = [](int64_t step) { return step == 1; };
  if (conv.getGroups() != 1 || !product(window).isConstant() ||
      window.back().upperBound() < minChannels ||
      2 * (window.size() - 1) > maxRank ||
      !llvm::all_of(conv.getStrides(), isOne) ||
      !llvm::all_of(conv.getDilations(), isOne))
    return conv;
  Permutation factors = findFactors(conv);
  int64_t copies = product(Shape(ArrayRef(factors))).upperBound();
  if (copies == 1 || !isWeight(source) ||
      product(ArrayRef(result).drop_back()).hint() <
          (isRunInvariant(source) ? minPixels : minPixelsToSum) * copies)
    return conv;

  size_t rank = factors.size();
  Shape bare = shapeOf(input), spread = bare, low(rank, 0);
  Window box{Permutation(rank, 1), Permutation(rank, 1), Permutation(rank, 0)};
  for (size_t axis = 1; axis + 1 < rank; ++axis) {
    box.padding[axis] = factors[axis] - 1;
    bare[axis] = floorDiv(bare[axis], factors[axis]);
    window[axis] += box.padding[axis];
    low[axis] = conv.getPadding()[axis - 1] + box.padding[axis];
    spread[axis] = result[axis] + window[axis] - 1;
  }
  TensorBuilder b(conv);
  Type element = elementTypeOf(filter);
  Type f32 = b.getF32Type();
  Value summed =
      b.pool(ReduceKind::Sum, b.cast(filter, f32), factors, box, window);
  bool isScaled = element.isF16() && !sumsStayInRange(source, copies);
  Value divisors = isScaled ? findDivisors(b, filter, copies) : Value();
  if (isScaled)
    summed = b.div(summed, b.broadcast(divisors, window, {0}));
  Value pixels = b.pad(b.slice(input, Shape(rank, 0), bare, factors),
                       b.scalar(element, 0), low, spread, factors);
  auto transposed = b.conv(pixels, b.cast(summed, element),
                           {Permutation(rank - 2, 1), Permutation(rank - 2, 1),
                            Permutation(rank - 2, 0)},
                           1, ArrayRef(result).slice(1, rank - 2),
                           isScaled ? f32 : elementTypeOf(conv))
                        .getDefiningOp<ConvOp>();
  transposed.setTf32(conv.getTf32());
  conv.replaceAllUsesWith(isScaled
                              ? b.cast(b.mul(transposed, divisors),
                                       elementTypeOf(conv), /*relaxed=*/true)
                              : transposed.getResult());
  return transposed;
}

} // namespace atlas
