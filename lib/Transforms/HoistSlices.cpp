//===- HoistSlices.cpp - Computes only the part that is used --------------===//
//
// A language model often keeps its last token, and a classifier its first. A
// backward sweep finds the values of which every user wants the same part, and
// a forward one rebuilds their ops on parts of their operands.
//
//===----------------------------------------------------------------------===//

#include "Rewriting.h"

#include "atlas/Analysis/Indexing.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_HOISTSLICESPASS
#include "atlas/Transforms/Passes.h.inc"

namespace {

/// What a slice takes along one axis.
struct Range {
  Expr start, extent;
  int64_t step = 1;

  bool operator==(const Range &other) const = default;
};

using Part = SmallVector<Range, 4>;
/// A part of each operand; empty where an op can't compute a part on its own.
using Parts = SmallVector<Part, 2>;

} // namespace

static Part wholeOf(Value value) {
  return llvm::map_to_vector<4>(
      shapeOf(value), [](const Expr &extent) { return Range{0, extent}; });
}

static Shape extentsOf(const Part &part) {
  return llvm::map_to_vector<4>(part, [](const Range &r) { return r.extent; });
}

static Part partOf(SliceOp slice) {
  Part part;
  for (auto [start, extent, step] : llvm::zip_equal(
           slice.getStarts().getValues(), shapeOf(slice), slice.getSteps()))
    part.push_back({start, extent, extent == 1 ? 1 : step});
  return part;
}

static Value slice(TensorBuilder &b, Value value, const Part &part) {
  Shape starts;
  SmallVector<int64_t> steps;
  for (const Range &range : part) {
    starts.push_back(range.start);
    steps.push_back(range.step);
  }
  return b.slice(value, starts, extentsOf(part), steps);
}

/// The values that `coordinate` takes, if it follows one of `variables` at
/// most, in even steps.
static std::optional<Range> rangeOf(const Expr &coordinate,
                                    ArrayRef<Expr> variables) {
  Range range{coordinate, 1};
  for (const Expr &variable : variables) {
    if (variable.isConstant() || !coordinate.dependsOn(variable))
      continue;
    std::optional<Expr> stride = coordinate.strideOf(variable);
    if (!stride || !stride->isConstant() || range.extent != 1)
      return std::nullopt;
    range = {coordinate.substitute(variable, 0), variable.asAtom()->lhs,
             stride->constantTerm()};
  }
  return range;
}

/// The part of the input that holds the elements, if it holds no others.
static Parts operandParts(ReshapeOp op, const Part &part) {
  Index variables = identityIndex(extentsOf(part)), index;
  for (auto [range, variable] : llvm::zip_equal(part, variables)) {
    if (range.step < 0)
      return {};
    index.push_back(range.start + variable * range.step);
  }
  Part input = wholeOf(op.getInput());
  for (auto [range, coordinate] : llvm::zip_equal(input, inputIndex(op, index)))
    range = rangeOf(coordinate, variables).value_or(range);
  return product(extentsOf(input)) == product(extentsOf(part)) ? Parts{input}
                                                               : Parts();
}

static Parts operandParts(TransposeOp op, const Part &part) {
  return {permute(part, sortingOrder(op.getPermutation()))};
}

static Parts operandParts(BroadcastOp op, const Part &part) {
  return {permute(part, op.getAxes())};
}

static Parts operandParts(ReduceOp op, const Part &part) {
  Part input = wholeOf(op.getInput());
  const Range *next = part.begin();
  for (int64_t axis : llvm::seq(rankOf(op.getInput())))
    if (!llvm::is_contained(op.getAxes(), axis))
      input[axis] = *next++;
  return {input};
}

/// `part`, but with all of the last `axes` axes of `operand`.
static Part withWholeTail(const Part &part, Value operand, size_t axes) {
  Part result = wholeOf(operand);
  std::copy_n(part.begin(), result.size() - axes, result.begin());
  return result;
}

static Parts operandParts(MatmulOp op, const Part &part) {
  // Some of the columns could be out of reach of vectors and the copy engine.
  if (part.back() != wholeOf(op).back())
    return {};
  return {withWholeTail(part, op.getLhs(), 1),
          withWholeTail(part, op.getRhs(), 2)};
}

static Parts operandParts(AttentionOp op, const Part &part) {
  if (part.back() != wholeOf(op).back() || part.rbegin()[1].step != 1 ||
      op.getYieldedScore())
    return {};
  return {withWholeTail(part, op.getQuery(), 1),
          withWholeTail(part, op.getKey(), 2),
          withWholeTail(part, op.getValue(), 2)};
}

static Parts partsBehind(Operation *op, const Part &part) {
  if (isElementwise(op))
    return Parts(op->getNumOperands(), part);
  return llvm::TypeSwitch<Operation *, Parts>(op)
      .Case<ReshapeOp, TransposeOp, BroadcastOp, ReduceOp, MatmulOp,
            AttentionOp>([&](auto typed) { return operandParts(typed, part); })
      .Default(Parts());
}

namespace {
class Hoister {
public:
  void run(func::FuncOp function);

private:
  /// An op that will compute only `part`.
  struct Cut {
    Part part;
    Parts operands;
    Value result = {};
  };

  std::optional<Part> wantedBy(OpOperand &use) const;
  void tryCut(Operation *op);
  void rebuild(Operation *op, Cut &cut);

  DenseMap<Operation *, Cut> cuts;
};
} // namespace

std::optional<Part> Hoister::wantedBy(OpOperand &use) const {
  if (auto user = dyn_cast<SliceOp>(use.getOwner()))
    return partOf(user);
  auto cut = cuts.find(use.getOwner());
  if (cut == cuts.end())
    return std::nullopt;
  return cut->second.operands[use.getOperandNumber()];
}

void Hoister::tryCut(Operation *op) {
  if (op->getNumResults() != 1 || op->use_empty())
    return;
  std::optional<Part> part = wantedBy(*op->use_begin());
  // A small saving isn't worth the odd sizes.
  if (!part ||
      product(extentsOf(*part)).upperBound() >
          elementCount(op->getResult(0)).upperBound() / 2 ||
      llvm::any_of(op->getUses(),
                   [&](OpOperand &use) { return wantedBy(use) != part; }))
    return;
  if (Parts operands = partsBehind(op, *part); !operands.empty())
    cuts.try_emplace(op, Cut{*part, operands});
}

void Hoister::rebuild(Operation *op, Cut &cut) {
  TensorBuilder b(op);
  SmallVector<Value> operands;
  for (auto [operand, part] :
       llvm::zip_equal(op->getOperands(), cut.operands)) {
    auto earlier = cuts.find(operand.getDefiningOp());
    operands.push_back(earlier != cuts.end() ? earlier->second.result
                                             : slice(b, operand, part));
  }
  cut.result = b.rebuild(op, operands, extentsOf(cut.part),
                         elementTypeOf(op->getResult(0)));
  if (auto attention = cut.result.getDefiningOp<AttentionOp>())
    if (std::optional<Expr> diagonal = attention.getCausalOffset())
      attention.setDiagonalAttr(
          b.getAttr<SizesAttr>(Shape{*diagonal + cut.part.rbegin()[1].start}));
  for (Operation *user : op->getUsers())
    if (isa<SliceOp>(user))
      user->getResult(0).replaceAllUsesWith(cut.result);
}

void Hoister::run(func::FuncOp function) {
  SmallVector<Operation *> ops = opsOf(function);
  for (Operation *op : llvm::reverse(ops))
    tryCut(op);
  for (Operation *op : ops)
    if (auto cut = cuts.find(op); cut != cuts.end())
      rebuild(op, cut->second);
  eraseUnusedOps(function);
}

namespace {
struct HoistSlicesPass : impl::HoistSlicesPassBase<HoistSlicesPass> {
  void runOnOperation() override { Hoister().run(getOperation()); }
};
} // namespace

} // namespace atlas
