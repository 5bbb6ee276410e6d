//===- RecognizeAttention.cpp - Forming atlas.attention -------------------===//

#include "lib/Analysis/SizeLimits.h"
#include "lib/Transforms/Graph/Attention/Builder.h"
#include "lib/Transforms/Graph/Attention/Distances.h"
#include "lib/Transforms/Graph/Attention/Matcher.h"
#include "lib/Transforms/Rewriting.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_RECOGNIZEATTENTIONPASS
#include "lib/Transforms/Passes.h.inc"

/// The kernels hold a row's query and result on the chip.
constexpr int64_t maxFeatures = 256;
/// They count rows and keys in 32 bits.
constexpr int64_t maxTokens = int64_t(1) << 30;

/// Whether the kernels take the chain, and beat its two products.
static bool isWorthFusing(Chain &chain) {
  Type element = elementTypeOf(chain.second.getRhs());
  if (!(is16BitFloat(element) || element.isF32()) || chain.first.getStrict() ||
      chain.second.getStrict() ||
      elementTypeOf(chain.first.getLhs()) != element)
    return false;

  Shape result = shapeOf(chain.second);
  Expr rows = product(ArrayRef(result).drop_back()), width = result.back();
  Expr keys = shapeOf(chain.second.getLhs()).back();
  Expr depth = shapeOf(chain.first.getLhs()).back();
  for (const Expr &size : {depth, width})
    if (size.lowerBound() < 1 || size.upperBound() > maxFeatures)
      return false;
  for (const Expr &size : {rows, keys})
    if (size.lowerBound() < 1 || !isWithinHardLimit(size, maxTokens))
      return false;

  // Without a softmax, the gain is the middle matrix alone. It must outweigh
  // the operands, and there must be rows enough to share out.
  int64_t features = depth.hint() + width.hint();
  if (chain.softmax)
    return true;
  // In TF32, the fused kernel reaches a quarter of a matmul's rate.
  constexpr int64_t maxTf32Features = 128;
  return std::min(rows.hint(), keys.hint()) >= 2 * features &&
         (!chain.first.getTf32() || features <= maxTf32Features);
}

/// Drops the chains whose values are needed by anything but the others. Chains
/// that share a middle matrix each compute it again.
static void dropEscapingChains(std::vector<Chain> &chains) {
  for (size_t dropped = 1; dropped != 0;) {
    DenseSet<Operation *> inside;
    DenseSet<OpOperand *> weights;
    for (Chain &chain : chains) {
      inside.insert_range(chain.interior);
      weights.insert(&chain.second.getLhsMutable());
    }
    dropped = std::erase_if(chains, [&](const Chain &chain) {
      return llvm::any_of(chain.interior, [&](Operation *op) {
        return llvm::any_of(op->getUses(), [&](OpOperand &use) {
          return !inside.contains(use.getOwner()) && !weights.contains(&use);
        });
      });
    });
  }
}

static std::vector<Chain> findChains(Block &body, bool softmax) {
  std::vector<Chain> chains;
  DenseSet<Operation *> seconds;
  for (MatmulOp second : body.getOps<MatmulOp>()) {
    std::optional<Chain> chain = matchChain(second);
    if (!chain || chain->softmax != softmax || !isWorthFusing(*chain) ||
        seconds.contains(chain->first))
      continue;
    seconds.insert(second);
    chains.push_back(std::move(*chain));
  }
  dropEscapingChains(chains);
  return chains;
}

static void fuseDistances(Block &body, MaskAnalysis &masks) {
  DistanceStandIns standIns(body);
  if (standIns.empty())
    return;
  for (bool softmax : {true, false})
    for (Chain &chain : findChains(body, softmax)) {
      chain.distances = standIns.contains(chain.first);
      if (chain.distances && !standIns.contains(chain.second))
        chain.second.replaceAllUsesWith(buildAttention(chain, masks));
    }
}

namespace {
struct RecognizeAttentionPass
    : impl::RecognizeAttentionPassBase<RecognizeAttentionPass> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (function.isExternal())
      return;
    MaskAnalysis masks;
    fuseDistances(function.front(), masks);
    eraseUnusedOps(function);
    // Where two chains want one product, that with a softmax gains more.
    for (bool softmax : {true, false}) {
      for (Chain &chain : findChains(function.front(), softmax))
        chain.second.getResult().replaceAllUsesWith(
            buildAttention(chain, masks));
      eraseUnusedOps(function);
    }
  }
};
} // namespace

} // namespace atlas
