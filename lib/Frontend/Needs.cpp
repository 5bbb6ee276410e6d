//===- Needs.cpp - What a refused node must know of the inputs ------------===//

#include "lib/Frontend/Needs.h"

#include "lib/Dialect/ControlOps.h"
#include "lib/Frontend/ShapeFolder.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace atlas {

void Needs::add(const Needs &more) {
  dimensions.insert(more.dimensions.begin(), more.dimensions.end());
  shapes.insert(more.shapes.begin(), more.shapes.end());
  values.insert(more.values.begin(), more.values.end());
}

Needs needsFixed(ArrayRef<Expr> sizes) {
  Needs needs;
  for (const Expr &size : sizes)
    size.forEachVariable(
        [&](const AtomRef &atom) { needs.dimensions.insert(atom->name); });
  return needs;
}

StringAttr inputName(Value value) {
  auto input = dyn_cast<BlockArgument>(value);
  auto function =
      input ? dyn_cast<func::FuncOp>(input.getOwner()->getParentOp()) : nullptr;
  return function ? function.getArgAttrOfType<StringAttr>(input.getArgNumber(),
                                                          nameAttribute)
                  : nullptr;
}

/// What would make the results of `ops` known. It follows values through the
/// bodies of branches and loops.
static Needs needsKnown(llvm::SetVector<Operation *> ops, ValueRange values) {
  Needs needs;
  bool isTooLarge = false;
  auto visit = [&](Value value) {
    needs.add(needsFixed(shapeOf(value)));
    if (StringAttr name = inputName(value)) {
      needs.values.insert(name.str());
      isTooLarge |=
          elementCount(value).lowerBound() > importer::maxFoldedElements;
    } else if (Operation *op = value.getDefiningOp()) {
      ops.insert(op);
    } else {
      ops.insert(value.getParentBlock()->getParentOp());
    }
  };
  llvm::for_each(values, visit);
  for (size_t i = 0; i < ops.size(); ++i) {
    Operation *op = ops[i];
    llvm::for_each(op->getOperands(), visit);
    if (auto size = dyn_cast<SizeOp>(op))
      needs.add(needsFixed(size.getSize().getValues()));
    for (Region &region : op->getRegions())
      if (!region.empty() && region.front().mightHaveTerminator())
        ops.insert(&region.front().back());
  }
  return isTooLarge ? Needs() : needs;
}

Needs needsKnown(Value tensor) { return needsKnown({}, tensor); }

Needs traceToInputs(const Needs &needs, func::FuncOp function) {
  std::map<std::string, InputAxis> axes = inputAxes(function);
  std::map<std::string, Operation *> definitions;
  function.walk([&](Operation *op) {
    for (const Expr &dimension : dimensionsDefinedBy(op))
      definitions[dimension.asAtom()->name] = op;
  });

  Needs all = needs;
  std::set<std::string> traced;
  auto isUntraced = [&](const std::string &name) {
    return !axes.contains(name) && !traced.contains(name);
  };
  while (true) {
    auto name = llvm::find_if(all.dimensions, isUntraced);
    if (name == all.dimensions.end())
      break;
    traced.insert(*name);
    auto definition = definitions.find(*name);
    if (definition == definitions.end())
      return {};
    llvm::SetVector<Operation *> ops;
    ops.insert(definition->second);
    Needs sources = needsKnown(std::move(ops), {});
    if (sources.empty())
      return {};
    all.add(sources);
  }
  // Freezing an input fixes its shape too.
  for (BlockArgument input : function.front().getArguments())
    if (StringAttr name = inputName(input);
        name && all.values.contains(name.str()))
      traced.merge(needsFixed(shapeOf(input)).dimensions);
  std::erase_if(all.dimensions,
                [&](const std::string &name) { return traced.contains(name); });
  return all;
}

std::map<std::string, InputAxis> inputAxes(func::FuncOp function) {
  std::map<std::string, InputAxis> axes;
  for (BlockArgument input : function.front().getArguments()) {
    StringAttr name = inputName(input);
    for (auto [axis, extent] : llvm::enumerate(shapeOf(input)))
      if (const Atom *atom = extent.asAtom();
          name && atom && atom->kind == Atom::Dimension)
        axes.try_emplace(atom->name, name.str(), axis, extent);
  }
  return axes;
}

} // namespace atlas
