//===- Masks.cpp - Attention masks as predicates on indices ---------------===//

#include "lib/Analysis/Masks.h"

#include "lib/Analysis/Indexing.h"
#include "lib/Analysis/SizeLimits.h"
#include "lib/Dialect/Constants.h"

using namespace mlir;

namespace atlas {

std::optional<MaskAnalysis::Triangle>
MaskAnalysis::findTriangle(ConstantOp constant) {
  ConstantData data(constant);
  if (data.size() == 0)
    return std::nullopt;
  SmallVector<size_t> axes;
  ArrayRef<int64_t> shape = constant.getType().getShape();
  for (auto [axis, extent] : llvm::enumerate(shape))
    if (extent > 1)
      axes.push_back(axis);

  // The first matrix's first row and first column fix the only candidate.
  Triangle triangle;
  int64_t rows = 1, columns = data.size();
  if (axes.size() >= 2) {
    triangle.row = axes.end()[-2];
    triangle.column = axes.back();
    rows = shape[triangle.row];
    columns = shape[triangle.column];
  }
  triangle.below = data.asDouble((rows - 1) * columns);
  triangle.above =
      axes.size() < 2 ? triangle.below : data.asDouble(columns - 1);
  triangle.diagonal = -1;
  for (int64_t j = 0; j < columns && data.asDouble(j) == triangle.below; ++j)
    ++triangle.diagonal;
  for (int64_t i = 1; i < rows && data.asDouble(i * columns) != triangle.below;
       ++i)
    --triangle.diagonal;

  for (int64_t line = 0; line * columns < data.size(); ++line)
    for (int64_t j = 0, last = line % rows + triangle.diagonal; j < columns;
         ++j)
      if (data.asDouble(line * columns + j) !=
          (j <= last ? triangle.below : triangle.above))
        return std::nullopt;
  return triangle;
}

/// The element at `index` of a constant that counts up in ones, as a range does
/// once an exporter or the compiler has folded it.
static std::optional<Expr> evaluateRange(ConstantOp constant,
                                         ArrayRef<Expr> index) {
  ConstantData data(constant);
  if (data.size() == 0 || std::abs(data.asDouble(0)) > INT32_MAX)
    return std::nullopt;
  double first = data.asDouble(0);
  for (int64_t i = 1; i < data.size(); ++i)
    if (data.asDouble(i) != first + static_cast<double>(i))
      return std::nullopt;
  return linearize(index, shapeOf(constant)) + static_cast<int64_t>(first);
}

/// The element of an i32 or i64 tensor at `index`, if it is made of ranges and
/// sizes by sums that can't wrap.
static std::optional<Expr> evaluateInteger(Value value, ArrayRef<Expr> index,
                                           int depth) {
  Type element = elementTypeOf(value);
  Operation *op = value.getDefiningOp();
  if (!op || depth == 0 ||
      !(element.isSignlessInteger(32) || element.isSignlessInteger(64)))
    return std::nullopt;

  std::optional<Expr> result;
  if (TypedAttr splat = matchSplat(value))
    result = cast<IntegerAttr>(splat).getInt();
  else if (auto constant = dyn_cast<ConstantOp>(op))
    result = evaluateRange(constant, index);
  else if (isa<IotaOp>(op))
    result = index.front();
  else if (auto size = dyn_cast<SizeOp>(op))
    result = size.getSize().getValues().front();
  else if (isView(op))
    result =
        evaluateInteger(op->getOperand(0), inputIndex(op, index), depth - 1);
  else if (isa<CastOp>(op))
    result = evaluateInteger(op->getOperand(0), index, depth - 1);
  else if (auto binary = dyn_cast<BinaryOp>(op);
           binary && (binary.getKind() == BinaryKind::Add ||
                      binary.getKind() == BinaryKind::Sub)) {
    auto lhs = evaluateInteger(binary.getLhs(), index, depth - 1);
    auto rhs = evaluateInteger(binary.getRhs(), index, depth - 1);
    if (lhs && rhs)
      result = binary.getKind() == BinaryKind::Add ? *lhs + *rhs : *lhs - *rhs;
  }
  if (result && isSmallInteger(*result, element, 31))
    return result;
  return std::nullopt;
}

/// The mask that drops what either of two drops.
static Mask intersect(const Mask &a, const Mask &b) {
  Mask both = a.diagonal ? a : b;
  both.exact = a.exact && b.exact;
  both.rowsAlike = a.rowsAlike && b.rowsAlike;
  if (a.diagonal && b.diagonal)
    both.diagonal = min(*a.diagonal, *b.diagonal);
  return both;
}

/// One walk down a mask's expression. Its `index` arguments say which element
/// of each tensor the mask's element (..., row, column) comes from.
class MaskAnalysis::Query {
public:
  /// Bounds the walk, which would visit shared operands repeatedly.
  static constexpr int maxDepth = 12;

  Query(MaskAnalysis &analysis, Value mask)
      : analysis(analysis), point(identityIndex(shapeOf(mask))) {}

  ArrayRef<Expr> getPoint() const { return point; }

  Mask condition(Value value, ArrayRef<Expr> index, bool keep,
                 int depth = maxDepth) {
    return noteRows(analyzeCondition(value, index, keep, depth), index);
  }

  Mask bias(Value value, ArrayRef<Expr> index) {
    return noteRows(analyzeBias(value, index), index);
  }

private:
  Mask noteRows(Mask mask, ArrayRef<Expr> index) const {
    const Expr &row = point.end()[-2];
    mask.rowsAlike |= mask.exact || row.isConstant() ||
                      llvm::none_of(index, [&](const Expr &coordinate) {
                        return coordinate.dependsOn(row);
                      });
    return mask;
  }

  Mask analyzeCondition(Value value, ArrayRef<Expr> index, bool keep,
                        int depth) {
    Operation *op = value.getDefiningOp();
    if (!op || depth == 0)
      return {};
    if (isView(op))
      return condition(op->getOperand(0), inputIndex(op, index), keep,
                       depth - 1);
    if (auto constant = dyn_cast<ConstantOp>(op))
      return fromConstant(constant, index, keep);
    if (auto compare = dyn_cast<CompareOp>(op)) {
      CompareKind kind = compare.getKind();
      if (kind != CompareKind::Eq && kind != CompareKind::Ne)
        return fromOrdering(compare, index, keep);
      if (matchScalar(compare.getRhs()) == 0)
        return nonzero(compare.getLhs(), index,
                       keep == (kind == CompareKind::Ne), depth - 1);
    }
    if (isa<CastOp, SelectOp>(op))
      return nonzero(isa<CastOp>(op) ? op->getOperand(0) : value, index, keep,
                     depth - 1);
    if (auto unary = dyn_cast<UnaryOp>(op))
      return condition(unary.getInput(), index, !keep, depth - 1);
    if (auto binary = dyn_cast<BinaryOp>(op);
        binary && binary.getKind() == (keep ? BinaryKind::And : BinaryKind::Or))
      return intersect(condition(binary.getLhs(), index, keep, depth - 1),
                       condition(binary.getRhs(), index, keep, depth - 1));
    return {};
  }

  Mask analyzeBias(Value value, ArrayRef<Expr> index) {
    Operation *op = value.getDefiningOp();
    if (isView(op))
      return bias(op->getOperand(0), inputIndex(op, index));
    if (auto cast = dyn_cast_if_present<CastOp>(op);
        cast && isa<FloatType>(elementTypeOf(cast.getInput())))
      return bias(cast.getInput(), index);
    if (auto constant = dyn_cast_if_present<ConstantOp>(op))
      return fromConstant(constant, index, 0);
    // ONNX's Attention adds its causal mask to zeros.
    if (auto sum = dyn_cast_if_present<BinaryOp>(op);
        sum && sum.getKind() == BinaryKind::Add)
      for (int side : {0, 1})
        if (matchScalar(sum.getOperand(side)) == 0)
          return bias(sum.getOperand(1 - side), index);
    auto select = dyn_cast_if_present<SelectOp>(op);
    if (!select)
      return {};
    std::optional<double> kept = matchScalar(select.getOnTrue());
    std::optional<double> fill = matchScalar(select.getOnFalse());
    bool keep = kept == 0;
    if (!keep)
      std::swap(kept, fill);
    if (kept != 0 || !fill)
      return {};
    Mask mask = condition(select.getCondition(), index, keep);
    mask.fill = *fill;
    return mask;
  }

  /// The condition `value != 0`, where `value` is a choice of two scalars.
  Mask nonzero(Value value, ArrayRef<Expr> index, bool keep, int depth) {
    Operation *op = value.getDefiningOp();
    if (isView(op))
      return nonzero(op->getOperand(0), inputIndex(op, index), keep, depth);
    auto select = dyn_cast_if_present<SelectOp>(op);
    if (!select)
      return {};
    std::optional<double> onTrue = matchScalar(select.getOnTrue());
    std::optional<double> onFalse = matchScalar(select.getOnFalse());
    if (!onTrue || !onFalse || (*onTrue == 0) == (*onFalse == 0))
      return {};
    return condition(select.getCondition(), index, keep == (*onTrue != 0),
                     depth);
  }

  /// The mask that keeps where `margin` isn't negative.
  Mask fromMargin(const Expr &margin) const {
    if (margin.lowerBound() >= 0)
      return {.exact = true};
    Expr diagonal = margin - point.end()[-2] + point.back();
    bool isSize = true;
    diagonal.forEachVariable([&](const AtomRef &variable) {
      isSize &= variable->kind == Atom::Dimension;
    });
    return isSize ? Mask{.diagonal = diagonal, .exact = true} : Mask{};
  }

  Mask fromConstant(ConstantOp constant, ArrayRef<Expr> index, double kept) {
    auto [entry, isNew] = analysis.triangles.try_emplace(constant.getValue());
    if (isNew)
      entry->second = findTriangle(constant);
    const std::optional<Triangle> &triangle = entry->second;
    if (!triangle || triangle->below != kept)
      return {};
    if (triangle->above == kept)
      return {.exact = true};
    Mask mask = fromMargin(index[triangle->row] + triangle->diagonal -
                           index[triangle->column]);
    if (isa<FloatType>(elementTypeOf(constant)))
      mask.fill = triangle->above;
    return mask;
  }

  Mask fromOrdering(CompareOp compare, ArrayRef<Expr> index, bool keep) const {
    auto lhs = evaluateInteger(compare.getLhs(), index, maxDepth);
    auto rhs = evaluateInteger(compare.getRhs(), index, maxDepth);
    CompareKind kind = compare.getKind();
    if (!lhs || !rhs)
      return {};
    bool greater = kind == CompareKind::Gt || kind == CompareKind::Ge;
    bool strict = kind == CompareKind::Gt || kind == CompareKind::Lt;
    Expr margin = (greater ? *lhs - *rhs : *rhs - *lhs) - (strict ? 1 : 0);
    return fromMargin(keep ? margin : -margin - 1);
  }

  MaskAnalysis &analysis;
  Index point;
};

Mask MaskAnalysis::ofCondition(Value condition, bool keep) {
  Query query(*this, condition);
  return query.condition(condition, query.getPoint(), keep);
}

Mask MaskAnalysis::ofBias(Value bias) {
  Query query(*this, bias);
  return query.bias(bias, query.getPoint());
}

} // namespace atlas
