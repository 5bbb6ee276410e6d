//===- Expr.cpp - Polynomials and substitution ----------------------------===//

#include "lib/Support/Expr.h"

#include "lib/Support/ExprDetail.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <algorithm>
#include <numeric>

using llvm::ArrayRef;

namespace atlas {

//===----------------------------------------------------------------------===//
// Order
//===----------------------------------------------------------------------===//

static std::strong_ordering compareFactors(const Term &a, const Term &b) {
  return std::lexicographical_compare_three_way(
      a.factors.begin(), a.factors.end(), b.factors.begin(), b.factors.end(),
      [](const AtomRef &x, const AtomRef &y) { return compare(*x, *y); });
}

static bool precedes(const Term &a, const Term &b) {
  return compareFactors(a, b) < 0;
}

std::strong_ordering compare(const Atom &a, const Atom &b) {
  if (&a == &b)
    return std::strong_ordering::equal;
  if (auto order =
          std::tie(a.kind, a.id, a.name) <=> std::tie(b.kind, b.id, b.name);
      order != 0)
    return order;
  if (auto order = compare(a.lhs, b.lhs); order != 0)
    return order;
  if (auto order = compare(a.rhs, b.rhs); order != 0)
    return order;
  return std::tie(a.lowerBound, a.upperBound, a.divisor, a.hint) <=>
         std::tie(b.lowerBound, b.upperBound, b.divisor, b.hint);
}

std::strong_ordering compare(const Expr &a, const Expr &b) {
  ArrayRef<Term> x = a.terms(), y = b.terms();
  auto order = std::lexicographical_compare_three_way(
      x.begin(), x.end(), y.begin(), y.end(), [](const Term &s, const Term &t) {
        auto factors = compareFactors(s, t);
        return factors != 0 ? factors : s.coefficient <=> t.coefficient;
      });
  return order != 0 ? order : a.constantTerm() <=> b.constantTerm();
}

bool operator==(const Expr &a, const Expr &b) {
  return a.offset == b.offset &&
         (a.termList == b.termList || compare(a, b) == 0);
}

bool Expr::Order::operator()(const Expr &a, const Expr &b) const {
  return compare(a, b) < 0;
}

llvm::hash_code hash_value(const Expr &expr) {
  llvm::hash_code hash = llvm::hash_value(expr.constantTerm());
  for (const Term &term : expr.terms())
    for (const AtomRef &atom : term.factors)
      hash = llvm::hash_combine(hash, term.coefficient, atom->kind, atom->id,
                                atom->name, atom->lhs, atom->rhs);
  return hash;
}

//===----------------------------------------------------------------------===//
// Construction
//===----------------------------------------------------------------------===//

/// Coefficients wrap, as the model's own int64 arithmetic does.
static int64_t wrappingAdd(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + b);
}
static int64_t wrappingMul(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * b);
}

Expr::Expr(AtomRef atom) : Expr(Term{1, {std::move(atom)}}) {}

Expr::Expr(const Term &term) {
  if (term.factors.empty())
    offset = term.coefficient;
  else if (term.coefficient != 0)
    termList = std::make_shared<const std::vector<Term>>(1, term);
}

Expr detail::makeAtom(Atom atom) {
  if (atom.lowerBound == atom.upperBound)
    return atom.lowerBound;
  return Expr(std::make_shared<const Atom>(std::move(atom)));
}

Expr Expr::dimension(llvm::StringRef name, int64_t min, int64_t max,
                     int64_t divisor, std::optional<int64_t> hint) {
  if (max > unbounded - divisor) {
    constexpr int64_t usualOpenSize = 512;
    max = unbounded - unbounded % divisor;
    hint = hint.value_or(usualOpenSize);
  }
  assert(min % divisor == 0 && max % divisor == 0);
  int64_t usual = std::max({hint.value_or(max), min, divisor});
  usual = llvm::divideCeilSigned(std::min(usual, max), divisor) * divisor;
  return detail::makeAtom(
      {Atom::Dimension, min, max, 0, 0, 0, name.str(), divisor, usual});
}

Expr limitDimension(const Atom &dimension, int64_t limit) {
  int64_t max = std::clamp(limit, dimension.lowerBound, dimension.upperBound);
  return Expr::dimension(dimension.name, dimension.lowerBound,
                         max - max % dimension.divisor, dimension.divisor,
                         dimension.hint);
}

Expr Expr::index(unsigned id, const Expr &extent) {
  int64_t last = std::max<int64_t>(extent.upperBound(), 1) - 1;
  return detail::makeAtom({Atom::Index, 0, last, extent, 0, id});
}

Expr Expr::sum(std::vector<Term> terms, int64_t constant) {
  if (!llvm::is_sorted(terms, precedes))
    llvm::sort(terms, precedes);
  std::vector<Term> merged;
  merged.reserve(terms.size());
  for (Term &term : terms) {
    if (!merged.empty() && compareFactors(merged.back(), term) == 0)
      merged.back().coefficient =
          wrappingAdd(merged.back().coefficient, term.coefficient);
    else
      merged.push_back(std::move(term));
  }
  llvm::erase_if(merged, [](const Term &t) { return t.coefficient == 0; });
  Expr result(constant);
  if (!merged.empty())
    result.termList =
        std::make_shared<const std::vector<Term>>(std::move(merged));
  return result;
}

const Atom *Expr::asAtom() const {
  if (offset != 0 || terms().size() != 1)
    return nullptr;
  const Term &term = terms().front();
  return term.coefficient == 1 && term.factors.size() == 1
             ? term.factors.front().get()
             : nullptr;
}

Expr detail::plainSum(const Expr &a, const Expr &b) {
  if (a.isConstant() || b.isConstant())
    return a + b;
  std::vector<Term> terms;
  terms.reserve(a.terms().size() + b.terms().size());
  std::ranges::merge(a.terms(), b.terms(), std::back_inserter(terms), precedes);
  return Expr::sum(std::move(terms),
                   wrappingAdd(a.constantTerm(), b.constantTerm()));
}

Expr detail::plainSum(ArrayRef<Expr> addends) {
  std::vector<Term> terms;
  int64_t constant = 0;
  for (const Expr &addend : addends) {
    llvm::append_range(terms, addend.terms());
    constant = wrappingAdd(constant, addend.constantTerm());
  }
  return Expr::sum(std::move(terms), constant);
}

Expr &Expr::operator+=(const Expr &other) {
  if (!isConstant() && !other.isConstant())
    return *this = detail::recombine(detail::plainSum(*this, other));
  if (isConstant())
    termList = other.termList;
  offset = wrappingAdd(offset, other.offset);
  return *this;
}

Expr operator+(const Expr &a, const Expr &b) { return Expr(a) += b; }

/// What adding `addends` one by one gives. Only a `mod` can recombine, so
/// without one a long sum is built at once.
static Expr sumOf(ArrayRef<Expr> addends) {
  auto isMod = [](const AtomRef &atom) { return atom->kind == Atom::Mod; };
  for (const Expr &addend : addends)
    for (const Term &term : addend.terms())
      if (llvm::any_of(term.factors, isMod))
        return std::accumulate(addends.begin(), addends.end(), Expr());
  return detail::plainSum(addends);
}

/// `term` with one division less, if it multiplies an exact quotient by its
/// divisor: `floordiv(n, 8) * 16` is `n * 2` where n is a multiple of 8.
static std::optional<Expr> cancelDivision(const Term &term) {
  for (auto [position, atom] : llvm::enumerate(term.factors)) {
    int64_t divisor = atom->rhs.asConstant().value_or(0);
    if (atom->kind != Atom::FloorDiv || divisor == 0 ||
        term.coefficient % divisor != 0 || !atom->lhs.isMultipleOf(divisor))
      continue;
    Term rest{term.coefficient / divisor, term.factors};
    rest.factors.erase(rest.factors.begin() + position);
    return Expr(rest) * atom->lhs;
  }
  return std::nullopt;
}

static Expr cancelDivisions(const Expr &sum) {
  for (const Term &term : sum.terms())
    if (std::optional<Expr> simpler = cancelDivision(term)) {
      Expr negated(Term{wrappingMul(term.coefficient, -1), term.factors});
      return cancelDivisions(
          detail::plainSum(detail::plainSum(sum, negated), *simpler));
    }
  return sum;
}

Expr operator*(const Expr &a, const Expr &b) {
  if (a.isConstant() && b.isConstant())
    return wrappingMul(a.constantTerm(), b.constantTerm());
  if (a == 1 || b == 1)
    return a == 1 ? b : a;
  std::vector<Term> terms;
  for (const Term &s : a.terms()) {
    terms.push_back({wrappingMul(s.coefficient, b.constantTerm()), s.factors});
    for (const Term &t : b.terms()) {
      Term &both = terms.emplace_back(wrappingMul(s.coefficient, t.coefficient),
                                      s.factors);
      llvm::append_range(both.factors, t.factors);
      llvm::sort(both.factors, [](const AtomRef &x, const AtomRef &y) {
        return compare(*x, *y) < 0;
      });
    }
  }
  for (const Term &t : b.terms())
    terms.push_back({wrappingMul(t.coefficient, a.constantTerm()), t.factors});
  return cancelDivisions(Expr::sum(
      std::move(terms), wrappingMul(a.constantTerm(), b.constantTerm())));
}

Expr operator-(const Expr &a) { return a * -1; }
Expr operator-(const Expr &a, const Expr &b) { return a + -b; }
Expr &Expr::operator*=(const Expr &other) { return *this = *this * other; }

/// `x + c`, if `value` is `kind(x, k) + c` for constants k and c.
static std::optional<Expr> unclamped(const Expr &value, Atom::Kind kind) {
  Expr varying = value - value.constantTerm();
  const Atom *clamp = varying.asAtom();
  if (!clamp || clamp->kind != kind ||
      !(clamp->lhs.isConstant() || clamp->rhs.isConstant()))
    return std::nullopt;
  return (clamp->lhs.isConstant() ? clamp->rhs : clamp->lhs) +
         value.constantTerm();
}

/// Whether `whole` is the `kind`, a min or a max, of `part` and other values.
static bool absorbs(const Expr &whole, const Expr &part, Atom::Kind kind) {
  const Atom *atom = whole.asAtom();
  return atom && atom->kind == kind &&
         (atom->lhs == part || atom->rhs == part ||
          absorbs(atom->lhs, part, kind) || absorbs(atom->rhs, part, kind));
}

Expr min(const Expr &a, const Expr &b) {
  if (provablyAtMost(a, b) || absorbs(a, b, Atom::Min))
    return a;
  if (provablyAtMost(b, a) || absorbs(b, a, Atom::Min))
    return b;
  // A constant sorts first. As it is below the other side's bound, it makes an
  // inner clamp to a constant redundant.
  auto [first, second] = std::minmax(a, b, Expr::Order());
  if (auto inner = unclamped(second, Atom::Min); inner && first.isConstant())
    return min(first, *inner);
  return detail::makeAtom({Atom::Min, std::min(a.lowerBound(), b.lowerBound()),
                           std::min(a.upperBound(), b.upperBound()), first,
                           second});
}

Expr max(const Expr &a, const Expr &b) {
  if (provablyAtMost(b, a) || absorbs(a, b, Atom::Max))
    return a;
  if (provablyAtMost(a, b) || absorbs(b, a, Atom::Max))
    return b;
  auto [first, second] = std::minmax(a, b, Expr::Order());
  if (auto inner = unclamped(second, Atom::Max); inner && first.isConstant())
    return max(first, *inner);
  return detail::makeAtom({Atom::Max, std::max(a.lowerBound(), b.lowerBound()),
                           std::max(a.upperBound(), b.upperBound()), first,
                           second});
}

//===----------------------------------------------------------------------===//
// Queries and substitution
//===----------------------------------------------------------------------===//

bool Expr::isMultipleOf(int64_t factor) const {
  return offset % factor == 0 && llvm::all_of(terms(), [&](const Term &term) {
           int64_t missing = factor;
           for (const AtomRef &atom : term.factors)
             missing /= std::gcd(missing, atom->divisor);
           return term.coefficient % missing == 0;
         });
}

void Expr::forEachVariable(
    llvm::function_ref<void(const AtomRef &)> visit) const {
  for (const Term &term : terms())
    for (const AtomRef &atom : term.factors) {
      if (atom->isVariable()) {
        visit(atom);
      } else {
        atom->lhs.forEachVariable(visit);
        atom->rhs.forEachVariable(visit);
      }
    }
}

bool detail::hasIndex(const Expr &expr) {
  bool found = false;
  expr.forEachVariable(
      [&](const AtomRef &atom) { found |= atom->kind == Atom::Index; });
  return found;
}

bool Expr::dependsOn(const Expr &variable) const {
  const Atom *wanted = variable.asAtom();
  bool found = false;
  if (wanted)
    forEachVariable(
        [&](const AtomRef &atom) { found |= compare(*atom, *wanted) == 0; });
  return found;
}

std::optional<Expr> Expr::strideOf(const Expr &variable) const {
  llvm::SmallVector<Expr> cofactors;
  for (const Term &term : terms()) {
    if (!Expr(term).dependsOn(variable))
      continue;
    std::optional<Expr> cofactor = exactDiv(Expr(term), variable);
    if (!cofactor || cofactor->dependsOn(variable))
      return std::nullopt;
    cofactors.push_back(*cofactor);
  }
  return sumOf(cofactors);
}

static Expr
substituteAtom(const AtomRef &atom,
               llvm::function_ref<std::optional<Expr>(const Atom &)> replace) {
  if (atom->isVariable())
    return replace(*atom).value_or(Expr(atom));
  Expr lhs = atom->lhs.substitute(replace), rhs = atom->rhs.substitute(replace);
  if (lhs == atom->lhs && rhs == atom->rhs)
    return Expr(atom);
  switch (atom->kind) {
  case Atom::FloorDiv:
    return floorDiv(lhs, rhs);
  case Atom::Mod:
    return mod(lhs, rhs);
  case Atom::Min:
    return min(lhs, rhs);
  default:
    return max(lhs, rhs);
  }
}

Expr Expr::substitute(
    llvm::function_ref<std::optional<Expr>(const Atom &)> replace) const {
  if (isConstant())
    return *this;
  llvm::SmallVector<Expr, 8> values{offset};
  for (const Term &term : terms()) {
    Expr &value = values.emplace_back(term.coefficient);
    for (const AtomRef &atom : term.factors)
      value *= substituteAtom(atom, replace);
  }
  return sumOf(values);
}

Expr Expr::substitute(const Expr &variable, const Expr &value) const {
  const Atom *wanted = variable.asAtom();
  return substitute([&](const Atom &atom) -> std::optional<Expr> {
    if (wanted && compare(atom, *wanted) == 0)
      return value;
    return std::nullopt;
  });
}

Expr Expr::compose(ArrayRef<Expr> values) const {
  return substitute([&](const Atom &atom) -> std::optional<Expr> {
    if (atom.kind == Atom::Index && atom.id < values.size())
      return values[atom.id];
    return std::nullopt;
  });
}

//===----------------------------------------------------------------------===//
// Shapes and indices
//===----------------------------------------------------------------------===//

Expr product(ArrayRef<Expr> values) {
  Expr result = 1;
  for (const Expr &value : values)
    result *= value;
  return result;
}

Expr linearize(ArrayRef<Expr> index, ArrayRef<Expr> shape) {
  Expr offset = 0;
  for (auto [coordinate, extent] : llvm::zip_equal(index, shape))
    offset = offset * extent + coordinate;
  return offset;
}

Index delinearize(const Expr &offset, ArrayRef<Expr> shape) {
  Index index(shape.size());
  if (product(shape) == 0)
    return index;
  // The outermost coordinate needs no modulus: the offset is in range.
  size_t outermost =
      llvm::find_if(shape, [](const Expr &e) { return e != 1; }) -
      shape.begin();
  Expr rest = offset;
  for (size_t axis = shape.size(); axis-- > outermost;) {
    index[axis] = axis == outermost ? rest : mod(rest, shape[axis]);
    rest = floorDiv(rest, shape[axis]);
  }
  return index;
}

Index identityIndex(ArrayRef<Expr> shape) {
  Index index;
  for (auto [axis, extent] : llvm::enumerate(shape))
    index.push_back(Expr::index(axis, extent));
  return index;
}

Index compose(ArrayRef<Expr> map, ArrayRef<Expr> values) {
  Index index;
  for (const Expr &coordinate : map)
    index.push_back(coordinate.compose(values));
  return index;
}

} // namespace atlas
