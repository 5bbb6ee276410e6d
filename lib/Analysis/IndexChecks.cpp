//===- IndexChecks.cpp - Indices that follow from the dimensions ----------===//

#include "lib/Analysis/IndexChecks.h"

using namespace mlir;

namespace atlas {

void addIndexCheck(func::FuncOp function, const IndexCheck &check) {
  Builder b(function);
  Attribute sizes = SizesAttr::get(
      b.getContext(), Shape{check.index, check.extent, check.count});
  SmallVector<Attribute> entries;
  if (auto earlier = function->getAttrOfType<ArrayAttr>(indexChecksAttribute))
    llvm::append_range(entries, earlier);
  if (llvm::any_of(entries, [&](Attribute entry) {
        return cast<DictionaryAttr>(entry).get("sizes") == sizes;
      }))
    return;
  entries.push_back(
      b.getDictionaryAttr({{"node", check.node}, {"sizes", sizes}}));
  function->setAttr(indexChecksAttribute, b.getArrayAttr(entries));
}

SmallVector<IndexCheck> indexChecks(func::FuncOp function) {
  SmallVector<IndexCheck> checks;
  if (auto entries = function->getAttrOfType<ArrayAttr>(indexChecksAttribute))
    for (DictionaryAttr fields : entries.getAsRange<DictionaryAttr>()) {
      ArrayRef<Expr> sizes = fields.getAs<SizesAttr>("sizes").getValues();
      checks.push_back(
          {fields.getAs<StringAttr>("node"), sizes[0], sizes[1], sizes[2]});
    }
  return checks;
}

} // namespace atlas
