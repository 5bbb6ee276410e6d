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
#include "lib/Transforms/Graph/Groups.h"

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

/// `x`, which is [B..., N, K], as a view of panels whose words hold `perWord`
/// neighbours along K.
static Value inPanels(TensorBuilder &b, Value x, int64_t perWord) {
  Shape shape = shapeOf(x), origin(shape.size(), 0);
  Shape split(ArrayRef(shape).drop_back(2)), padded = split;
  for (auto [extent, unit] : llvm::zip_equal(
           ArrayRef(shape).take_back(2), std::array{panelColumns, perWord})) {
    split.append({ceilDiv(extent, unit), unit});
    padded.push_back(ceilDiv(extent, unit) * unit);
  }
  x = b.pad(x, b.scalar(elementTypeOf(x), 0), origin, padded);
  auto order = llvm::to_vector(llvm::seq(std::ssize(split)));
  std::swap(order.end()[-2], order.end()[-3]);
  Value stored = b.materialize(b.transpose(b.reshape(x, split), order));
  return b.slice(b.reshape(b.transpose(stored, order), padded), origin, shape,
                 Permutation(shape.size(), 1));
}

/// The right operand of `product`, stored anew; null if it is best left alone.
static Value repack(TensorBuilder &b, const MatrixProduct &product) {
  Value weights = product.rhs();
  int64_t perWord = product.depthPerWord();
  if (!product.asConv()) {
    // Dot products read the weights as every other target does.
    if (product.isThin() && !product.isInteger())
      return {};
    return swapLastAxes(b, inPanels(b, swapLastAxes(b, weights), perWord));
  }
  Shape filter = shapeOf(weights);
  if (product.batches != 1 && !product.isDepthwise() &&
      !product.columns.isMultipleOf(panelColumns))
    return {};
  Value rows = b.reshape(weights, {filter.front(), product.depth});
  return b.reshape(product.isDepthwise()
                       ? swapLastAxes(b, b.materialize(swapLastAxes(b, rows)))
                       : inPanels(b, rows, perWord),
                   filter);
}

/// How many of a convolution's groups fill a panel together; 1 if none do.
static int64_t groupsInPanel(const MatrixProduct &product) {
  if (!product.asConv() || product.isDepthwise() ||
      !product.columns.isConstant())
    return 1;
  int64_t columns = product.columns.constantTerm();
  return panelColumns % columns == 0 &&
                 product.batches.isMultipleOf(panelColumns / columns)
             ? panelColumns / columns
             : 1;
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
      if (int64_t factor = groupsInPanel(*product); factor > 1) {
        joinGroups(product->asConv(), factor);
        product = MatrixProduct::of(op);
      }
      TensorBuilder b(op);
      if (Value packed = product ? repack(b, *product) : Value())
        op->setOperand(1, packed);
    }
    eraseUnusedOps(getOperation());
  }
};
} // namespace

} // namespace atlas
