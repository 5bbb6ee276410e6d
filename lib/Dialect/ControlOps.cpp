//===- ControlOps.cpp - Branches, loops and sizes that are data -----------===//

#include "lib/Dialect/ControlOps.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

#define GET_OP_CLASSES
#include "lib/Dialect/ControlOps.cpp.inc"

namespace atlas {

void AtlasDialect::addControlOps() {
  addOperations<
#define GET_OP_LIST
#include "lib/Dialect/ControlOps.cpp.inc"
      >();
}

func::FuncOp SegmentOp::getFunction() {
  return cast<func::FuncOp>(getBody()->front());
}

SmallVector<func::FuncOp> straightFunctions(func::FuncOp function) {
  if (function.getOps<SegmentOp>().empty())
    return {function};
  SmallVector<func::FuncOp> functions;
  function.walk<WalkOrder::PreOrder>([&](SegmentOp segment) {
    functions.push_back(segment.getFunction());
    return WalkResult::skip();
  });
  return functions;
}

SmallVector<FusionOp> launchesOf(func::FuncOp function) {
  SmallVector<FusionOp> fusions;
  for (func::FuncOp part : straightFunctions(function))
    llvm::append_range(fusions, part.getOps<FusionOp>());
  return fusions;
}

Shape dimensionsDefinedBy(Operation *op) {
  Shape dimensions;
  if (isControl(op))
    for (StringRef name : {"dimension", "count", "defines"})
      if (auto sizes = op->getAttrOfType<SizesAttr>(name))
        llvm::append_range(dimensions, sizes.getValues());
  return dimensions;
}

std::optional<SmallVector<Assignment>>
matchDimensions(SizesAttr defined, TypeRange variables, TypeRange values) {
  SmallVector<Assignment> assignments;
  for (auto [variable, value] : llvm::zip(variables, values)) {
    Shape to = shapeOf(variable), from = shapeOf(value);
    if (getElementTypeOrSelf(variable) != getElementTypeOrSelf(value) ||
        to.size() != from.size())
      return std::nullopt;
    for (auto [extent, given] : llvm::zip_equal(to, from)) {
      const auto *known = llvm::find_if(assignments, [&](const Assignment &a) {
        return a.dimension == extent;
      });
      if (known == assignments.end() && defined &&
          llvm::is_contained(defined.getValues(), extent))
        assignments.push_back({extent, given});
      else if (given != (known == assignments.end() ? extent : known->value))
        return std::nullopt;
    }
  }
  return assignments;
}

//===----------------------------------------------------------------------===//
// Verifiers
//===----------------------------------------------------------------------===//

static LogicalResult verifyDefinitions(Operation *op) {
  for (const Expr &size : dimensionsDefinedBy(op)) {
    const Atom *dimension = size.asAtom();
    if (!dimension || dimension->kind != Atom::Dimension)
      return op->emitError("can only define a dimension, not ") << size.str();
    if (dimension->divisor != 1)
      return op->emitError("the dimension '")
             << dimension->name << "' comes from data, so it has no divisor";
  }
  return success();
}

static bool isScalar(Value tensor, unsigned bits) {
  return rankOf(tensor) == 0 && elementTypeOf(tensor).isSignlessInteger(bits);
}

static bool isOneSize(SizesAttr sizes) {
  return !sizes || sizes.getValues().size() == 1;
}

static YieldOp yieldOf(Region &region) {
  Block &block = region.front();
  return block.empty() ? YieldOp() : dyn_cast<YieldOp>(block.back());
}

LogicalResult ReadSizeOp::verify() {
  if (!isScalar(getValue(), 64) || !isOneSize(getDimension()))
    return emitError("needs one dimension, and a scalar i64");
  return verifyDefinitions(*this);
}

LogicalResult AllReduceOp::verify() {
  if (getType() != getInput().getType() || !elementTypeOf(getInput()).isF32())
    return emitError("the input and the result must be f32, of one shape");
  return success();
}

LogicalResult AllGatherOp::verify() {
  Shape shape = shapeOf(getResult());
  if (shape.empty() || !shape.front().isConstant() ||
      tensorType(ArrayRef(shape).drop_front(), elementTypeOf(getResult())) !=
          getInput().getType())
    return emitError("the result must be the input with an axis for the ranks");
  return success();
}

LogicalResult CheckSizeOp::verify() {
  if (!isScalar(getValue(), 64) || !isOneSize(getSize()))
    return emitError("needs one size, and a scalar i64");
  return success();
}

LogicalResult IfOp::verifyRegions() {
  if (!isScalar(getCondition(), 1))
    return emitError("the condition must be a scalar Boolean");
  for (Region *branch : getRegions()) {
    YieldOp yield = yieldOf(*branch);
    if (!yield || branch->getNumArguments() != 0 ||
        yield.getNumOperands() != getNumResults() ||
        !matchDimensions(getDefinesAttr(), getResultTypes(),
                         yield.getOperandTypes()))
      return emitError("each region must take nothing, and yield the results");
  }
  return verifyDefinitions(*this);
}

LogicalResult LoopOp::verifyRegions() {
  size_t variables = getNumOperands();
  YieldOp yield = yieldOf(getBody());
  if (!yield || yield.getNumOperands() != getNumResults() ||
      getNumResults() < std::max<size_t>(variables, 1))
    return emitError("the body must yield a value for each result");
  TypeRange types(getResults().take_front(variables));
  if (TypeRange(getBody().getArguments()) != types ||
      !matchDimensions(getDefinesAttr(), types, getOperandTypes()) ||
      !matchDimensions(getDefinesAttr(), types, yield.getOperandTypes()))
    return emitError("the variables' types must agree");
  if (getConditional() ? variables == 0 || !isScalar(getOperand(0), 1)
                       : !getTrips() || getCount())
    return emitError("needs either trips alone, or a scalar Boolean to end on");
  if (!isOneSize(getTripsAttr()) || !isOneSize(getCountAttr()))
    return emitError("the trips and the count must be one size each");

  SizesAttr length = getConditional() ? getCountAttr() : getTripsAttr();
  for (auto [stack, slice] : llvm::drop_begin(
           llvm::zip_equal(getResults(), yield.getOperands()), variables)) {
    if (!length)
      return emitError("a conditional loop that yields slices needs a count");
    Shape shape = shapeOf(slice);
    shape.insert(shape.begin(), length.getValues()[0]);
    if (stack.getType() != tensorType(shape, elementTypeOf(slice)))
      return emitError("the slices must make a tensor of ") << toString(shape);
  }
  return verifyDefinitions(*this);
}

LogicalResult SegmentOp::verifyRegions() {
  if (!llvm::hasSingleElement(*getBody()) ||
      !isa<func::FuncOp>(getBody()->front()) || getFunction().isExternal() ||
      getFunction().getFunctionType() !=
          FunctionType::get(getContext(), getOperandTypes(), getResultTypes()))
    return emitError("must hold one function, from its inputs to its results");
  return success();
}

} // namespace atlas
