//===- ExprBounds.cpp - The range of an expression ------------------------===//

#include "lib/Support/Expr.h"

#include "lib/Support/ExprDetail.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <algorithm>
#include <limits>
#include <map>

namespace atlas {

namespace {
struct Interval {
  int64_t low, high;
};
} // namespace

static int64_t saturate(__int128 value) {
  using Limits = std::numeric_limits<int64_t>;
  return static_cast<int64_t>(
      std::clamp<__int128>(value, Limits::min(), Limits::max()));
}

static Interval boundsOf(const Term &term) {
  Interval result{term.coefficient, term.coefficient};
  for (const AtomRef &atom : term.factors) {
    __int128 low = result.low, high = result.high;
    auto [least, most] =
        std::minmax({low * atom->lowerBound, low * atom->upperBound,
                     high * atom->lowerBound, high * atom->upperBound});
    result = {saturate(least), saturate(most)};
  }
  return result;
}

int64_t Expr::lowerBound() const {
  __int128 bound = offset;
  for (const Term &term : terms())
    bound += boundsOf(term).low;
  return saturate(bound);
}

int64_t Expr::upperBound() const {
  __int128 bound = offset;
  for (const Term &term : terms())
    bound += boundsOf(term).high;
  return saturate(bound);
}

static bool isBounded(const Expr &expr);

static bool isBounded(const AtomRef &atom) {
  switch (atom->kind) {
  case Atom::Dimension:
    return !atom->isOpenDimension();
  case Atom::Index:
  case Atom::FloorDiv:
    return isBounded(atom->lhs);
  case Atom::Mod:
    return isBounded(atom->rhs) ||
           (isBounded(atom->lhs) && atom->lhs.lowerBound() >= 0);
  case Atom::Min:
    return isBounded(atom->lhs) || isBounded(atom->rhs);
  case Atom::Max:
    return isBounded(atom->lhs) && isBounded(atom->rhs);
  }
  llvm_unreachable("unknown atom");
}

/// From above.
static bool isBounded(const Expr &expr) {
  return llvm::all_of(expr.terms(), [](const Term &term) {
    return boundsOf(term).high <= 0 ||
           llvm::all_of(term.factors, [&](const AtomRef &atom) {
             return isBounded(atom) &&
                    (atom->lowerBound >= 0 ||
                     (term.coefficient > 0 && term.factors.size() == 1) ||
                     (isBounded(-atom->lhs) && isBounded(-atom->rhs)));
           });
  });
}

std::optional<int64_t> Expr::maximum() const {
  return isBounded(*this) ? std::optional(upperBound()) : std::nullopt;
}

static bool hasHints(const Expr &expr) {
  bool found = false;
  expr.forEachVariable([&](const AtomRef &atom) {
    found |= atom->kind == Atom::Index ? hasHints(atom->lhs)
                                       : atom->hint < atom->upperBound;
  });
  return found;
}

/// The value at the hints of a size that plainly never falls as a dimension
/// grows. Most are such, and this is much quicker than a substitution.
static std::optional<int64_t> growingValueAtHints(const Expr &size) {
  int64_t sum = size.constantTerm();
  for (const Term &term : size.terms()) {
    int64_t product = term.coefficient;
    for (const AtomRef &atom : term.factors) {
      std::optional<int64_t> factor;
      if (atom->kind == Atom::Dimension) {
        factor = atom->hint;
      } else if (atom->kind == Atom::FloorDiv && atom->rhs.isConstant()) {
        if (std::optional<int64_t> dividend = growingValueAtHints(atom->lhs))
          factor = llvm::divideFloorSigned(*dividend, atom->rhs.constantTerm());
      }
      if (!factor || term.coefficient < 0 || atom->lowerBound < 0 ||
          llvm::MulOverflow(product, *factor, product))
        return std::nullopt;
    }
    if (llvm::AddOverflow(sum, product, sum))
      return std::nullopt;
  }
  return sum;
}

int64_t Expr::hint() const {
  int64_t bound = upperBound();
  if (!hasHints(*this))
    return bound;
  auto limit = [](const Atom &atom) -> std::optional<Expr> {
    return atom.kind == Atom::Index ? index(atom.id, atom.lhs.hint())
                                    : limitDimension(atom, atom.hint);
  };
  std::optional<int64_t> direct = growingValueAtHints(*this);
  int64_t value = direct ? *direct : substitute(limit).upperBound();
  return std::min(std::max({value, lowerBound(), int64_t(1)}), bound);
}

static Expr symbolicMaximum(const Expr &expr);

static Expr symbolicMaximum(const AtomRef &atom) {
  switch (atom->kind) {
  case Atom::Index:
    return atom->lhs - 1;
  case Atom::Mod:
    return atom->rhs.isConstant() ? Expr(atom->upperBound) : atom->rhs - 1;
  case Atom::FloorDiv:
    if (auto limit = exactDiv(symbolicMaximum(atom->lhs) + 1, atom->rhs))
      return *limit - 1;
    return Expr(atom);
  case Atom::Min:
    for (const Expr &side : {atom->lhs, atom->rhs})
      if (!side.isConstant() && !detail::hasIndex(side))
        return side;
    return Expr(atom);
  default:
    return Expr(atom);
  }
}

/// An upper bound in terms of the dimensions, so that `d0 < n` can be proved
/// for a variable that ranges over a dynamic n.
static Expr symbolicMaximum(const Expr &expr) {
  llvm::SmallVector<Expr, 8> bounds{expr.constantTerm()};
  for (const Term &term : expr.terms()) {
    bool grows = term.coefficient > 0 &&
                 llvm::all_of(term.factors, [](const AtomRef &atom) {
                   return atom->lowerBound >= 0;
                 });
    Expr bound(term);
    if (grows) {
      bound = term.coefficient;
      for (const AtomRef &atom : term.factors)
        bound *= symbolicMaximum(atom);
    }
    bounds.push_back(std::move(bound));
  }
  return detail::plainSum(bounds);
}

bool provablyLess(const Expr &a, const Expr &b) {
  if (a.upperBound() < b.lowerBound())
    return true;
  if (a.lowerBound() >= b.upperBound())
    return false;
  Expr difference = detail::plainSum(a, -b);
  return difference.upperBound() < 0 ||
         symbolicMaximum(difference).upperBound() < 0;
}

static Expr magnitudeBound(const AtomRef &atom) {
  Expr itself(atom);
  if (atom->kind == Atom::Index)
    return magnitudeBound(atom->lhs);
  if (atom->lowerBound >= 0 && !detail::hasIndex(itself))
    return itself;
  if (atom->kind == Atom::Mod)
    return magnitudeBound(atom->rhs);
  Expr lhs = magnitudeBound(atom->lhs);
  if (atom->kind == Atom::FloorDiv)
    return detail::hasIndex(atom->rhs) ? lhs : ceilDiv(lhs, max(atom->rhs, 1));
  Expr rhs = magnitudeBound(atom->rhs);
  return atom->kind == Atom::Min && atom->lowerBound >= 0 ? min(lhs, rhs)
                                                          : max(lhs, rhs);
}

static Expr magnitudeOf(int64_t coefficient) {
  return saturate(coefficient < 0 ? -__int128(coefficient) : coefficient);
}

Expr magnitudeBound(llvm::ArrayRef<Expr> values) {
  // The greatest coefficient of each product of atoms. No atom here is
  // negative.
  std::map<Expr, int64_t, Expr::Order> greatest;
  auto note = [&](const Expr &product, int64_t coefficient) {
    int64_t &known = greatest[product];
    known = std::max(known, coefficient);
  };
  for (const Expr &value : values) {
    llvm::SmallVector<Expr> bounds{magnitudeOf(value.constantTerm())};
    for (const Term &term : value.terms()) {
      Expr &bound = bounds.emplace_back(magnitudeOf(term.coefficient));
      for (const AtomRef &atom : term.factors)
        bound *= magnitudeBound(atom);
    }
    Expr sum = detail::plainSum(bounds);
    note(1, sum.constantTerm());
    for (const Term &term : sum.terms())
      note(Expr(Term{1, term.factors}), term.coefficient);
  }
  llvm::SmallVector<Expr> addends;
  for (const auto &[product, coefficient] : greatest)
    addends.push_back(product * coefficient);
  return detail::plainSum(addends);
}

} // namespace atlas
