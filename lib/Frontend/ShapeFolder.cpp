//===- ShapeFolder.cpp - Interpreting ops on small tensors ----------------===//

#include "lib/Frontend/ShapeFolder.h"

#include "lib/Analysis/Indexing.h"
#include "lib/Dialect/Constants.h"
#include "lib/Dialect/ControlOps.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace atlas::importer {
namespace {
/// Computes the elements of one op's result from those of its operands.
class Interpreter {
public:
  Interpreter(Operation *op, ArrayRef<const Numbers *> operands)
      : op(op), operands(operands), shape(shapeOf(op->getResult(0))) {}

  std::optional<Numbers> run();

private:
  using Element = std::optional<Number>;

  Element at(unsigned operand, ArrayRef<Expr> index) const;
  Element element(int64_t offset) const;
  Element element(TransposeOp transpose, const Index &index) const;
  Element element(BroadcastOp broadcast, const Index &index) const;
  Element element(SliceOp slice, Index index) const;
  Element element(ConcatOp concat, Index index) const;
  Element element(GatherOp gather, Index index) const;
  Element element(ReduceOp reduce, const Index &index) const;

  Operation *op;
  ArrayRef<const Numbers *> operands;
  Shape shape;
};
} // namespace

static std::optional<Numbers> readConstant(ConstantOp op) {
  ConstantData data(op);
  Type element = elementTypeOf(op);
  Numbers numbers;
  for (int64_t i = 0; i < data.size(); ++i) {
    if (isa<FloatType>(element))
      numbers.push_back(Number::ofReal(data.asDouble(i)));
    else if (element.isUnsignedInteger() && data.asInteger(i) < 0)
      return std::nullopt;
    else
      numbers.push_back({data.asInteger(i)});
  }
  return numbers;
}

std::optional<Numbers> Interpreter::run() {
  if (auto constant = dyn_cast<ConstantOp>(op))
    return readConstant(constant);
  Numbers numbers;
  for (int64_t i = 0, count = product(shape).constantTerm(); i < count; ++i) {
    Element number = element(i);
    if (!number)
      return std::nullopt;
    numbers.push_back(*number);
  }
  return numbers;
}

auto Interpreter::at(unsigned operand, ArrayRef<Expr> index) const -> Element {
  const Numbers &numbers = *operands[operand];
  std::optional<int64_t> offset =
      linearize(index, shapeOf(op->getOperand(operand))).asConstant();
  if (!offset || *offset < 0 || *offset >= std::ssize(numbers))
    return std::nullopt;
  return numbers[*offset];
}

auto Interpreter::element(int64_t offset) const -> Element {
  if (isElementwise(op))
    return evaluateElement(
        op, llvm::map_to_vector<3>(operands, [&](const Numbers *numbers) {
          return (*numbers)[offset];
        }));
  return llvm::TypeSwitch<Operation *, Element>(op)
      .Case([&](IotaOp) { return Number{offset}; })
      .Case([&](SizeOp size) { return Number{size.getSize().getValues()[0]}; })
      .Case([&](ReshapeOp) { return (*operands[0])[offset]; })
      .Case<TransposeOp, BroadcastOp, SliceOp, ConcatOp, GatherOp, ReduceOp>(
          [&](auto known) {
            return element(known, delinearize(offset, shape));
          })
      .Default([](Operation *) { return std::nullopt; });
}

auto Interpreter::element(TransposeOp transpose, const Index &index) const
    -> Element {
  Index source(index.size());
  for (auto [axis, coordinate] : llvm::zip(transpose.getPermutation(), index))
    source[axis] = coordinate;
  return at(0, source);
}

auto Interpreter::element(BroadcastOp broadcast, const Index &index) const
    -> Element {
  return at(0, llvm::map_to_vector<4>(broadcast.getAxes(), [&](int64_t axis) {
              return index[axis];
            }));
}

auto Interpreter::element(SliceOp slice, Index index) const -> Element {
  for (auto [coordinate, start, step] :
       llvm::zip(index, slice.getStarts().getValues(), slice.getSteps()))
    coordinate = start + coordinate * step;
  return at(0, index);
}

auto Interpreter::element(ConcatOp concat, Index index) const -> Element {
  Expr &position = index[concat.getAxis()];
  for (auto [operand, input] : llvm::enumerate(concat.getInputs())) {
    Expr extent = shapeOf(input)[concat.getAxis()];
    if (provablyLess(position, extent))
      return at(operand, index);
    position += -extent;
  }
  return std::nullopt;
}

auto Interpreter::element(GatherOp gather, Index index) const -> Element {
  Expr *first = index.begin() + gather.getAxis();
  Expr *last = first + rankOf(gather.getIndices());
  Element picked = at(1, ArrayRef(first, last));
  if (!picked || !picked->numerator.isConstant())
    return std::nullopt;
  Expr extent = shapeOf(gather.getInput())[gather.getAxis()];
  Expr position = picked->numerator;
  if (provablyLess(position, 0))
    position += extent;
  if (provablyLess(position, 0) || !provablyLess(position, extent))
    return std::nullopt;
  index.insert(index.erase(first, last), position);
  Element number = at(0, index);
  if (number)
    number->addPremisesOf(*picked);
  return number;
}

/// Such as the product of a shape, or the largest of several. A sum or a
/// product of floats would depend on its order.
auto Interpreter::element(ReduceOp reduce, const Index &index) const
    -> Element {
  Type type = elementTypeOf(reduce);
  ReduceKind kind = reduce.getKind();
  BinaryKind step = kind == ReduceKind::Sum    ? BinaryKind::Add
                    : kind == ReduceKind::Prod ? BinaryKind::Mul
                    : kind == ReduceKind::Max  ? BinaryKind::Max
                                               : BinaryKind::Min;
  if (!type.isInteger() && (step == BinaryKind::Add || step == BinaryKind::Mul))
    return std::nullopt;
  Shape input = shapeOf(reduce.getInput()), reduced;
  for (int64_t axis : reduce.getAxes())
    reduced.push_back(input[axis]);
  Element total;
  for (int64_t i = 0, count = product(reduced).constantTerm(); i < count; ++i) {
    Index source = index;
    for (auto [axis, coordinate] :
         llvm::zip(reduce.getAxes(), delinearize(i, reduced)))
      source.insert(source.begin() + axis, coordinate);
    Element number = at(0, source);
    total =
        number && total ? evaluateBinary(step, type, *total, *number) : number;
    if (!total)
      break;
  }
  return total;
}

static bool isFoldable(Value tensor) {
  auto type = cast<ShapedType>(tensor.getType());
  return tensor.getDefiningOp() && !isControl(tensor.getDefiningOp()) &&
         type.hasStaticShape() && type.getNumElements() <= maxFoldedElements;
}

void ShapeFolder::reveal(Value tensor) {
  for (SmallVector<Value> stack{tensor}; !stack.empty();)
    if (Value value = stack.pop_back_val(); revealed.insert(value).second)
      llvm::append_range(stack, value.getDefiningOp()->getOperands());
}

const Numbers *ShapeFolder::compute(Value tensor) {
  // Depth first, with a stack of our own: chains can be very long.
  SmallVector<Value> stack{tensor};
  while (!results.contains(tensor)) {
    Value value = stack.back();
    std::optional<Numbers> numbers;
    if (isFoldable(value)) {
      Operation *op = value.getDefiningOp();
      if (auto parameter = dyn_cast<ParameterOp>(op); parameter && constantFor)
        if (Value constant = constantFor(parameter))
          op = constant.getDefiningOp();
      OperandRange inputs = op->getOperands();
      auto unknown = llvm::find_if(inputs, [&](Value input) {
        auto found = results.find(input);
        return found == results.end() || !found->second;
      });
      if (unknown == inputs.end()) {
        auto operands = llvm::map_to_vector(
            inputs, [&](Value input) { return &*results.at(input); });
        numbers = Interpreter(op, operands).run();
      } else if (!results.contains(*unknown)) {
        stack.push_back(*unknown);
        continue;
      }
    }
    auto isParametric = [&](Value input) { return parametric.contains(input); };
    if (Operation *op = value.getDefiningOp();
        numbers &&
        (isa<ParameterOp>(op) || llvm::any_of(op->getOperands(), isParametric)))
      parametric.insert(value);
    results[stack.pop_back_val()] = std::move(numbers);
  }
  const std::optional<Numbers> &numbers = results.at(tensor);
  return numbers ? &*numbers : nullptr;
}

const Numbers *ShapeFolder::evaluate(Value tensor) {
  if (needsParameter(tensor))
    reveal(tensor);
  return compute(tensor);
}

std::optional<Number>
ShapeFolder::evaluateAt(Value tensor, ArrayRef<Expr> index, int &stepsLeft) {
  if (--stepsLeft < 0)
    return std::nullopt;
  std::optional<int64_t> offset =
      linearize(index, shapeOf(tensor)).asConstant();
  if (const Numbers *all = evaluate(tensor);
      all && offset && *offset >= 0 && *offset < std::ssize(*all))
    return (*all)[*offset];

  Operation *op = tensor.getDefiningOp();
  if (isa_and_present<IotaOp>(op))
    return Number{linearize(index, shapeOf(tensor))};
  if (isView(op))
    return evaluateAt(op->getOperand(0), inputIndex(op, index), stepsLeft);
  if (auto concat = dyn_cast_if_present<ConcatOp>(op)) {
    Index rest(index);
    Expr &position = rest[concat.getAxis()];
    for (Value part : concat.getInputs()) {
      Expr length = shapeOf(part)[concat.getAxis()];
      if (provablyAtMost(0, position) && provablyLess(position, length))
        return evaluateAt(part, rest, stepsLeft);
      position += -length;
    }
  }
  if (!isElementwise(op))
    return std::nullopt;
  SmallVector<Number, 3> operands;
  for (Value operand : op->getOperands()) {
    std::optional<Number> number = evaluateAt(operand, index, stepsLeft);
    if (!number)
      return std::nullopt;
    operands.push_back(*number);
  }
  return evaluateElement(op, operands);
}

std::optional<Number> ShapeFolder::evaluateAt(Value tensor,
                                              ArrayRef<Expr> index) {
  int stepsLeft = 64;
  return evaluateAt(tensor, index, stepsLeft);
}

} // namespace atlas::importer
