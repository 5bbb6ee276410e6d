//===- State.cpp - Tensors that are kept between runs ---------------------===//

#include "lib/Analysis/State.h"

using namespace mlir;

namespace atlas {

SmallVector<StateTensor> stateTensors(func::FuncOp function) {
  SmallVector<StateTensor> states;
  for (unsigned result : llvm::seq(function.getNumResults())) {
    auto replaced =
        function.getResultAttrOfType<IntegerAttr>(result, replacesAttribute);
    if (!replaced)
      continue;
    auto argument = static_cast<unsigned>(replaced.getInt());
    StateTensor state{argument, result, std::nullopt,
                      shapeOf(function.getArgumentTypes()[argument]),
                      shapeOf(function.getResultTypes()[result])};
    if (auto axis = function.getResultAttrOfType<IntegerAttr>(
            result, growingAxisAttribute))
      state.growingAxis = axis.getInt();
    states.push_back(std::move(state));
  }
  llvm::sort(states, [](const StateTensor &a, const StateTensor &b) {
    return a.argument < b.argument;
  });
  return states;
}

CarriedDimensions carriedDimensions(ArrayRef<StateTensor> states) {
  CarriedDimensions carried;
  for (const StateTensor &state : states)
    for (auto [extent, next] : llvm::zip(state.shape, state.nextShape))
      if (const Atom *atom = extent.asAtom(); atom && atom->isVariable())
        carried.try_emplace(atom->name, next);
  for (const StateTensor &state : states)
    product(state.shape).forEachVariable([&](const AtomRef &atom) {
      carried.try_emplace(atom->name, atom);
    });
  return carried;
}

} // namespace atlas
