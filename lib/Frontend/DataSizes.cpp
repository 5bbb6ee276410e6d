//===- DataSizes.cpp - Dimensions whose values come from data -------------===//

#include "lib/Dialect/ControlOps.h"
#include "lib/Frontend/Tensor.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace atlas::importer {

/// `data.NonZero_7.count`
std::string Graph::nameDimension(StringRef what) {
  constexpr size_t longestNode = 64;
  std::string stem(dataDimensionPrefix);
  if (auto node = dyn_cast<NameLoc>(builder.getLocation()))
    for (char c : node.getName().strref().ltrim('/').take_back(longestNode))
      stem += llvm::isAlnum(c) ? c : '_';
  stem += "." + what.str();
  int64_t earlier = dataDimensions[stem]++;
  return earlier ? stem + std::to_string(earlier + 1) : stem;
}

DimensionRange rangeUpTo(const Expr &most) {
  return {0, std::min(most.maximum().value_or(unbounded), unbounded),
          most.hint()};
}

Expr Graph::newDimension(StringRef what, DimensionRange range) {
  std::string name = nameDimension(what);
  if (auto given = givenBounds.extract(name)) {
    range = given.mapped();
    require(range.min >= 0 && range.min < range.max && range.max <= unbounded,
            "the dimension '{0}' comes from data, and cannot have the range "
            "{1}:{2}",
            name, range.min, range.max);
  }
  int64_t min = std::max<int64_t>(range.min, 0);
  return Expr::dimension(name, min, std::max(range.max, min + 1),
                         /*divisor=*/1, range.hint);
}

Expr Graph::read(const Tensor &value, const Expr &dimension) {
  Value scalar = value.asScalar().cast(builder.getI64Type()).value();
  ReadSizeOp::create(builder, builder.getLocation(),
                     SizesAttr::get(builder.getContext(), dimension), scalar);
  return dimension;
}

Expr Graph::readSize(const Tensor &value, StringRef what,
                     const std::optional<Expr> &most) {
  if (std::optional<Shape> known = value.asScalar().knownSizes())
    return known->front();
  if (most && most->upperBound() <= 0)
    return 0;
  return read(value, newDimension(what, most ? rangeUpTo(*most)
                                             : DimensionRange{0, unbounded}));
}

void Graph::checkSize(const Tensor &value, const Expr &size) {
  CheckSizeOp::create(builder, builder.getLocation(),
                      SizesAttr::get(builder.getContext(), size),
                      value.asScalar().value());
}

Tensor Graph::once(Value key, StringRef purpose, function_ref<Tensor()> build) {
  Value known = built.lookup({key, purpose});
  if (!known ||
      !known.getParentRegion()->isAncestor(builder.getBlock()->getParent()))
    built[{key, purpose}] = known = build().value();
  return {*this, known};
}

bool Graph::isDefinedIn(const Expr &size, Operation *op) {
  return !size.isConstant() &&
         op->walk([&](Operation *inner) {
             for (const Expr &dimension : dimensionsDefinedBy(inner))
               if (size.dependsOn(dimension))
                 return WalkResult::interrupt();
             return WalkResult::advance();
           }).wasInterrupted();
}

} // namespace atlas::importer
