//===- Agreement.cpp - Extents that a node needs to be equal --------------===//

#include "lib/Frontend/Agreement.h"

#include "lib/Analysis/IndexChecks.h"

using namespace mlir;

namespace atlas::importer {

bool comesFromData(const Expr &size) {
  bool found = false;
  size.forEachVariable([&](const AtomRef &atom) {
    found |= StringRef(atom->name).starts_with(dataDimensionPrefix);
  });
  return found;
}

Mismatches findMismatches(Sizes a, Sizes b) {
  Mismatches pairs;
  if (a.size() == b.size())
    for (auto [x, y] : llvm::zip(llvm::reverse(a), llvm::reverse(b)))
      if (x != y && !(x.isConstant() && y.isConstant()))
        pairs.emplace_back(x, y);
  return pairs;
}

/// The extents of `a` that vary, less those that `b` has too.
static Shape varyingApart(Sizes a, Sizes b) {
  Shape rest(a);
  for (const Expr &extent : b)
    if (auto *same = llvm::find(rest, extent); same != rest.end())
      rest.erase(same);
  llvm::erase_if(rest, std::mem_fn(&Expr::isConstant));
  return rest;
}

Mismatches findReshapeMismatches(Sizes a, Sizes b) {
  Mismatches pairs = findMismatches(varyingApart(a, b), varyingApart(b, a));
  for (auto [own, other] : {std::pair(a, b), std::pair(b, a)})
    for (const Expr &extent : varyingApart(own, other)) {
      Shape rest(own);
      rest.erase(llvm::find(rest, extent));
      if (std::optional<Expr> needed = exactDiv(product(other), product(rest)))
        pairs.emplace_back(extent, *needed);
    }
  return pairs;
}

bool isKnownAtStart(Graph &graph, const Expr &size) {
  return isa_and_present<func::FuncOp>(
             graph.builder.getBlock()->getParentOp()) &&
         isa<NameLoc>(graph.builder.getLocation()) && !comesFromData(size);
}

void checkEqual(Graph &graph, const Expr &found, const Expr &wanted) {
  if (found == wanted)
    return;
  if (!isKnownAtStart(graph, found) || comesFromData(wanted))
    return graph.checkSize(graph.size(found), wanted);
  // Neither may pass the end of the other. That takes no wait for the device.
  for (const auto &[a, b] :
       {std::pair(found, wanted), std::pair(wanted, found)})
    if (!provablyAtMost(a, b))
      addIndexCheck(
          cast<func::FuncOp>(graph.builder.getBlock()->getParentOp()),
          {cast<NameLoc>(graph.builder.getLocation()).getName(), a - 1, b, a});
}

Tensor conform(const Tensor &x, Sizes shape) {
  Shape extents = x.shape();
  if (extents.size() != shape.size() || Sizes(extents) == shape)
    return x;
  for (auto [extent, wanted] : llvm::zip(extents, shape))
    if ((comesFromData(extent) || comesFromData(wanted)) &&
        !provablyLess(extent, wanted) && !provablyLess(wanted, extent)) {
      checkEqual(x.graph(), extent, wanted);
      extent = wanted;
    }
  return x.pad(0, Shape(extents.size()), extents);
}

/// An extent from data that is 0 or 1 can only be meant to broadcast.
static bool isUnit(const Expr &extent, const Expr &other) {
  return comesFromData(extent) && extent.upperBound() == 1 &&
         other.upperBound() > 1;
}

Shape commonShape(Sizes a, Sizes b) {
  if (a.size() < b.size())
    std::swap(a, b);
  Shape shape(a);
  for (auto [extent, other] : llvm::zip(llvm::reverse(shape), llvm::reverse(b)))
    if (extent == 1 || isUnit(extent, other) ||
        (other != 1 && comesFromData(extent) && !comesFromData(other)))
      extent = other;
  return shape;
}

Tensor conformToBroadcast(const Tensor &x, Sizes shape) {
  Shape own = x.shape();
  if (own.size() > shape.size())
    return x;
  Shape wanted(shape.take_back(own.size()));
  for (auto [extent, other] : llvm::zip(own, wanted)) {
    if (extent == 1 || isUnit(extent, other))
      other = 1;
  }
  Tensor conformed = conform(x, wanted);
  if (Mismatches left = findMismatches(conformed.shape(), wanted);
      !left.empty())
    throw Refusal{llvm::formatv("cannot broadcast {0} to {1}", toString(own),
                                toString(shape)),
                  {},
                  left};
  return conformed;
}

} // namespace atlas::importer
