//===- Parts.cpp - Computing only parts of tensors ------------------------===//

#include "lib/Transforms/Parts.h"

#include "lib/Analysis/Indexing.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace atlas {

Part wholeOf(Value value) {
  return llvm::map_to_vector<4>(
      shapeOf(value), [](const Expr &extent) { return AxisRange{0, extent}; });
}

Part partOf(SliceOp slice) {
  Part part;
  for (auto [start, extent, step] : llvm::zip_equal(
           slice.getStarts().getValues(), shapeOf(slice), slice.getSteps()))
    part.push_back({start, extent, extent == 1 ? 1 : step});
  return part;
}

Shape extentsOf(const Part &part) {
  return llvm::map_to_vector<4>(
      part, [](const AxisRange &range) { return range.extent; });
}

static int64_t hintedCount(const Part &part) {
  return product(extentsOf(part)).hint();
}

//===----------------------------------------------------------------------===//
// From a part of a result to parts of the operands
//===----------------------------------------------------------------------===//

/// The values that `coordinate` takes, if it follows one of `variables` at
/// most, in even steps.
static std::optional<AxisRange> evenRange(const Expr &coordinate,
                                          ArrayRef<Expr> variables) {
  AxisRange range{coordinate, 1};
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
  for (auto [range, at] : llvm::zip_equal(input, inputIndex(op, index))) {
    if (std::optional<AxisRange> even = evenRange(at, variables))
      range = *even;
    else if (at.lowerBound() >= 0 && range.extent.isConstant() &&
             at.upperBound() < range.extent.constantTerm())
      range = {at.lowerBound(), at.upperBound() - at.lowerBound() + 1};
  }
  return product(extentsOf(input)) == product(extentsOf(part)) ? Parts{input}
                                                               : Parts();
}

static Parts operandParts(TransposeOp op, const Part &part) {
  return {permute(part, sortingOrder(op.getPermutation()))};
}

static Parts operandParts(BroadcastOp op, const Part &part) {
  return {permute(part, op.getAxes())};
}

static Parts operandParts(SliceOp op, const Part &part) {
  Part input;
  for (auto [outer, inner] : llvm::zip_equal(part, partOf(op)))
    input.push_back({inner.start + outer.start * inner.step, outer.extent,
                     outer.extent == 1 ? 1 : outer.step * inner.step});
  return {input};
}

static Parts operandParts(ConcatOp op, const Part &part) {
  size_t axis = op.getAxis();
  if (part[axis] != wholeOf(op)[axis])
    return {};
  Parts inputs;
  for (Value input : op.getInputs())
    inputs.emplace_back(part)[axis] = wholeOf(input)[axis];
  return inputs;
}

static Parts operandParts(ReduceOp op, const Part &part) {
  Part input = wholeOf(op.getInput());
  const AxisRange *next = part.begin();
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
  Part rhs = withWholeTail(part, op.getRhs(), 2);
  rhs.back() = part.back();
  return {withWholeTail(part, op.getLhs(), 1), rhs};
}

static Parts operandParts(AttentionOp op, const Part &part) {
  if (part.back() != wholeOf(op).back() || part.rbegin()[1].step != 1)
    return {};
  Parts operands{withWholeTail(part, op.getQuery(), 1),
                 withWholeTail(part, op.getKey(), 2),
                 withWholeTail(part, op.getValue(), 2)};
  for (Value extra : op.getExtras())
    operands.push_back(withWholeTail(part, extra, 1));
  return operands;
}

Parts partsBehind(Operation *op, const Part &part) {
  if (isElementwise(op))
    return Parts(op->getNumOperands(), part);
  return llvm::TypeSwitch<Operation *, Parts>(op)
      .Case<ReshapeOp, TransposeOp, BroadcastOp, SliceOp, ConcatOp, ReduceOp,
            MatmulOp, AttentionOp>(
          [&](auto typed) { return operandParts(typed, part); })
      .Default(Parts());
}

//===----------------------------------------------------------------------===//
// Hoisting
//===----------------------------------------------------------------------===//

/// One part that holds both, and is no larger than the two together.
static std::optional<Part> united(const Part &a, const Part &b) {
  Part both;
  for (auto [x, y] : llvm::zip_equal(a, b)) {
    Expr start = min(x.start, y.start);
    Expr end = max(x.start + x.extent, y.start + y.extent);
    if (x != y && (x.step != 1 || y.step != 1 || !(end - start).isConstant()))
      return std::nullopt;
    both.push_back(x == y ? x : AxisRange{start, end - start});
  }
  if (hintedCount(both) - hintedCount(a) > hintedCount(b))
    return std::nullopt;
  return both;
}

/// Where `inner` lies in `outer`, if it does.
static std::optional<Part> within(const Part &inner, const Part &outer) {
  Part relative;
  for (auto [x, y] : llvm::zip_equal(inner, outer)) {
    if (x != y &&
        (x.step != 1 || y.step != 1 || !provablyAtMost(y.start, x.start) ||
         !provablyAtMost(x.start + x.extent, y.start + y.extent)))
      return std::nullopt;
    relative.push_back({x.start - y.start, x.extent});
  }
  return relative;
}

static void addPart(Parts &parts, const Part &part) {
  for (Part &known : parts)
    if (std::optional<Part> both = united(known, part);
        both && within(known, *both) && within(part, *both)) {
      parts.erase(&known);
      return addPart(parts, *both);
    }
  parts.push_back(part);
}

/// None if some user needs all of `value`.
std::optional<Parts> SliceHoister::wantedOf(Value value) const {
  constexpr size_t maxParts = 4;
  Parts parts;
  for (OpOperand &use : value.getUses()) {
    if (auto cut = pieces.find(use.getOwner()); cut != pieces.end())
      for (const Piece &piece : cut->second)
        addPart(parts, piece.operands[use.getOperandNumber()]);
    else if (auto slice = dyn_cast<SliceOp>(use.getOwner()))
      addPart(parts, partOf(slice));
    else
      return std::nullopt;
    if (parts.size() > maxParts)
      return std::nullopt;
  }
  return parts;
}

void SliceHoister::tryCut(Operation *op, bool cutsColumns) {
  if (op->getNumResults() != 1 || op->use_empty())
    return;
  Value result = op->getResult(0);
  std::optional<Parts> parts = wantedOf(result);
  if (!parts)
    return;
  SmallVector<Piece, 1> found;
  int64_t allowance = elementCount(result).hint() / 2;
  for (const Part &part : *parts) {
    found.push_back({part, partsBehind(op, part)});
    allowance -= hintedCount(part);
    if (found.back().operands.empty() || allowance < 0 ||
        (!cutsColumns && isa<MatmulOp>(op) &&
         part.back() != wholeOf(result).back()))
      return;
  }
  pieces.try_emplace(op, std::move(found));
}

SliceHoister::SliceHoister(ArrayRef<Operation *> ops, bool cutsColumns)
    : ops(ops) {
  for (Operation *op : llvm::reverse(ops))
    tryCut(op, cutsColumns);
}

static Value slice(TensorBuilder &b, Value value, const Part &part) {
  Shape starts;
  SmallVector<int64_t> steps;
  for (const AxisRange &range : part) {
    starts.push_back(range.start);
    steps.push_back(range.step);
  }
  return b.slice(value, starts, extentsOf(part), steps);
}

Value SliceHoister::take(TensorBuilder &b, Value value,
                         const Part &part) const {
  if (auto cut = pieces.find(value.getDefiningOp()); cut != pieces.end())
    for (const Piece &piece : cut->second)
      if (std::optional<Part> relative = within(part, piece.part))
        return slice(b, piece.result, *relative);
  return slice(b, value, part);
}

/// Fits the mask and the score region to the rows that `attention` has now.
static void fitScores(AttentionOp attention, const AxisRange &rows,
                      bool areAllRows) {
  // These hints speak of rows by their positions, and of the last.
  if (!areAllRows) {
    attention.setKeyMask(false);
    attention.removeMaskDiagonalAttr();
  }
  if (std::optional<Expr> diagonal = attention.getCausalOffset())
    attention.setDiagonalAttr(
        SizesAttr::get(attention.getContext(), Shape{*diagonal + rows.start}));
  auto fit = [shape = attention.getScoreShape()](Value value) {
    if (rankOf(value) > 0)
      value.setType(tensorType(shape, elementTypeOf(value)));
  };
  for (Block &block : attention.getScore()) {
    llvm::for_each(block.getArguments(), fit);
    for (Operation &op : block)
      llvm::for_each(op.getResults(), fit);
  }
}

void SliceHoister::rebuild(Operation *op, Piece &piece) const {
  TensorBuilder b(op);
  SmallVector<Value> operands;
  for (auto [operand, part] :
       llvm::zip_equal(op->getOperands(), piece.operands))
    operands.push_back(take(b, operand, part));
  piece.result = isa<SliceOp>(op)
                     ? operands.front()
                     : b.rebuild(op, operands, extentsOf(piece.part),
                                 elementTypeOf(op->getResult(0)));
  if (isa<AttentionOp>(op))
    fitScores(piece.result.getDefiningOp<AttentionOp>(), piece.part.rbegin()[1],
              piece.part.rbegin()[1] == wholeOf(op->getResult(0)).rbegin()[1]);
}

void SliceHoister::apply() {
  for (Operation *op : ops) {
    auto user = dyn_cast<SliceOp>(op);
    if (auto cut = pieces.find(op); cut != pieces.end()) {
      for (Piece &piece : cut->second)
        rebuild(op, piece);
    } else if (user && cuts(user.getInput().getDefiningOp())) {
      TensorBuilder b(op);
      user.replaceAllUsesWith(take(b, user.getInput(), partOf(user)));
    }
  }
  for (Operation *op : llvm::reverse(ops))
    if (isOpTriviallyDead(op))
      op->erase();
}

} // namespace atlas
