//===- Positions.cpp - Indices that are computed from sizes ---------------===//

#include "lib/Frontend/Positions.h"

#include "lib/Analysis/IndexChecks.h"
#include "lib/Analysis/Indexing.h"
#include "lib/Frontend/Agreement.h"

using namespace mlir;

namespace atlas::importer {

/// One element of a tensor of any size, if it takes few steps to find.
static std::optional<Number> elementAt(ShapeFolder &folder, Value tensor,
                                       ArrayRef<Expr> index, int &stepsLeft) {
  if (--stepsLeft < 0)
    return std::nullopt;
  std::optional<int64_t> offset =
      linearize(index, shapeOf(tensor)).asConstant();
  if (const Numbers *all = folder.evaluate(tensor);
      all && offset && *offset >= 0 && *offset < std::ssize(*all))
    return (*all)[*offset];

  Operation *op = tensor.getDefiningOp();
  if (isa_and_present<IotaOp>(op))
    return Number{linearize(index, shapeOf(tensor))};
  if (isView(op))
    return elementAt(folder, op->getOperand(0), inputIndex(op, index),
                     stepsLeft);
  if (auto concat = dyn_cast_if_present<ConcatOp>(op)) {
    Index rest(index);
    Expr &position = rest[concat.getAxis()];
    for (Value part : concat.getInputs()) {
      Expr length = shapeOf(part)[concat.getAxis()];
      if (provablyAtMost(0, position) && provablyLess(position, length))
        return elementAt(folder, part, rest, stepsLeft);
      position += -length;
    }
  }
  if (!isElementwise(op))
    return std::nullopt;
  SmallVector<Number, 3> operands;
  for (Value operand : op->getOperands()) {
    std::optional<Number> number = elementAt(folder, operand, index, stepsLeft);
    if (!number)
      return std::nullopt;
    operands.push_back(*number);
  }
  return evaluateElement(op, operands);
}

/// Of the last few axes that are longer than 1, from the last element on.
static SmallVector<Index> cornersOf(ArrayRef<Expr> shape) {
  constexpr size_t maxCorners = 16;
  SmallVector<Index> corners{llvm::map_to_vector<4>(
      shape, [](const Expr &extent) { return extent - 1; })};
  for (size_t axis = shape.size(); axis-- > 0 && corners.size() < maxCorners;)
    if (shape[axis] != 1)
      for (size_t i : llvm::seq(corners.size()))
        corners.emplace_back(Index(corners[i]))[axis] = 0;
  return corners;
}

void checkPositions(const Tensor &indices, const Expr &extent) {
  Graph &graph = indices.graph();
  // A node in a branch or a loop may never run.
  auto function = dyn_cast_if_present<func::FuncOp>(
      graph.builder.getBlock()->getParentOp());
  auto node = dyn_cast<NameLoc>(graph.builder.getLocation());
  Expr count = elementCount(indices.value());
  if (!function || !node || count == 0 || comesFromData(count) ||
      comesFromData(extent))
    return;
  for (const Index &corner : cornersOf(indices.shape())) {
    int stepsLeft = 64;
    std::optional<Number> number =
        elementAt(graph.folder, indices.value(), corner, stepsLeft);
    std::optional<Expr> index = number ? number->asSize() : std::nullopt;
    if (!index || comesFromData(*index))
      continue;
    bool isVast = index->lowerBound() < -2 * maxElements ||
                  index->upperBound() > 2 * maxElements;
    require(!isVast &&
                (count.lowerBound() <= 0 || (!provablyAtMost(extent, *index) &&
                                             !provablyLess(*index, -extent))),
            "the index {0} is out of range for an axis of {1}", *index, extent);
    if (!provablyLess(*index, extent) || !provablyAtMost(-extent, *index))
      addIndexCheck(function, {node.getName(), *index, extent, count});
  }
}

} // namespace atlas::importer
