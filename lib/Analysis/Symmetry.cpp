//===- Symmetry.cpp - Matrices that equal their transposes ----------------===//

#include "lib/Analysis/Symmetry.h"

#include "lib/Analysis/Indexing.h"

using namespace mlir;

namespace atlas {

static Index mirrored(Index index) {
  std::swap(index.end()[-1], index.end()[-2]);
  return index;
}

static bool isSquare(Value tensor) {
  Shape shape = shapeOf(tensor);
  return shape.size() >= 2 && shape.end()[-1] == shape.end()[-2];
}

namespace {
class SymmetryProver {
public:
  bool prove(Value value);

private:
  bool proveFromOperands(Value value);
  /// Whether `first` equals the transpose of `second`.
  bool areTransposes(Value first, Value second);

  static constexpr size_t maxValues = 256;
  llvm::SmallDenseMap<Value, bool, 16> proved;
};
} // namespace

bool SymmetryProver::prove(Value value) {
  if (auto found = proved.find(value); found != proved.end())
    return found->second;
  if (proved.size() == maxValues || !isSquare(value))
    return false;
  proved[value] = false;
  bool holds = proveFromOperands(value);
  proved[value] = holds;
  return holds;
}

bool SymmetryProver::proveFromOperands(Value value) {
  if (Value operand = fusionOperandOf(value))
    return prove(operand);
  Operation *op = value.getDefiningOp();
  if (auto stage = dyn_cast_if_present<Stage>(op))
    return prove(stage.getYielded()[cast<OpResult>(value).getResultNumber()]);
  if (auto matmul = dyn_cast_if_present<MatmulOp>(op))
    return areTransposes(matmul.getLhs(), matmul.getRhs());
  return isElementwise(op) &&
         llvm::all_of(op->getOperands(), [&](Value operand) {
           return areTransposes(operand, operand);
         });
}

bool SymmetryProver::areTransposes(Value first, Value second) {
  Value source = stripViews(first);
  if (source != stripViews(second) || rankOf(first) != rankOf(second))
    return false;
  Index point = identityIndex(shapeOf(first));
  Index at = resolveViews(first, point).index;
  Index opposite = resolveViews(second, mirrored(point)).index;
  return at == opposite ||
         (isSquare(source) && at == mirrored(opposite) && prove(source));
}

bool isSymmetric(Value value) { return SymmetryProver().prove(value); }

bool hasSymmetricResult(Stage stage) {
  auto matmul = dyn_cast_if_present<MatmulOp>(stage.getAnchor());
  SymmetryProver prover;
  if (!matmul || stage->getNumResults() != 1 || !prover.prove(matmul) ||
      !prover.prove(stage.getYielded().front()))
    return false;
  Index point = identityIndex(stage.getDomain());
  return stage.getResultIndex(0, point) == point;
}

} // namespace atlas
