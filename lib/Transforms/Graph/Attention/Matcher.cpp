//===- Matcher.cpp - Finding matmul, elementwise ops, matmul --------------===//

#include "lib/Transforms/Graph/Attention/Matcher.h"

#include "lib/Analysis/Indexing.h"
#include "lib/Dialect/Constants.h"

using namespace mlir;

namespace atlas {

bool keepsPrecision(Operation *op) {
  auto cast = dyn_cast_if_present<CastOp>(op);
  return cast &&
         (cast.getRelaxed() || (is16BitFloat(elementTypeOf(cast.getInput())) &&
                                elementTypeOf(cast).isF32()));
}

bool regroupsBatches(Operation *op) {
  auto reshape = dyn_cast_if_present<ReshapeOp>(op);
  if (!reshape)
    return false;
  Shape from = shapeOf(reshape.getInput()), to = shapeOf(reshape);
  return from.size() >= 2 &&
         ArrayRef(from).take_back(2) == ArrayRef(to).take_back(2);
}

static bool transposesMatrices(Operation *op) {
  auto transpose = dyn_cast_if_present<TransposeOp>(op);
  if (!transpose || rankOf(transpose) < 2)
    return false;
  auto swapped = llvm::to_vector(llvm::seq(rankOf(transpose)));
  std::swap(swapped.end()[-2], swapped.back());
  return transpose.getPermutation() == ArrayRef(swapped);
}

static BinaryOp matchBinary(Value value, BinaryKind kind) {
  auto binary = value.getDefiningOp<BinaryOp>();
  return binary && binary.getKind() == kind ? binary : nullptr;
}

namespace {

/// Steps back from the weights to the scores, over the softmax if there is one.
class SoftmaxMatcher {
public:
  explicit SoftmaxMatcher(MatmulOp second) : second(second) {}

  /// Fills in the chain's scores and flags, and the softmax's own ops.
  void match(Chain &chain) {
    Value weights = skipRounding(second.getLhs());
    Value guarded = skipNaNGuard(weights);
    Value scores = skipSoftmax(guarded ? skipRounding(guarded) : weights);
    chain.scores = scores ? scores : second.getLhs();
    chain.softmax = static_cast<bool>(scores);
    chain.zeroUndefined = scores && guarded;
    if (scores)
      chain.interior.insert_range(ops);
  }

private:
  /// Any kernel rounds the weights to the value's type, or does better.
  Value skipRounding(Value value) {
    for (;;) {
      Operation *op = value.getDefiningOp();
      bool rounds = isa_and_present<CastOp>(op) &&
                    elementTypeOf(op->getOperand(0)).isF32() &&
                    elementTypeOf(value) == elementTypeOf(second.getRhs());
      if (!rounds && !keepsPrecision(op) && !regroupsBatches(op))
        return value;
      ops.push_back(op);
      value = op->getOperand(0);
    }
  }

  /// The x of `x != x ? 0 : x`.
  Value skipNaNGuard(Value value) {
    auto select = value.getDefiningOp<SelectOp>();
    if (!select || matchScalar(select.getOnTrue()) != 0)
      return {};
    Value x = select.getOnFalse();
    auto test = select.getCondition().getDefiningOp<CompareOp>();
    if (!test || test.getKind() != CompareKind::Ne || test.getLhs() != x ||
        test.getRhs() != x)
      return {};
    ops.append({select, test});
    return x;
  }

  /// The x of `e / sum(e)`, where `e = exp(x - max(x))`.
  Value skipSoftmax(Value value) {
    BinaryOp quotient = matchBinary(value, BinaryKind::Div);
    auto exp = quotient ? quotient.getLhs().getDefiningOp<UnaryOp>() : nullptr;
    if (!exp || exp.getKind() != UnaryKind::Exp ||
        !isRowReduction(quotient.getRhs(), ReduceKind::Sum, exp))
      return {};
    BinaryOp shifted = matchBinary(exp.getInput(), BinaryKind::Sub);
    if (!shifted ||
        !isRowReduction(shifted.getRhs(), ReduceKind::Max, shifted.getLhs()))
      return {};
    ops.append({quotient, exp, shifted});
    return shifted.getLhs();
  }

  /// Whether each element of `value` is the reduction of its row of `input`.
  bool isRowReduction(Value value, ReduceKind kind, Value input) {
    Index point = identityIndex(shapeOf(value)), index = point;
    for (Operation *view; isView(view = value.getDefiningOp());) {
      ops.push_back(view);
      index = inputIndex(view, index);
      value = view->getOperand(0);
    }
    auto reduce = value.getDefiningOp<ReduceOp>();
    if (!reduce)
      return false;
    ops.push_back(reduce);
    return reduce.getKind() == kind && reduce.getInput() == input &&
           reduce.getAxes() == ArrayRef<int64_t>(rankOf(input) - 1) &&
           ArrayRef(index) == ArrayRef(point).drop_back();
  }

  MatmulOp second;
  SmallVector<Operation *> ops;
};

/// Finds a product under the scores, and the ops that depend on it.
class ProductFinder {
public:
  explicit ProductFinder(Chain &chain) : chain(chain) {}

  bool find() { return visit(chain.scores, false) && !gaveUp; }

private:
  /// Whether `value` depends on the first product that the search reaches.
  bool visit(Value value, bool transposed) {
    Operation *op = value.getDefiningOp();
    auto [entry, isNew] = orientations.try_emplace(value, transposed);
    if (!isNew) {
      bool depends = chain.dependsOnProducts(value);
      gaveUp |= depends && entry->second != transposed;
      return depends;
    }
    if (auto matmul = dyn_cast_if_present<MatmulOp>(op);
        matmul && !chain.first) {
      chain.first = matmul;
      chain.transposed = transposed;
      chain.interior.insert(op);
      return true;
    }
    bool flips = !chain.softmax && transposesMatrices(op);
    if (!isElementwise(op) && !regroupsBatches(op) && !flips)
      return false;
    gaveUp |= orientations.size() > maxValues;
    bool depends = false;
    for (Value operand : op->getOperands())
      depends |= !gaveUp && visit(operand, transposed != flips);
    if (depends)
      chain.interior.insert(op);
    return depends;
  }

  /// A longer function of each score would swamp the two products.
  static constexpr size_t maxValues = 64;

  Chain &chain;
  DenseMap<Value, bool> orientations;
  bool gaveUp = false;
};

} // namespace

std::optional<Chain> matchChain(MatmulOp second) {
  if (rankOf(second) < 2)
    return std::nullopt;
  Chain chain{.second = second};
  SoftmaxMatcher(second).match(chain);
  if (!ProductFinder(chain).find())
    return std::nullopt;
  return chain;
}

} // namespace atlas
