//===- AxisLinks.cpp - Follows an image's axes to the outputs -------------===//

#include "lib/Analysis/AxisLinks.h"

#include "lib/Analysis/Plan.h"
#include "lib/Analysis/Rows.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;

namespace atlas {

/// None where the result does not move with the image.
using MaybeLink = std::optional<AxisLink>;

static double extentOf(Value value, int64_t axis) {
  return static_cast<double>(nominalValue(shapeOf(value)[axis]));
}

/// In elements. The "axis" -1 gives the size of the whole.
static double strideOf(Value value, int64_t axis) {
  double stride = 1;
  Shape shape = shapeOf(value);
  for (const Expr &extent : llvm::drop_begin(shape, axis + 1))
    stride *= static_cast<double>(nominalValue(extent));
  return stride;
}

static AxisLink lostAt(Operation *op, AxisLink link) {
  link.axis = AxisLink::unknownAxis;
  link.scale = AxisLink::unknownScale;
  link.culprit = op;
  return link;
}

/// `link` on `axis` of the result, where a step of the operand is `factor`.
static MaybeLink moved(OpOperand &operand, AxisLink link, int64_t axis,
                       double factor = 1) {
  double extent = extentOf(operand.getOwner()->getResult(0), axis);
  link.span = link.span == extentOf(operand.get(), link.axis)
                  ? extent
                  : std::min(link.span * std::abs(factor), extent);
  link.axis = axis;
  link.scale *= factor;
  return link.span > 1 ? MaybeLink(link) : std::nullopt;
}

/// The image lands on the outermost axis that it spans more than a step of.
static MaybeLink throughReshape(ReshapeOp op, AxisLink link) {
  if (strideOf(op.getInput(), -1) != strideOf(op, -1))
    return lostAt(op, link); // The extents are not all reached at once.
  double stride = strideOf(op.getInput(), link.axis);
  for (int64_t axis : llvm::seq(rankOf(op))) {
    double factor = stride / strideOf(op, axis);
    if (link.span * factor > 1) {
      link.axis = axis;
      link.scale *= factor;
      link.span *= factor;
      return link;
    }
  }
  return std::nullopt;
}

/// A thin piece is a border, which may well be a mirror image.
static MaybeLink throughConcat(OpOperand &operand, const AxisLink &link) {
  double extent = extentOf(operand.get(), link.axis);
  for (Value piece : operand.getOwner()->getOperands())
    if (extentOf(piece, link.axis) > 2 * extent && link.scale < 0)
      return std::nullopt;
  return moved(operand, link, link.axis);
}

//===----------------------------------------------------------------------===//
// Gathers, as which padding and resizing are imported
//===----------------------------------------------------------------------===//

/// The axis of `indices` along which they go furthest, and the line of them
/// along it that is in the middle of the other axes, such as a filter's taps.
static std::pair<int64_t, std::vector<int64_t>>
longestLine(Value indices, ArrayRef<int64_t> elements) {
  ArrayRef<int64_t> shape = cast<ShapedType>(indices.getType()).getShape();
  auto stride = [&](int64_t axis) {
    return static_cast<int64_t>(strideOf(indices, axis));
  };
  int64_t middle = 0;
  for (int64_t axis : llvm::seq(std::ssize(shape)))
    middle += shape[axis] / 2 * stride(axis);

  std::pair<int64_t, std::vector<int64_t>> best;
  for (int64_t bestRange = -1; int64_t axis : llvm::seq(std::ssize(shape))) {
    std::vector<int64_t> line;
    for (int64_t i : llvm::seq(shape[axis]))
      line.push_back(elements[middle + (i - shape[axis] / 2) * stride(axis)]);
    auto [least, greatest] = std::ranges::minmax(line);
    if (greatest - least > bestRange) {
      bestRange = greatest - least;
      best = {axis, std::move(line)};
    }
  }
  return best;
}

/// The step of `line`, if it has one throughout, as a slice does, or throughout
/// a source of `extent`, as padding does.
static std::optional<int64_t> evenStep(ArrayRef<int64_t> line, int64_t extent) {
  std::optional<int64_t> found;
  for (size_t first = 0, last = 1; last < line.size(); first = last++) {
    int64_t step = line[last] - line[first];
    while (last + 1 < line.size() && line[last + 1] - line[last] == step)
      ++last;
    bool isWhole = last - first + 1 == line.size() ||
                   (step == 1 && line[last] - line[first] == extent - 1);
    if (step != 0 && isWhole)
      found = step;
  }
  return found;
}

/// Whether `line` samples all of `extent` evenly, however it rounds and aligns.
static bool isResampling(ArrayRef<int64_t> line, double extent) {
  double step = extent / static_cast<double>(line.size());
  return llvm::all_of(llvm::enumerate(line), [&](auto sample) {
    double centre = (static_cast<double>(sample.index()) + 0.5) * step;
    return std::abs(static_cast<double>(sample.value()) - centre) <=
           step / 2 + 1.5;
  });
}

namespace {
class AxisWalk {
public:
  AxisWalk(func::FuncOp function, EvaluateIndices evaluate);

  void visit(Operation *op);

  DenseMap<Value, AxisLinks> links;

private:
  MaybeLink through(OpOperand &operand, const AxisLink &link);
  MaybeLink throughGather(GatherOp op, AxisLink link);

  func::FuncOp function;
  EvaluateIndices evaluate;
  /// The values that depend on an input's elements.
  DenseSet<Value> data;
};
} // namespace

MaybeLink AxisWalk::throughGather(GatherOp op, AxisLink link) {
  Value indices = op.getIndices();
  // Indices from data, as a warp's are, bring links of their own.
  if (data.contains(indices) || strideOf(indices, -1) <= 1)
    return std::nullopt;
  double extent = extentOf(op.getInput(), link.axis);
  if (link.span != extent)
    return lostAt(op, link);

  OpOperand &input = op.getInputMutable();
  std::optional<std::vector<int64_t>> elements = evaluate(indices);
  if (!elements) {
    if (rankOf(indices) > 1)
      return lostAt(op, link);
    link.culprit = op;
    return moved(input, link, link.axis, AxisLink::unknownScale);
  }
  for (int64_t &index : *elements)
    index += index < 0 ? static_cast<int64_t>(extent) : 0;
  auto [along, line] = longestLine(indices, *elements);
  int64_t axis = link.axis + along;
  if (auto step = evenStep(line, static_cast<int64_t>(extent)))
    return moved(input, link, axis, 1 / static_cast<double>(*step));
  if (!isResampling(line, extent))
    return lostAt(op, link);
  // A stride of 2 takes 33 pixels to 17, which still stand for all of them.
  double pixels = extentOf(function.getArgument(link.input), link.inputAxis);
  if (std::abs(link.scale * pixels - extent) < 1)
    link.scale = extent / pixels;
  return moved(input, link, axis, static_cast<double>(line.size()) / extent);
}

//===----------------------------------------------------------------------===//
// The walk
//===----------------------------------------------------------------------===//

MaybeLink AxisWalk::through(OpOperand &operand, const AxisLink &link) {
  int64_t axis = link.axis;
  if (axis == AxisLink::unknownAxis)
    return link;
  if (std::optional<int64_t> same = passesThrough(operand, axis))
    return moved(operand, link, *same);
  auto strided = [&](int64_t stride) {
    return moved(operand, link, axis, 1 / static_cast<double>(stride));
  };
  return llvm::TypeSwitch<Operation *, MaybeLink>(operand.getOwner())
      .Case([&](ReshapeOp op) { return throughReshape(op, link); })
      .Case([&](SliceOp op) { return strided(op.getSteps()[axis]); })
      .Case([&](PoolOp op) { return strided(op.getStrides()[axis]); })
      .Case([&](PadOp op) {
        return moved(operand, link, axis,
                     static_cast<double>(op.getSteps()[axis]));
      })
      .Case([&](ConvOp op) -> MaybeLink {
        if (operand.getOperandNumber() != 0 || axis == rankOf(op) - 1)
          return std::nullopt;
        return strided(op.getStrides()[axis - 1]);
      })
      .Case([&](ConcatOp) { return throughConcat(operand, link); })
      .Case([&](GatherOp op) { return throughGather(op, link); })
      .Case<ReduceOp, MatmulOp, AttentionOp, FftOp, SearchOp, SortOp>(
          [](auto) { return std::nullopt; })
      .Default([&](Operation *op) { return lostAt(op, link); });
}

AxisWalk::AxisWalk(func::FuncOp function, EvaluateIndices evaluate)
    : function(function), evaluate(evaluate) {
  constexpr int64_t imageRank = 3;
  data.insert_range(function.getArguments());
  auto *image = llvm::find_if(function.getArguments(), [](Value input) {
    return rankOf(input) >= imageRank;
  });
  if (image == function.getArguments().end())
    return;
  for (BlockArgument input : function.getArguments())
    for (int64_t back = 1; back <= std::min(imageRank, rankOf(input)); ++back) {
      int64_t axis = rankOf(input) - back;
      Expr own = shapeOf(input)[axis], wanted = shapeOf(*image).end()[-back];
      if (!own.isConstant() || !wanted.isConstant() || own == wanted)
        links[input].push_back({.input = input.getArgNumber(),
                                .inputAxis = axis,
                                .axis = axis,
                                .span = extentOf(input, axis)});
    }
}

void AxisWalk::visit(Operation *op) {
  // Only a contrived graph has an image at so many scales at once.
  constexpr int64_t maxLinksOfAnAxis = 16;
  AxisLinks found;
  auto add = [&](AxisLink link) {
    auto hasSameSource = [&](const AxisLink &other) {
      return other.input == link.input && other.inputAxis == link.inputAxis;
    };
    if (llvm::count_if(found, hasSameSource) >= maxLinksOfAnAxis)
      link = lostAt(op, link);
    if (llvm::none_of(found, [&](const AxisLink &other) {
          return hasSameSource(other) && other.axis == link.axis &&
                 std::abs(other.scale - link.scale) < 1e-12;
        }))
      found.push_back(link);
  };
  // A branch or a loop may use values that are not its operands.
  op->walk([&](Operation *user) {
    for (OpOperand &operand : user->getOpOperands()) {
      if (data.contains(operand.get()))
        data.insert_range(op->getResults());
      for (const AxisLink &link : links.lookup(operand.get()))
        if (MaybeLink next = user == op ? through(operand, link)
                                        : MaybeLink(lostAt(op, link)))
          add(*next);
    }
  });
  for (Value result : op->getResults())
    if (!found.empty())
      links[result] = found;
}

std::vector<AxisLinks> linkAxes(func::FuncOp function,
                                EvaluateIndices evaluate) {
  AxisWalk walk(function, evaluate);
  for (Operation &op : function.front().without_terminator())
    walk.visit(&op);
  std::vector<AxisLinks> results;
  for (Value result : function.front().getTerminator()->getOperands())
    results.push_back(walk.links.lookup(result));
  return results;
}

} // namespace atlas
