//===- Masks.cpp - Attention masks as predicates on indices ---------------===//

#include "lib/Analysis/Masks.h"

#include "lib/Analysis/Indexing.h"
#include "lib/Analysis/SizeLimits.h"
#include "lib/Dialect/Constants.h"

#include <cmath>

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

//===----------------------------------------------------------------------===//
// Elementwise ops on partly known elements
//===----------------------------------------------------------------------===//

namespace {

/// What is known of a tensor's elements on one side of a diagonal. True is 1.
struct Elements {
  /// None is greater. If `isUniform`, all are this.
  double ceiling = std::numeric_limits<double>::infinity();
  bool isUniform = false;
  /// Whether they depend on the column, but not on the row.
  bool rowsAlike = false;

  static Elements all(double value) { return {value, true, true}; }
  bool are(double value) const { return isUniform && ceiling == value; }
  bool equal(const Elements &other) const {
    return other.isUniform && are(other.ceiling);
  }
};

/// A tensor's elements up to a diagonal, and after it. Without a diagonal, the
/// two are the same.
struct Halves {
  std::optional<Expr> diagonal;
  Elements below, above;

  static Halves whole(Elements elements) { return {{}, elements, elements}; }
};

} // namespace

/// Elements that each come from `a` or from `b`.
static Elements either(const Elements &a, const Elements &b) {
  return a.equal(b) ? a : Elements{std::max(a.ceiling, b.ceiling)};
}

/// Elements that are all `value`, rounded to `type`.
static Elements rounded(double value, Type type) {
  auto real = dyn_cast<FloatType>(type);
  if (!real)
    return value == 0 || value == 1 ? Elements::all(value) : Elements{};
  if (std::isnan(value))
    return {};
  bool losesInfo = false;
  APFloat(value).convert(real.getFloatSemantics(), APFloat::rmNearestTiesToEven,
                         &losesInfo);
  return {value, !losesInfo};
}

/// In a float's `a + b`, a fill such as the lowest value is taken to outweigh
/// an unknown bias, as it outweighs the scores.
static Elements addToHidden(const Elements &a, const Elements &b) {
  constexpr double highestFill = -65504;
  auto [low, high] = std::minmax(a.ceiling, b.ceiling);
  if (high != Elements().ceiling)
    return {low + high};
  return low <= highestFill ? Elements{low} : Elements{};
}

/// `isHidden` says that they lie after the diagonal. Kernels don't read such
/// elements, so a NaN among them need not spread.
static Elements applyBinary(BinaryOp op, const Elements &a, const Elements &b,
                            bool isHidden) {
  Type type = elementTypeOf(op);
  bool isKnown = a.isUniform && b.isUniform;
  switch (op.getKind()) {
  case BinaryKind::Add:
    if (isKnown)
      return rounded(a.ceiling + b.ceiling, type);
    return isHidden && isa<FloatType>(type) ? addToHidden(a, b) : Elements{};
  case BinaryKind::Sub:
    return isKnown ? rounded(a.ceiling - b.ceiling, type) : Elements{};
  case BinaryKind::Mul:
    if (isKnown)
      return rounded(a.ceiling * b.ceiling, type);
    return isHidden && (a.are(0) || b.are(0)) ? Elements::all(0) : Elements{};
  case BinaryKind::Min:
    return {std::min(a.ceiling, b.ceiling), isKnown};
  case BinaryKind::Max:
    return {std::max(a.ceiling, b.ceiling), isKnown};
  case BinaryKind::And:
    return a.are(0) || b.are(0) ? Elements::all(0)
           : a.equal(b)         ? a
                                : Elements{};
  case BinaryKind::Or:
    return type.isInteger(1) && (a.are(1) || b.are(1)) ? Elements::all(1)
           : a.equal(b)                                ? a
                                                       : Elements{};
  default:
    return {};
  }
}

static Elements applyCast(CastOp op, const Elements &input) {
  Type type = elementTypeOf(op);
  if (input.isUniform)
    return type.isInteger(1) ? Elements::all(input.ceiling != 0)
                             : rounded(input.ceiling, type);
  return isa<FloatType>(type) ? Elements{input.ceiling} : Elements{};
}

/// Whether `apply` can learn anything of `op`.
static bool isInterpreted(Operation *op) {
  return isa<BinaryOp, CompareOp, SelectOp, CastOp>(op) ||
         (isa<UnaryOp>(op) && elementTypeOf(op->getResult(0)).isInteger(1));
}

static Elements apply(Operation *op, ArrayRef<Elements> in, bool isHidden) {
  if (isa<SelectOp>(op) && in[0].isUniform)
    return in[0].are(0) ? in[2] : in[1];
  Elements result;
  if (isa<SelectOp>(op)) {
    result = either(in[1], in[2]);
  } else if (auto binary = dyn_cast<BinaryOp>(op)) {
    result = applyBinary(binary, in[0], in[1], isHidden);
  } else if (auto cast = dyn_cast<CastOp>(op)) {
    result = applyCast(cast, in[0]);
  } else if (auto compare = dyn_cast<CompareOp>(op)) {
    CompareKind kind = compare.getKind();
    if (in[0].isUniform && in[1].isUniform &&
        (kind == CompareKind::Eq || kind == CompareKind::Ne))
      result = Elements::all(in[0].equal(in[1]) == (kind == CompareKind::Eq));
  } else if (in[0].isUniform) {
    result = Elements::all(in[0].are(0)); // Not
  }
  result.rowsAlike = result.isUniform || llvm::all_of(in, [](Elements operand) {
                       return operand.rowsAlike;
                     });
  return result;
}

/// The results between operands' diagonals that differ, where some operands are
/// past theirs and others are not.
static SmallVector<Elements> applyBetweenDiagonals(Operation *op,
                                                   ArrayRef<Halves> operands) {
  SmallVector<Elements> results;
  for (unsigned past = 0; past < 1U << operands.size(); ++past) {
    SmallVector<Elements, 3> sides;
    SmallVector<Expr, 3> passed, ahead;
    for (auto [number, operand] : llvm::enumerate(operands)) {
      bool isPast = past >> number & 1;
      sides.push_back(isPast ? operand.above : operand.below);
      if (operand.diagonal)
        (isPast ? passed : ahead).push_back(*operand.diagonal);
    }
    auto leavesNoRoom = [&](const Expr &first) {
      return llvm::any_of(
          ahead, [&](const Expr &last) { return provablyAtMost(last, first); });
    };
    if (!passed.empty() && !ahead.empty() &&
        llvm::none_of(passed, leavesNoRoom))
      results.push_back(apply(op, sides, /*isHidden=*/false));
  }
  return results;
}

static Halves apply(Operation *op, ArrayRef<Halves> operands) {
  SmallVector<Elements, 3> below, above;
  SmallVector<Expr, 3> diagonals;
  for (const Halves &operand : operands) {
    below.push_back(operand.below);
    above.push_back(operand.above);
    if (operand.diagonal)
      diagonals.push_back(*operand.diagonal);
  }
  Halves result = Halves::whole(apply(op, below, /*isHidden=*/false));
  if (diagonals.empty())
    return result;
  result.above = apply(op, above, /*isHidden=*/true);

  // The strip between the diagonals joins the lower half if it is like that.
  SmallVector<Elements> strip = applyBetweenDiagonals(op, operands);
  bool joinsBelow = llvm::all_of(
      strip, [&](const Elements &part) { return part.equal(result.below); });
  if (!joinsBelow)
    for (const Elements &part : strip)
      result.above = either(result.above, part);
  if (result.above.equal(result.below))
    return result;
  result.diagonal = diagonals.front();
  for (const Expr &diagonal : diagonals)
    result.diagonal = joinsBelow ? max(*result.diagonal, diagonal)
                                 : min(*result.diagonal, diagonal);
  return result;
}

//===----------------------------------------------------------------------===//
// Masks
//===----------------------------------------------------------------------===//

/// One walk down a mask's expression. Its `index` arguments say which element
/// of each tensor the mask's element (..., row, column) comes from.
class MaskAnalysis::Query {
public:
  Query(MaskAnalysis &analysis, Value mask)
      : analysis(analysis), point(identityIndex(shapeOf(mask))),
        halves(evaluate(mask, point)) {}

  const Elements &above() const { return halves.above; }

  /// The mask that keeps the elements equal to `kept`. `dropsAbove` says
  /// whether it drops all those after the diagonal.
  Mask asMask(double kept, bool dropsAbove) const {
    if (halves.diagonal && !dropsAbove)
      return {.rowsAlike = row().isConstant()};
    return {halves.diagonal, halves.below.are(kept), halves.below.rowsAlike};
  }

private:
  const Expr &row() const { return point.end()[-2]; }

  Halves evaluate(Value value, ArrayRef<Expr> index) {
    Halves result = interpret(value, index);
    if (row().isConstant() || llvm::none_of(index, [&](const Expr &coordinate) {
          return coordinate.dependsOn(row());
        }))
      result.below.rowsAlike = result.above.rowsAlike = true;
    return result;
  }

  Halves interpret(Value value, ArrayRef<Expr> index) {
    Operation *op = value.getDefiningOp();
    if (!op || budget-- <= 0)
      return {};
    if (isView(op))
      return evaluate(op->getOperand(0), inputIndex(op, index));
    if (auto constant = dyn_cast<ConstantOp>(op))
      return fromConstant(constant, index);
    if (auto compare = dyn_cast<CompareOp>(op);
        compare && compare.getKind() != CompareKind::Eq &&
        compare.getKind() != CompareKind::Ne)
      if (std::optional<Halves> ordered = fromOrdering(compare, index))
        return *ordered;
    if (!isInterpreted(op))
      return {};
    SmallVector<Halves, 3> operands;
    for (Value operand : op->getOperands())
      operands.push_back(evaluate(operand, index));
    return apply(op, operands);
  }

  /// The tensor that is `inside` where `margin` isn't negative.
  Halves fromMargin(const Expr &margin, double inside, double outside) const {
    if (margin.lowerBound() >= 0 || margin.upperBound() < 0)
      return Halves::whole(
          Elements::all(margin.upperBound() < 0 ? outside : inside));
    for (const Expr &distance : {margin, -margin - 1}) {
      Expr diagonal = distance - row() + point.back();
      bool isSize = true;
      diagonal.forEachVariable([&](const AtomRef &variable) {
        isSize &= variable->kind == Atom::Dimension;
      });
      if (isSize)
        return {diagonal, Elements::all(inside), Elements::all(outside)};
      std::swap(inside, outside);
    }
    return {};
  }

  Halves fromConstant(ConstantOp constant, ArrayRef<Expr> index) {
    auto [entry, isNew] = analysis.triangles.try_emplace(constant.getValue());
    if (isNew)
      entry->second = findTriangle(constant);
    const std::optional<Triangle> &triangle = entry->second;
    // A double may not tell large integers apart.
    constexpr double maxInteger = 0x1p52;
    if (!triangle || (!isa<FloatType>(elementTypeOf(constant)) &&
                      std::max(std::abs(triangle->below),
                               std::abs(triangle->above)) > maxInteger))
      return {};
    if (triangle->above == triangle->below)
      return Halves::whole(Elements::all(triangle->below));
    return fromMargin(index[triangle->row] + triangle->diagonal -
                          index[triangle->column],
                      triangle->below, triangle->above);
  }

  /// None unless it compares ranges and sizes.
  std::optional<Halves> fromOrdering(CompareOp compare,
                                     ArrayRef<Expr> index) const {
    constexpr int maxDepth = 12;
    auto lhs = evaluateInteger(compare.getLhs(), index, maxDepth);
    auto rhs = evaluateInteger(compare.getRhs(), index, maxDepth);
    if (!lhs || !rhs)
      return std::nullopt;
    CompareKind kind = compare.getKind();
    bool greater = kind == CompareKind::Gt || kind == CompareKind::Ge;
    bool strict = kind == CompareKind::Gt || kind == CompareKind::Lt;
    return fromMargin((greater ? *lhs - *rhs : *rhs - *lhs) - (strict ? 1 : 0),
                      /*inside=*/1, /*outside=*/0);
  }

  MaskAnalysis &analysis;
  /// The ops that the walk may yet visit. It visits shared operands repeatedly.
  int budget = 256;
  Index point;
  Halves halves;
};

Mask MaskAnalysis::ofCondition(Value condition, bool keep) {
  Query query(*this, condition);
  return query.asMask(keep, query.above().are(!keep));
}

Mask MaskAnalysis::ofBias(Value bias) {
  Query query(*this, bias);
  Mask mask = query.asMask(0, query.above().ceiling < 0);
  if (mask.diagonal)
    mask.fill = query.above().ceiling;
  return mask;
}

} // namespace atlas
