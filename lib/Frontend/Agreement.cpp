//===- Agreement.cpp - Extents that a node needs to be equal --------------===//

#include "lib/Frontend/Agreement.h"

#include "lib/Support/ExprLength.h"

using namespace mlir;

namespace atlas::importer {

bool comesFromData(const Expr &size) {
  bool found = false;
  size.forEachVariable([&](const AtomRef &atom) {
    found |= StringRef(atom->name).starts_with(dataDimensionPrefix);
  });
  return found;
}

const Expr &simpler(const Expr &a, const Expr &b) {
  auto cost = [](const Expr &size) {
    return std::tuple(comesFromData(size), lengthOf(size), !size.asAtom());
  };
  return cost(b) < cost(a) ? b : a;
}

Tensor respell(const Tensor &x, Sizes shape) {
  return {x.graph(), x.graph().builder.slice(x.value(), Shape(shape.size()),
                                             shape, Integers(shape.size(), 1))};
}

Tensor conform(const Tensor &x, Sizes shape) {
  Shape extents = x.shape();
  if (extents.size() != shape.size() || Sizes(extents) == shape)
    return x;
  for (auto [extent, wanted] : llvm::zip(extents, shape))
    if (mayBeEqual(extent, wanted)) {
      checkEqual(x.graph(), extent, wanted,
                 {"needs the extents {0} and {1} to be equal"});
      extent = wanted;
    }
  return respell(x, extents);
}

} // namespace atlas::importer
