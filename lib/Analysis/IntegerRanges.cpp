//===- IntegerRanges.cpp - Bounds on the elements of integer tensors ------===//

#include "lib/Analysis/IntegerRanges.h"

#include "lib/Dialect/Constants.h"
#include "lib/Support/ExprLength.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace atlas {
namespace {

/// Absent where there is no bound.
using Bound = std::optional<Expr>;

/// Inclusive. A Boolean is 0 or 1.
struct Range {
  Bound low, high;
};

class RangeAnalysis {
public:
  Range rangeOf(Value tensor);

private:
  Range infer(Operation *op);
  Range infer(BinaryOp op);
  Range infer(CompareOp op);
  Range unionOf(ValueRange tensors);

  int stepsLeft = 256;
  DenseMap<Value, Range> known;
};

} // namespace

/// No sum of two bounds within this overflows.
constexpr int64_t maxBound = int64_t{1} << 60;

template <typename Function>
static Bound combine(const Bound &a, const Bound &b, Function function) {
  return a && b ? Bound(function(*a, *b)) : std::nullopt;
}

/// For two bounds of which either will do.
template <typename Function>
static Bound tighter(const Bound &a, const Bound &b, Function function) {
  return a && b ? function(*a, *b) : a ? a : b;
}

static Expr smaller(const Expr &a, const Expr &b) { return min(a, b); }
static Expr larger(const Expr &a, const Expr &b) { return max(a, b); }

static bool isLess(const Bound &a, const Bound &b) {
  return a && b && provablyLess(*a, *b);
}

static bool isAtMost(const Bound &a, const Bound &b) {
  return a && b && provablyAtMost(*a, *b);
}

static Range rangeOfType(Type element) {
  unsigned bits = element.getIntOrFloatBitWidth();
  bool isUnsigned = element.isUnsignedInteger() || bits == 1;
  if (bits == 64)
    return {isUnsigned ? Bound(0) : std::nullopt, std::nullopt};
  if (isUnsigned)
    return {0, static_cast<int64_t>(llvm::maxUIntN(bits))};
  return {llvm::minIntN(bits), llvm::maxIntN(bits)};
}

/// `exact` if no value in it wraps around in `element`, and else no range.
static Range unlessWrapped(const Range &exact, Type element) {
  Range limits = rangeOfType(element);
  bool fits = isAtMost(limits.low.value_or(-maxBound), exact.low) &&
              isAtMost(exact.high, limits.high.value_or(maxBound));
  return fits ? exact : Range();
}

static Range rangeOfConstant(ConstantOp op) {
  ConstantData data(op);
  int64_t low = maxBound, high = -maxBound;
  for (int64_t i = 0; i < data.size(); ++i) {
    low = std::min(low, data.asInteger(i));
    high = std::max(high, data.asInteger(i));
  }
  return unlessWrapped({low, high}, elementTypeOf(op));
}

/// The product of two ranges of small sizes.
static Range multiply(const Range &a, const Range &b) {
  constexpr int64_t maxFactor = int64_t{1} << 30;
  for (const Range *factor : {&a, &b})
    if (!isAtMost(0, factor->low) || !isAtMost(factor->high, maxFactor))
      return {};
  return {combine(a.low, b.low, std::multiplies()),
          combine(a.high, b.high, std::multiplies())};
}

Range RangeAnalysis::infer(BinaryOp op) {
  Range a = rangeOf(op.getLhs()), b = rangeOf(op.getRhs());
  Type element = elementTypeOf(op);
  bool dividesCounts = isAtMost(0, a.low) && isLess(0, b.low);
  switch (op.getKind()) {
  case BinaryKind::Add:
    return unlessWrapped({combine(a.low, b.low, std::plus()),
                          combine(a.high, b.high, std::plus())},
                         element);
  case BinaryKind::Sub:
    return unlessWrapped({combine(a.low, b.high, std::minus()),
                          combine(a.high, b.low, std::minus())},
                         element);
  case BinaryKind::Mul:
    return unlessWrapped(multiply(a, b), element);
  case BinaryKind::Div:
    return dividesCounts ? Range{0, combine(a.high, b.low, floorDiv)} : Range();
  case BinaryKind::Rem:
    return dividesCounts ? Range{0, combine(b.high, 1, std::minus())} : Range();
  case BinaryKind::Max:
    return {tighter(a.low, b.low, larger), combine(a.high, b.high, larger)};
  case BinaryKind::Min:
    return {combine(a.low, b.low, smaller), tighter(a.high, b.high, smaller)};
  case BinaryKind::And:
    return element.isInteger(1) ? Range{combine(a.low, b.low, smaller), 1}
                                : Range();
  case BinaryKind::Or:
    return element.isInteger(1) ? Range{tighter(a.low, b.low, larger), 1}
                                : Range();
  default:
    return {};
  }
}

Range RangeAnalysis::infer(CompareOp op) {
  Range a = rangeOf(op.getLhs()), b = rangeOf(op.getRhs());
  auto holds = [&] {
    switch (op.getKind()) {
    case CompareKind::Eq:
      return isAtMost(a.high, b.low) && isAtMost(b.high, a.low);
    case CompareKind::Ne:
      return isLess(a.high, b.low) || isLess(b.high, a.low);
    case CompareKind::Lt:
      return isLess(a.high, b.low);
    case CompareKind::Le:
      return isAtMost(a.high, b.low);
    case CompareKind::Gt:
      return isLess(b.high, a.low);
    case CompareKind::Ge:
      return isAtMost(b.high, a.low);
    }
    llvm_unreachable("there is no other comparison");
  };
  return {holds() ? 1 : 0, 1};
}

Range RangeAnalysis::unionOf(ValueRange tensors) {
  Range all = rangeOf(tensors.front());
  for (Value tensor : tensors.drop_front()) {
    Range next = rangeOf(tensor);
    all = {combine(all.low, next.low, smaller),
           combine(all.high, next.high, larger)};
  }
  return all;
}

Range RangeAnalysis::infer(Operation *op) {
  Type element = elementTypeOf(op->getResult(0));
  return llvm::TypeSwitch<Operation *, Range>(op)
      .Case([&](ConstantOp constant) { return rangeOfConstant(constant); })
      .Case([&](IotaOp iota) { return Range{0, elementCount(iota) - 1}; })
      .Case([&](SizeOp size) {
        const Expr &value = size.getSize().getValues()[0];
        return unlessWrapped({value, value}, element);
      })
      .Case([&](CastOp cast) {
        return unlessWrapped(rangeOf(cast.getInput()), element);
      })
      .Case([&](SelectOp) { return unionOf(op->getOperands().drop_front()); })
      .Case<MaterializeOp, ConcatOp, PadOp>(
          [&](auto) { return unionOf(op->getOperands()); })
      .Case([&](SearchOp search) {
        return Range{0, shapeOf(search.getSorted()).back()};
      })
      .Case<BinaryOp, CompareOp>([&](auto typed) { return infer(typed); })
      .Default(Range());
}

Range RangeAnalysis::rangeOf(Value tensor) {
  tensor = stripViews(tensor);
  Type element = elementTypeOf(tensor);
  if (!element.isInteger())
    return {};
  if (auto found = known.find(tensor); found != known.end())
    return found->second;
  Operation *op = tensor.getDefiningOp();
  Range range = op && stepsLeft-- > 0 ? infer(op) : Range();
  auto orElse = [](const Bound &bound, const Bound &otherwise) {
    constexpr int64_t maxLength = 32;
    return bound && lengthOf(*bound) <= maxLength ? bound : otherwise;
  };
  Range limits = rangeOfType(element);
  return known[tensor] = {orElse(range.low, limits.low),
                          orElse(range.high, limits.high)};
}

bool isAlwaysTrue(Value condition) {
  return elementCount(condition) == 0 ||
         isAtMost(1, RangeAnalysis().rangeOf(condition).low);
}

} // namespace atlas
