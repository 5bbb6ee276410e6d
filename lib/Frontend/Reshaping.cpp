//===- Reshaping.cpp - Element counts that agree only in some runs --------===//

#include "lib/Frontend/Reshaping.h"

#include "lib/Frontend/Agreement.h"

namespace atlas::importer {

/// The remainder that `term` is a multiple of, if it is by a number.
static const Atom *asRemainder(const Term &term) {
  const Atom &atom = *term.factors.front();
  return term.factors.size() == 1 && atom.kind == Atom::Mod &&
                 atom.rhs.isConstant()
             ? &atom
             : nullptr;
}

/// `size` with `a` for each term `mod(a, modulus)`, which is congruent to it.
static Expr withoutRemainders(const Expr &size, const Expr &modulus) {
  Expr result = size;
  for (const Term &term : size.terms())
    if (const Atom *atom = asRemainder(term); atom && atom->rhs == modulus)
      result +=
          (withoutRemainders(atom->lhs, modulus) - mod(atom->lhs, modulus)) *
          term.coefficient;
  return result;
}

/// Spells an extent that was padded to a multiple, such as
/// `n + mod(4 - mod(n, 4), 4)`, as that multiple: `floordiv(..., 4) * 4`.
static Expr withFactorShown(const Expr &extent) {
  for (const Term &term : extent.terms())
    if (const Atom *atom = asRemainder(term);
        atom && exactDiv(withoutRemainders(extent, atom->rhs), atom->rhs))
      return floorDiv(extent, atom->rhs) * atom->rhs;
  return extent;
}

static Shape withFactorsShown(Sizes shape) {
  return llvm::map_to_vector<4>(shape, withFactorShown);
}

/// Where each extent that changes is split as `e` into `floordiv(e, k)` and
/// `k`, the counts agree just if those divisions are exact.
static std::optional<Tensor> splitExactly(const Tensor &x, Sizes shape) {
  Shape whole = x.shape();
  llvm::SmallVector<std::pair<Expr, Expr>> divisions;
  for (Expr &extent : whole) {
    const auto *factor = llvm::find_if(shape, [&](const Expr &k) {
      return k.lowerBound() >= 1 && !exactDiv(extent, k) &&
             llvm::is_contained(shape, floorDiv(extent, k));
    });
    if (factor == shape.end() || llvm::is_contained(shape, extent))
      continue;
    divisions.emplace_back(extent, *factor);
    extent = floorDiv(extent, *factor) * *factor;
  }
  if (product(whole) != product(shape) ||
      (x.rank() > 1 && elementCount(x.value()).lowerBound() <= 0))
    return std::nullopt;
  for (const auto &[extent, factor] : divisions)
    checkMultiple(x.graph(), extent, factor);
  return respell(x, whole).reshape(shape);
}

/// Where the counts agree just if one extent of `x` has a certain value.
static std::optional<Tensor> conformOneAxis(const Tensor &x, Sizes shape) {
  for (int64_t axis : range(0, x.rank())) {
    Shape extents = x.shape();
    if (std::exchange(extents[axis], 1).isConstant() ||
        product(extents).lowerBound() <= 0)
      continue;
    std::optional<Expr> needed = exactDiv(product(shape), product(extents));
    if (!needed || !mayBeEqual(x.extent(axis), *needed))
      continue;
    extents[axis] = *needed;
    if (product(extents) == product(shape))
      return conform(x, extents).reshape(shape);
  }
  return std::nullopt;
}

/// Merges the axes between those that the shapes share at either end, and
/// compares the two counts of that part.
static Tensor conformMiddle(const Tensor &x, Sizes shape) {
  Shape own = x.shape();
  Sizes from = own, to = shape;
  auto isShared = [](const Expr &a, const Expr &b) {
    return a == b && a.lowerBound() >= 1;
  };
  Expr outer = 1, inner = 1;
  for (; !from.empty() && !to.empty() && isShared(from.front(), to.front());
       to.consume_front())
    outer *= from.consume_front();
  for (; !from.empty() && !to.empty() && isShared(from.back(), to.back());
       to.consume_back())
    inner *= from.consume_back();
  checkEqual(x.graph(), product(from), product(to),
             {"cannot reshape {0} elements to {1}"});
  Tensor merged = respell(
      {x.graph(),
       x.graph().builder.reshape(x.value(), {outer, product(from), inner})},
      {outer, product(to), inner});
  return {x.graph(), x.graph().builder.reshape(merged.value(), shape)};
}

Tensor reshapeIfCountsAgree(const Tensor &x, Sizes shape) {
  require(mayBeEqual(elementCount(x.value()), product(shape)),
          "cannot reshape {0} to {1}: the element counts differ",
          toString(x.shape()), toString(shape));
  if (Shape from = withFactorsShown(x.shape()), to = withFactorsShown(shape);
      product(from) == product(to))
    return respell(respell(x, from).reshape(to), shape);
  if (std::optional<Tensor> y = splitExactly(x, shape))
    return *y;
  if (std::optional<Tensor> y = conformOneAxis(x, shape))
    return *y;
  return conformMiddle(x, shape);
}

Expr inferExtent(const Tensor &x, Sizes others) {
  Shape own = x.shape(), rest;
  if (std::optional<Expr> extent = exactDiv(product(own), product(others)))
    return *extent;
  if (std::optional<Expr> extent = exactDiv(product(withFactorsShown(own)),
                                            product(withFactorsShown(others))))
    return *extent;
  for (const Expr &extent : others) {
    if (auto *same = llvm::find(own, extent); same != own.end())
      own.erase(same);
    else
      rest.push_back(extent);
  }
  Expr count = product(own), factor = product(rest);
  require(product(others) != 0 &&
              !Guard{Guard::MultipleOf, count, factor}.neverHolds(),
          "cannot reshape {0} to {1} and a -1", toString(x.shape()),
          toString(others));
  checkMultiple(x.graph(), count, factor);
  return floorDiv(count, max(factor, 1));
}

} // namespace atlas::importer
