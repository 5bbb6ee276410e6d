//===- FoldGates.cpp - Scales a matmul's weights, in place of its input ---===//
//
// Squeeze-and-excitation multiplies each image's channels by gates, and then
// projects them. Tensor cores read their operands from memory, so the product
// would be a pass over the whole activation. But
//
//   (x[b] * g[b]) w  =  x[b] (diag(g[b]) w)
//
// and an image's copy of the weights is often far smaller than the image. The
// same goes for other scales that come from the image's statistics, such as
// those of global response normalisation.
//
//===----------------------------------------------------------------------===//

#include "lib/Transforms/Graph/ChannelScales.h"
#include "lib/Transforms/Rewriting.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_FOLDGATESPASS
#include "lib/Transforms/Passes.h.inc"

/// The other operand of `value`, if that is `kind` of something and `limit`.
static Value limitedBy(Value value, BinaryKind kind, double limit) {
  auto op = value ? value.getDefiningOp<BinaryOp>() : BinaryOp();
  bool matches =
      op && op.getKind() == kind && matchScalar(op.getRhs()) == limit;
  return matches ? op.getLhs() : Value();
}

/// Whether `value` is from 0 to 1, so that no weight can overflow by it.
static bool isGate(Value value) {
  value = stripViews(value);
  if (auto cast = value.getDefiningOp<CastOp>())
    return isa<FloatType>(elementTypeOf(cast.getInput())) &&
           isGate(cast.getInput());
  auto unary = value.getDefiningOp<UnaryOp>();
  return (unary && unary.getKind() == UnaryKind::Sigmoid) ||
         limitedBy(limitedBy(value, BinaryKind::Min, 1), BinaryKind::Max, 0);
}

/// `value`, if it is gates for each batch and each k, as [B, K].
static Value gatesOf(TensorBuilder &b, Value value) {
  auto broadcast = value.getDefiningOp<BroadcastOp>();
  if (!broadcast || !isGate(value))
    return {};
  Shape shape = shapeOf(value);
  int64_t last = rankOf(value) - 1;
  bool fits = broadcast.getAxes().equals({0, last}) ||
              (shape.front() == 1 && broadcast.getAxes().equals({last}));
  return fits ? b.reshape(broadcast.getInput(), {shape.front(), shape.back()})
              : Value();
}

/// `x[b] (diag(scales[b]) w)`, for scales of [B, K], with results in `element`.
static Value multiplyByScaled(TensorBuilder &b, MatmulOp matmul, Value x,
                              Value scales, Type element) {
  Shape shape = shapeOf(x);
  Expr batches = shape.front(), depth = shape.back();
  Expr rows = product(ArrayRef(shape).drop_front().drop_back());
  Type operands = elementTypeOf(matmul.getLhs());
  Value weights = b.cast(b.transpose(matmul.getRhs(), {1, 0}),
                         elementTypeOf(scales), /*relaxed=*/true);
  weights = b.cast(b.mul(b.reshape(scales, {batches, 1, depth}), weights),
                   operands, /*relaxed=*/true);
  x = b.cast(x, operands, /*relaxed=*/true);
  Value product = b.rebuild(
      matmul,
      {b.reshape(x, {batches, rows, depth}), b.transpose(weights, {0, 2, 1})},
      {batches, rows, shapeOf(matmul).back()}, element);
  return b.reshape(product, shapeOf(matmul));
}

/// Whether anything takes statistics of `x`, so that it is stored in any case.
static bool isReduced(Value x, int depth = 3) {
  return llvm::any_of(x.getUsers(), [&](Operation *user) {
    return isa<ReduceOp>(user) ||
           (depth > 0 && (isElementwise(user) || isView(user)) &&
            isReduced(user->getResult(0), depth - 1));
  });
}

/// Whether a channel's scale is large only if its statistics are, or all of the
/// image's scales. The reciprocal of a dead channel's norm is not: beside it,
/// the other channels' weights would vanish in f16.
static bool growsWithChannel(Value scale, Expr batches, int depth = 24) {
  Expr count = product(shapeOf(scale));
  if (count == 1 || count == batches || isWeight(scale))
    return true;
  Operation *op = scale.getDefiningOp();
  if (!op || depth == 0)
    return false;
  auto grows = [&](Value operand) {
    return growsWithChannel(operand, batches, depth - 1);
  };
  if (auto binary = dyn_cast<BinaryOp>(op)) {
    BinaryKind kind = binary.getKind();
    if (kind == BinaryKind::Div)
      return grows(binary.getLhs()) &&
             growsWithChannel(stripViews(binary.getRhs()), batches, 0);
    return (kind == BinaryKind::Add || kind == BinaryKind::Mul) &&
           llvm::all_of(op->getOperands(), grows);
  }
  if (auto unary = dyn_cast<UnaryOp>(op))
    return unary.getKind() == UnaryKind::Sqrt && grows(op->getOperand(0));
  return isa<ReduceOp>(op) || ((isView(op) || isa<CastOp, MaterializeOp>(op)) &&
                               grows(op->getOperand(0)));
}

/// The model narrows `scale * x`, which says nothing of the range of x alone
/// unless x is one of the terms.
static bool fitsHalf(const ChannelScales &terms) {
  return (terms.hasBareTerm || elementTypeOf(terms.x).isF16()) &&
         growsWithChannel(terms.scale, shapeOf(terms.x).front());
}

/// Scales of any size are divided by what brings an image's largest weight to
/// the top of f16's range, and the product is multiplied by that.
static Value foldScales(TensorBuilder &b, MatmulOp matmul, Value input) {
  constexpr double largestWeight = 0x1p14, leastDivisor = 0x1p-100;
  Value weights = matmul.getRhs();
  std::optional<ChannelScales> terms = ChannelScales::of(b, input);
  if (!terms || terms->isScaleOfWeights || !terms->isShiftOfWeights ||
      !isWeight(weights) || !isReduced(terms->x) ||
      !is16BitFloat(elementTypeOf(weights)) ||
      (elementTypeOf(weights).isF16() && !fitsHalf(*terms)))
    return {};
  Type f32 = b.getF32Type();
  int64_t last = rankOf(input) - 1;
  Shape shape(last + 1, 1);
  shape.front() = shapeOf(input).front();
  shape.back() = shapeOf(input).back();
  weights = b.cast(weights, f32);
  Value scales = b.broadcastTo(terms->scale, shape);
  Value peak = b.reduce(ReduceKind::Max, b.unary(UnaryKind::Abs, scales), last,
                        /*keepAxes=*/true);
  Value share =
      b.div(b.reduce(ReduceKind::Max, b.unary(UnaryKind::Abs, weights), {0, 1}),
            b.scalar(f32, largestWeight));
  Value divisor = b.binary(BinaryKind::Max, b.mul(peak, share),
                           b.scalar(f32, leastDivisor));
  scales = b.materialize(b.div(scales, divisor));
  Value result =
      b.mul(multiplyByScaled(b, matmul, terms->x, scales, f32), divisor);
  if (terms->shift) {
    Shape column = shapeOf(terms->shift);
    column.push_back(1);
    result =
        b.add(result,
              b.reduce(ReduceKind::Sum,
                       b.mul(b.reshape(terms->shift, column), weights), last));
  }
  return b.cast(result, elementTypeOf(matmul), /*relaxed=*/true);
}

static Value foldGates(MatmulOp matmul) {
  // Each batch's last tile is ragged, which few rows would make costly.
  constexpr int64_t minRows = 256, minRowsPerColumn = 2;
  Value input = matmul.getLhs();
  auto narrowing = input.getDefiningOp<CastOp>();
  if (narrowing && narrowing.getRelaxed() && input.hasOneUse())
    input = narrowing.getInput();
  auto gated = input.getDefiningOp<BinaryOp>();
  if (!gated || !input.hasOneUse() || rankOf(input) < 3 ||
      rankOf(input) == maxRank || rankOf(matmul.getRhs()) != 2 ||
      stripViews(matmul.getRhs()).getDefiningOp<DequantizeOp>())
    return {};
  Shape shape = shapeOf(input);
  if (product(ArrayRef(shape).drop_front().drop_back()).hint() <
      std::max(minRows, minRowsPerColumn * shapeOf(matmul).back().hint()))
    return {};

  TensorBuilder b(matmul);
  if (gated.getKind() == BinaryKind::Mul)
    for (unsigned side : {0, 1})
      if (Value gates = gatesOf(b, gated->getOperand(side)))
        return multiplyByScaled(b, matmul, gated->getOperand(1 - side), gates,
                                elementTypeOf(matmul));
  return foldScales(b, matmul, input);
}

namespace {
struct FoldGatesPass : impl::FoldGatesPassBase<FoldGatesPass> {
  void runOnOperation() override {
    bool changed = false;
    for (MatmulOp matmul : llvm::to_vector(getOperation().getOps<MatmulOp>()))
      if (Value folded = foldGates(matmul)) {
        matmul.replaceAllUsesWith(folded);
        changed = true;
      }
    eraseUnusedOps(getOperation());
    if (!changed)
      markAllAnalysesPreserved();
  }
};
} // namespace

} // namespace atlas
