//===- Precision.cpp - Chooses each op's precision ------------------------===//

#include "lib/Transforms/Rewriting.h"

#include "lib/Analysis/Preparation.h"
#include "lib/Transforms/Graph/Conditions.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_PRECISIONPASS
#include "lib/Transforms/Passes.h.inc"

using OpSet = DenseSet<Operation *>;

/// The operands that `op` multiplies. A recurrence rounds its other factor to
/// the type of its weights.
static MutableArrayRef<OpOperand> factorsOf(Operation *op) {
  if (isa<RecurrenceOp>(op))
    return op->getOpOperands().take_front();
  return op->getOpOperands().take_front(isa<AttentionOp>(op) ? 3 : 2);
}

/// Whether `op` multiplies f32 operands that need not keep their precision.
static bool mayLosePrecision(Operation *op) {
  if (!(isAnchor(op) || isa<RecurrenceOp>(op)) ||
      !elementTypeOf(op->getOperand(0)).isF32())
    return false;
  // An outer product gains nothing from tensor cores. It is how rotary
  // embeddings make their angles, of which a rounding can be a large part of a
  // turn.
  bool isOuter = shapeOf(op->getOperand(0)).back() == 1;
  if (auto matmul = dyn_cast<MatmulOp>(op))
    return !isOuter && !matmul.getStrict();
  // Nor do distances, whose points may be far larger than their differences.
  if (auto attention = dyn_cast<AttentionOp>(op))
    return !isOuter && !attention.getDistances();
  return true;
}

static Value castAfter(Value value, Type element) {
  TensorBuilder b(OpBuilder(value.getContext()), value.getLoc());
  b.setInsertionPointAfterValue(value);
  return b.cast(value, element, /*relaxed=*/true);
}

//===----------------------------------------------------------------------===//
// Strict fp32
//===----------------------------------------------------------------------===//

/// Gives every narrow value of `block` a wide one to stand in for it.
static void widenBlock(Block &block) {
  Type wide = Float32Type::get(block.getParentOp()->getContext());
  auto standIn = [&](Value value) {
    if (!is16BitFloat(elementTypeOf(value)))
      return;
    Value widened = castAfter(value, wide);
    value.replaceAllUsesExcept(widened, widened.getDefiningOp());
  };
  SmallVector<Operation *> ops(
      llvm::make_pointer_range(block.without_terminator()));
  // The caller and custom kernels get the types that they asked for.
  SmallVector<std::pair<OpOperand *, Type>> declared;
  for (Operation &op : block)
    if (isa<CustomOp>(op) || &op == block.getTerminator())
      for (OpOperand &use : op.getOpOperands())
        declared.emplace_back(&use, elementTypeOf(use.get()));
  bool isFunction = isa<func::FuncOp>(block.getParentOp());
  for (BlockArgument argument : block.getArguments()) {
    if (isFunction)
      standIn(argument);
    else if (is16BitFloat(elementTypeOf(argument)))
      argument.setType(tensorType(shapeOf(argument), wide));
  }

  for (Operation *op : ops) {
    Value result = op->getResult(0);
    auto conversion = dyn_cast<CastOp>(op);
    if (isa<ConstantOp, ParameterOp, CustomOp>(op) ||
        (conversion && !conversion.getRelaxed()))
      llvm::for_each(op->getResults(), standIn);
    else if (is16BitFloat(elementTypeOf(result)))
      result.setType(tensorType(shapeOf(result), wide));
    for (Region &region : op->getRegions())
      llvm::for_each(region, widenBlock);
  }
  for (auto [use, element] : declared)
    use->set(castAfter(use->get(), element));
}

//===----------------------------------------------------------------------===//
// Nodes that are kept in fp32
//===----------------------------------------------------------------------===//

static OpSet findKeptOps(func::FuncOp function) {
  OpSet kept;
  // A segment's function goes by the model's list.
  ArrayAttr list;
  for (Operation *op = function; op && !list; op = op->getParentOp())
    list = op->getAttrOfType<ArrayAttr>(keptAttribute);
  if (!list)
    return kept;
  DenseSet<Attribute> names(list.begin(), list.end());
  for (Operation *op : opsOf(function))
    op->getLoc()->walk([&](Location part) {
      if (auto node = dyn_cast<NameLoc>(part);
          node && names.contains(node.getName()))
        op->walk([&](Operation *inner) { kept.insert(inner); });
      return WalkResult::advance();
    });
  return kept;
}

/// Upcasts the kept ops of a model that has 16-bit floats of its own. What
/// passes between two of them is never narrowed, even through another node's
/// views.
static void widenKeptOps(func::FuncOp function, const OpSet &kept) {
  Type wide = Float32Type::get(function.getContext());
  DenseMap<Value, Value> originals;
  for (Operation *op : opsOf(function)) {
    if (!kept.contains(op) || isView(op) ||
        isa<ConstantOp, ParameterOp, CastOp, BitcastOp>(op) || isCustom(op) ||
        (op->getNumResults() != 1 && !isa<RecurrenceOp>(op)))
      continue;
    TensorBuilder b(op);
    for (OpOperand &operand : op->getOpOperands()) {
      if (!is16BitFloat(elementTypeOf(operand.get())))
        continue;
      Value source = stripViews(operand.get()), &original = originals[source];
      if (!original)
        original = castAfter(source, wide);
      operand.set(replayViews(b, operand.get(), original));
    }
    for (Region &region : op->getRegions())
      llvm::for_each(region, widenBlock);
    Value result = op->getResult(0);
    if (Type element = elementTypeOf(result); is16BitFloat(element)) {
      result.setType(tensorType(shapeOf(result), wide));
      Value narrowed = castAfter(result, element);
      result.replaceAllUsesExcept(narrowed, narrowed.getDefiningOp());
      originals[narrowed] = result;
    }
  }
}

//===----------------------------------------------------------------------===//
// fp16 and bf16
//===----------------------------------------------------------------------===//

/// The constants and the parameters that `op`'s factors are made of.
static SmallVector<Value> weightsOf(Operation *op) {
  SmallVector<Value> parts;
  for (OpOperand &factor : factorsOf(op)) {
    Value source = stripViews(factor.get());
    if (isa_and_present<ConcatOp, MaterializeOp>(source.getDefiningOp()))
      llvm::append_range(parts, source.getDefiningOp()->getOperands());
    else
      parts.push_back(source);
  }
  llvm::erase_if(parts, std::not_fn(isRunInvariant));
  return llvm::map_to_vector(parts,
                             [](Value part) { return stripViews(part); });
}

/// Weights are out of range if an element is finite but too large, or if they
/// have only elements that would lose their digits.
static bool isOutOfRange(ConstantOp constant, FloatType narrow) {
  ConstantData data(constant);
  const char *bytes = data.bytes().data();
  float most = 0;
  for (int64_t offset = 0; offset < data.size(); ++offset) {
    float element = 0;
    std::memcpy(&element, bytes + offset * sizeof element, sizeof element);
    if (std::abs(element) > most && std::isfinite(element))
      most = std::abs(element);
  }
  const llvm::fltSemantics &format = narrow.getFloatSemantics();
  return most > APFloat::getLargest(format).convertToFloat() ||
         (most > 0 &&
          most < APFloat::getSmallestNormalized(format).convertToFloat());
}

/// The opposite, as a condition on a parameter that `user` multiplies.
static Value buildRangeTest(Value parameter, FloatType narrow,
                            Operation *user) {
  TensorBuilder b(user);
  auto number = [&](double value) { return b.scalar(b.getF32Type(), value); };
  Value sizes =
      b.unary(UnaryKind::Abs, b.reshape(parameter, {elementCount(parameter)}));
  Value isFinite = b.compare(CompareKind::Lt, sizes, number(HUGE_VAL));
  Value most =
      b.reduce(ReduceKind::Max, b.select(isFinite, sizes, number(0)), {0});
  const llvm::fltSemantics &format = narrow.getFloatSemantics();
  Value largest = number(APFloat::getLargest(format).convertToFloat());
  Value least = number(APFloat::getSmallestNormalized(format).convertToFloat());
  return b.binary(BinaryKind::And, b.compare(CompareKind::Le, most, largest),
                  b.binary(BinaryKind::Or,
                           b.compare(CompareKind::Ge, most, least),
                           b.compare(CompareKind::Eq, most, number(0))));
}

/// Drops the products whose weights are out of range. Those that stay need
/// their parameters to remain in it.
static LogicalResult keepInRange(SmallVector<Operation *> &products,
                                 FloatType narrow, StringRef precision) {
  DenseMap<Value, size_t> parameters;
  SmallVector<Value> conditions;
  for (Operation *op : products)
    for (Value weights : weightsOf(op))
      if (!hasKnownValue(weights) &&
          parameters.try_emplace(weights, conditions.size()).second)
        conditions.push_back(buildRangeTest(weights, narrow, op));
  FailureOr<SmallVector<Verdict>> verdicts = judgeFirstValues(conditions);
  if (failed(verdicts))
    return failure();
  llvm::erase_if(products, [&](Operation *op) {
    return llvm::any_of(weightsOf(op), [&](Value weights) {
      auto constant = weights.getDefiningOp<ConstantOp>();
      return constant ? isOutOfRange(constant, narrow)
                      : (*verdicts)[parameters[weights]] == Verdict::Fails;
    });
  });
  for (Operation *op : products)
    for (Value weights : weightsOf(op))
      if (!hasKnownValue(weights))
        Preparation::of(op->getContext())
            .require(conditions[parameters[weights]],
                     "its weights are out of the range of " + precision +
                         "; compile the model with them, or with --keep-fp32 "
                         "for this node",
                     precision);
  return success();
}

/// Gives the products narrow copies of their operands. Every other reader keeps
/// the original, whose digits a later subtraction may need.
static LogicalResult narrowContractions(func::FuncOp function,
                                        StringRef precision,
                                        const OpSet &kept) {
  Builder types(function.getContext());
  FloatType narrow =
      precision == "fp16" ? types.getF16Type() : types.getBF16Type();
  SmallVector<Operation *> products = opsOf(function);
  llvm::erase_if(products, [&](Operation *op) {
    return !mayLosePrecision(op) || kept.contains(op);
  });
  if (failed(keepInRange(products, narrow, precision)))
    return failure();
  DenseMap<Value, Value> narrowed;
  for (Operation *op : products) {
    TensorBuilder b(op);
    for (OpOperand &factor : factorsOf(op)) {
      Value source = stripViews(factor.get());
      Value &stored = narrowed[source];
      if (!stored)
        stored = castAfter(source, narrow);
      factor.set(replayViews(b, factor.get(), stored));
    }
  }
  eraseUnusedOps(function);
  return success();
}

//===----------------------------------------------------------------------===//
// Approximations
//===----------------------------------------------------------------------===//

/// Whether a small error in an operand can become a step in the result.
static bool isDiscontinuous(Operation *op) {
  if (auto unary = dyn_cast<UnaryOp>(op))
    return llvm::is_contained(
        {UnaryKind::Floor, UnaryKind::Ceil, UnaryKind::Round}, unary.getKind());
  if (auto binary = dyn_cast<BinaryOp>(op))
    return binary.getKind() == BinaryKind::Rem;
  return isCustom(op) || (isa<CastOp, BitcastOp, CompareOp>(op) &&
                          elementTypeOf(op->getResult(0)).isInteger());
}

/// Whether it can become a much larger relative error.
static bool amplifiesError(Operation *op) {
  if (auto unary = dyn_cast<UnaryOp>(op))
    return !llvm::is_contained(
        {UnaryKind::Neg, UnaryKind::Abs, UnaryKind::Sqrt, UnaryKind::Rsqrt},
        unary.getKind());
  auto binary = dyn_cast<BinaryOp>(op);
  return (binary && binary.getKind() == BinaryKind::Pow) || isAnchor(op);
}

/// Whether the approximation is no better than f16, where the others have about
/// the error of f32.
static bool hasCoarseApproximation(UnaryOp op) {
  return llvm::is_contained({UnaryKind::Tanh, UnaryKind::Erf, UnaryKind::Gelu},
                            op.getKind());
}

/// `x * sigmoid(x)`, which is approximated through Tanh.
static bool isSilu(BinaryOp op) {
  auto gates = [](Value gate, Value x) {
    auto unary = gate.getDefiningOp<UnaryOp>();
    return unary && unary.getKind() == UnaryKind::Sigmoid && gate.hasOneUse() &&
           unary->getOperand(0) == x;
  };
  return op.getKind() == BinaryKind::Mul &&
         (gates(op.getLhs(), op.getRhs()) || gates(op.getRhs(), op.getLhs()));
}

/// The f32 values that lead to a cast of the model's own. It computes them in
/// f32 on purpose, as for `1 - tanh(x)`.
static DenseSet<Value> findWideByChoice(ArrayRef<Operation *> ops) {
  DenseSet<Value> wide;
  for (Operation *op : llvm::reverse(ops)) {
    auto cast = dyn_cast<CastOp>(op);
    if ((cast && !cast.getRelaxed()) || wide.contains(op->getResult(0)))
      for (Value operand : op->getOperands())
        if (elementTypeOf(operand).isF32())
          wide.insert(operand);
  }
  return wide;
}

static void allowApproximations(func::FuncOp function, const OpSet &kept) {
  // The values that are rounded to 16 bits before their error matters.
  DenseSet<Value> coarse;
  auto tolerates = [&](Operation *user, Value value) {
    if (isDiscontinuous(user))
      return false;
    if (auto layer = dyn_cast<RecurrenceOp>(user->getParentOp()))
      return is16BitFloat(elementTypeOf(layer.getWeights()));
    if (isa<YieldOp>(user)) // Scores become the weights of a product.
      return is16BitFloat(elementTypeOf(user->getParentOp()->getOperand(0)));
    if (user->getNumResults() != 1 || isAnchor(user))
      return is16BitFloat(elementTypeOf(value));
    return coarse.contains(user->getResult(0)) &&
           (is16BitFloat(elementTypeOf(value)) || !amplifiesError(user));
  };
  SmallVector<Operation *> ops;
  function.walk([&](Operation *op) {
    if (op->getNumResults() == 1 && !kept.contains(op))
      ops.push_back(op);
  });
  DenseSet<Value> wideByChoice = findWideByChoice(ops);
  for (Operation *op : llvm::reverse(ops)) {
    Value result = op->getResult(0);
    Type element = elementTypeOf(result);
    auto isTolerant = [&](Operation *user) { return tolerates(user, result); };
    bool rounds = isa<CastOp>(op) && is16BitFloat(element) &&
                  llvm::none_of(result.getUsers(), isDiscontinuous);
    if (!(is16BitFloat(element) || element.isF32()) ||
        !(rounds || llvm::all_of(result.getUsers(), isTolerant)))
      continue;
    coarse.insert(result);
    if (auto unary = dyn_cast<UnaryOp>(op))
      unary.setApproximate(!hasCoarseApproximation(unary) ||
                           !wideByChoice.contains(result));
    if (auto binary = dyn_cast<BinaryOp>(op))
      binary.setApproximate(binary.getKind() == BinaryKind::Div ||
                            (isSilu(binary) && !wideByChoice.contains(result)));
  }
}

namespace {
struct PrecisionPass : impl::PrecisionPassBase<PrecisionPass> {
  using PrecisionPassBase::PrecisionPassBase;

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    Builder types(&getContext());
    if (function.isExternal())
      return;
    if (!function.getOps<FusionOp>().empty()) {
      if (precision != "tf32")
        emitWarning(function.getLoc(), "the function is fused already, so it "
                                       "keeps its types, and isn't made ")
            << precision;
      return;
    }
    if (precision == "fp32")
      return widenBlock(function.front());
    OpSet kept = findKeptOps(function);
    widenKeptOps(function, kept);
    if (precision == "fp16" || precision == "bf16") {
      if (failed(narrowContractions(function, precision, kept)))
        return signalPassFailure();
    } else if (precision != "tf32") {
      function.emitError("unknown precision '") << precision << "'";
      return signalPassFailure();
    }
    for (Operation *op : opsOf(function))
      if (mayLosePrecision(op) && !kept.contains(op))
        op->setAttr("tf32", types.getUnitAttr());
    allowApproximations(function, kept);
  }
};
} // namespace

} // namespace atlas
