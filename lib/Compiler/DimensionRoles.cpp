//===- DimensionRoles.cpp - What each dimension is to a model -------------===//

#include "lib/Compiler/DimensionRoles.h"

using namespace mlir;

namespace atlas {

static bool hasStaticShape(Value tensor) {
  return cast<ShapedType>(tensor.getType()).hasStaticShape();
}

DimensionRoles::DimensionRoles(func::FuncOp function) {
  auto roleOf = [&](const AtomRef &atom, bool isLeading) -> DimensionRole & {
    return dimensions
        .try_emplace(atom->name, atom->lowerBound, atom->upperBound, atom->hint,
                     atom->isOpenDimension(), isLeading)
        .first->second;
  };
  for (Type type : function.getArgumentTypes())
    for (auto [axis, extent] : llvm::enumerate(shapeOf(type)))
      extent.forEachVariable([&](const AtomRef &atom) {
        roleOf(atom, /*isLeading=*/true).isLeading &= axis == 0;
      });

  DenseSet<Type> seen;
  function.walk([&](Operation *op) {
    bool isLayer = isa<MatmulOp, ConvOp>(op) &&
                   hasStaticShape(op->getOperand(1)) &&
                   !hasStaticShape(op->getResult(0));
    if (isLayer)
      layers.push_back(op);
    for (Type type : op->getResultTypes())
      if (seen.insert(type).second || isLayer)
        for (const Expr &extent : shapeOf(type))
          extent.forEachVariable([&](const AtomRef &atom) {
            roleOf(atom, /*isLeading=*/false).countsRows |= isLayer;
          });
  });
  // A recurrent layer's input has its steps first, and its batch second.
  function.walk([&](RecurrenceOp op) {
    Shape shape = shapeOf(op.getHistory());
    const Atom *steps = shape[0].asAtom(), *batch = shape[1].asAtom();
    auto isDimension = [](const Atom *atom) {
      return atom && atom->kind == Atom::Dimension;
    };
    if (isDimension(steps) && isDimension(batch) &&
        std::exchange(dimensions.at(steps->name).isLeading, false))
      dimensions.at(batch->name).isLeading = true;
  });
  for (DimensionRole &role : llvm::make_second_range(dimensions))
    role.countsRows |= layers.empty();
}

bool DimensionRoles::anyIsOpen() const {
  return llvm::any_of(llvm::make_second_range(dimensions),
                      [](const DimensionRole &role) { return role.isOpen; });
}

} // namespace atlas
