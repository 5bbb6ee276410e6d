//===- PairGates.cpp - One matmul for a gated linear unit -----------------===//
//
// SwiGLU and GEGLU multiply two projections of one input, element by element:
//
//   silu(x w1) * (x w2)   ->   y = x w,   silu(y[:, 0::2]) * y[:, 1::2]
//
// where w has the columns of w1 and w2 in turn. One thread then holds both
// factors of an element, so the product can be a part of the epilogue.
//
//===----------------------------------------------------------------------===//

#include "lib/Analysis/Contraction.h"
#include "lib/Analysis/Indexing.h"
#include "lib/Kernels/CostModel.h"
#include "lib/Transforms/Graph/Projections.h"
#include "lib/Transforms/Rewriting.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_PAIRGATESPASS
#include "lib/Transforms/Passes.h.inc"

namespace {
/// A value that is some neighbouring columns of a projection, from `first` on.
struct Columns {
  Value value;
  Projection projection;
  Expr first;
};
} // namespace

static std::optional<Columns> matchColumns(Value value) {
  if (auto matmul = value.getDefiningOp<MatmulOp>())
    return Columns{value, {matmul, {}, value}, 0};
  auto slice = value.getDefiningOp<SliceOp>();
  if (!slice || llvm::range_size(slice.getInput().getUsers()) != 2)
    return std::nullopt;
  Value whole = slice.getInput();
  auto matmul = whole.getDefiningOp<MatmulOp>();
  if (auto add = whole.getDefiningOp<BinaryOp>())
    matmul = add.getLhs().getDefiningOp<MatmulOp>();
  if (!matmul || (whole != matmul && Projection::of(matmul).result != whole))
    return std::nullopt;
  Index at = identityIndex(shapeOf(value)), from = inputIndex(slice, at);
  Expr first = from.back() - at.back();
  from.back() = at.back();
  if (from != at || !first.isConstant() ||
      elementCount(value) * 2 != elementCount(whole))
    return std::nullopt;
  return Columns{value, Projection::of(matmul), first};
}

/// The two projections that `product` is made from by elementwise ops, with
/// nothing else but constants. Empty unless nothing else needs those ops.
static SmallVector<Columns, 2> matchFactors(BinaryOp product) {
  constexpr size_t maxValues = 48;
  SetVector<Value> values(llvm::from_range, product->getOperands());
  SmallVector<Columns, 2> factors;
  for (size_t next = 0; next < values.size(); ++next) {
    Value value = values[next];
    if (isRunInvariant(value))
      continue;
    if (std::optional<Columns> columns = matchColumns(value))
      factors.push_back(*columns);
    else if (values.size() < maxValues && isElementwise(value.getDefiningOp()))
      values.insert_range(value.getDefiningOp()->getOperands());
    else
      return {};
  }
  auto isInside = [&](Operation *user) {
    return user == product ||
           (user->getNumResults() == 1 && values.contains(user->getResult(0)));
  };
  bool isClosed = llvm::all_of(values, [&](Value value) {
    return isRunInvariant(value) || llvm::all_of(value.getUsers(), isInside);
  });
  return isClosed && factors.size() == 2 ? factors : SmallVector<Columns, 2>();
}

/// Whether it goes straight to matmuls, so that its stage will hold no more.
static bool isOnlyProjected(Value value) {
  return !anyConsumer(value, [](OpOperand &use) {
    Operation *user = use.getOwner();
    return !isa<MatmulOp, func::ReturnOp>(user) &&
           !(isa<CastOp>(user) && isOnlyProjected(user->getResult(0)));
  });
}

static bool suitsPairing(ArrayRef<Columns> factors, const Device &device) {
  constexpr int64_t alignment = 16;
  MatmulOp first = factors[0].projection.matmul;
  MatmulOp second = factors[1].projection.matmul;
  std::optional<Contraction> c = Contraction::of(first);
  auto hasWeights = [](MatmulOp matmul) {
    return !matmul.getStrict() && rankOf(matmul.getRhs()) == 2 &&
           isRunInvariant(matmul.getRhs());
  };
  // Of a projection that is sliced, the other half must go too.
  bool areWhole = first == second || llvm::all_of(factors, [](auto &factor) {
                    return factor.value == factor.projection.result;
                  });
  return c && suitsTensorCores(*c, device) && isa<FloatType>(c->element()) &&
         areWhole && hasWeights(first) && hasWeights(second) &&
         first.getLhs() == second.getLhs() &&
         first.getTf32() == second.getTf32() &&
         c->depth().isMultipleOf(alignment) &&
         shapeOf(factors[0].value).back().isMultipleOf(alignment);
}

static void pair(ArrayRef<Columns> factors, bool isSizeClass) {
  MatmulOp first = factors[0].projection.matmul;
  MatmulOp second = factors[1].projection.matmul;
  // The kernels for a few rows have no such epilogue. A size class then keeps
  // two matmuls, but shares the larger classes' copy of the weights.
  constexpr int64_t fewRows = 16;
  bool staysApart = Contraction::of(first)->rows().hint() <= fewRows;
  if (staysApart && !isSizeClass)
    return;
  TensorBuilder b(second->isBeforeInBlock(first) ? second : first);
  b.setLocation(b.getFusedLoc({first.getLoc(), second.getLoc()}));
  Shape shape = shapeOf(factors[0].value);
  Expr count = shape.back(), depth = shapeOf(first.getLhs()).back();
  auto rowsOfB = llvm::map_to_vector(factors, [&](Columns factor) {
    Value weights = copyConstant(b, factor.projection.matmul.getRhs());
    return b.reshape(
        b.sliceAxis(b.transpose(weights, {1, 0}), 0, factor.first, count),
        {count, 1, depth});
  });
  Value weights =
      b.reshape(b.materialize(b.concat(rowsOfB, 1)), {count * 2, depth});
  auto project = [&](Value rows, Type element) {
    Value result = b.matmul(first.getLhs(), b.transpose(rows, {1, 0}), element);
    result.getDefiningOp<MatmulOp>().setTf32(first.getTf32());
    return result;
  };
  Value both = staysApart ? Value() : project(weights, b.getF32Type());

  Shape start(shape.size(), 0);
  Permutation steps(shape.size(), 1);
  steps.back() = 2;
  for (Columns factor : factors) {
    Type element = elementTypeOf(factor.value);
    Value own = staysApart ? project(b.slice(weights, {start.back(), 0},
                                             {count, depth}, {2, 1}),
                                     element)
                           : b.cast(b.slice(both, start, shape, steps), element,
                                    /*relaxed=*/true);
    if (Value bias = factor.projection.bias) {
      Expr all = shapeOf(factor.projection.result).back();
      own = b.add(own, b.sliceAxis(b.broadcastTo(copyConstant(b, bias), all), 0,
                                   factor.first, count));
    }
    factor.value.replaceAllUsesWith(own);
    start.back() += 1;
  }
}

namespace {
struct PairGatesPass : impl::PairGatesPassBase<PairGatesPass> {
  using PairGatesPassBase::PairGatesPassBase;

  void runOnOperation() override {
    const Device *device = findDevice(getOperation(), target);
    if (!device)
      return signalPassFailure();
    for (BinaryOp op : llvm::to_vector(getOperation().getOps<BinaryOp>()))
      if (device->hasWgmma && op.getKind() == BinaryKind::Mul &&
          isOnlyProjected(op))
        if (SmallVector<Columns, 2> factors = matchFactors(op);
            !factors.empty() && suitsPairing(factors, *device))
          pair(factors, getOperation()->hasAttr(guardedAttribute));
    eraseUnusedOps(getOperation());
  }
};
} // namespace

} // namespace atlas
