//===- FoldScales.cpp - Moves a batch norm into a convolution's filter ----===//
//
//   (conv(x, w) + b) * s + t   ->   conv(x, w * s) + (b * s + t)
//
// where b, s and t are constants with an element for each channel. The products
// of constants are left for the folding that follows.
//
//===----------------------------------------------------------------------===//

#include "lib/Transforms/Rewriting.h"

#include "lib/Analysis/Indexing.h"

#include <cmath>

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_FOLDSCALESPASS
#include "lib/Transforms/Passes.h.inc"

namespace {
/// A value that is a convolution's result, times `scales`, plus `shifts`.
struct Affine {
  Value value;
  /// Which of the convolution's axes each of the value's is.
  Permutation order;
  std::vector<double> scales, shifts;

  int64_t channelAxis() const { return sortingOrder(order).back(); }
  /// Moves on to `user`'s result, if that is such a value too.
  bool follow(Operation *user);
};
} // namespace

/// The element for each position along `axis`, if `value` is a constant that
/// varies along no other.
static std::optional<std::vector<double>> readChannels(Value value,
                                                       int64_t axis) {
  Index index = identityIndex(shapeOf(value));
  Access access = resolveViews(value, index);
  auto constant = access.tensor.getDefiningOp<ConstantOp>();
  bool varies = access.offset() != 0;
  if (!constant || (varies && access.offset() != index[axis]))
    return std::nullopt;
  ConstantData data(constant);
  std::vector<double> elements;
  for (int64_t channel : llvm::seq(shapeOf(value)[axis].upperBound()))
    elements.push_back(data.asDouble(varies ? channel : 0));
  return elements;
}

bool Affine::follow(Operation *user) {
  if (auto transpose = dyn_cast<TransposeOp>(user)) {
    order = permute(order, transpose.getPermutation());
  } else if (auto binary = dyn_cast<BinaryOp>(user)) {
    bool isSum = binary.getKind() == BinaryKind::Add;
    auto operand = readChannels(
        binary.getOperand(binary.getLhs() == value ? 1 : 0), channelAxis());
    if (!operand || (!isSum && binary.getKind() != BinaryKind::Mul))
      return false;
    for (auto [scale, shift, x] : llvm::zip_equal(scales, shifts, *operand)) {
      scale *= isSum ? 1 : x;
      shift = isSum ? shift + x : shift * x;
    }
  } else if (auto cast = dyn_cast<CastOp>(user); !cast || !cast.getRelaxed()) {
    return false;
  }
  value = user->getResult(0);
  return true;
}

/// The last such value that has `conv`'s type, and is all that needs `conv`.
static Affine followUsers(ConvOp conv, int64_t channels) {
  Affine last{conv, llvm::to_vector<4>(llvm::seq(rankOf(conv))),
              std::vector<double>(channels, 1), std::vector<double>(channels)};
  for (Affine next = last;
       next.value.hasOneUse() && next.follow(*next.value.user_begin());)
    if (elementTypeOf(next.value) == elementTypeOf(conv))
      last = next;
  return last;
}

/// The constant behind a filter, if it holds each channel's weights together
/// and serves nothing else.
static ConstantOp matchWeights(Value filter) {
  if (auto transpose = filter.getDefiningOp<TransposeOp>();
      transpose && transpose.getPermutation()[0] == 0 && filter.hasOneUse())
    filter = transpose.getInput();
  return filter.hasOneUse() ? filter.getDefiningOp<ConstantOp>() : ConstantOp();
}

/// Whether f16, which any model may yet be narrowed to, would hold each
/// channel's scaled weights with all their precision, and its shift.
static bool staysInRange(ConstantOp weights, const Affine &affine) {
  constexpr double least = 0x1p-12, most = 0x1p15;
  ConstantData data(weights);
  // Without its sign, a float orders as its bits do.
  int64_t mask = llvm::maxIntN(8 * byteWidth(elementTypeOf(weights)));
  int64_t each = data.size() / std::ssize(affine.scales), first = 0;
  for (auto [scale, shift] : llvm::zip_equal(affine.scales, affine.shifts)) {
    std::pair<int64_t, int64_t> peak;
    for (int64_t offset : llvm::seq(first, first + each))
      peak = std::max(peak, {data.asInteger(offset) & mask, offset});
    double largest = std::abs(data.asDouble(peak.second) * scale);
    if (!(largest >= least && largest <= most && std::abs(shift) <= most))
      return false;
    first += each;
  }
  return true;
}

/// `elements` along `axis`, in the shape of `model`.
static Value spread(TensorBuilder &b, ArrayRef<double> elements, Type element,
                    Value model, int64_t axis) {
  Value list = b.constant(
      makeElements(tensorType({std::ssize(elements)}, b.getF64Type()),
                   {reinterpret_cast<const char *>(elements.data()),
                    elements.size() * sizeof(double)}));
  return b.broadcast(b.cast(list, element), shapeOf(model), {axis});
}

static void foldScales(ConvOp conv) {
  Value filter = conv.getFilter();
  ConstantOp weights = matchWeights(filter);
  if (!weights || !isa<FloatType>(elementTypeOf(filter)) ||
      elementCount(filter) == 0)
    return;
  Affine affine = followUsers(conv, shapeOf(filter)[0].upperBound());
  // A large shift cancels most of the product, and lays its new roundings bare.
  constexpr double largestNarrowShift = 8;
  auto cancels = [&](double shift) {
    return is16BitFloat(elementTypeOf(filter)) &&
           std::abs(shift) > largestNarrowShift;
  };
  if (llvm::all_of(affine.scales, [](double scale) { return scale == 1; }) ||
      llvm::any_of(affine.shifts, cancels) || !staysInRange(weights, affine))
    return;

  TensorBuilder b(conv);
  Type stored = elementTypeOf(filter);
  Type wide = is16BitFloat(stored) ? b.getF32Type() : stored;
  Value wideFilter = b.cast(filter, wide);
  conv.getFilterMutable().assign(b.cast(
      b.mul(wideFilter, spread(b, affine.scales, wide, filter, 0)), stored));

  b = TensorBuilder(affine.value.getDefiningOp());
  Value result = b.transpose(conv, affine.order);
  affine.value.replaceAllUsesWith(
      b.add(result, spread(b, affine.shifts, elementTypeOf(conv), result,
                           affine.channelAxis())));
}

namespace {
struct FoldScalesPass : impl::FoldScalesPassBase<FoldScalesPass> {
  void runOnOperation() override {
    for (ConvOp conv : llvm::to_vector(getOperation().getOps<ConvOp>()))
      foldScales(conv);
    eraseUnusedOps(getOperation());
  }
};
} // namespace

} // namespace atlas
