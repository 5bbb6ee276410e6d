//===- Kernel.cpp - What an emitter makes of a fusion ---------------------===//

#include "lib/Codegen/Kernel.h"

#include <map>

using namespace mlir;

namespace atlas {

Shape dimensionsOf(FusionOp fusion) {
  std::map<std::string, Expr> found;
  auto collect = [&](ArrayRef<Expr> sizes) {
    for (const Expr &size : sizes)
      size.forEachVariable([&](const AtomRef &atom) {
        if (atom->kind == Atom::Dimension)
          found.try_emplace(atom->name, atom);
      });
  };
  for (Stage stage : stagesOf(fusion))
    collect(stage.getDomain());
  fusion->walk([&](Operation *op) {
    for (Value value : op->getOperands())
      if (isa<RankedTensorType>(value.getType()))
        collect(shapeOf(value));
    op->getAttrDictionary().walk(
        [&](SizesAttr sizes) { collect(sizes.getValues()); });
  });
  return Shape(llvm::make_second_range(found));
}

} // namespace atlas
