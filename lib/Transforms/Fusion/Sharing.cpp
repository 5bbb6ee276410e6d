//===- Sharing.cpp - Lets the steps of an unrolled loop share kernels -----===//

#include "lib/Transforms/Fusion/Sharing.h"

#include "lib/Transforms/Rewriting.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace atlas {

/// A quantised model has hundreds of scales, which are best left in its code.
constexpr size_t manyScalars = 1024, manyStarts = 256;

/// A scalar that kernels load. A constant of one element would be inlined, so
/// it is stored as the first element of a non-splat pair.
static Value stored(TensorBuilder &b, DenseElementsAttr scalar) {
  SmallVector<char> bytes(scalar.getRawData());
  for (char byte : scalar.getRawData())
    bytes.push_back(static_cast<char>(~byte));
  Value pair = b.constant(
      makeElements(tensorType({2}, scalar.getElementType()), bytes, ""));
  return b.reshape(b.sliceAxis(pair, 0, 0, 1), {});
}

static void storeScalars(func::FuncOp function) {
  // Other ops may have better code for a value that they know.
  auto isArithmetic = [](OpOperand &use) {
    auto binary = dyn_cast<BinaryOp>(use.getOwner());
    return isa<CompareOp, SelectOp>(use.getOwner()) ||
           (binary && binary.getKind() != BinaryKind::Pow);
  };
  SmallVector<ConstantOp> scalars;
  for (ConstantOp constant : function.getOps<ConstantOp>())
    if (rankOf(constant) == 0 && matchSplat(constant) &&
        !elementTypeOf(constant).isInteger(1) &&
        !anyConsumer(constant, std::not_fn(isArithmetic)))
      scalars.push_back(constant);
  if (scalars.size() <= manyScalars)
    return;
  for (ConstantOp scalar : scalars) {
    TensorBuilder b(scalar);
    scalar.replaceAllUsesWith(
        stored(b, cast<DenseElementsAttr>(scalar.getValue())));
  }
}

/// The one axis along which `slice` takes a part, if that starts at a constant
/// and has no gaps.
static std::optional<int64_t> cutAxis(SliceOp slice) {
  Shape from = shapeOf(slice.getInput()), to = shapeOf(slice);
  std::optional<int64_t> cut;
  for (auto [axis, start, step] :
       llvm::enumerate(slice.getStarts().getValues(), slice.getSteps())) {
    if (step != 1 || !start.isConstant())
      return std::nullopt;
    if ((start != 0 || from[axis] != to[axis]) && std::exchange(cut, axis))
      return std::nullopt;
  }
  return cut;
}

static void storeStarts(func::FuncOp function) {
  struct Kind {
    SmallVector<std::pair<SliceOp, int64_t>> slicesAndAxes;
    DenseSet<Attribute> starts;
  };
  llvm::MapVector<std::pair<Type, Type>, Kind> kinds;
  for (SliceOp slice : function.getOps<SliceOp>())
    if (std::optional<int64_t> axis = cutAxis(slice)) {
      Kind &kind = kinds[{slice.getInput().getType(), slice.getType()}];
      kind.slicesAndAxes.emplace_back(slice, *axis);
      kind.starts.insert(slice.getStarts());
    }
  for (Kind &kind : llvm::make_second_range(kinds)) {
    if (kind.starts.size() <= manyStarts)
      continue;
    for (auto [slice, axis] : kind.slicesAndAxes) {
      TensorBuilder b(slice);
      int64_t start = slice.getStarts().getValues()[axis].constantTerm();
      Value first = stored(
          b, DenseElementsAttr::get(tensorType({}, b.getI64Type()), start));
      Value positions = b.add(b.iota(shapeOf(slice)[axis]), first);
      slice.replaceAllUsesWith(
          b.gather(slice.getInput(), positions, axis, /*clamp=*/true));
    }
  }
}

void storeVaryingNumbers(func::FuncOp function) {
  storeScalars(function);
  storeStarts(function);
}

} // namespace atlas
