//===- TransposeSymmetric.cpp - Reads symmetric operands along k ----------===//

#include "lib/Analysis/Symmetry.h"
#include "lib/Dialect/Builders.h"
#include "lib/Transforms/Passes.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_TRANSPOSESYMMETRICPASS
#include "lib/Transforms/Passes.h.inc"

static void transposeRhs(MatmulOp matmul) {
  auto order = llvm::to_vector(llvm::seq(rankOf(matmul.getRhs())));
  std::swap(order.end()[-1], order.end()[-2]);
  matmul.getRhsMutable().set(
      TensorBuilder(matmul).transpose(matmul.getRhs(), order));
}

namespace {
struct TransposeSymmetricPass
    : impl::TransposeSymmetricPassBase<TransposeSymmetricPass> {
  void runOnOperation() override {
    for (FusionOp fusion : getOperation().getOps<FusionOp>())
      fusion.walk([](MatmulOp matmul) {
        if (isa<BlockArgument>(matmul.getRhs()) && isSymmetric(matmul.getRhs()))
          transposeRhs(matmul);
      });
  }
};
} // namespace

} // namespace atlas
