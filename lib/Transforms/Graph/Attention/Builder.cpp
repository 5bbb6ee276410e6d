//===- Builder.cpp - A matched chain as an atlas.attention ----------------===//

#include "lib/Transforms/Graph/Attention/Builder.h"

#include "lib/Analysis/Indexing.h"
#include "lib/Dialect/Builders.h"
#include "lib/Dialect/Constants.h"
#include "lib/Transforms/Rewriting.h"

#include <cmath>

using namespace mlir;

namespace atlas {
namespace {

/// A value that is `factor` times `input`.
struct Scaled {
  Value input;
  double factor;
};

} // namespace

/// Matches a product with, or a quotient by, a positive scalar of moderate
/// size.
static std::optional<Scaled> matchScaled(Value value) {
  auto op = value.getDefiningOp<BinaryOp>();
  if (!op)
    return std::nullopt;
  Scaled scaled = {op.getLhs(), matchScalar(op.getRhs()).value_or(0)};
  if (op.getKind() == BinaryKind::Div && scaled.factor != 0)
    scaled.factor = 1 / scaled.factor;
  else if (op.getKind() != BinaryKind::Mul)
    return std::nullopt;
  else if (scaled.factor == 0)
    scaled = {op.getRhs(), matchScalar(op.getLhs()).value_or(0)};
  if (scaled.factor >= 0x1p-14 && scaled.factor <= 0x1p14)
    return scaled;
  return std::nullopt;
}

static Value transposeMatrices(TensorBuilder &builder, Value value) {
  auto axes = llvm::to_vector(llvm::seq(rankOf(value)));
  std::swap(axes.end()[-2], axes.back());
  return builder.transpose(value, axes);
}

/// Whether the matrices of `value` are equal in each run of `group` along its
/// last batch axis.
static bool repeatsInGroups(Value value, int64_t group) {
  Shape shape = shapeOf(value);
  shape.end()[-3] = floorDiv(shape.end()[-3], group);
  Index index = identityIndex(shape);
  Expr member = Expr::index(index.size(), group);
  index.end()[-3] = index.end()[-3] * group + member;
  return !resolveViews(value, index).offset().dependsOn(member);
}

namespace {

class AttentionBuilder {
public:
  AttentionBuilder(const Chain &chain, MaskAnalysis &masks)
      : chain(chain), first(chain.first), second(chain.second), masks(masks),
        outer(second), inner(second), products(first) {}

  Value build() {
    if (chain.softmax)
      absorbMasks();
    absorbScoreScales();
    isKeyMask = chain.softmax && products != chain.scores && findKeyMask();
    chooseScoreShape();

    Value lhs = absorbScale(first.getLhs());
    Value rhs = transposeMatrices(outer, absorbScale(first.getRhs()));
    if (chain.transposed)
      std::swap(lhs, rhs);
    Value query = asOperand(lhs, scoreShape.end()[-2]);
    Value key = asOperand(rhs, scoreShape.back());
    Value value = asOperand(second.getRhs(), scoreShape.back());
    if (int64_t group = findQueryGroup(key, value); group > 1) {
      scoreShape.end()[-3] = floorDiv(scoreShape.end()[-3], group);
      scoreShape.end()[-2] *= group;
      query = asOperand(query, scoreShape.end()[-2]);
      key = firstOfGroups(key, group);
      isKeyMask = false;
      value = firstOfGroups(value, group);
    }
    std::unique_ptr<Block> region = buildRegion();

    Shape shape = scoreShape;
    shape.back() = shapeOf(value).back();
    SmallVector<Location> locations;
    for (Operation *op : chain.interior)
      locations.push_back(op->getLoc());
    locations.push_back(second.getLoc());
    auto attention = AttentionOp::create(
        outer, outer.getFusedLoc(locations),
        tensorType(shape, elementTypeOf(second)), query, key, value, extras,
        APFloat(scale), chain.softmax, chain.zeroUndefined,
        diagonal ? SizesAttr::get(outer.getContext(), *diagonal) : SizesAttr(),
        first.getTf32() && second.getTf32(), chain.distances,
        /*key_mask=*/false, /*mask_diagonal=*/nullptr);
    if (region)
      attention.getScore().push_back(region.release());
    if (isKeyMask && scoreShape.size() == shapeOf(second).size()) {
      attention.setKeyMask(true);
      if (maskDiagonal)
        attention.setMaskDiagonalAttr(
            SizesAttr::get(outer.getContext(), *maskDiagonal));
    }
    return outer.reshape(attention, shapeOf(second));
  }

private:
  /// Walks down from the scores while the ops would keep minus infinity as it
  /// is, and takes over the masks on the way.
  void absorbMasks() {
    bool isOnlyMask = true;
    for (Value value = chain.scores; value;) {
      Operation *op = value.getDefiningOp();
      if (std::optional<Scaled> scaled = matchScaled(value)) {
        value = scaled->input;
        isOnlyMask = false;
      } else if (keepsPrecision(op) || regroupsBatches(op)) {
        value = op->getOperand(0);
      } else if (auto [unmasked, mask] = matchMask(op); unmasked) {
        isOnlyMask &= isScaledProducts(unmasked);
        if (absorb(mask, isOnlyMask))
          bypassed[value] = unmasked;
        isOnlyMask = false;
        // A selected finite value would undo any mask below it.
        value =
            isa<SelectOp>(op) && std::isfinite(mask.fill) ? Value() : unmasked;
      } else {
        value = {};
      }
    }
  }

  /// The operand of `op` that comes from the products, and what masks it.
  std::pair<Value, Mask> matchMask(Operation *op) {
    if (auto sum = dyn_cast<BinaryOp>(op);
        sum && sum.getKind() == BinaryKind::Add) {
      Value input = sum.getLhs(), bias = sum.getRhs();
      if (chain.dependsOnProducts(bias))
        std::swap(input, bias);
      if (!chain.dependsOnProducts(bias))
        return {input, masks.ofBias(bias)};
    }
    if (auto select = dyn_cast<SelectOp>(op);
        select && !chain.dependsOnProducts(select.getCondition())) {
      bool keep = chain.dependsOnProducts(select.getOnTrue());
      Value input = select.getOperand(keep ? 1 : 2);
      std::optional<double> fill = matchScalar(select.getOperand(keep ? 2 : 1));
      if (fill && *fill < std::numeric_limits<double>::infinity()) {
        Mask mask = masks.ofCondition(select.getCondition(), keep);
        mask.fill = *fill;
        return {input, mask};
      }
    }
    return {};
  }

  /// Whether no ordinary score outweighs a fill. In f16, scores themselves
  /// would overflow first.
  bool vanishes(double fill) {
    return fill <= (elementTypeOf(first).isF16() ? -65504 : -1e30);
  }

  /// Takes the mask's diagonal, and says whether that leaves nothing of it.
  ///
  /// A finite fill isn't minus infinity: a row that holds nothing else has a
  /// softmax. But beside an ordinary score, one that vanishes weighs exactly 0.
  bool absorb(const Mask &mask, bool isOnlyMask) {
    Expr lastKey = shapeOf(second.getLhs()).back() - 1;
    if (!mask.diagonal || provablyAtMost(lastKey, *mask.diagonal))
      return mask.exact;
    bool drops = mask.fill == -std::numeric_limits<double>::infinity() ||
                 (vanishes(mask.fill) && isOnlyMask && mask.exact &&
                  mask.diagonal->lowerBound() >= 0);
    if (!drops)
      return false;
    diagonal = diagonal ? min(*diagonal, *mask.diagonal) : *mask.diagonal;
    return mask.exact;
  }

  /// Whether all that is left between the products and the scores is masks, of
  /// keys alone but for their diagonals.
  bool findKeyMask() {
    Expr lastKey = shapeOf(second.getLhs()).back() - 1;
    // Kernels add the keys' mask or select it, as the outermost op does.
    std::optional<bool> selects;
    std::optional<Expr> least;
    bool fillsVanish = true;
    for (Value value = chain.scores; value != products;) {
      std::optional<Scaled> step = matchScalingStep(value);
      if (step && step->factor == 1) {
        value = step->input;
        continue;
      }
      auto [unmasked, mask] = matchMask(value.getDefiningOp());
      bool isSelect = isa<SelectOp>(value.getDefiningOp());
      selects = selects.value_or(isSelect);
      if (!unmasked || !mask.rowsAlike || mask.fill == 0 ||
          (!mask.exact && isSelect != *selects))
        return false;
      // A fill that is selected takes the place of those beneath it.
      fillsVanish &= vanishes(mask.fill);
      if (mask.diagonal && !provablyAtMost(lastKey, *mask.diagonal)) {
        if (diagonal ? !provablyAtMost(*diagonal, *mask.diagonal)
                     : !fillsVanish)
          return false;
        least = least ? min(*least, *mask.diagonal) : *mask.diagonal;
      }
      value = unmasked;
    }
    if (!diagonal)
      maskDiagonal = least;
    return selects.has_value();
  }

  /// One step towards the products, over an op that at most scales them.
  std::optional<Scaled> matchScalingStep(Value value) const {
    Operation *op = value.getDefiningOp();
    if (Value input = bypassed.lookup(value))
      return Scaled{input, 1};
    if (keepsPrecision(op) || regroupsBatches(op))
      return Scaled{op->getOperand(0), 1};
    return matchScaled(value);
  }

  bool isScaledProducts(Value value) const {
    while (std::optional<Scaled> step = matchScalingStep(value))
      value = step->input;
    return value == products;
  }

  /// Moves `products` up over the scalings that all its uses share. One at most
  /// is taken, with those of the query and the key, so the scale stays in
  /// range.
  void absorbScoreScales() {
    bool hasScaled = false;
    while (products != chain.scores && products.hasOneUse()) {
      Value next = products.user_begin()->getResult(0);
      std::optional<Scaled> step = matchScalingStep(next);
      if (!step || (step->factor != 1 && std::exchange(hasScaled, true)))
        return;
      scale *= step->factor;
      products = next;
    }
  }

  /// An operand of the first product without its scalar factor.
  Value absorbScale(Value value) {
    if (chain.distances)
      return value;
    Operation *op = value.getDefiningOp();
    if (isView(op)) {
      Value input = absorbScale(op->getOperand(0));
      return input == op->getOperand(0)
                 ? value
                 : outer.rebuild(op, input, shapeOf(value),
                                 elementTypeOf(value));
    }
    std::optional<Scaled> scaled = matchScaled(value);
    if (!scaled || !value.hasOneUse())
      return value;
    // An f32 operand may yet be narrowed, and its factor may be what keeps it
    // in range.
    constexpr double farthest = 32;
    if (double size = std::abs(scaled->factor);
        elementTypeOf(value).isF32() && std::max(size, 1 / size) > farthest)
      return value;
    scale *= scaled->factor;
    return scaled->input;
  }

  /// Batches that share their keys and values are just more rows.
  void chooseScoreShape() {
    scoreShape = shapeOf(second.getLhs());
    if (!diagonal && !maskDiagonal && !chain.transposed &&
        rankOf(first.getRhs()) == 2 && rankOf(second.getRhs()) == 2)
      scoreShape = {product(ArrayRef(scoreShape).drop_back()),
                    scoreShape.back()};
  }

  /// How many neighbouring heads share their keys and values, if they have so
  /// few rows that reading those is the cost. Such heads too are more rows.
  int64_t findQueryGroup(Value key, Value value) const {
    constexpr int64_t fewRows = 16, largestGroup = 128;
    if (diagonal || maskDiagonal || scoreShape.size() < 3)
      return 1;
    int64_t rows = scoreShape.end()[-2].upperBound();
    int64_t heads = scoreShape.end()[-3].asConstant().value_or(1);
    int64_t group = std::min(heads, rows == 1 ? largestGroup : fewRows / rows);
    for (; group > 1; --group)
      if (heads % group == 0 && repeatsInGroups(key, group) &&
          repeatsInGroups(value, group))
        return group;
    return 1;
  }

  Value firstOfGroups(Value matrices, int64_t group) {
    Shape shape = shapeOf(matrices);
    SmallVector<int64_t> steps(shape.size(), 1);
    shape.end()[-3] = scoreShape.end()[-3];
    steps.end()[-3] = group;
    return outer.slice(matrices, Shape(shape.size(), 0), shape, steps);
  }

  /// `matrices` with the scores' batch axes, and `tokens` rows in each.
  Value asOperand(Value matrices, const Expr &tokens) {
    Shape shape = scoreShape;
    shape.end()[-2] = tokens;
    shape.back() = shapeOf(matrices).back();
    return rankOf(matrices) == 2 ? outer.broadcastTo(matrices, shape)
                                 : outer.reshape(matrices, shape);
  }

  /// Null if the scaled products are the scores.
  std::unique_ptr<Block> buildRegion() {
    if (products == chain.scores)
      return nullptr;
    auto block = std::make_unique<Block>();
    block->addArgument(tensorType(scoreShape, outer.getF32Type()),
                       first.getLoc());
    inner.setInsertionPointToEnd(block.get());
    YieldOp::create(inner, second.getLoc(),
                    moveIntoRegion(chain.scores, false));
    return block;
  }

  /// The region's copy of `value`, whose matrices may be the scores'
  /// transposes.
  Value moveIntoRegion(Value value, bool transposed) {
    if (Value copy = copies[transposed].lookup(value))
      return copy;
    Value copy = copyIntoRegion(value, transposed);
    return copies[transposed][value] = copy;
  }

  Value copyIntoRegion(Value value, bool transposed) {
    Block *block = inner.getInsertionBlock();
    Type element = elementTypeOf(value);
    if (value == products)
      return inner.cast(block->getArgument(0), element, /*relaxed=*/true);
    if (Value input = bypassed.lookup(value))
      return moveIntoRegion(input, transposed);
    if (TypedAttr splat = matchSplat(value))
      return inner.broadcastTo(inner.constant(DenseElementsAttr::get(
                                   tensorType({}, element), splat)),
                               scoreShape);

    Operation *op = value.getDefiningOp();
    if (chain.dependsOnProducts(value) && isView(op))
      return moveIntoRegion(op->getOperand(0),
                            transposed != isa<TransposeOp>(op));
    if (chain.dependsOnProducts(value) || isCheaperInRegion(op)) {
      SmallVector<Value> operands;
      for (Value operand : op->getOperands())
        operands.push_back(moveIntoRegion(operand, transposed));
      return inner.rebuild(op, operands, scoreShape, element);
    }
    if (Operation *source = stripViews(value).getDefiningOp();
        isSpreadMask(source)) {
      SmallVector<Value> operands;
      for (Value operand : source->getOperands())
        operands.push_back(
            moveIntoRegion(replayViews(outer, value, operand), transposed));
      return inner.rebuild(source, operands, scoreShape, element);
    }
    extras.push_back(outer.reshape(
        transposed ? transposeMatrices(outer, value) : value, scoreShape));
    return block->addArgument(extras.back().getType(), value.getLoc());
  }

  /// Whether `op` combines operands that are smaller than the scores, or else
  /// would be stored for this chain alone.
  static bool isCheaperInRegion(Operation *op) {
    return isElementwise(op) &&
           (op->hasOneUse() ||
            llvm::all_of(op->getOperands(), [](Value operand) {
              return operand.getDefiningOp<BroadcastOp>();
            }));
  }

  /// Whether `op` makes a mask out of smaller ones, and would otherwise be
  /// stored for all the heads and layers that share it.
  bool isSpreadMask(Operation *op, int depth = 4) const {
    auto binary = dyn_cast_if_present<BinaryOp>(op);
    bool isLogic = isa_and_present<SelectOp>(op) ||
                   (binary && elementTypeOf(binary).isInteger(1));
    // Kernels compute a causal key mask for one row alone, whatever its ops.
    bool isPerKey =
        isKeyMask && (diagonal || maskDiagonal) && op && isElementwise(op);
    if (!(isLogic || isPerKey) || depth == 0)
      return false;
    return llvm::all_of(op->getOperands(), [&](Value operand) {
      Value source = stripViews(operand);
      return elementCount(source) != elementCount(operand) ||
             isSpreadMask(source.getDefiningOp(), depth - 1);
    });
  }

  const Chain &chain;
  MatmulOp first, second;
  MaskAnalysis &masks;
  /// Build before the second product, and inside the region.
  TensorBuilder outer, inner;

  /// The value that the region's first argument stands for.
  Value products;
  double scale = 1;
  std::optional<Expr> diagonal, maskDiagonal;
  bool isKeyMask = false;
  /// The results of absorbed masks, and their unmasked operands.
  DenseMap<Value, Value> bypassed;
  Shape scoreShape;
  SmallVector<Value> extras;
  std::array<DenseMap<Value, Value>, 2> copies;
};

} // namespace

Value buildAttention(const Chain &chain, MaskAnalysis &masks) {
  return AttentionBuilder(chain, masks).build();
}

} // namespace atlas
