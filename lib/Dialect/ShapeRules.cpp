//===- ShapeRules.cpp - Result shapes, for builders and verifiers ---------===//

#include "lib/Dialect/ShapeRules.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::Expected;

namespace atlas {

template <typename... Arguments>
static llvm::Error mismatch(const char *format, Arguments &&...arguments) {
  return llvm::createStringError(
      llvm::formatv(format, std::forward<Arguments>(arguments)...).str());
}

static std::string describe(Value tensor) { return toString(shapeOf(tensor)); }

bool areIncreasingAxes(ArrayRef<int64_t> axes, int64_t rank) {
  int64_t previous = -1;
  for (int64_t axis : axes)
    if (axis <= std::exchange(previous, axis))
      return false;
  return previous < rank;
}

Expected<Shape> transposedShape(Value input, ArrayRef<int64_t> permutation) {
  Shape shape = shapeOf(input);
  SmallVector<int64_t> sorted(permutation);
  llvm::sort(sorted);
  if (sorted.size() != shape.size() ||
      !areIncreasingAxes(sorted, rankOf(input)))
    return mismatch("[{0}] is not a permutation of the axes of {1}",
                    llvm::iterator_range(permutation), describe(input));
  return llvm::map_to_vector<4>(permutation,
                                [&](int64_t axis) { return shape[axis]; });
}

Expected<Shape> concatenatedShape(ValueRange inputs, int64_t axis) {
  if (inputs.empty())
    return mismatch("there is nothing to concatenate");
  Value first = inputs.front();
  if (!areIncreasingAxes(axis, rankOf(first)))
    return mismatch("{0} has no axis {1}", describe(first), axis);
  Shape result = shapeOf(first);
  for (Value input : inputs.drop_front()) {
    Shape shape = shapeOf(input);
    if (shape.size() == result.size())
      shape[axis] = result[axis] += shape[axis];
    if (shape != result)
      return mismatch("cannot concatenate {0} and {1} along axis {2}",
                      describe(first), describe(input), axis);
  }
  return result;
}

Expected<Shape> gatheredShape(Value input, Value indices, int64_t axis) {
  if (!areIncreasingAxes(axis, rankOf(input)))
    return mismatch("{0} has no axis {1}", describe(input), axis);
  Shape shape = shapeOf(input), picked = shapeOf(indices);
  if (shape[axis] == 0 && product(picked) != 0)
    return mismatch("cannot gather from the empty axis {0} of {1}", axis,
                    describe(input));
  shape.insert(shape.erase(shape.begin() + axis), picked.begin(), picked.end());
  return shape;
}

Expected<Shape> reducedShape(Value input, ArrayRef<int64_t> axes) {
  if (!areIncreasingAxes(axes, rankOf(input)))
    return mismatch("[{0}] are not distinct, ordered axes of {1}",
                    llvm::iterator_range(axes), describe(input));
  Shape shape = shapeOf(input);
  for (int64_t axis : llvm::reverse(axes))
    shape.erase(shape.begin() + axis);
  return shape;
}

Expected<Shape> matmulShape(Value lhs, Value rhs) {
  Shape a = shapeOf(lhs), b = shapeOf(rhs);
  if (a.size() < 2 || b.size() < 2)
    return mismatch("cannot multiply {0} by {1}: both need two axes or more",
                    describe(lhs), describe(rhs));
  if (a.back() != b.end()[-2])
    return mismatch("cannot multiply {0} by {1}: the inner extents differ",
                    describe(lhs), describe(rhs));
  if (b.size() > 2 && ArrayRef(a).drop_back(2) != ArrayRef(b).drop_back(2))
    return mismatch("cannot multiply {0} by {1}: the batch extents differ",
                    describe(lhs), describe(rhs));
  a.back() = b.back();
  return a;
}

Expected<Shape> convShape(Value input, Value filter, int64_t groups,
                          ArrayRef<Expr> spatial) {
  Shape x = shapeOf(input), w = shapeOf(filter);
  if (spatial.empty() || x.size() != spatial.size() + 2 || w.size() != x.size())
    return mismatch("the input {0} and the filter {1} need {2} spatial axes",
                    describe(input), describe(filter), spatial.size());
  if (!cast<ShapedType>(filter.getType()).hasStaticShape())
    return mismatch("the filter {0} needs a fixed shape", describe(filter));
  if (groups < 1 || x.back() != w.back() * groups ||
      !w.front().isMultipleOf(groups))
    return mismatch("{0} input channels don't fit {1} filters of {2} channels "
                    "in {3} groups",
                    x.back(), w.front(), w.back(), groups);
  Shape shape{x.front()};
  llvm::append_range(shape, spatial);
  shape.push_back(w.front());
  return shape;
}

} // namespace atlas
