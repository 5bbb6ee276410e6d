//===- WeightPacker.cpp - Stores a chain's weights for its kernel ---------===//

#include "lib/Kernels/CUDA/RowChain/WeightPacker.h"

#include "lib/Analysis/Indexing.h"
#include "lib/Analysis/Origins.h"
#include "lib/Dialect/Constants.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "runtime/support/Floats.h"

#include <cmath>
#include <cstring>

using namespace mlir;

namespace atlas {
namespace {

/// The weight (k, n) is at `origin + k * depthStride + n * columnStride`.
struct Source {
  ConstantOp constant;
  int64_t origin = 0, depthStride = 0, columnStride = 0;
};

} // namespace

static Source findSource(MatmulOp product) {
  Value rhs = product.getRhs();
  auto fusion = product->getParentOfType<FusionOp>();
  Index index = identityIndex(shapeOf(rhs));
  Access access = resolveViews(rhs, index);
  auto argument = dyn_cast<BlockArgument>(access.tensor);
  if (!argument || index.size() != 2 || !elementCount(rhs).isConstant())
    return {};
  Expr offset = access.offset();
  auto strideOf = [&](const Expr &axis) {
    Expr stride = axis.isConstant() ? 0 : offset.strideOf(axis).value_or(0);
    return stride.asConstant().value_or(0);
  };
  int64_t depthStride = strideOf(index[0]), columnStride = strideOf(index[1]);
  Expr origin = offset - index[0] * depthStride - index[1] * columnStride;
  if (!origin.isConstant())
    return {};
  return {
      fusion.getOperand(argument.getArgNumber()).getDefiningOp<ConstantOp>(),
      origin.constantTerm(), depthStride, columnStride};
}

/// Calls `visit` with each weight's k, n and bits.
static void
forEachWeight(MatmulOp product, const PackedWeights &form,
              function_ref<void(int64_t, int64_t, uint32_t)> visit) {
  Source source = findSource(product);
  ConstantData data(source.constant);
  const char *bytes = data.bytes().data();
  int64_t width = byteWidth(form.element);
  for (int64_t n = 0; n < form.columns; ++n)
    for (int64_t k = 0; k < form.depth; ++k) {
      int64_t offset =
          source.origin + k * source.depthStride + n * source.columnStride;
      uint32_t bits = 0;
      std::memcpy(&bits, bytes + offset * width, width);
      visit(k, n, bits);
    }
}

// The fields of an f32.
constexpr uint32_t signBit = 1U << 31, fractionBits = 23;
constexpr int infiniteExponent = 255;
/// The exponents, as an f32 has them, of f16's normal numbers.
constexpr int minHalfExponent = 113, maxHalfExponent = 142;

static int exponentOf(uint32_t bits) {
  return static_cast<int>((bits & ~signBit) >> fractionBits);
}

static void recordOrigin(ElementsAttr packed, const PackedWeights &form,
                         const Source &source, bool rounds) {
  Rearrangement rearrangement;
  if (rounds)
    rearrangement.conversion = form.stored == form.element
                                   ? Rearrangement::Tf32
                                   : Rearrangement::Tf32AsF16;
  rearrangement.exponentShift = -std::ilogb(form.factor);
  auto trace = [&](ArrayRef<Expr> index) -> Origin {
    auto [k, n] = form.weightAt(index);
    if (std::optional<Origin> padding = Origin::outside(k, form.depth))
      return *padding;
    if (std::optional<Origin> padding = Origin::outside(n, form.columns))
      return *padding;
    return {Origin::Element{source.constant, k * source.depthStride +
                                                 n * source.columnStride +
                                                 source.origin}};
  };
  Origins::record(packed, trace, rearrangement);
}

bool WeightPacker::canPack(MatmulOp product) {
  Type element = elementTypeOf(product.getRhs());
  ConstantOp constant = findSource(product).constant;
  // A listing leaves out the data of its resources.
  return (is16BitFloat(element) || element.isF32()) && constant &&
         !ConstantData(constant).bytes().empty();
}

bool WeightPacker::roundsToTF32(MatmulOp product) const {
  return product.getTf32() && target.hasTf32Mma;
}

PackedWeights WeightPacker::findForm(MatmulOp product) {
  Value rhs = product.getRhs();
  PackedWeights form{shapeOf(rhs)[0].upperBound(), shapeOf(rhs)[1].upperBound(),
                     elementTypeOf(rhs), elementTypeOf(rhs)};
  if (!roundsToTF32(product))
    return form;

  int least = infiniteExponent, most = 0;
  forEachWeight(product, form, [&](int64_t, int64_t, uint32_t bits) {
    if (bits = rt::roundToTf32(bits); (bits & ~signBit) != 0) {
      least = std::min(least, exponentOf(bits));
      most = std::max(most, exponentOf(bits));
    }
  });
  // The sums are scaled too, so weights are only raised, and only so far.
  constexpr int largestShift = 24;
  int shift = std::max(minHalfExponent - least, 0);
  // The shift is part of a kernel's code. Among hundreds of layers, one that
  // has served before spares most of their kernels.
  constexpr size_t manyPackings = 128;
  if (packings.size() > manyPackings && most + usualShift <= maxHalfExponent)
    shift = std::max(shift, usualShift);
  if (shift <= largestShift && most + shift <= maxHalfExponent) {
    usualShift = std::max(usualShift, shift);
    form.stored = Float16Type::get(product.getContext());
    form.factor = std::ldexp(1.0, -shift);
  }
  return form;
}

ElementsAttr WeightPacker::rearrange(MatmulOp product,
                                     const PackedWeights &form) const {
  int64_t width = byteWidth(form.stored);
  int shift = -std::ilogb(form.factor);
  bool rounds = roundsToTF32(product);
  std::vector<char> bytes(form.type().getNumElements() * width);
  forEachWeight(product, form, [&](int64_t k, int64_t n, uint32_t bits) {
    if (rounds)
      bits = rt::roundToTf32(bits);
    if (form.stored != form.element)
      bits = rt::tf32AsFloat16(bits, shift);
    std::memcpy(&bytes[form.offsetOf(k, n) * width], &bits, width);
  });
  ConstantOp original = findSource(product).constant;
  auto resource = dyn_cast<DenseResourceElementsAttr>(original.getValue());
  StringRef name = resource ? resource.getRawHandle().getKey() : "constant";
  ElementsAttr packed =
      makeElements(form.type(), bytes, (name + ".packed").str());
  recordOrigin(packed, form, findSource(product), rounds);
  return packed;
}

auto WeightPacker::packingOf(MatmulOp product) -> Packing & {
  Source source = findSource(product);
  auto [entry, isNew] = packings.try_emplace(
      {source.constant.getValue(), product.getRhs().getType(), source.origin,
       source.depthStride, source.columnStride, roundsToTF32(product)});
  if (isNew)
    entry->second.form = findForm(product);
  return entry->second;
}

PackedWeights WeightPacker::chooseForm(MatmulOp product) {
  return packingOf(product).form;
}

Value WeightPacker::pack(OpBuilder &builder, MatmulOp product) {
  Packing &packing = packingOf(product);
  if (!packing.elements)
    packing.elements = rearrange(product, packing.form);
  return ConstantOp::create(builder, findSource(product).constant.getLoc(),
                            packing.form.type(), packing.elements);
}

} // namespace atlas
