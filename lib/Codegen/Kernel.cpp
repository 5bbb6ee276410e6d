//===- Kernel.cpp - What an emitter makes of a fusion ---------------------===//

#include "lib/Codegen/Kernel.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"

#include <map>

using namespace mlir;

namespace atlas {

static std::string describeOp(Operation *op) {
  if (auto unary = dyn_cast<UnaryOp>(op))
    return stringifyUnaryKind(unary.getKind()).str();
  if (auto binary = dyn_cast<BinaryOp>(op))
    return stringifyBinaryKind(binary.getKind()).str();
  if (auto reduce = dyn_cast<ReduceOp>(op))
    return ("reduce_" + stringifyReduceKind(reduce.getKind())).str();
  if (auto pool = dyn_cast<PoolOp>(op))
    return (stringifyReduceKind(pool.getKind()) + "_pool").str();
  if (isCustom(op))
    return op->getAttrOfType<StringAttr>("callee").str();
  return op->getName().stripDialect().str();
}

std::string describeFusion(FusionOp fusion) {
  constexpr size_t maxWords = 6;
  if (fusion.hasStageOps())
    return "stages";
  if (holdsAssertions(fusion))
    return "assertions";
  SmallVector<std::string> words;
  for (Operation &op : fusion.getBody()->without_terminator()) {
    if (isView(&op) || isa<CastOp>(op) || op.getNumOperands() == 0)
      continue;
    std::string word = describeOp(&op);
    bool isMajor = isAnchor(&op) || ownsKernel(&op) || isa<ReduceOp>(op);
    if (!llvm::is_contained(words, word) &&
        (isMajor || words.size() < maxWords))
      words.push_back(word);
  }
  if (!words.empty())
    return llvm::join(words, "_");
  if (!fusion.getOps<TransposeOp>().empty())
    return "transpose";
  return fusion.getOps<CastOp>().empty() ? "copy" : "cast";
}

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
