//===- Broadcasting.cpp - Extents that may be 1 in some runs --------------===//

#include "lib/Frontend/Broadcasting.h"

#include "lib/Frontend/Agreement.h"
#include "llvm/ADT/SetOperations.h"

namespace atlas::importer {

static bool mayBeOne(const Expr &extent) { return mayBeEqual(extent, {1}); }

static Broadcasting::Names namesIn(const Expr &extent) {
  return needsFixed(extent).dimensions;
}

/// An extent that is 0 or 1 can only be meant to broadcast.
static bool isUnit(const Expr &extent, const Expr &other) {
  return extent.upperBound() == 1 && other.upperBound() > 1;
}

Shape Broadcasting::operandsOf(const Expr &extent) const {
  auto found = operands.find(extent);
  return found == operands.end() ? Shape{extent} : found->second;
}

bool Broadcasting::includes(const Expr &extent, const Expr &other) const {
  return std::ranges::includes(operandsOf(extent), operandsOf(other),
                               Expr::Order());
}

bool Broadcasting::mayStretch(const Expr &a, const Expr &b) {
  if (!mayBeOne(a) && !mayBeOne(b))
    return false;
  if (!mayBeEqual(a, b) || isUnit(a, b) || isUnit(b, a))
    return true;
  Names names = namesIn(a), others = namesIn(b);
  if (llvm::set_intersects(names, others) && !operands.contains(a) &&
      !operands.contains(b))
    return false;
  // No other compile could lift a guard on a size from data.
  if (comesFromData(a) || comesFromData(b))
    return true;
  names.merge(others);
  if (rigid && !llvm::set_intersects(names, *rigid))
    return true;
  unstretched.insert(std::move(names));
  return false;
}

Expr Broadcasting::commonExtent(const Expr &a, const Expr &b,
                                Preference preference) {
  bool areRelated = llvm::set_intersects(namesIn(a), namesIn(b));
  if (b == 1 || includes(a, b) || (areRelated && isUnit(b, a)))
    return a;
  if (a == 1 || includes(b, a) || (areRelated && isUnit(a, b)))
    return b;
  if (!mayStretch(a, b))
    return preference == First && !b.isConstant() ? a : simpler(a, b);
  if (!mayBeOne(a) || !mayBeOne(b))
    return mayBeOne(a) ? b : a;

  // Built from the set of operands, so that the order of the ops doesn't count.
  Shape all;
  std::ranges::set_union(operandsOf(a), operandsOf(b), std::back_inserter(all),
                         Expr::Order());
  Expr greatest = all.front(), isNonzero = 1;
  for (const Expr &extent : all) {
    greatest = max(greatest, extent);
    if (extent.lowerBound() <= 0)
      isNonzero = min(isNonzero, extent);
  }
  return operands.insert_or_assign(greatest * isNonzero, all).first->first;
}

Shape Broadcasting::commonShape(Sizes a, Sizes b, Preference preference) {
  Shape shape(a);
  if (a.size() < b.size())
    shape.insert(shape.begin(), b.size() - a.size(), 1);
  for (auto [extent, other] : llvm::zip(llvm::reverse(shape), llvm::reverse(b)))
    if (extent != other)
      extent = commonExtent(extent, other, preference);
  return shape;
}

std::optional<Tensor> Broadcasting::fit(const Tensor &x, Sizes shape) {
  if (x.rank() > std::ssize(shape))
    return std::nullopt;
  Graph &graph = x.graph();
  Tensor result = x;
  for (auto [axis, wanted] : llvm::enumerate(shape.take_back(x.rank()))) {
    Shape extents = result.shape();
    Expr own = std::exchange(extents[axis], wanted);
    if (own == wanted || own == 1)
      continue;
    if (mayBeOne(own) && (includes(wanted, own) || mayStretch(own, wanted))) {
      check(graph, Guard::BroadcastsTo, own, wanted,
            {"cannot broadcast the extent {0} to {1}"});
      result = result.gather(graph.iota(wanted), static_cast<int64_t>(axis));
    } else if (mayBeEqual(own, wanted)) {
      check(graph, Guard::Matches, own, wanted,
            {"needs the extents {0} and {1} to be equal"});
      result = respell(result, extents);
    } else {
      return std::nullopt;
    }
  }
  return result;
}

} // namespace atlas::importer
