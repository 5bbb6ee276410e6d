//===- FoldGates.cpp - Scales a matmul's weights, in place of its input ---===//
//
// Squeeze-and-excitation multiplies each image's channels by gates, and then
// projects them. Tensor cores read their operands from memory, so the product
// would be a pass over the whole activation. But
//
//   (x[b] * g[b]) w  =  x[b] (diag(g[b]) w)
//
// and an image's copy of the weights is often far smaller than the image.
//
//===----------------------------------------------------------------------===//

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

static Value foldGates(MatmulOp matmul) {
  // Each batch's last tile is ragged, which few rows would make costly.
  constexpr int64_t minRows = 256, minRowsPerColumn = 2;
  Value input = matmul.getLhs();
  auto narrowing = input.getDefiningOp<CastOp>();
  if (narrowing && narrowing.getRelaxed() && input.hasOneUse())
    input = narrowing.getInput();
  auto gated = input.getDefiningOp<BinaryOp>();
  if (!gated || gated.getKind() != BinaryKind::Mul || !input.hasOneUse() ||
      rankOf(input) < 3 || rankOf(matmul.getRhs()) != 2 ||
      stripViews(matmul.getRhs()).getDefiningOp<DequantizeOp>())
    return {};
  Shape shape = shapeOf(input);
  Expr batches = shape.front(), depth = shape.back();
  Expr rows = product(ArrayRef(shape).drop_front().drop_back());
  Expr columns = shapeOf(matmul).back();
  if (rows.hint() < std::max(minRows, minRowsPerColumn * columns.hint()))
    return {};

  TensorBuilder b(matmul);
  Type element = elementTypeOf(matmul.getLhs());
  for (unsigned side : {0, 1}) {
    Value gates = gatesOf(b, gated->getOperand(side));
    if (!gates)
      continue;
    Value weights = b.cast(b.transpose(matmul.getRhs(), {1, 0}),
                           elementTypeOf(gates), /*relaxed=*/true);
    weights = b.cast(b.mul(b.reshape(gates, {batches, 1, depth}), weights),
                     element, /*relaxed=*/true);
    Value x = b.cast(gated->getOperand(1 - side), element, /*relaxed=*/true);
    Value product = b.rebuild(
        matmul,
        {b.reshape(x, {batches, rows, depth}), b.transpose(weights, {0, 2, 1})},
        {batches, rows, columns}, elementTypeOf(matmul));
    return b.reshape(product, shapeOf(matmul));
  }
  return {};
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
    if (!changed)
      return markAllAnalysesPreserved();
    eraseUnusedOps(getOperation());
  }
};
} // namespace

} // namespace atlas
