//===- NewestPiece.cpp - A concatenation that needn't wait for its end ----===//

#include "lib/Transforms/Graph/NewestPiece.h"

#include "lib/Kernels/FamilyRegistry.h"
#include "lib/Transforms/Rewriting.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace atlas {
namespace {

/// Elementwise ops on a concatenation along its last axis, and on constants.
struct Activation {
  ConcatOp concat;
  /// Each comes before its operand.
  SmallVector<Operation *> ops;

  static std::optional<Activation> of(Value value);
  /// The same ops on `piece`, the concatenation's columns from `start` on.
  Value apply(TensorBuilder &b, Value piece, const Expr &start) const;
};

} // namespace

std::optional<Activation> Activation::of(Value value) {
  Activation found;
  while (isElementwise(value.getDefiningOp()) && value.hasOneUse()) {
    found.ops.push_back(value.getDefiningOp());
    auto varying = llvm::filter_to_vector(found.ops.back()->getOperands(),
                                          std::not_fn(isRunInvariant));
    if (varying.size() != 1)
      return std::nullopt;
    value = varying.front();
  }
  found.concat = value.getDefiningOp<ConcatOp>();
  if (found.ops.empty() || !found.concat ||
      int64_t(found.concat.getAxis()) != rankOf(value) - 1)
    return std::nullopt;
  return found;
}

Value Activation::apply(TensorBuilder &b, Value piece,
                        const Expr &start) const {
  Shape shape = shapeOf(piece);
  for (Operation *op : llvm::reverse(ops)) {
    b.setLocation(op->getLoc());
    auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
      if (!isRunInvariant(operand))
        return piece;
      // The constant may come after the place where `b` inserts.
      Value source = stripViews(operand);
      source.getDefiningOp()->moveBefore(&op->getBlock()->front());
      return b.sliceAxis(replayViews(b, operand, source), std::ssize(shape) - 1,
                         start, shape.back());
    });
    piece = b.rebuild(op, operands, shape, elementTypeOf(op->getResult(0)));
  }
  return piece;
}

/// The anchor whose epilogue makes `value`, if its first operands lead to one.
static Operation *findAnchor(Value value) {
  Operation *op = value.getDefiningOp();
  while (isElementwise(op))
    op = op->getOperand(0).getDefiningOp();
  return isa_and_present<MatmulOp, ConvOp>(op) ? op : nullptr;
}

void splitOffNewestPiece(MatmulOp matmul, const Device &target) {
  // The bytes of k that each piece but the last must be a multiple of.
  constexpr int64_t stepBytes = 128;
  std::optional<Activation> activation = Activation::of(matmul.getLhs());
  Value weights = matmul.getRhs();
  if (!activation || rankOf(weights) != 2 || !isRunInvariant(weights))
    return;
  OperandRange older = activation->concat.getInputs().drop_back();
  Value newest = activation->concat.getInputs().back();
  Operation *anchor = findAnchor(newest);
  Expr depth = shapeOf(weights).front(), fresh = shapeOf(newest).back();
  if (!anchor || !depth.isConstant() || !provablyAtMost(2 * fresh, depth) ||
      llvm::any_of(older, [&](Value piece) {
        Operation *op = piece.getDefiningOp();
        return op && !op->isBeforeInBlock(anchor);
      }))
    return;

  Type element = elementTypeOf(weights);
  int64_t last = rankOf(newest) - 1, step = stepBytes / byteWidth(element);
  auto padToSteps = [&](TensorBuilder &b, Value lines) {
    Shape shape = shapeOf(lines);
    shape.back() = ceilDiv(shape.back(), step) * step;
    return shape == shapeOf(lines) ? lines
                                   : b.pad(lines, b.scalar(element, 0),
                                           Shape(shape.size(), 0), shape);
  };
  // Launches that follow the anchor could reuse its input's bytes, and so wait.
  TensorBuilder early(anchor), b(matmul);
  early.setLocation(activation->concat.getLoc());
  Value first =
      padToSteps(early, activation->apply(early, early.concat(older, last), 0));
  Value second = activation->apply(b, newest, depth - fresh);

  b.setLocation(matmul.getLoc());
  Value lines = b.transpose(weights, {1, 0});
  lines = b.materialize(
      b.concat({padToSteps(b, b.sliceAxis(lines, 1, 0, depth - fresh)),
                b.sliceAxis(lines, 1, depth - fresh, fresh)},
               1));
  auto joined =
      b.rebuild(matmul,
                {b.concat({first, second}, last), b.transpose(lines, {1, 0})},
                shapeOf(matmul), elementTypeOf(matmul))
          .getDefiningOp<MatmulOp>();
  if (FamilyRegistry::of(joined).access(joined.getLhsMutable(), target) ==
      OperandAccess::PiecesInPlace)
    matmul.replaceAllUsesWith(joined.getResult());
}

} // namespace atlas
