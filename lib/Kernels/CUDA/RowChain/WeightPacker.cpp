//===- WeightPacker.cpp - Stores a chain's weights for its kernel ---------===//

#include "lib/Kernels/CUDA/RowChain/WeightPacker.h"

#include "lib/Analysis/Indexing.h"
#include "lib/Analysis/Origins.h"
#include "lib/Analysis/Preparation.h"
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
  /// A constant or a parameter.
  Operation *weights = nullptr;
  int64_t origin = 0, depthStride = 0, columnStride = 0;

  /// Null for a parameter.
  ConstantOp constant() const { return dyn_cast<ConstantOp>(weights); }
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
  Operation *op = fusion.getOperand(argument.getArgNumber()).getDefiningOp();
  if (!origin.isConstant() || !isa_and_present<ConstantOp, ParameterOp>(op))
    return {};
  return {op, origin.constantTerm(), depthStride, columnStride};
}

/// Calls `visit` with each weight's k, n and bits.
static void
forEachWeight(MatmulOp product, const PackedWeights &form,
              function_ref<void(int64_t, int64_t, uint32_t)> visit) {
  Source source = findSource(product);
  ConstantData data(source.constant());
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
    return {Origin::Element{source.constant(), k * source.depthStride +
                                                   n * source.columnStride +
                                                   source.origin}};
  };
  Origins::record(packed, trace, rearrangement);
}

bool canPackWeights(MatmulOp product) {
  Type element = elementTypeOf(product.getRhs());
  Source source = findSource(product);
  // A listing leaves out the data of its resources.
  return (is16BitFloat(element) || element.isF32()) && source.weights &&
         (!source.constant() ||
          !ConstantData(source.constant()).bytes().empty());
}

static bool roundsToTF32(MatmulOp product, const Device &device) {
  return product.getTf32() && device.hasTf32Mma;
}

static WeightsKey keyOf(MatmulOp product, const Device &device) {
  Source source = findSource(product);
  return {source.constant() ? Attribute(source.constant().getValue())
                            : cast<ParameterOp>(source.weights).getNameAttr(),
          product.getRhs().getType(),
          source.origin,
          source.depthStride,
          source.columnStride,
          roundsToTF32(product, device)};
}

/// TF32 weights are raised by 2 to the `preferredShift` if that serves.
static PackedWeights findForm(MatmulOp product, const Device &device,
                              int preferredShift) {
  Value rhs = product.getRhs();
  PackedWeights form{shapeOf(rhs)[0].upperBound(), shapeOf(rhs)[1].upperBound(),
                     elementTypeOf(rhs), elementTypeOf(rhs)};
  // A parameter's next values may span more than f16 does.
  if (!roundsToTF32(product, device) || !findSource(product).constant())
    return form;

  int least = infiniteExponent, most = 0;
  forEachWeight(product, form, [&](int64_t, int64_t, uint32_t bits) {
    if (bits = rt::roundToTf32(bits); (bits & ~signBit) != 0) {
      least = std::min(least, exponentOf(bits));
      most = std::max(most, exponentOf(bits));
    }
  });
  // The accumulators are scaled too, so weights are only raised, and only so
  // far.
  constexpr int maxShift = 24;
  int shift = std::max(minHalfExponent - least, 0);
  if (most + preferredShift <= maxHalfExponent)
    shift = std::max(shift, preferredShift);
  if (shift <= maxShift && most + shift <= maxHalfExponent) {
    form.stored = Float16Type::get(product.getContext());
    form.factor = std::ldexp(1.0, -shift);
  }
  return form;
}

PackedWeights WeightForms::formOf(MatmulOp product, const Device &device) {
  std::scoped_lock lock(mutex);
  auto [entry, isNew] = forms.try_emplace(keyOf(product, device));
  if (isNew)
    entry->second = findForm(product, device, 0);
  return entry->second;
}

static ElementsAttr rearrange(MatmulOp product, const PackedWeights &form,
                              bool rounds) {
  int64_t width = byteWidth(form.stored);
  int shift = -std::ilogb(form.factor);
  std::vector<char> bytes(form.type().getNumElements() * width);
  forEachWeight(product, form, [&](int64_t k, int64_t n, uint32_t bits) {
    if (rounds)
      bits = rt::roundToTf32(bits);
    if (form.stored != form.element)
      bits = rt::tf32AsFloat16(bits, shift);
    std::memcpy(&bytes[form.offsetOf(k, n) * width], &bits, width);
  });
  ConstantOp original = findSource(product).constant();
  auto resource = dyn_cast<DenseResourceElementsAttr>(original.getValue());
  StringRef name = resource ? resource.getRawHandle().getKey() : "constant";
  ElementsAttr packed =
      makeElements(form.type(), bytes, (name + ".packed").str());
  recordOrigin(packed, form, findSource(product), rounds);
  return packed;
}

/// As rt::roundToTf32.
static Value buildTf32Rounding(TensorBuilder &b, Value x) {
  constexpr int64_t exponentField = 0x7f800000, dropped = 0x1fff;
  Type word = b.getI32Type();
  auto mask = [&](Value bits, int64_t kept) {
    return b.binary(BinaryKind::And, bits, b.integer(word, kept));
  };
  Value bits = b.bitcast(x, word);
  Value isFinite = b.compare(CompareKind::Ne, mask(bits, exponentField),
                             b.integer(word, exponentField));
  Value up = b.add(bits, b.select(isFinite, b.integer(word, (dropped + 1) / 2),
                                  b.integer(word, 0)));
  return b.bitcast(b.select(isFinite, mask(up, ~dropped), bits),
                   elementTypeOf(x));
}

/// As rearrange, for weights that are a parameter: `prepare` packs them. The
/// result precedes the fusion.
static Value prepareWeights(MatmulOp product, const PackedWeights &form,
                            bool rounds) {
  SmallVector<Operation *> views;
  for (Value rhs = product.getRhs(); rhs.getDefiningOp();
       rhs = views.back()->getOperand(0))
    views.push_back(rhs.getDefiningOp());
  auto fusion = product->getParentOfType<FusionOp>();
  TensorBuilder b(OpBuilder(product.getContext()), product.getLoc());
  Block scratch;
  b.setInsertionPointToEnd(&scratch);
  Value matrix = findSource(product).weights->getResult(0);
  for (Operation *view : llvm::reverse(views))
    matrix = b.rebuild(view, matrix, shapeOf(view->getResult(0)), form.element);
  Value packed = form.pack(b, rounds ? buildTf32Rounding(b, matrix) : matrix);
  b.setInsertionPoint(fusion);
  return Preparation::of(b.getContext()).hoist(b, packed);
}

auto WeightPacker::packingOf(MatmulOp product) -> const Packing & {
  auto [entry, isNew] = packings.try_emplace(keyOf(product, device));
  if (isNew) {
    // The shift is part of a kernel's code. Among hundreds of layers, one that
    // has served before spares most of their kernels.
    constexpr size_t manyPackings = 128;
    PackedWeights form = findForm(
        product, device, packings.size() > manyPackings ? usualShift : 0);
    usualShift = std::max(usualShift, -std::ilogb(form.factor));
    entry->second.form = form;
    if (findSource(product).constant())
      entry->second.elements =
          rearrange(product, form, roundsToTF32(product, device));
  }
  return entry->second;
}

/// Erases the views of `rhs` that nothing reads any more, and likewise the
/// fusion's input behind them.
static void eraseUnusedWeights(FusionOp fusion, Value rhs) {
  while (rhs.use_empty() && rhs.getDefiningOp()) {
    Operation *view = rhs.getDefiningOp();
    rhs = view->getOperand(0);
    view->erase();
  }
  if (!rhs.use_empty())
    return;
  unsigned position = cast<BlockArgument>(rhs).getArgNumber();
  fusion.getBody()->eraseArgument(position);
  fusion.getInputsMutable().erase(position);
}

void WeightPacker::pack(FusionOp fusion) {
  for (Stage stage : stagesOf(fusion))
    for (MatmulOp product : stage.getOps<MatmulOp>()) {
      Value plain = product.getRhs();
      if (PackedWeights::match(plain))
        continue;
      const auto &[form, elements] = packingOf(product);
      OpBuilder outside(fusion);
      fusion.getInputsMutable().append(
          elements
              ? ConstantOp::create(outside,
                                   findSource(product).weights->getLoc(),
                                   form.type(), elements)
                    .getResult()
              : prepareWeights(product, form, roundsToTF32(product, device)));
      TensorBuilder b(product);
      product.getRhsMutable().set(form.unpack(
          b, fusion.getBody()->addArgument(form.type(), product.getLoc())));
      eraseUnusedWeights(fusion, plain);
    }
}

} // namespace atlas
