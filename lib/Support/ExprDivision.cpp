//===- ExprDivision.cpp - Simplifying floordiv and mod --------------------===//
//
// Reshapes take offsets apart with floordiv and mod, and addressing puts them
// together again. These rules cancel the two, so that most accesses end up
// affine.
//
//===----------------------------------------------------------------------===//

#include "lib/Support/ExprDetail.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <numeric>

using llvm::divideFloorSigned;

namespace atlas {
namespace {
/// dividend = quotient * divisor + remainder, whatever the remainder's range.
struct Split {
  Expr quotient, remainder;
};

/// dividend = high * factor + low, with low in [0, factor), for a `factor` that
/// leaves `cofactor` of the divisor.
struct Digits {
  Expr high, low, factor, cofactor;
};
} // namespace

static auto findFactor(llvm::SmallVectorImpl<AtomRef> &factors,
                       const AtomRef &wanted) {
  return llvm::find_if(factors, [&](const AtomRef &atom) {
    return compare(*atom, *wanted) == 0;
  });
}

static std::optional<Term> divideTerm(Term dividend, const Term &divisor) {
  if (divisor.coefficient != -1 &&
      dividend.coefficient % divisor.coefficient != 0)
    return std::nullopt;
  for (const AtomRef &atom : divisor.factors) {
    auto *found = findFactor(dividend.factors, atom);
    if (found == dividend.factors.end())
      return std::nullopt;
    dividend.factors.erase(found);
  }
  dividend.coefficient /= divisor.coefficient;
  return dividend;
}

/// Polynomial long division, by the divisor's term of highest degree.
static Split split(const Expr &dividend, const Expr &divisor) {
  Term leading{divisor.constantTerm(), {}};
  for (const Term &term : divisor.terms())
    if (term.factors.size() > leading.factors.size())
      leading = term;

  llvm::SmallVector<Expr, 8> quotient, remainder{dividend};
  auto take = [&](const Expr &part) {
    quotient.push_back(part);
    remainder.push_back(-(part * divisor));
  };
  for (const Term &term : dividend.terms())
    if (std::optional<Term> part = divideTerm(term, leading))
      take(Expr(*part));
  if (divisor.isConstant())
    take(divideFloorSigned(dividend.constantTerm(), leading.coefficient));
  return {detail::plainSum(quotient), detail::plainSum(remainder)};
}

std::optional<Expr> exactDiv(const Expr &a, const Expr &b) {
  if (b == 0)
    return std::nullopt;
  Split parts = split(a, b);
  return parts.remainder == 0 ? std::optional(parts.quotient) : std::nullopt;
}

static bool isBelow(const Expr &value, const Expr &limit) {
  return value.lowerBound() >= 0 && provablyLess(value, limit);
}

/// Moves out of the dividend all that the divisor divides. If the remainder
/// then spans no multiple of the divisor, it ends up in [0, divisor).
static Split reduce(const Expr &dividend, const Expr &divisor) {
  Split parts = split(dividend, divisor);
  if (std::optional<int64_t> size = divisor.asConstant()) {
    int64_t first = divideFloorSigned(parts.remainder.lowerBound(), *size);
    if (first == divideFloorSigned(parts.remainder.upperBound(), *size))
      return {parts.quotient + first, parts.remainder - first * *size};
    return parts;
  }
  bool isMonomial = divisor.terms().size() == 1 && divisor.constantTerm() == 0;
  return isMonomial || isBelow(parts.remainder, divisor) ? parts
                                                         : Split{0, dividend};
}

/// The largest monomial that divides both `a` and `b`, but for the powers of
/// its atoms, which are those of `a`.
static Term commonFactor(Term a, Term b) {
  a.coefficient = std::gcd(a.coefficient, b.coefficient);
  llvm::erase_if(a.factors, [&](const AtomRef &atom) {
    return findFactor(b.factors, atom) == b.factors.end();
  });
  return a;
}

/// The same for all the terms of `sum`.
static Term commonFactor(const Expr &sum) {
  Term common = sum.constantTerm() != 0 || sum.isConstant()
                    ? Term{sum.constantTerm(), {}}
                    : sum.terms().front();
  for (const Term &term : sum.terms())
    common = commonFactor(std::move(common), term);
  return common;
}

static std::optional<Digits> splitDigits(const Expr &dividend,
                                         const Expr &divisor) {
  Term common = commonFactor(divisor);
  llvm::SmallVector<Expr> tried{1};
  for (const Term &term : dividend.terms()) {
    Expr factor(commonFactor(term, common));
    if (llvm::is_contained(tried, factor))
      continue;
    tried.push_back(factor);
    std::optional<Expr> cofactor = exactDiv(divisor, factor);
    if (!cofactor)
      continue;
    Split parts = reduce(dividend, factor);
    if (isBelow(parts.remainder, factor))
      return Digits{parts.quotient, parts.remainder, factor, *cofactor};
  }
  return std::nullopt;
}

/// Whether `a`, less its constant term, is a multiple of the constant `b`.
/// After `reduce`, only a dimension's divisor can make it one.
static bool variesInMultiples(const Expr &a, const Expr &b) {
  return b.isConstant() && !a.isConstant() &&
         (a - a.constantTerm()).isMultipleOf(b.constantTerm());
}

/// A number that `a floordiv b` is always a multiple of.
static int64_t divisorOfQuotient(const Expr &a, const Expr &b) {
  const Atom *atom = a.asAtom();
  return atom && variesInMultiples(a, b) ? atom->divisor / b.constantTerm() : 1;
}

/// floordiv for a dividend that `reduce` leaves whole.
static Expr divideReduced(const Expr &a, const Expr &b) {
  if (isBelow(a, b))
    return 0;
  if (a.constantTerm() != 0 && variesInMultiples(a, b))
    return floorDiv(a - a.constantTerm(), b) + floorDiv(a.constantTerm(), b);
  if (std::optional<Digits> digits = splitDigits(a, b))
    return floorDiv(digits->high, digits->cofactor);
  if (const Atom *inner = a.asAtom()) {
    if (inner->kind == Atom::FloorDiv)
      return floorDiv(inner->lhs, inner->rhs * b);
    if (inner->kind == Atom::Mod)
      if (std::optional<Expr> rest = exactDiv(inner->rhs, b))
        return mod(floorDiv(inner->lhs, b), *rest);
  }
  // Exporters spell the extent after several strides both nested and flat.
  Expr varying = a - a.constantTerm();
  if (const Atom *inner = varying.asAtom();
      inner && inner->kind == Atom::FloorDiv && inner->rhs.isConstant())
    return floorDiv(inner->lhs + inner->rhs * a.constantTerm(), inner->rhs * b);
  int64_t least = std::max<int64_t>(b.lowerBound(), 1);
  int64_t most = std::max<int64_t>(b.upperBound(), 1);
  int64_t low = a.lowerBound(), high = a.upperBound();
  return detail::makeAtom({Atom::FloorDiv,
                           divideFloorSigned(low, low < 0 ? least : most),
                           divideFloorSigned(high, high < 0 ? most : least), a,
                           b, 0, "", divisorOfQuotient(a, b)});
}

Expr floorDiv(const Expr &a, const Expr &b) {
  if (b.upperBound() <= 0)
    return 0; // Only an empty tensor's index divides by zero.
  Split parts = reduce(a, b);
  return detail::plainSum(parts.quotient, divideReduced(parts.remainder, b));
}

Expr ceilDiv(const Expr &a, const Expr &b) { return floorDiv(a + b - 1, b); }

Expr mod(const Expr &a, const Expr &b) {
  if (b.upperBound() <= 0)
    return 0;
  Expr rest = reduce(a, b).remainder;
  if (isBelow(rest, b))
    return rest;
  if (variesInMultiples(rest, b))
    return mod(rest.constantTerm(), b);
  if (std::optional<Digits> digits = splitDigits(rest, b))
    return detail::plainSum(
        mod(digits->high, digits->cofactor) * digits->factor, digits->low);
  if (const Atom *inner = rest.asAtom())
    if (inner->kind == Atom::Mod && exactDiv(inner->rhs, b))
      return mod(inner->lhs, b);
  int64_t high = b.upperBound() - 1;
  if (rest.lowerBound() >= 0)
    high = std::min(high, rest.upperBound());
  return detail::makeAtom({Atom::Mod, 0, high, rest, b});
}

/// The number of floordiv and mod operations in `expr`.
static unsigned countDivisions(const Expr &expr) {
  unsigned count = 0;
  for (const Term &term : expr.terms())
    for (const AtomRef &atom : term.factors)
      if (!atom->isVariable())
        count += 1 + countDivisions(atom->lhs) + countDivisions(atom->rhs);
  return count;
}

/// Tries to merge the digit `scale * (x mod b)` of `sum` with the next one up.
static std::optional<Expr> mergeDigit(const Expr &sum, const Expr &scale,
                                      const AtomRef &digit) {
  const Expr &x = digit->lhs, &b = digit->rhs;
  Expr above = floorDiv(x, b);
  auto replace = [&](const Expr &nextDigit,
                     const Expr &merged) -> std::optional<Expr> {
    Expr pair = detail::plainSum(nextDigit * b, Expr(digit));
    Expr result =
        detail::plainSum(sum, detail::plainSum(merged, -pair) * scale);
    // Where the digits have changed places, as in `x % 2 * 58 + x / 2`, the
    // merged form `58 * x - 115 * (x / 2)` is a difference of large terms. Its
    // bounds are loose, and each further shuffle would multiply them.
    bool cancels = result.lowerBound() < std::min<int64_t>(sum.lowerBound(), 0);
    if (!cancels && countDivisions(result) < countDivisions(sum))
      return result;
    return std::nullopt;
  };

  if (std::optional<Expr> result = replace(above, x))
    return result;
  for (const Term &term : sum.terms())
    for (const AtomRef &atom : term.factors)
      if (atom->kind == Atom::Mod && atom->lhs == above)
        if (auto result = replace(Expr(atom), mod(x, b * atom->rhs)))
          return result;
  return std::nullopt;
}

Expr detail::recombine(const Expr &sum) {
  if (sum.terms().size() < 2)
    return sum;
  for (const Term &term : sum.terms())
    for (auto [position, atom] : llvm::enumerate(term.factors)) {
      if (atom->kind != Atom::Mod)
        continue;
      Term scale = term;
      scale.factors.erase(scale.factors.begin() + position);
      if (std::optional<Expr> merged = mergeDigit(sum, Expr(scale), atom))
        return recombine(*merged);
    }
  return sum;
}

} // namespace atlas
