//===- AttentionScore.cpp - An attention's score function as code ---------===//

#include "lib/Kernels/CUDA/Common/AttentionScore.h"

#include "lib/Codegen/CUDA/KernelWriter.h"
#include "lib/Dialect/Constants.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <cmath>
#include <numbers>

using namespace mlir;

namespace atlas {

static Value multiply(CodeBuilder &b, Value value, double factor) {
  if (factor == 1)
    return value;
  Value constant =
      emitConstant(b, b.getF32FloatAttr(static_cast<float>(factor)));
  return emitBinary(b, BinaryKind::Mul, b.getF32Type(), value,
                    broadcastLanes(b, constant, laneCount(value)));
}

/// Whether constant factors may be moved across a value of a score region. It
/// must need little of f32's range and precision: it is f16, or ends up in an
/// f16 operand of the second matmul.
static bool allowsReassociation(Value value) {
  auto op = cast<AttentionOp>(value.getParentBlock()->getParentOp());
  return elementTypeOf(value).isF16() ||
         (elementTypeOf(value).isF32() && !op.getSoftmax() &&
          elementTypeOf(op.getValue()).isF16());
}

/// `value` as a tensor times a movable constant, which is 1 if it has none.
static std::pair<Value, double> splitFactor(Value value) {
  auto product = value.getDefiningOp<BinaryOp>();
  if (product && product.getKind() == BinaryKind::Mul &&
      allowsReassociation(value))
    for (unsigned side : {1, 0})
      if (std::optional<double> factor = matchScalar(product.getOperand(side));
          factor && std::isnormal(*factor))
        return {product.getOperand(1 - side), *factor};
  return {value, 1};
}

/// The scores that go into the second matmul, and the factor that is left for
/// the epilogue to apply.
static std::pair<Value, double> splitDeferredFactor(AttentionOp op) {
  Value score = op.getYieldedScore();
  bool mayDefer = !op.getSoftmax() && score && elementTypeOf(score).isF16();
  return mayDefer ? splitFactor(score) : std::pair(score, 1.0);
}

namespace {

class ScoreEmitter {
public:
  ScoreEmitter(ElementEmitter &emitter, AttentionOp op, ArrayRef<Expr> index,
               Value products)
      : emitter(emitter), b(emitter.builder()), op(op), index(index),
        products(products) {}

  /// The element of a value of the region, times `factor`.
  Value emit(Value value, double factor = 1) {
    constexpr double limit = 0x1p40;
    bool canMove = std::abs(factor) < limit && std::abs(factor) > 1 / limit;
    if (canMove && value.hasOneUse())
      if (Value moved = moveFactorInto(value, factor))
        return moved;
    if (value == op.getScore().getArgument(0))
      return multiply(b, products, factor * op.getScale().convertToDouble());
    if (!elements.contains(value))
      elements.insert({value, compute(value)});
    return multiply(b, elements.at(value), factor);
  }

private:
  /// Null if `factor` has to be applied to the value itself.
  Value moveFactorInto(Value value, double factor) {
    if (auto [input, own] = splitFactor(value); input != value)
      return emit(input, factor * own);
    if (auto cast = value.getDefiningOp<CastOp>();
        cast && cast.getRelaxed() && !elementTypeOf(cast).isF64() &&
        !elementTypeOf(cast.getInput()).isF64())
      return emit(cast.getInput(), factor);
    if (auto unary = value.getDefiningOp<UnaryOp>();
        unary && unary.getKind() == UnaryKind::Abs &&
        isLinear(unary.getInput())) {
      Value scaled = emit(unary.getInput(), std::abs(factor));
      return multiply(b, emitElementwise(b, unary, scaled),
                      std::copysign(1, factor));
    }
    auto binary = value.getDefiningOp<BinaryOp>();
    if (factor == 1 || !binary || !isLinear(value))
      return {};
    BinaryKind kind = binary.getKind();
    if (factor < 0 && (kind == BinaryKind::Max || kind == BinaryKind::Min))
      kind = kind == BinaryKind::Max ? BinaryKind::Min : BinaryKind::Max;
    Value lhs = emitLanes(binary.getLhs(), factor);
    if (kind == BinaryKind::Add || kind == BinaryKind::Sub)
      return multiplyAdd(lhs,
                         emitLanes(binary.getRhs(),
                                   kind == BinaryKind::Sub ? -factor : factor));
    return emitBinary(b, kind, elementTypeOf(value), lhs,
                      emitLanes(binary.getRhs(), factor));
  }

  /// The sum of two scaled terms. A moved factor's product is not one that the
  /// model rounds, so it may be contracted into an FMA.
  Value multiplyAdd(Value x, Value y) {
    for (auto [term, addend] : {std::pair(y, x), std::pair(x, y)})
      if (auto scaled = term.getDefiningOp<arith::MulFOp>())
        return b.create<math::FmaOp>(scaled.getLhs(), scaled.getRhs(), addend);
    return emitBinary(b, BinaryKind::Add, b.getF32Type(), x, y);
  }

  /// Whether a factor can go all the way to the region's arguments and
  /// constants.
  static bool isLinear(Value value) {
    if (isa<BlockArgument>(value) || matchSplat(value))
      return true;
    if (auto cast = value.getDefiningOp<CastOp>())
      return cast.getRelaxed() && isLinear(cast.getInput());
    if (!value.hasOneUse() || !allowsReassociation(value))
      return false;
    auto binary = value.getDefiningOp<BinaryOp>();
    return splitFactor(value).first != value ||
           (binary &&
            llvm::is_contained({BinaryKind::Add, BinaryKind::Sub,
                                BinaryKind::Max, BinaryKind::Min},
                               binary.getKind()) &&
            isLinear(binary.getLhs()) && isLinear(binary.getRhs()));
  }

  Value emitLanes(Value value, double factor) {
    return broadcastLanes(b, emit(value, factor), laneCount(products));
  }

  Value compute(Value value) {
    if (auto argument = dyn_cast<BlockArgument>(value))
      return emitter.element(op.getExtras()[argument.getArgNumber() - 1],
                             index);
    if (TypedAttr splat = matchSplat(value))
      return emitConstant(b, splat);
    if (auto unary = value.getDefiningOp<UnaryOp>())
      if (Value result = approximate(unary))
        return result;
    SmallVector<Value> operands;
    for (Value operand : value.getDefiningOp()->getOperands())
      operands.push_back(emit(operand));
    return emitElementwise(b, value.getDefiningOp(), operands);
  }

  /// The bare SFU instruction. Those for sin and cos lose no more in their
  /// range reduction than an f32 sum of that size has lost already.
  Value approximate(UnaryOp unary) {
    if (!unary.getApproximate() || !allowsReassociation(unary))
      return {};
    auto call = [&](StringRef function, double factor) {
      Value argument = emit(unary.getInput(), factor);
      return emitCall(emitter, function, argument.getType(), argument);
    };
    switch (unary.getKind()) {
    case UnaryKind::Exp:
      return call("approxExp2", std::numbers::log2e);
    case UnaryKind::Sin:
      return call("approxSin", 1);
    case UnaryKind::Cos:
      return call("approxCos", 1);
    default:
      return {};
    }
  }

  ElementEmitter &emitter;
  CodeBuilder &b;
  AttentionOp op;
  ArrayRef<Expr> index;
  Value products;
  DenseMap<Value, Value> elements;
};

} // namespace

Value emitScore(ElementEmitter &emitter, AttentionOp op, ArrayRef<Expr> index,
                Value products) {
  CodeBuilder &b = emitter.builder();
  Value weights = splitDeferredFactor(op).first;
  if (!weights)
    return multiply(b, products, op.getScale().convertToDouble());
  Value score = ScoreEmitter(emitter, op, index, products).emit(weights);
  return broadcastLanes(b, score, laneCount(products));
}

Value emitDeferredFactor(ElementEmitter &emitter, AttentionOp op,
                         Value accumulators) {
  return multiply(emitter.builder(), accumulators,
                  splitDeferredFactor(op).second);
}

} // namespace atlas
