//===- IndexChecks.cpp - Indices that follow from the dimensions ----------===//

#include "lib/Analysis/IndexChecks.h"

using namespace mlir;

namespace atlas {

constexpr StringLiteral checksAttribute = "atlas.index_checks";

void addIndexCheck(func::FuncOp function, const IndexCheck &check) {
  Builder b(function);
  Attribute sizes = SizesAttr::get(
      b.getContext(), Shape{check.index, check.extent, check.count});
  SmallVector<Attribute> entries;
  if (auto earlier = function->getAttrOfType<ArrayAttr>(checksAttribute))
    llvm::append_range(entries, earlier);
  if (llvm::any_of(entries, [&](Attribute entry) {
        return cast<DictionaryAttr>(entry).get("sizes") == sizes;
      }))
    return;
  entries.push_back(
      b.getDictionaryAttr({{"node", check.node}, {"sizes", sizes}}));
  function->setAttr(checksAttribute, b.getArrayAttr(entries));
}

static std::optional<IndexCheck> readCheck(Attribute entry) {
  auto fields = dyn_cast<DictionaryAttr>(entry);
  auto node = fields ? fields.getAs<StringAttr>("node") : nullptr;
  auto sizes = fields ? fields.getAs<SizesAttr>("sizes") : nullptr;
  if (!node || !sizes || sizes.getValues().size() != 3)
    return std::nullopt;
  ArrayRef<Expr> values = sizes.getValues();
  return IndexCheck{node, values[0], values[1], values[2]};
}

FailureOr<SmallVector<IndexCheck>> indexChecks(func::FuncOp function) {
  SmallVector<IndexCheck> checks;
  if (!function->hasAttr(checksAttribute))
    return checks;
  auto entries = function->getAttrOfType<ArrayAttr>(checksAttribute);
  if (entries)
    for (Attribute entry : entries)
      if (std::optional<IndexCheck> check = readCheck(entry))
        checks.push_back(*check);
  if (!entries || checks.size() != entries.size())
    return function.emitError()
           << checksAttribute << " must list a node and three sizes for each";
  return checks;
}

} // namespace atlas
