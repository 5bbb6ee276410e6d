//===- Builders.cpp - Building ATLAS ops without spelling types -----------===//

#include "lib/Dialect/Builders.h"

#include "lib/Dialect/ShapeRules.h"
#include "lib/Support/ExprLength.h"
#include "mlir/IR/Verifier.h"

using namespace mlir;

namespace atlas {

/// By `lengthOf`. A few more ops could make it one that never compiles.
constexpr int64_t longestExtent = 1000;

std::optional<Shape> broadcastShapes(ArrayRef<Expr> a, ArrayRef<Expr> b) {
  if (a.size() < b.size())
    std::swap(a, b);
  Shape shape(a);
  for (auto [extent, other] :
       llvm::zip(llvm::reverse(shape), llvm::reverse(b))) {
    if (extent == 1)
      extent = other;
    else if (other != 1 && other != extent)
      return std::nullopt;
  }
  return shape;
}

Value TensorBuilder::fail(const Twine &message) {
  emitError(location, message);
  return {};
}

template <typename Op, typename... Arguments>
Value TensorBuilder::build(Sizes shape, Type element,
                           Arguments &&...arguments) {
  if (shape.size() > maxRank)
    return fail("a tensor of " + Twine(shape.size()) +
                " axes is over the limit of " + Twine(maxRank));
  for (const Expr &extent : shape) {
    if (lengthOf(extent) > longestExtent)
      return fail("the formula for an extent is over the limit of " +
                  Twine(longestExtent) + " terms");
    if (extent.upperBound() < 0)
      return fail("the shape " + toString(shape) + " has a negative extent");
  }
  if (exceedsMaxElements(shape))
    return fail("the shape " + toString(shape) +
                " is over the limit of 2^48 elements");

  Operation *op = Op::create(*this, location, tensorType(shape, element),
                             std::forward<Arguments>(arguments)...);
  if (succeeded(op->getName().verifyInvariants(op)))
    return op->getResult(0);
  op->erase();
  return {};
}

Value TensorBuilder::assertion(Value condition, const Twine &cause) {
  if (!condition)
    return {};
  return build<AssertOp>({}, getI32Type(), condition, getStringAttr(cause));
}

Value TensorBuilder::assertBetween(Value x, const Expr &first, const Expr &last,
                                   StringRef what) {
  Value wide = cast(x, getI64Type());
  Value above = compare(CompareKind::Ge, wide, size(first));
  Value below = compare(CompareKind::Le, wide, size(last));
  return assertion(binary(BinaryKind::And, above, below),
                   what + " is out of range: it must be from " + first.str() +
                       " to " + last.str());
}

Value TensorBuilder::rebuild(Operation *op, ValueRange operands, Sizes shape,
                             Type element) {
  Operation *copy = clone(*op);
  copy->setOperands(operands);
  copy->getResult(0).setType(tensorType(shape, element));
  return copy->getResult(0);
}

//===----------------------------------------------------------------------===//
// Sources
//===----------------------------------------------------------------------===//

Value TensorBuilder::constant(ElementsAttr elements) {
  Shape shape = shapeOf(elements.getType());
  Type element = elements.getElementType();
  auto splat = dyn_cast<SplatElementsAttr>(elements);
  if (!splat || shape.empty())
    return build<ConstantOp>(shape, element, elements);
  return broadcast(constant(splat.resizeSplat(tensorType({}, element))), shape,
                   {});
}

Value TensorBuilder::scalar(Type element, double value) {
  if (element.isInteger())
    return integer(element, static_cast<int64_t>(value));
  return constant(DenseElementsAttr::get(tensorType({}, element),
                                         getFloatAttr(element, value)));
}

Value TensorBuilder::integer(Type element, int64_t value) {
  if (!element.isInteger())
    return scalar(element, static_cast<double>(value));
  unsigned width = element.getIntOrFloatBitWidth();
  APInt bits = APInt(64, width == 1 ? value != 0 : value).trunc(width);
  return constant(DenseElementsAttr::get(tensorType({}, element), bits));
}

Value TensorBuilder::size(const Expr &value) {
  if (std::optional<int64_t> known = value.asConstant())
    return integer(getI64Type(), *known);
  return build<SizeOp>({}, getI64Type(), SizesAttr::get(getContext(), value));
}

Value TensorBuilder::iota(const Expr &extent) {
  return build<IotaOp>(extent, getI64Type());
}

//===----------------------------------------------------------------------===//
// Elementwise ops
//===----------------------------------------------------------------------===//

/// Broadcasts `values` to one shape. The last two share an element type.
LogicalResult TensorBuilder::broadcastTogether(MutableArrayRef<Value> values) {
  if (llvm::is_contained(values, Value()))
    return failure();
  Type first = elementTypeOf(values.end()[-2]),
       last = elementTypeOf(values.back());
  if (first != last)
    return emitError(location, "the element types differ: ")
           << first << " and " << last;
  Shape shape;
  for (Value value : values) {
    std::optional<Shape> both = broadcastShapes(shape, shapeOf(value));
    if (!both)
      return emitError(location, "cannot broadcast ")
             << toString(shape) << " with " << toString(shapeOf(value));
    shape = *both;
  }
  for (Value &value : values)
    value = broadcastTo(value, shape);
  return failure(llvm::is_contained(values, Value()));
}

Value TensorBuilder::unary(UnaryKind kind, Value x) {
  return x ? build<UnaryOp>(shapeOf(x), elementTypeOf(x), kind, x) : x;
}

Value TensorBuilder::binary(BinaryKind kind, Value lhs, Value rhs) {
  std::array x{lhs, rhs};
  if (failed(broadcastTogether(x)))
    return {};
  return build<BinaryOp>(shapeOf(x[0]), elementTypeOf(lhs), kind, x[0], x[1]);
}

Value TensorBuilder::combine(ReduceKind kind, Value lhs, Value rhs) {
  bool isBoolean = lhs && elementTypeOf(lhs).isInteger(1);
  switch (kind) {
  case ReduceKind::Sum:
    return add(lhs, rhs);
  case ReduceKind::Prod:
    return mul(lhs, rhs);
  case ReduceKind::Max:
    return binary(isBoolean ? BinaryKind::Or : BinaryKind::Max, lhs, rhs);
  case ReduceKind::Min:
    return binary(isBoolean ? BinaryKind::And : BinaryKind::Min, lhs, rhs);
  }
  llvm_unreachable("an unknown reduction");
}

Value TensorBuilder::compare(CompareKind kind, Value lhs, Value rhs) {
  std::array x{lhs, rhs};
  if (failed(broadcastTogether(x)))
    return {};
  return build<CompareOp>(shapeOf(x[0]), getI1Type(), kind, x[0], x[1]);
}

Value TensorBuilder::select(Value condition, Value onTrue, Value onFalse) {
  std::array x{condition, onTrue, onFalse};
  if (failed(broadcastTogether(x)))
    return {};
  return build<SelectOp>(shapeOf(x[0]), elementTypeOf(onTrue), x[0], x[1],
                         x[2]);
}

Value TensorBuilder::cast(Value x, Type element, bool relaxed) {
  if (!x || elementTypeOf(x) == element)
    return x;
  return build<CastOp>(shapeOf(x), element, x, relaxed);
}

Value TensorBuilder::bitcast(Value x, Type element) {
  if (!x || elementTypeOf(x) == element)
    return x;
  return build<BitcastOp>(shapeOf(x), element, x);
}

//===----------------------------------------------------------------------===//
// Views
//===----------------------------------------------------------------------===//

Value TensorBuilder::reshape(Value x, Sizes shape) {
  if (!x || Sizes(shapeOf(x)) == shape)
    return x;
  return build<ReshapeOp>(shape, elementTypeOf(x), x);
}

Value TensorBuilder::transpose(Value x, Axes permutation) {
  if (!x)
    return x;
  llvm::Expected<Shape> shape = transposedShape(x, permutation);
  if (!shape)
    return fail(llvm::toString(shape.takeError()));
  if (llvm::is_sorted(permutation))
    return x;
  return build<TransposeOp>(*shape, elementTypeOf(x), x, permutation);
}

Value TensorBuilder::broadcast(Value x, Sizes shape, Axes axes) {
  if (!x || Sizes(shapeOf(x)) == shape)
    return x;
  return build<BroadcastOp>(shape, elementTypeOf(x), x, axes);
}

Value TensorBuilder::broadcastTo(Value x, Sizes shape) {
  if (!x || Sizes(shapeOf(x)) == shape)
    return x;
  Shape from = shapeOf(x);
  if (broadcastShapes(from, shape) != Shape(shape))
    return fail("cannot broadcast " + toString(from) + " to " +
                toString(shape));
  Shape kept;
  SmallVector<int64_t> axes;
  int64_t axis = std::ssize(shape) - std::ssize(from);
  for (const Expr &extent : from) {
    if (extent != 1) {
      kept.push_back(extent);
      axes.push_back(axis);
    }
    ++axis;
  }
  return broadcast(reshape(x, kept), shape, axes);
}

Value TensorBuilder::slice(Value x, Sizes starts, Sizes extents, Axes steps) {
  if (!x)
    return x;
  if (Sizes(shapeOf(x)) == extents &&
      llvm::count(starts, Expr(0)) == rankOf(x) &&
      llvm::count(steps, 1) == rankOf(x))
    return x;
  return build<SliceOp>(extents, elementTypeOf(x), x,
                        SizesAttr::get(getContext(), starts), steps);
}

Value TensorBuilder::sliceAxis(Value x, int64_t axis, const Expr &start,
                               const Expr &extent) {
  if (!x)
    return x;
  Shape extents = shapeOf(x), starts(extents.size());
  if (!areIncreasingAxes(axis, rankOf(x)))
    return fail(toString(extents) + " has no axis " + Twine(axis));
  starts[axis] = start;
  extents[axis] = extent;
  return slice(x, starts, extents, SmallVector<int64_t>(extents.size(), 1));
}

//===----------------------------------------------------------------------===//
// Data movement
//===----------------------------------------------------------------------===//

Value TensorBuilder::materialize(Value x) {
  return x ? build<MaterializeOp>(shapeOf(x), elementTypeOf(x), x) : x;
}

Value TensorBuilder::pad(Value x, Value fill, Sizes low, Sizes shape,
                         Axes steps) {
  if (!x || !fill)
    return {};
  SmallVector<int64_t> ones(shape.size(), 1);
  if (steps.empty())
    steps = ones;
  if (Sizes(shapeOf(x)) == shape && steps.equals(ones) &&
      llvm::count(low, Expr(0)) == rankOf(x))
    return x;
  return build<PadOp>(shape, elementTypeOf(x), x, fill,
                      SizesAttr::get(getContext(), low), steps);
}

Value TensorBuilder::concat(ValueRange inputs, int64_t axis) {
  if (llvm::is_contained(inputs, Value()))
    return {};
  llvm::Expected<Shape> shape = concatenatedShape(inputs, axis);
  if (!shape)
    return fail(llvm::toString(shape.takeError()));
  if (inputs.size() == 1)
    return inputs.front();
  return build<ConcatOp>(*shape, elementTypeOf(inputs.front()), inputs, axis);
}

Value TensorBuilder::gather(Value x, Value indices, int64_t axis, bool clamp) {
  if (!x || !indices)
    return {};
  llvm::Expected<Shape> shape = gatheredShape(x, indices, axis);
  if (!shape)
    return fail(llvm::toString(shape.takeError()));
  return build<GatherOp>(*shape, elementTypeOf(x), x, indices, axis, clamp);
}

Value TensorBuilder::search(Value sorted, Value values, bool inclusive) {
  if (!sorted || !values)
    return {};
  return build<SearchOp>(shapeOf(values), getI64Type(), sorted, values,
                         inclusive);
}

Value TensorBuilder::dequantize(Value codes, Value scales, Value zeros,
                                int64_t bits) {
  if (!codes || !scales || !zeros)
    return {};
  Shape shape = shapeOf(codes);
  if (!shape.empty() && bits == 4)
    shape.back() *= 2;
  return build<DequantizeOp>(shape, elementTypeOf(scales), codes, scales, zeros,
                             bits);
}

//===----------------------------------------------------------------------===//
// Reductions and contractions
//===----------------------------------------------------------------------===//

Value TensorBuilder::reduce(ReduceKind kind, Value x, Axes axes,
                            bool keepAxes) {
  if (!x || axes.empty())
    return x;
  SmallVector<int64_t> sorted(axes);
  llvm::sort(sorted);
  llvm::Expected<Shape> shape = reducedShape(x, sorted);
  if (!shape)
    return fail(llvm::toString(shape.takeError()));
  Value reduced = build<ReduceOp>(*shape, elementTypeOf(x), kind, x, sorted);
  if (!keepAxes)
    return reduced;
  Shape kept = shapeOf(x);
  for (int64_t axis : axes)
    kept[axis] = 1;
  return reshape(reduced, kept);
}

Value TensorBuilder::pool(ReduceKind kind, Value x, Axes extents,
                          const Window &window, Sizes shape) {
  if (!x)
    return x;
  return build<PoolOp>(shape, elementTypeOf(x), kind, x, extents,
                       window.strides, window.dilations, window.padding);
}

Value TensorBuilder::matmul(Value lhs, Value rhs, Type element) {
  if (!lhs || !rhs)
    return {};
  llvm::Expected<Shape> shape = matmulShape(lhs, rhs);
  if (!shape)
    return fail(llvm::toString(shape.takeError()));
  return build<MatmulOp>(*shape, element ? element : elementTypeOf(lhs), lhs,
                         rhs);
}

Value TensorBuilder::conv(Value input, Value filter, const Window &window,
                          int64_t groups, Sizes spatial, Type element) {
  if (!input || !filter)
    return {};
  llvm::Expected<Shape> shape = convShape(input, filter, groups, spatial);
  if (!shape)
    return fail(llvm::toString(shape.takeError()));
  return build<ConvOp>(*shape, element ? element : elementTypeOf(input), input,
                       filter, window.strides, window.dilations, window.padding,
                       groups, /*tf32=*/false, /*blocks=*/nullptr,
                       /*subpixels=*/nullptr, /*fine_window=*/nullptr);
}

//===----------------------------------------------------------------------===//
// Scans, sorts and scatters
//===----------------------------------------------------------------------===//

Value TensorBuilder::scan(ReduceKind kind, Value x, int64_t axis) {
  return x ? build<ScanOp>(shapeOf(x), elementTypeOf(x), kind, x, axis) : x;
}

Value TensorBuilder::sort(Value keys, const Expr &keep,
                          std::optional<int64_t> bits) {
  if (!keys)
    return {};
  Shape shape = shapeOf(keys);
  if (!shape.empty())
    shape.back() = keep;
  return build<SortOp>(shape, getI64Type(), keys,
                       bits ? getI64IntegerAttr(*bits) : nullptr);
}

Value TensorBuilder::scatter(std::optional<ReduceKind> kind, Value data,
                             Value indices, Value updates, const Expr &slices) {
  if (!data || !indices || !updates)
    return {};
  return build<ScatterOp>(
      shapeOf(data), elementTypeOf(data),
      kind ? ReduceKindAttr::get(getContext(), *kind) : nullptr, data, indices,
      updates, SizesAttr::get(getContext(), slices));
}

Value TensorBuilder::radixPass(Value words, Value totals, int64_t shift,
                               int64_t tile) {
  if (!words || !totals)
    return {};
  return build<RadixPassOp>(shapeOf(words), getI64Type(), words, totals, shift,
                            tile);
}

Value TensorBuilder::segmentReduce(ReduceKind kind, Value x, Value begins,
                                   Value ends, int64_t lengthHint) {
  if (!x || !begins || !ends)
    return {};
  Shape shape = shapeOf(begins);
  if (rankOf(x) > 0)
    shape.push_back(shapeOf(x).back());
  return build<SegmentReduceOp>(shape, elementTypeOf(x), kind, x, begins, ends,
                                lengthHint);
}

Value TensorBuilder::gatherInRows(Value x, Value positions) {
  if (!x || !positions)
    return {};
  Shape shape = shapeOf(x);
  if (shape.size() != 2)
    return fail(toString(shape) + " is not a matrix");
  if (shape[0] != 1)
    positions = add(
        positions, reshape(mul(iota(shape[0]), size(shape[1])), {shape[0], 1}));
  return gather(reshape(x, {product(shape)}), positions, 0, /*clamp=*/true);
}

} // namespace atlas
