//===- FindSymmetry.cpp - Matmuls whose results are symmetric -------------===//
//
// Symmetry is about the last two axes, and holds to the bit: an element and its
// mirror image are sums of the same products in the same order.
//
//===----------------------------------------------------------------------===//

#include "lib/Analysis/Contraction.h"
#include "lib/Analysis/Indexing.h"
#include "lib/Dialect/Builders.h"
#include "lib/Transforms/Passes.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_FINDSYMMETRYPASS
#include "lib/Transforms/Passes.h.inc"

static Index mirrored(Index index) {
  std::swap(index.end()[-1], index.end()[-2]);
  return index;
}

/// A symmetric right operand is its own transpose, which has k contiguous.
static void readAlongK(MatmulOp matmul) {
  auto order = llvm::to_vector(llvm::seq(rankOf(matmul.getRhs())));
  std::swap(order.end()[-1], order.end()[-2]);
  matmul.getRhsMutable().set(
      TensorBuilder(matmul).transpose(matmul.getRhs(), order));
}

namespace {
/// The symmetric values found so far. Fusions are visited in order.
class Symmetry {
public:
  void visit(FusionOp fusion);

private:
  /// Whether the two accesses must give the same element.
  bool areEqual(const Access &first, const Access &second) const;
  bool isSymmetric(Operation *op) const;

  DenseSet<Value> known;
};
} // namespace

bool Symmetry::areEqual(const Access &first, const Access &second) const {
  return first.tensor == second.tensor &&
         (first.index == second.index ||
          (known.contains(first.tensor) &&
           first.index == mirrored(second.index)));
}

bool Symmetry::isSymmetric(Operation *op) const {
  auto isSquare = [](ArrayRef<Expr> shape) {
    return shape.size() >= 2 && shape.end()[-1] == shape.end()[-2];
  };
  if (op->getNumResults() != 1 || !isSquare(shapeOf(op->getResult(0))))
    return false;
  auto mirrors = [&](Value first, Value second) {
    Index index = identityIndex(shapeOf(first));
    return rankOf(first) == rankOf(second) &&
           areEqual(resolveViews(first, index),
                    resolveViews(second, mirrored(index)));
  };
  if (auto matmul = dyn_cast<MatmulOp>(op))
    return mirrors(matmul.getLhs(), matmul.getRhs());
  return isElementwise(op) &&
         llvm::all_of(op->getOperands(),
                      [&](Value operand) { return mirrors(operand, operand); });
}

void Symmetry::visit(FusionOp fusion) {
  for (auto [input, argument] :
       llvm::zip_equal(fusion.getInputs(), fusion.getBody()->getArguments()))
    if (known.contains(input))
      known.insert(argument);
  for (Operation &op : *fusion.getBody())
    if (isSymmetric(&op))
      known.insert(op.getResult(0));
  for (auto [result, yielded] :
       llvm::zip_equal(fusion.getResults(), fusion.getYielded()))
    if (known.contains(yielded))
      known.insert(result);

  auto matmul = dyn_cast_if_present<MatmulOp>(fusion.getAnchor());
  if (!matmul)
    return;
  if (Value rhs = matmul.getRhs();
      isa<BlockArgument>(rhs) && known.contains(rhs))
    readAlongK(matmul);
  if (fusion.getNumResults() != 1 || !known.contains(fusion.getResult(0)))
    return;
  Index point = identityIndex(fusion.getDomain());
  if (fusion.getResultIndex(0, point) == point)
    matmul->setAttr(symmetricAttribute, UnitAttr::get(fusion.getContext()));
}

namespace {
struct FindSymmetryPass : impl::FindSymmetryPassBase<FindSymmetryPass> {
  void runOnOperation() override {
    Symmetry symmetry;
    for (FusionOp fusion : getOperation().getOps<FusionOp>())
      symmetry.visit(fusion);
  }
};
} // namespace

} // namespace atlas
