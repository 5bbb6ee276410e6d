//===- Simplify.cpp - Exact local rewrites --------------------------------===//
//
// The pass applies the ops' own folders and canonicalisation patterns, and the
// rules here. These are the rules that hold for many ops, that need an
// analysis, or that would be wrong inside a fusion. Each returns what an op can
// be replaced by, or null.
//
//===----------------------------------------------------------------------===//

#include "lib/Transforms/Rewriting.h"

#include "lib/Analysis/Indexing.h"
#include "lib/Analysis/IntegerRanges.h"
#include "lib/Support/ExprLength.h"

#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_SIMPLIFYPASS
#include "lib/Transforms/Passes.h.inc"

/// A kernel takes a pointer for each input, and has only so much room for them.
constexpr size_t widestConcat = 32;

static bool isEmpty(Value tensor) { return elementCount(tensor) == 0; }

static Value filledLike(TensorBuilder &b, Value model, TypedAttr element) {
  auto type = cast<ShapedType>(tensorType({}, element.getType()));
  return b.broadcast(b.constant(DenseElementsAttr::get(type, element)),
                     shapeOf(model), {});
}

static Value zerosLike(TensorBuilder &b, Value model) {
  return filledLike(b, model,
                    reductionIdentity(ReduceKind::Sum, elementTypeOf(model)));
}

//===----------------------------------------------------------------------===//
// Views
//===----------------------------------------------------------------------===//

/// One transpose in place of reshapes and transposes that only permute axes, as
/// when an exporter merges the batch axes around a transpose.
static Value asOneTranspose(TensorBuilder &b, Operation *op) {
  constexpr int longestChain = 4;
  Shape shape = shapeOf(op->getResult(0));
  Index point = identityIndex(shape), index = inputIndex(op, point);
  Value source = op->getOperand(0);
  for (int length = 1;
       length < longestChain && isRearrangement(source.getDefiningOp());
       ++length) {
    index = inputIndex(source.getDefiningOp(), index);
    source = source.getDefiningOp()->getOperand(0);
    if (!std::is_permutation(index.begin(), index.end(), point.begin(),
                             point.end()))
      continue;
    // Axes of extent 1 all have the index 0, and keep their order.
    Permutation permutation;
    for (const Expr &variable : point)
      for (auto [axis, coordinate] : llvm::enumerate(index))
        if (coordinate == variable && !llvm::is_contained(permutation, axis)) {
          permutation.push_back(static_cast<int64_t>(axis));
          break;
        }
    if (permute(shapeOf(source), permutation) == shape)
      return b.transpose(source, permutation);
  }
  return {};
}

static Value simplify(TensorBuilder &b, ReshapeOp op) {
  Value input = op.getInput();
  // A scatter takes its data in any shape, and has no epilogue to reshape in.
  if (auto scatter = input.getDefiningOp<ScatterOp>();
      scatter && input.hasOneUse())
    return b.rebuild(scatter,
                     {b.reshape(scatter.getData(), shapeOf(op)),
                      scatter.getIndices(), scatter.getUpdates()},
                     shapeOf(op), elementTypeOf(op));
  if (!input.getDefiningOp<CustomOp>() || !input.hasOneUse())
    return asOneTranspose(b, op);
  // A custom kernel sees only an address, so it can write an output in place.
  input.setType(op.getType());
  return input;
}

static Value simplify(TensorBuilder &b, TransposeOp op) {
  return asOneTranspose(b, op);
}

/// Materializes the input of a view that ends a long chain of views. Every pass
/// looks through such chains, and relies on their being short.
static Value cutChain(TensorBuilder &b, Operation *view) {
  constexpr int longestChain = 24;
  int length = 0, reshapes = 0;
  for (Operation *op = view; isView(op) && length <= longestChain;
       op = op->getOperand(0).getDefiningOp()) {
    ++length;
    reshapes += isa<ReshapeOp>(op) ? 1 : 0;
  }
  Value result = view->getResult(0);
  auto scrambles = [&] {
    Index index = identityIndex(shapeOf(result));
    for (Operation *op = view; isView(op) && lengthOf(index) <= longestIndex;
         op = op->getOperand(0).getDefiningOp())
      index = inputIndex(op, index);
    return lengthOf(index) > longestIndex;
  };
  bool mayScramble = isa<ReshapeOp>(view) && reshapes >= 3;
  if (length <= longestChain && !(mayScramble && scrambles()))
    return {};
  return b.rebuild(view, b.materialize(view->getOperand(0)), shapeOf(result),
                   elementTypeOf(result));
}

//===----------------------------------------------------------------------===//
// Elementwise ops
//===----------------------------------------------------------------------===//

static Value simplify(TensorBuilder &b, CastOp op) {
  Type to = elementTypeOf(op), through = elementTypeOf(op.getInput());
  auto weights = op.getInput().getDefiningOp<DequantizeOp>();
  if (weights && op.getRelaxed() && !to.isF64())
    return b.rebuild(weights, weights->getOperands(), shapeOf(op), to);
  // There and back again, through a type that holds every value.
  auto inner = op.getInput().getDefiningOp<CastOp>();
  if (inner && elementTypeOf(inner.getInput()) == to &&
      to.isInteger() == through.isInteger() &&
      byteWidth(to) < byteWidth(through))
    return inner.getInput();
  return {};
}

/// Computes `op` before broadcasting along the axes that no operand varies on.
static Value hoistAboveBroadcasts(TensorBuilder &b, Operation *op) {
  Value result = op->getResult(0);
  Permutation axes;
  for (Value operand : op->getOperands()) {
    auto broadcast = operand.getDefiningOp<BroadcastOp>();
    if (!broadcast)
      return {};
    llvm::append_range(axes, broadcast.getAxes());
  }
  llvm::sort(axes);
  axes.erase(llvm::unique(axes), axes.end());
  if (std::ssize(axes) == rankOf(result))
    return {};

  Shape shape = permute(shapeOf(result), axes);
  SmallVector<Value> operands;
  for (Value operand : op->getOperands()) {
    auto broadcast = operand.getDefiningOp<BroadcastOp>();
    Permutation inner;
    for (int64_t axis : broadcast.getAxes())
      inner.push_back(llvm::find(axes, axis) - axes.begin());
    operands.push_back(b.broadcast(broadcast.getInput(), shape, inner));
  }
  return b.broadcast(b.rebuild(op, operands, shape, elementTypeOf(result)),
                     shapeOf(result), axes);
}

//===----------------------------------------------------------------------===//
// The other ops
//===----------------------------------------------------------------------===//

static Value simplify(TensorBuilder &b, ConstantOp op) {
  bool isSplat = isa<SplatElementsAttr>(op.getValue());
  return isSplat && rankOf(op) > 0 ? b.constant(op.getValue()) : Value();
}

static Value simplify(TensorBuilder &, MaterializeOp op) {
  Value source = op.getInput();
  if (auto reshape = source.getDefiningOp<ReshapeOp>())
    source = reshape.getInput();
  bool isDense = !source.getDefiningOp() ||
                 isa<MaterializeOp, ParameterOp>(source.getDefiningOp()) ||
                 (source.getDefiningOp<ConstantOp>() && !matchSplat(source));
  return isDense ? op.getInput() : Value();
}

static Value simplify(TensorBuilder &b, PadOp op) {
  return isEmpty(op.getInput()) ? b.broadcast(op.getFill(), shapeOf(op), {})
                                : Value();
}

static Value simplify(TensorBuilder &b, ConcatOp op) {
  SmallVector<Value> inputs(op.getInputs());
  llvm::erase_if(inputs, isEmpty);
  int64_t axis = op.getAxisAttr().getInt();
  if (inputs.size() > widestConcat) {
    SmallVector<Value> parts;
    for (ArrayRef<Value> rest = inputs; !rest.empty();
         rest = rest.drop_front(std::min(rest.size(), widestConcat)))
      parts.push_back(b.concat(rest.take_front(widestConcat), axis));
    return b.concat(parts, axis);
  }
  bool changed = inputs.size() != op.getNumOperands() || inputs.size() == 1;
  return changed ? b.concat(inputs, axis) : Value();
}

static Value simplify(TensorBuilder &b, ReduceOp op) {
  if (isEmpty(op.getInput()))
    return filledLike(b, op,
                      reductionIdentity(op.getKind(), elementTypeOf(op)));
  return elementCount(op.getInput()) == elementCount(op)
             ? b.reshape(op.getInput(), shapeOf(op))
             : Value();
}

static Value simplify(TensorBuilder &b, AssertOp op) {
  Value condition = op.getCondition();
  bool repeats = llvm::any_of(condition.getUsers(), [&](Operation *user) {
    return user != op && isa<AssertOp>(user) && user->isBeforeInBlock(op);
  });
  return repeats || isAlwaysTrue(condition) ? zerosLike(b, op) : Value();
}

//===----------------------------------------------------------------------===//
// The pass
//===----------------------------------------------------------------------===//

/// Whether `op` is a broadcast scalar constant, the simplest form of a uniform
/// tensor.
static bool isFilled(Operation *op) {
  auto broadcast = dyn_cast<BroadcastOp>(op);
  return broadcast && rankOf(broadcast) > 0 &&
         rankOf(broadcast.getInput()) == 0 &&
         broadcast.getInput().getDefiningOp<ConstantOp>();
}

/// The rules that come before an op's canonicalisation patterns.
static Value foldOp(TensorBuilder &b, Operation *op) {
  Value result = op->getResult(0);
  if (isEmpty(result) ||
      (isa<MatmulOp, ConvOp>(op) && llvm::any_of(op->getOperands(), isEmpty)))
    return zerosLike(b, result);
  if (TypedAttr splat = isView(op) ? matchSplat(result) : TypedAttr())
    return filledLike(b, result, splat);
  SmallVector<OpFoldResult, 1> folded;
  return succeeded(op->fold(folded)) ? cast<Value>(folded.front()) : Value();
}

/// The rules that come after them.
static Value simplifyOp(TensorBuilder &b, Operation *op) {
  Value simpler = llvm::TypeSwitch<Operation *, Value>(op)
                      .Case<ReshapeOp, TransposeOp, CastOp, ConstantOp,
                            MaterializeOp, PadOp, ConcatOp, ReduceOp, AssertOp>(
                          [&](auto typed) { return simplify(b, typed); })
                      .Default(Value());
  if (simpler)
    return simpler;
  if (isView(op))
    return cutChain(b, op);
  return isElementwise(op) ? hoistAboveBroadcasts(b, op) : Value();
}

namespace {
/// Applies a rule to the ops of a function, and not to those in their regions.
struct RulePattern : RewritePattern {
  using Rule = Value (*)(TensorBuilder &, Operation *);

  RulePattern(MLIRContext *context, Rule rule, PatternBenefit benefit)
      : RewritePattern(MatchAnyOpTypeTag(), benefit, context), rule(rule) {}

  LogicalResult matchAndRewrite(Operation *op,
                                PatternRewriter &rewriter) const override {
    if (!isa<AtlasDialect>(op->getDialect()) || op->getNumResults() != 1 ||
        isa<FusionOp, CustomOp>(op) || !isa<func::FuncOp>(op->getParentOp()) ||
        isFilled(op))
      return failure();
    TensorBuilder builder(rewriter, op->getLoc());
    Value simpler = rule(builder, op);
    if (simpler)
      rewriter.replaceOp(op, simpler);
    return success(simpler != nullptr);
  }

  Rule rule;
};

/// An empty analysis that marks a function as simplified. It survives the
/// passes that change nothing, so that the next run of this pass can return at
/// once.
struct IsSimplest {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(IsSimplest)
  explicit IsSimplest(Operation *) {}
};

struct SimplifyPass : impl::SimplifyPassBase<SimplifyPass> {
  LogicalResult initialize(MLIRContext *context) override {
    // Canonicalisation patterns have the benefit 1.
    RewritePatternSet all(context);
    all.add<RulePattern>(context, foldOp, /*benefit=*/2);
    for (RegisteredOperationName op : context->getRegisteredOperationsByDialect(
             AtlasDialect::getDialectNamespace()))
      op.getCanonicalizationPatterns(all, context);
    all.add<RulePattern>(context, simplifyOp, /*benefit=*/0);
    patterns = std::move(all);
    return success();
  }

  void runOnOperation() override {
    if (getCachedAnalysis<IsSimplest>())
      return markAllAnalysesPreserved();
    GreedyRewriteConfig config;
    config.setUseTopDownTraversal().enableFolding(false);
    config.setRegionSimplificationLevel(GreedySimplifyRegionLevel::Disabled);
    // The function is correct even if the rewrites don't converge.
    bool converged =
        succeeded(applyPatternsGreedily(getOperation(), patterns, config));

    IRRewriter rewriter(&getContext());
    DominanceInfo dominance;
    bool merged = false;
    eliminateCommonSubExpressions(rewriter, dominance, getOperation(), &merged);
    if (converged && !merged) {
      getAnalysis<IsSimplest>();
      markAnalysesPreserved<IsSimplest>();
    }
  }

  FrozenRewritePatternSet patterns;
};
} // namespace

} // namespace atlas
