//===- StructuralEquality.cpp - Numbers equal fusions alike ---------------===//

#include "lib/Analysis/StructuralEquality.h"

#include "lib/Analysis/Symmetry.h"
#include "lib/Dialect/Constants.h"

using namespace mlir;

namespace atlas {

std::string fingerprint(FusionOp fusion) {
  std::string text;
  llvm::raw_string_ostream os(text);
  DenseMap<Value, unsigned> numbers;
  auto define = [&](Value value) {
    numbers.try_emplace(value, numbers.size());
    os << ' ' << value.getType();
  };
  os << fusion.getMaps();
  for (BlockArgument argument : fusion.getBody()->getArguments())
    os << (isReadOnlyInRun(argument) ? 'c' : 'v');
  // Constants and views are described when they are first read. Layers share
  // them, so the first layer has them in another place than the rest.
  auto describe = [&](auto &self, Operation &op) -> void {
    for (Value operand : op.getOperands())
      if (!numbers.contains(operand))
        self(self, *operand.getDefiningOp());
    NamedAttrList attributes(op.getAttrDictionary());
    if (isAnchor(&op) && hasSymmetricResult(stageOf(&op)))
      attributes.set("atlas.symmetric", UnitAttr::get(op.getContext()));
    // The launch reports the cause, and the kernel only a number.
    if (auto assertion = dyn_cast<AssertOp>(op))
      attributes.erase(assertion.getCauseAttrName());
    os << '\n' << op.getName() << attributes.getDictionary(op.getContext());
    for (Value operand : op.getOperands())
      os << ' ' << numbers.lookup(operand);
    llvm::for_each(op.getResults(), define);
  };
  fusion->walk<WalkOrder::PreOrder>([&](Block *block) {
    llvm::for_each(block->getArguments(), define);
    for (Operation &op : *block)
      if (!isa<ConstantOp>(op) && !isView(&op))
        describe(describe, op);
  });
  return text;
}

unsigned ListNumbering::numberOf(ArrayRef<uintptr_t> list) {
  auto found = numbers.find(list);
  if (found == numbers.end())
    found = numbers.try_emplace(list.copy(storage), numbers.size()).first;
  return found->second;
}

unsigned FusionNumbering::numberOf(FusionOp fusion) {
  SmallVector<uintptr_t, 128> words;
  // Names, types and attributes are uniqued, so their addresses stand for them.
  auto add = [&](auto uniqued) {
    words.push_back(reinterpret_cast<uintptr_t>(uniqued.getAsOpaquePointer()));
  };
  llvm::SmallDenseMap<Value, unsigned, 32> numbers;
  auto define = [&](ValueRange values) {
    words.push_back(values.size());
    for (Value value : values) {
      numbers.try_emplace(value, numbers.size());
      add(value.getType());
    }
  };
  add(fusion.getMaps());
  for (BlockArgument argument : fusion.getBody()->getArguments())
    words.push_back(isReadOnlyInRun(argument));
  fusion->walk<WalkOrder::PreOrder>([&](Block *block) {
    define(block->getArguments());
    for (Operation &op : *block) {
      add(op.getName());
      add(op.getAttrDictionary());
      if (isAnchor(&op))
        words.push_back(hasSymmetricResult(stageOf(&op)));
      words.push_back(op.getNumOperands());
      for (Value operand : op.getOperands())
        words.push_back(numbers.lookup(operand));
      define(op.getResults());
    }
  });
  return lists.numberOf(words);
}

} // namespace atlas
