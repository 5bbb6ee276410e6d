//===- FuseNorms.cpp - A norm of a few rows, in the matmul that reads it --===//
//
// Each block of a "skinny" kernel reads all of its rows in any case, and has
// time to spare while its weights are on their way.
//
//===----------------------------------------------------------------------===//

#include "lib/Analysis/Contraction.h"
#include "lib/Analysis/Indexing.h"
#include "lib/Dialect/Chain.h"
#include "lib/Transforms/Passes.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_FUSENORMSPASS
#include "lib/Transforms/Passes.h.inc"

/// The length of a row, if `fusion` only rescales rows by sums over them.
static std::optional<Expr> normalizedLength(FusionOp fusion) {
  constexpr int64_t maxSums = 2, maxInputs = 4;
  if (isChain(fusion) || fusion.getAnchor() || fusion.getNumResults() != 1 ||
      fusion.getNumOperands() > maxInputs)
    return std::nullopt;
  std::optional<ReducedAxes> axes = ReducedAxes::of(fusion);
  auto sums = fusion.getOps<ReduceOp>();
  auto isSum = [](ReduceOp op) {
    Type element = elementTypeOf(op);
    return op.getKind() == ReduceKind::Sum &&
           (element.isF32() || is16BitFloat(element));
  };
  // A block takes the sums one after another, and more would outlast a launch.
  if (!axes || !llvm::all_of(sums, isSum) ||
      int64_t(llvm::range_size(sums)) *
              std::max<int64_t>(product(axes->keptShape).upperBound(), 1) >
          maxSums)
    return std::nullopt;
  Index point = identityIndex(fusion.getDomain());
  bool keepsOrder = linearize(fusion.getResultIndex(0, point),
                              shapeOf(fusion.getResult(0))) ==
                    linearize(point, fusion.getDomain());
  if (!keepsOrder ||
      (!axes->kept.empty() && axes->kept.back() > axes->reduced.front()))
    return std::nullopt;
  return product(axes->reducedShape);
}

/// Whether `use` is only the left operand of a matmul of a few such rows.
static bool feedsSkinnyMatmul(OpOperand &use, const Expr &length) {
  auto reader = dyn_cast<FusionOp>(use.getOwner());
  std::optional<Contraction> c =
      reader && !isChain(reader) ? Contraction::ofStage(reader) : std::nullopt;
  if (!c || !isa<MatmulOp>(c->op()) || c->depth() != length ||
      c->batches() != 1 || !c->isGemv())
    return false;
  Value rows = reader.getBody()->getArgument(use.getOperandNumber());
  while (rows.hasOneUse() && isa<ReshapeOp>(*rows.user_begin()))
    rows = rows.user_begin()->getResult(0);
  return rows.hasOneUse() && rows == c->operand(Side::A);
}

/// Has the fusion that owns `use` compute `norm`'s result for itself.
static void copyInto(OpOperand &use, FusionOp norm) {
  auto reader = cast<FusionOp>(use.getOwner());
  unsigned position = use.getOperandNumber();
  Block *body = reader.getBody();
  IRMapping inside;
  for (auto [input, argument] :
       llvm::zip_equal(norm.getInputs(), norm.getBody()->getArguments())) {
    size_t number =
        llvm::find(reader.getInputs(), input) - reader.getInputs().begin();
    if (number == body->getNumArguments()) {
      reader.getInputsMutable().append(input);
      body->addArgument(input.getType(), input.getLoc());
    }
    inside.map(argument, body->getArgument(number));
  }
  OpBuilder b = OpBuilder::atBlockBegin(body);
  for (Operation &op : norm.getBody()->without_terminator())
    b.clone(op, inside);
  body->getArgument(position).replaceAllUsesWith(
      inside.lookup(norm.getYielded()[0]));
  body->eraseArgument(position);
  reader.getInputsMutable().erase(position);
  reader->setAttr(prologueAttribute, b.getUnitAttr());
  reader->setLoc(b.getFusedLoc({norm.getLoc(), reader.getLoc()}));
}

namespace {
struct FuseNormsPass : impl::FuseNormsPassBase<FuseNormsPass> {
  using FuseNormsPassBase::FuseNormsPassBase;

  void runOnOperation() override {
    const Device *device = findDevice(getOperation(), target);
    if (!device)
      return signalPassFailure();
    if (device->isCpu())
      return;
    for (FusionOp norm :
         llvm::make_early_inc_range(getOperation().getOps<FusionOp>())) {
      std::optional<Expr> length = normalizedLength(norm);
      if (!length || !llvm::all_of(norm->getUses(), [&](OpOperand &use) {
            return feedsSkinnyMatmul(use, *length);
          }))
        continue;
      while (!norm->use_empty())
        copyInto(*norm->use_begin(), norm);
      norm.erase();
    }
  }
};
} // namespace

} // namespace atlas
