//===- Simplify.cpp - Exact local rewrites --------------------------------===//
//
// Each rule returns what an op can be replaced by, or null.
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
  if (auto inner = input.getDefiningOp<ReshapeOp>())
    return b.reshape(inner.getInput(), shapeOf(op));
  // A custom kernel sees only an address, so it can write an output in place.
  if (input.getDefiningOp<CustomOp>() && input.hasOneUse())
    input.setType(op.getType());
  return input.getType() == op.getType() ? input : asOneTranspose(b, op);
}

static Value simplify(TensorBuilder &b, TransposeOp op) {
  ArrayRef<int64_t> permutation = op.getPermutation();
  if (llvm::is_sorted(permutation))
    return op.getInput();
  if (auto inner = op.getInput().getDefiningOp<TransposeOp>())
    return b.transpose(inner.getInput(),
                       permute(inner.getPermutation(), permutation));
  if (auto inner = op.getInput().getDefiningOp<BroadcastOp>()) {
    Permutation axes = permute(sortingOrder(permutation), inner.getAxes());
    Permutation order = sortingOrder(axes);
    return b.broadcast(b.transpose(inner.getInput(), order), shapeOf(op),
                       permute(axes, order));
  }
  return asOneTranspose(b, op);
}

static Value simplify(TensorBuilder &b, BroadcastOp op) {
  if (auto inner = op.getInput().getDefiningOp<BroadcastOp>())
    return b.broadcast(inner.getInput(), shapeOf(op),
                       permute(op.getAxes(), inner.getAxes()));
  return op.getInput().getType() == op.getType() ? op.getInput() : Value();
}

static Value simplify(TensorBuilder &b, SliceOp op) {
  Shape starts(op.getStarts().getValues()), extents = shapeOf(op);
  SmallVector<int64_t> steps(op.getSteps());
  if (auto inner = op.getInput().getDefiningOp<SliceOp>()) {
    for (auto [axis, first] : llvm::enumerate(inner.getStarts().getValues())) {
      starts[axis] = first + starts[axis] * inner.getSteps()[axis];
      steps[axis] =
          extents[axis] == 1 ? 1 : steps[axis] * inner.getSteps()[axis];
    }
    return b.slice(inner.getInput(), starts, extents, steps);
  }
  if (auto concat = op.getInput().getDefiningOp<ConcatOp>()) {
    size_t axis = concat.getAxis();
    for (Value part : concat.getInputs()) {
      Expr extent = shapeOf(part)[axis];
      Expr last = starts[axis] + (extents[axis] - 1) * steps[axis];
      if (steps[axis] > 0 && provablyAtMost(0, starts[axis]) &&
          provablyLess(last, extent))
        return b.slice(part, starts, extents, steps);
      starts[axis] += -extent;
    }
  }
  return {};
}

/// Stores the input of a view at the end of a chain that doesn't cancel. Every
/// pass looks through views, and can count on there being few of them.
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

static Value simplify(TensorBuilder &, BinaryOp op) {
  auto isNeutral = [&](Value operand) {
    std::optional<double> value = matchScalar(operand);
    bool isReal = isa<FloatType>(elementTypeOf(op));
    switch (op.getKind()) {
    case BinaryKind::Mul:
    case BinaryKind::Div:
      return value == 1.0;
    case BinaryKind::Add: // -0 + 0 is 0.
      return value && *value == 0 && (!isReal || std::signbit(*value));
    case BinaryKind::Sub:
      return value && *value == 0 && !std::signbit(*value);
    case BinaryKind::And:
      return value == 1.0 && elementTypeOf(op).isInteger(1);
    case BinaryKind::Or:
      return value == 0.0;
    default:
      return false;
    }
  };
  if (isNeutral(op.getRhs()))
    return op.getLhs();
  bool commutes =
      op.getKind() != BinaryKind::Div && op.getKind() != BinaryKind::Sub;
  return commutes && isNeutral(op.getLhs()) ? op.getRhs() : Value();
}

static Value simplify(TensorBuilder &, SelectOp op) {
  if (std::optional<double> condition = matchScalar(op.getCondition()))
    return *condition != 0 ? op.getOnTrue() : op.getOnFalse();
  return op.getOnTrue() == op.getOnFalse() ? op.getOnTrue() : Value();
}

static Value simplify(TensorBuilder &b, CastOp op) {
  Type to = elementTypeOf(op), through = elementTypeOf(op.getInput());
  if (to == through)
    return op.getInput();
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
                 source.getDefiningOp<MaterializeOp>() ||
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

static Value simplifyAny(TensorBuilder &b, Operation *op) {
  Value result = op->getResult(0);
  bool isFilled = isa<BroadcastOp>(op) && rankOf(op->getOperand(0)) == 0 &&
                  op->getOperand(0).getDefiningOp<ConstantOp>();
  if (isFilled && rankOf(result) > 0)
    return {};
  if (isEmpty(result) ||
      (isa<MatmulOp, ConvOp>(op) && llvm::any_of(op->getOperands(), isEmpty)))
    return zerosLike(b, result);
  if (TypedAttr splat = isView(op) ? matchSplat(result) : TypedAttr())
    return filledLike(b, result, splat);

  Value simpler = llvm::TypeSwitch<Operation *, Value>(op)
                      .Case<ReshapeOp, TransposeOp, BroadcastOp, SliceOp,
                            BinaryOp, SelectOp, CastOp, ConstantOp,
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
struct SimplifyPattern : RewritePattern {
  explicit SimplifyPattern(MLIRContext *context)
      : RewritePattern(MatchAnyOpTypeTag(), /*benefit=*/1, context) {}

  LogicalResult matchAndRewrite(Operation *op,
                                PatternRewriter &rewriter) const override {
    if (!isa<AtlasDialect>(op->getDialect()) || isa<FusionOp, CustomOp>(op) ||
        !isa<func::FuncOp>(op->getParentOp()))
      return failure();
    TensorBuilder builder(rewriter, op->getLoc());
    Value simpler = simplifyAny(builder, op);
    if (simpler)
      rewriter.replaceOp(op, simpler);
    return success(simpler != nullptr);
  }
};

/// An analysis that lasts while the rules have nothing to do. The pipeline
/// simplifies after many passes that seldom change anything, and say so.
struct IsSimplest {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(IsSimplest)
  explicit IsSimplest(Operation *) {}
};

struct SimplifyPass : impl::SimplifyPassBase<SimplifyPass> {
  LogicalResult initialize(MLIRContext *context) override {
    patterns =
        RewritePatternSet(context, std::make_unique<SimplifyPattern>(context));
    return success();
  }

  void runOnOperation() override {
    if (getCachedAnalysis<IsSimplest>())
      return markAllAnalysesPreserved();
    GreedyRewriteConfig config;
    config.setUseTopDownTraversal().enableFolding(false);
    config.setRegionSimplificationLevel(GreedySimplifyRegionLevel::Disabled);
    // Rules that haven't run dry leave the function correct all the same.
    bool ranDry =
        succeeded(applyPatternsGreedily(getOperation(), patterns, config));

    IRRewriter rewriter(&getContext());
    DominanceInfo dominance;
    bool merged = false;
    eliminateCommonSubExpressions(rewriter, dominance, getOperation(), &merged);
    if (ranDry && !merged) {
      getAnalysis<IsSimplest>();
      markAnalysesPreserved<IsSimplest>();
    }
  }

  FrozenRewritePatternSet patterns;
};
} // namespace

} // namespace atlas
