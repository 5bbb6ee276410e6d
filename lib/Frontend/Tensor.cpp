//===- Tensor.cpp - The notation that converters are written in -----------===//

#include "lib/Frontend/Tensor.h"

#include "lib/Dialect/Constants.h"
#include "lib/Dialect/ControlOps.h"
#include "lib/Frontend/Agreement.h"
#include "lib/Frontend/Reshaping.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace atlas::importer {

Integers range(int64_t first, int64_t last) {
  return llvm::to_vector<4>(llvm::seq(first, std::max(first, last)));
}

int64_t fixed(const Expr &size, StringRef what) {
  if (size.isConstant())
    return size.constantTerm();
  throw Refusal{.message = llvm::formatv(
                    "{0} must be a fixed number, but is {1}", what, size),
                .needs = needsFixed(size)};
}

void checkShape(Sizes shape) {
  require(shape.size() <= maxRank, "it has {0} axes, and the limit is {1}",
          shape.size(), maxRank);
  for (const Expr &extent : shape)
    require(extent.upperBound() >= 0, "the shape {0} has a negative extent",
            toString(shape));
  require(!exceedsMaxElements(shape),
          "the shape {0} is over the limit of 2^48 elements", toString(shape));
}

int64_t normalizeAxis(int64_t axis, int64_t rank) {
  require(axis >= -rank && axis < rank,
          "axis {0} is out of range for a tensor of rank {1}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Integers normalizeAxes(Axes axes, int64_t rank) {
  Integers result;
  for (int64_t given : axes) {
    int64_t axis = normalizeAxis(given, rank);
    require(!llvm::is_contained(result, axis), "axis {0} is given twice", axis);
    result.push_back(axis);
  }
  return result;
}

Tensor Graph::size(const Expr &value) { return {*this, builder.size(value)}; }

Tensor Graph::sizes(Sizes values) {
  if (!llvm::all_of(values, std::mem_fn(&Expr::isConstant)))
    return concat(
        llvm::map_to_vector(
            values, [&](const Expr &e) { return size(e).reshape({1}); }),
        0);
  auto integers = llvm::map_to_vector(values, std::mem_fn(&Expr::constantTerm));
  return {*this, builder.constant(builder.getI64TensorAttr(integers))};
}

Tensor Graph::iota(const Expr &extent) { return {*this, builder.iota(extent)}; }

Tensor Graph::scalar(Type element, double value) {
  return {*this, builder.scalar(element, value)};
}

Tensor Graph::vector(Type element, ArrayRef<double> values) {
  auto attributes = llvm::map_to_vector(values, [&](double value) -> Attribute {
    return builder.getFloatAttr(element, value);
  });
  auto type = tensorType({std::ssize(values)}, element);
  return {*this, builder.constant(DenseElementsAttr::get(type, attributes))};
}

Tensor::Tensor(Graph &graph, Value value) : owner(&graph), handle(value) {
  if (!value)
    throw Refusal{};
}

//===----------------------------------------------------------------------===//
// Values known at compile time
//===----------------------------------------------------------------------===//

template <typename List, typename Read>
static std::optional<List> readAll(const Tensor &x, Read read) {
  if (elementCount(x.value()) == 0)
    return List();
  const Numbers *numbers = x.graph().folder.evaluate(x.value());
  if (!numbers)
    return std::nullopt;
  List list;
  for (const Number &number : *numbers) {
    auto value = std::invoke(read, number);
    if (!value)
      return std::nullopt;
    list.push_back(*value);
  }
  for (const Number &number : *numbers)
    checkPremises(x.graph(), number);
  return list;
}

std::optional<Shape> Tensor::knownSizes() const {
  return readAll<Shape>(*this, &Number::asSize);
}

std::optional<Reals> Tensor::knownReals() const {
  return readAll<Reals>(*this, &Number::asReal);
}

std::optional<double> Tensor::knownReal(int64_t offset) const {
  std::optional<Number> number =
      owner->folder.evaluateAt(handle, delinearize(offset, shape()));
  std::optional<double> real = number ? number->asReal() : std::nullopt;
  if (real)
    checkPremises(*owner, *number);
  return real;
}

/// `value`, and all that it is computed from since the last control op.
static llvm::SetVector<Value> ancestorsOf(Value value) {
  llvm::SetVector<Value> seen;
  seen.insert(value);
  for (size_t i = 0; i < seen.size(); ++i)
    if (Operation *op = seen[i].getDefiningOp(); op && !isControl(op))
      seen.insert_range(op->getOperands());
  return seen;
}

/// The arguments and the control ops' results that `value` is computed from.
static SmallVector<Value> sourcesOf(Value value) {
  return llvm::filter_to_vector(ancestorsOf(value), [](Value ancestor) {
    return !ancestor.getDefiningOp() || isControl(ancestor.getDefiningOp());
  });
}

void Tensor::refuseUnknown(StringRef what) const {
  throw Refusal{.message =
                    llvm::formatv("{0} must be known at compile time", what),
                .needs = needsKnown(handle)};
}

Tensor Tensor::at(int64_t offset) const {
  Value source = handle;
  while (Operation *op = source.getDefiningOp()) {
    if (!isa<ReshapeOp>(op) && !(isa<ConcatOp>(op) && rankOf(source) == 1 &&
                                 elementCount(source).isConstant()))
      break;
    for (Value part : op->getOperands()) {
      source = part;
      if (provablyLess(offset, elementCount(part)))
        break;
      offset -= elementCount(part).constantTerm();
    }
  }
  Expr count = elementCount(source);
  return count == 1
             ? wrap(source).reshape({})
             : wrap(source).reshape(count).slice(0, offset, 1).reshape({});
}

Expr Tensor::readOnce() const {
  Value key =
      elementCount(stripViews(handle)) == 1 ? stripViews(handle) : handle;
  return owner
      ->once(key, "size",
             [&] { return owner->size(owner->readSize(*this, "size")); })
      .asSizes("a size")
      .front();
}

Shape Tensor::asSizes(StringRef what) const {
  if (std::optional<Shape> sizes = knownSizes())
    return *sizes;
  // An input that is no more than a shape is better frozen than guessed at.
  auto isShapeLike = [](Value value) {
    return elementCount(value).isConstant() &&
           provablyAtMost(elementCount(value), 2 * maxRank);
  };
  auto isFreezable = [&](Value source) {
    return inputName(source) && isShapeLike(source) && rankOf(source) <= 1;
  };
  SmallVector<Value> sources = sourcesOf(handle);
  if (isFloat() || !isShapeLike(handle) ||
      (!sources.empty() && llvm::all_of(sources, isFreezable)))
    refuseUnknown(what);
  return llvm::map_to_vector<4>(
      range(0, elementCount(handle).constantTerm()), [&](int64_t i) {
        Tensor size = at(i);
        std::optional<Shape> known = size.knownSizes();
        return known ? known->front() : size.readOnce();
      });
}

Integers Tensor::asIntegers(StringRef what) const {
  std::optional<Shape> sizes = knownSizes();
  if (!sizes)
    refuseUnknown(what);
  return llvm::map_to_vector<4>(
      *sizes, [&](const Expr &size) { return fixed(size, what); });
}

Reals Tensor::asReals(StringRef what) const {
  if (std::optional<Reals> reals = knownReals())
    return *reals;
  refuseUnknown(what);
}

Shape Tensor::asShape() const {
  Shape shape = asSizes("the shape");
  checkExtents(*owner, shape);
  return shape;
}

Tensor Tensor::folded() const {
  constexpr int64_t limit = 2 * maxRank;
  int64_t count = elementCount(handle).asConstant().value_or(0);
  if (count == 0 || count > limit || hasKnownValue(handle) ||
      owner->folder.needsParameter(handle))
    return *this;
  if (isFloat()) {
    if (std::optional<Reals> reals = knownReals())
      return owner->vector(element(), *reals).reshape(shape());
  } else if (std::optional<Shape> sizes = knownSizes()) {
    Tensor list =
        count == 1 ? owner->size(sizes->front()) : owner->sizes(*sizes);
    return list.reshape(shape()).cast(element());
  }
  return *this;
}

//===----------------------------------------------------------------------===//
// Elementwise ops
//===----------------------------------------------------------------------===//

Tensor Tensor::like(const Operand &operand) const {
  if (operand.value)
    return wrap(operand.value);
  const Number &number = operand.number;
  if (number.real)
    return owner->scalar(element(), *number.real);
  if (std::optional<int64_t> integer = number.numerator.asConstant())
    return wrap(builder().integer(element(), *integer));
  return owner->size(number.numerator).cast(element());
}

Tensor Tensor::apply(UnaryKind kind) const {
  return wrap(builder().unary(kind, handle));
}

/// Whether a few elementwise ops and views lead from a matmul to `value`.
static bool followsProduct(Value value, int steps = 4) {
  Operation *op = stripViews(value).getDefiningOp();
  if (isa_and_present<MatmulOp>(op))
    return true;
  return steps > 0 && isElementwise(op) &&
         llvm::any_of(op->getOperands(), [&](Value operand) {
           return followsProduct(operand, steps - 1);
         });
}

/// The operands of one op, fitted so that they broadcast together.
template <size_t Count>
static std::array<Value, Count> together(std::array<Tensor, Count> operands) {
  Broadcasting &broadcasting = operands.front().graph().broadcasting;
  // Attention's scores keep their extents, so that no view comes between its
  // two products.
  const auto *product = llvm::find_if(operands, [](const Tensor &operand) {
    return !cast<ShapedType>(operand.value().getType()).hasStaticShape() &&
           followsProduct(operand.value());
  });
  bool hasProduct = product != operands.end();
  Shape shape = hasProduct ? product->shape() : Shape();
  for (const Tensor &operand : operands)
    shape = broadcasting.commonShape(shape, operand.shape(),
                                     hasProduct ? Broadcasting::First
                                                : Broadcasting::Simpler);
  std::array<Value, Count> values;
  for (auto [value, operand] : llvm::zip_equal(values, operands)) {
    std::optional<Tensor> fitted = broadcasting.fit(operand, shape);
    if (!fitted)
      refuse("cannot broadcast {0}",
             llvm::join(llvm::map_range(operands,
                                        [](const Tensor &x) {
                                          return toString(x.shape());
                                        }),
                        " with "));
    value = fitted->value();
  }
  return values;
}

Tensor Tensor::apply(BinaryKind kind, const Operand &other) const {
  auto [a, b] = together(std::array{*this, like(other)});
  return wrap(builder().binary(kind, a, b));
}

Tensor Tensor::contracted() const {
  if (auto sum = handle.getDefiningOp<BinaryOp>())
    sum->setDiscardableAttr(contractAttribute, builder().getUnitAttr());
  return *this;
}

Tensor Tensor::compare(CompareKind kind, const Operand &other) const {
  auto [a, b] = together(std::array{*this, like(other)});
  return wrap(builder().compare(kind, a, b));
}

Tensor Tensor::where(const Tensor &condition, const Operand &otherwise) const {
  auto [test, a, b] = together(std::array{condition, *this, like(otherwise)});
  return wrap(builder().select(test, a, b));
}

Tensor Tensor::atLeast(const Operand &other) const {
  return apply(BinaryKind::Max, other);
}
Tensor Tensor::atMost(const Operand &other) const {
  return apply(BinaryKind::Min, other);
}
Tensor Tensor::operator+(const Operand &other) const {
  return apply(BinaryKind::Add, other);
}
Tensor Tensor::operator-(const Operand &other) const {
  return apply(BinaryKind::Sub, other);
}
Tensor Tensor::operator*(const Operand &other) const {
  return apply(BinaryKind::Mul, other);
}
Tensor Tensor::operator/(const Operand &other) const {
  return apply(BinaryKind::Div, other);
}
Tensor Tensor::operator%(const Operand &other) const {
  return apply(BinaryKind::Rem, other);
}
Tensor Tensor::operator&(const Operand &other) const {
  return apply(BinaryKind::And, other);
}
Tensor Tensor::operator|(const Operand &other) const {
  return apply(BinaryKind::Or, other);
}
Tensor Tensor::operator<(const Operand &other) const {
  return compare(CompareKind::Lt, other);
}
Tensor Tensor::operator<=(const Operand &other) const {
  return compare(CompareKind::Le, other);
}
Tensor Tensor::operator>(const Operand &other) const {
  return compare(CompareKind::Gt, other);
}
Tensor Tensor::operator>=(const Operand &other) const {
  return compare(CompareKind::Ge, other);
}
Tensor Tensor::equals(const Operand &other) const {
  return compare(CompareKind::Eq, other);
}

Tensor Tensor::cast(Type element) const {
  return wrap(builder().cast(handle, element));
}

Tensor Tensor::convert(Type element) const {
  bool relaxed = isFloat() && !element.isInteger();
  return wrap(builder().cast(handle, element, relaxed));
}

Tensor Tensor::bitcast(Type element) const {
  return wrap(builder().bitcast(handle, element));
}

Tensor Tensor::upcast() const {
  return is16BitFloat(element()) ? convert(builder().getF32Type()) : *this;
}

//===----------------------------------------------------------------------===//
// Views and data movement
//===----------------------------------------------------------------------===//

Tensor Tensor::reshape(Sizes shape) const {
  if (elementCount(handle) != product(shape))
    return reshapeIfCountsAgree(*this, shape);
  return wrap(builder().reshape(handle, shape));
}

Tensor Tensor::stored() const { return wrap(builder().materialize(handle)); }

Tensor Tensor::unsqueeze(int64_t axis) const {
  Shape extents = shape();
  extents.insert(extents.begin() + normalizeAxis(axis, rank() + 1), 1);
  return reshape(extents);
}

Tensor Tensor::moveAxis(int64_t from, int64_t to) const {
  Integers order = range(0, rank());
  from = axis(from);
  order.erase(order.begin() + from);
  order.insert(order.begin() + axis(to), from);
  return transpose(order);
}

Tensor Tensor::asScalar() const {
  require(mayBeEqual(elementCount(handle), {1}),
          "expected a scalar, not a tensor of {0}", toString(shape()));
  return reshape({});
}

Tensor Tensor::along(int64_t axis, int64_t rank) const {
  require(this->rank() <= 1, "expected a vector, not a tensor of {0}",
          toString(shape()));
  Shape aligned(rank - normalizeAxis(axis, rank), 1);
  aligned.front() = elementCount(handle);
  return reshape(aligned);
}

Tensor Tensor::transpose(Axes permutation) const {
  return wrap(builder().transpose(handle, permutation));
}

Tensor Tensor::broadcastTo(Sizes shape) const {
  std::optional<Tensor> fitted = owner->broadcasting.fit(*this, shape);
  if (!fitted)
    refuse("cannot broadcast {0} to {1}", toString(this->shape()),
           toString(shape));
  return wrap(builder().broadcastTo(fitted->handle, shape));
}

Tensor Tensor::slice(int64_t axis, const Expr &start, const Expr &extent,
                     int64_t step) const {
  axis = this->axis(axis);
  Shape extents = shape(), starts(rank());
  Integers steps(rank(), 1);
  starts[axis] = extent == 0 ? 0 : start;
  extents[axis] = extent;
  steps[axis] = extent.upperBound() > 1 ? step : 1;
  return wrap(builder().slice(handle, starts, extents, steps));
}

Tensor Tensor::reverse(int64_t axis) const {
  return slice(axis, extent(axis) - 1, extent(axis), -1);
}

Tensor Tensor::pad(const Operand &fill, Sizes low, Sizes shape,
                   Axes steps) const {
  return wrap(builder().pad(handle, like(fill).handle, low, shape, steps));
}

Tensor Tensor::gather(const Tensor &indices, int64_t axis) const {
  return wrap(builder().gather(handle, indices.handle, axis, /*clamp=*/true));
}

Tensor Tensor::gatherOrFail(const Tensor &indices, int64_t axis) const {
  return wrap(builder().gather(handle, indices.handle, axis, /*clamp=*/false));
}

void Tensor::assertTrue(const Twine &cause) const {
  builder().assertion(handle, cause);
}

Tensor Tensor::assertBetween(const Expr &first, const Expr &last,
                             StringRef what) const {
  Tensor wide = cast(builder().getI64Type());
  builder().assertBetween(wide.handle, first, last, what);
  return wide;
}

Tensor Tensor::search(const Tensor &values, bool inclusive) const {
  Shape extents = shape();
  extents[axis(-1)] = values.extent(-1);
  return wrap(
      builder().search(handle, values.broadcastTo(extents).handle, inclusive));
}

Tensor concat(ArrayRef<Tensor> tensors, int64_t axis) {
  Graph &graph = tensors.front().graph();
  Shape shape = tensors.front().shape();
  for (const Tensor &part : tensors)
    for (auto [extent, own] : llvm::zip(shape, part.shape()))
      if (extent != own && mayBeEqual(extent, own))
        extent = Expr(simpler(extent, own));
  SmallVector<Value> values;
  for (Tensor part : tensors) {
    if (part.rank() == std::ssize(shape)) {
      shape[part.axis(axis)] = part.extent(axis);
      part = conform(
          part, shape, "cannot concatenate {0} and {1} along axis {2}",
          toString(tensors.front().shape()), toString(part.shape()), axis);
    }
    values.push_back(part.value());
  }
  return {graph, graph.builder.concat(values, axis)};
}

//===----------------------------------------------------------------------===//
// Reductions and products
//===----------------------------------------------------------------------===//

Tensor Tensor::reduce(ReduceKind kind, Axes axes) const {
  return wrap(builder().reduce(kind, handle, axes, /*keepAxes=*/true));
}

Tensor Tensor::mean(Axes axes) const {
  Expr count = 1;
  for (int64_t axis : axes)
    count *= extent(axis);
  // The mean of no integers is 0, and no division by zero.
  return reduce(ReduceKind::Sum, axes) / (isFloat() ? count : max(count, 1));
}

Tensor Tensor::pool(ReduceKind kind, Axes extents, const Window &window,
                    Sizes shape) const {
  return wrap(builder().pool(kind, handle, extents, window, shape));
}

Tensor Tensor::scan(ReduceKind kind, int64_t axis) const {
  return wrap(builder().scan(kind, upcast().handle, axis)).convert(element());
}

Tensor Tensor::squeeze(Axes axes) const {
  Shape kept;
  for (auto [axis, extent] : llvm::enumerate(shape()))
    if (!llvm::is_contained(axes, static_cast<int64_t>(axis)))
      kept.push_back(extent);
  return reshape(kept);
}

Tensor matmul(const Tensor &lhs, const Tensor &rhs, Type element) {
  Shape a = lhs.shape(), b = rhs.shape();
  require(!a.empty() && !b.empty(), "cannot multiply {0} by {1}", toString(a),
          toString(b));
  if (Expr &depth = b[std::max<size_t>(b.size(), 2) - 2]; a.back() != depth) {
    require(mayBeEqual(a.back(), depth), "cannot multiply {0} by {1}",
            toString(a), toString(b));
    a.back() = depth = depth.isConstant() ? depth : a.back();
    return matmul(conform(lhs, a), conform(rhs, b), element);
  }
  if (a.size() == 1) {
    Tensor row = matmul(lhs.reshape({1, a[0]}), rhs, element);
    return row.squeeze({row.rank() - (b.size() == 1 ? 1 : 2)});
  }
  if (b.size() == 1)
    return matmul(lhs, rhs.reshape({b[0], 1}), element)
        .squeeze({lhs.rank() - 1});

  Sizes left = Sizes(a).take_back(2), right = Sizes(b).take_back(2);
  Graph &graph = lhs.graph();
  Shape batch = graph.broadcasting.commonShape(
      Sizes(a).drop_back(2), Sizes(b).drop_back(2), Broadcasting::First);
  auto batched = [&](Sizes matrix) {
    return llvm::to_vector<4>(llvm::concat<const Expr>(Sizes(batch), matrix));
  };
  return {graph,
          graph.builder.matmul(
              lhs.broadcastTo(batched(left)).value(),
              rhs.broadcastTo(b.size() == 2 ? b : batched(right)).value(),
              element)};
}

} // namespace atlas::importer
