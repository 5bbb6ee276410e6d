//===- PackPanels.cpp - Weights in the order that the CPU reads them ------===//
//
// The contraction keeps its operand's shape. What changes is the constant
// behind it, which it now sees through views. For a [K, N] matrix:
//
//   stored [N / 16, K, 16] -> [N / 16, 16, K] -> [N rounded up, K] -> [K, N]
//
//===----------------------------------------------------------------------===//

#include "lib/Transforms/Rewriting.h"

#include "lib/Analysis/MatrixProduct.h"

#include <numeric>

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_PACKPANELSPASS
#include "lib/Transforms/Passes.h.inc"

static Value swapLastAxes(TensorBuilder &b, Value x) {
  Permutation order(rankOf(x));
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.end()[-1], order.end()[-2]);
  return b.transpose(x, order);
}

/// `x`, which is [B..., N, K], as a view of panels.
static Value inPanels(TensorBuilder &b, Value x) {
  Shape padded = shapeOf(x);
  int64_t axis = rankOf(x) - 2;
  Expr columns = padded[axis];
  Shape split = padded;
  split[axis] = ceilDiv(columns, panelColumns);
  split.insert(split.end() - 1, panelColumns);
  padded[axis] = split[axis] * panelColumns;
  if (padded[axis] != columns)
    x = b.pad(x, b.scalar(elementTypeOf(x), 0), Shape(padded.size(), 0),
              padded);
  Value stored = b.materialize(swapLastAxes(b, b.reshape(x, split)));
  return b.sliceAxis(b.reshape(swapLastAxes(b, stored), padded), axis, 0,
                     columns);
}

/// The right operand of `product`, stored anew; null if it is best left alone.
static Value repack(TensorBuilder &b, const MatrixProduct &product) {
  Value weights = product.rhs();
  if (!product.asConv()) {
    // Dot products read the weights as every other target does.
    if (product.isThin())
      return {};
    return swapLastAxes(b, inPanels(b, swapLastAxes(b, weights)));
  }
  Shape filter = shapeOf(weights);
  if (product.batches != 1 && !product.isDepthwise() &&
      !product.columns.isMultipleOf(panelColumns))
    return {};
  Value rows = b.reshape(weights, {filter.front(), product.depth});
  return b.reshape(product.isDepthwise()
                       ? swapLastAxes(b, b.materialize(swapLastAxes(b, rows)))
                       : inPanels(b, rows),
                   filter);
}

/// A broadcast would be stored many times over.
static bool isWeights(Value value) {
  return isRunInvariant(value) && !matchSplat(value) &&
         elementCount(value).isConstant() &&
         provablyAtMost(elementCount(value), elementCount(stripViews(value)));
}

namespace {
struct PackPanelsPass : impl::PackPanelsPassBase<PackPanelsPass> {
  void runOnOperation() override {
    for (Operation *op : opsOf(getOperation())) {
      std::optional<MatrixProduct> product = MatrixProduct::of(op);
      if (!product || !isWeights(product->rhs()))
        continue;
      TensorBuilder b(op);
      if (Value packed = repack(b, *product))
        op->setOperand(1, packed);
    }
    eraseUnusedOps(getOperation());
  }
};
} // namespace

} // namespace atlas
