//===- State.cpp - Tensors that are kept between runs ---------------------===//

#include "lib/Analysis/State.h"

using namespace mlir;

namespace atlas {

std::optional<unsigned> tiedArgument(DictionaryAttr attributes,
                                     StringRef name) {
  if (auto number = attributes ? attributes.getAs<IntegerAttr>(name) : nullptr)
    return number.getValue().getLimitedValue(UINT_MAX);
  return std::nullopt;
}

SmallVector<StateTensor> stateTensors(func::FuncOp function) {
  SmallVector<StateTensor> states;
  for (unsigned result : llvm::seq(function.getNumResults())) {
    DictionaryAttr attributes = function.getResultAttrDict(result);
    std::optional<unsigned> extended =
        tiedArgument(attributes, extendsAttribute);
    std::optional<unsigned> argument =
        extended ? extended : tiedArgument(attributes, replacesAttribute);
    if (!argument)
      continue;
    StateTensor state{*argument, result, extended.has_value(),
                      shapeOf(function.getArgumentTypes()[*argument]),
                      shapeOf(function.getResultTypes()[result])};
    if (state.grows)
      state.nextShape.front() += state.shape.front();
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
