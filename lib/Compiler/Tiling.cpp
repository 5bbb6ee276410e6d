//===- Tiling.cpp - What an artifact says for tiled inference -------------===//

#include "lib/Compiler/Tiling.h"

#include "lib/Analysis/AxisLinks.h"
#include "lib/Dialect/Builders.h"
#include "lib/Dialect/NodeNames.h"
#include "lib/Transforms/Evaluator.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace atlas {

static bool isStatic(Operation *op) {
  bool hasDimension = false;
  op->getAttrDictionary().walk([&](SizesAttr sizes) {
    hasDimension |=
        !llvm::all_of(sizes.getValues(), std::mem_fn(&Expr::isConstant));
  });
  return !hasDimension && op->getNumResults() == 1 &&
         op->getNumRegions() == 0 && !isCustom(op) &&
         elementCount(op->getResult(0)).isConstant();
}

/// Runs the ops behind `indices`, as constant folding will.
static std::optional<std::vector<int64_t>> evaluateIndices(Value indices) {
  SetVector<Operation *> needed;
  needed.insert(indices.getDefiningOp());
  for (size_t next = 0; next < needed.size(); ++next) {
    if (!needed[next] || !isStatic(needed[next]))
      return std::nullopt;
    for (Value operand : needed[next]->getOperands())
      needed.insert(operand.getDefiningOp());
  }
  SmallVector<Operation *> ops = needed.takeVector();
  llvm::sort(ops, std::mem_fn(&Operation::isBeforeInBlock));

  TensorBuilder b(OpBuilder(indices.getContext()), indices.getLoc());
  Type type = tensorType(shapeOf(indices), b.getI64Type());
  OwningOpRef<func::FuncOp> function = func::FuncOp::create(
      indices.getLoc(), "indices", b.getFunctionType({}, type));
  b.setInsertionPointToEnd(function->addEntryBlock());
  IRMapping copies;
  for (Operation *op : ops)
    b.clone(*op, copies);
  func::ReturnOp::create(b, indices.getLoc(),
                         b.cast(copies.lookup(indices), b.getI64Type()));

  std::vector<int64_t> elements(elementCount(indices).constantTerm());
  MutableArrayRef bytes(reinterpret_cast<char *>(elements.data()),
                        elements.size() * sizeof(int64_t));
  const auto *evaluator =
      ops.front()->getDialect()->getRegisteredInterface<Evaluator>();
  if (failed(evaluator->evaluate(*function, {}, bytes)))
    return std::nullopt;
  return elements;
}

void recordAxisLinks(func::FuncOp function, fb::ModuleT &module) {
  // Otherwise the model has state, and so cannot be tiled.
  if (module.inputs.size() != function.getNumArguments())
    return;
  module.has_axis_links = true;
  DenseMap<Value, std::optional<std::vector<int64_t>>> known;
  auto evaluate = [&](Value indices) {
    auto [entry, isNew] = known.try_emplace(indices);
    return isNew ? entry->second = evaluateIndices(indices) : entry->second;
  };
  for (auto [output, links] :
       llvm::zip(module.outputs, linkAxes(function, evaluate)))
    for (const AxisLink &link : links) {
      fb::AxisLinkT &entry =
          *output->axis_links.emplace_back(std::make_unique<fb::AxisLinkT>());
      entry.input = link.input;
      entry.input_axis = link.inputAxis;
      entry.output_axis = static_cast<int32_t>(link.axis);
      entry.scale = link.scale;
      if (!link.culprit)
        continue;
      SmallVector<StringRef> nodes = nodeNames(link.culprit->getLoc());
      entry.node = nodes.empty() ? link.culprit->getName().getStringRef()
                                 : nodes.front();
    }
}

} // namespace atlas
