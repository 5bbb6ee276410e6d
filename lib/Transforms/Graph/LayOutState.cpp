//===- LayOutState.cpp - Lets a cache grow in place -----------------------===//
//
// Analysis/State.h shows the result.
//
//===----------------------------------------------------------------------===//

#include "lib/Analysis/State.h"
#include "lib/Transforms/Rewriting.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_LAYOUTSTATEPASS
#include "lib/Transforms/Passes.h.inc"

static void updateSignature(func::FuncOp function) {
  Block &body = function.front();
  function.setType(FunctionType::get(function.getContext(),
                                     body.getArgumentTypes(),
                                     body.getTerminator()->getOperandTypes()));
}

/// The type that all of the function reads `concat` in, which may be a 16-bit
/// float where its own is not.
static Type storedElement(ConcatOp concat) {
  Type element = elementTypeOf(concat), narrow;
  for (Operation *user : concat->getUsers()) {
    if (isa<func::ReturnOp>(user))
      continue;
    auto cast = dyn_cast<CastOp>(user);
    if (!cast || !cast.getRelaxed() || !is16BitFloat(elementTypeOf(cast)) ||
        (narrow && narrow != elementTypeOf(cast)))
      return element;
    narrow = elementTypeOf(cast);
  }
  bool isPrivate =
      concat.getInputs().front().hasOneUse() &&
      llvm::count_if(concat->getUsers(), llvm::IsaPred<func::ReturnOp>) == 1;
  return narrow && isPrivate ? narrow : element;
}

static void layOut(func::FuncOp function, const StateTensor &state) {
  Operation *exit = function.front().getTerminator();
  BlockArgument past = function.getArgument(state.argument);
  auto concat = exit->getOperand(state.result).getDefiningOp<ConcatOp>();
  if (!concat || concat.getNumOperands() < 2 ||
      state.shape == state.nextShape || concat.getInputs().front() != past)
    return;
  auto axis = static_cast<int64_t>(concat.getAxis());
  auto order = llvm::to_vector<4>(llvm::seq(rankOf(past)));
  std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
  Shape shape = permute(state.shape, order);
  Type element = storedElement(concat);
  if (!(product(ArrayRef(shape).drop_front()) * byteWidth(element))
           .isMultipleOf(AppendOp::alignment))
    return;

  auto asDeclared = [&](TensorBuilder &b, Value stored) {
    return b.transpose(stored, sortingOrder(order));
  };
  SmallVector<OpOperand *> uses(llvm::make_pointer_range(past.getUses()));
  past.setType(tensorType(shape, element));
  TensorBuilder entry(&function.front().front());
  Value declaredPast = asDeclared(entry, past);
  for (OpOperand *use : uses)
    use->set(declaredPast);

  TensorBuilder b(concat);
  Value added = b.concat(concat.getInputs().drop_front(), axis);
  Value rows = b.materialize(
      b.transpose(b.cast(added, element, /*relaxed=*/true), order));
  Shape grown = shape;
  grown.front() += shapeOf(rows).front();
  Value present = AppendOp::create(b, concat.getLoc(),
                                   tensorType(grown, element), past, rows);
  exit->setOperand(state.result, present);
  concat.replaceAllUsesWith(asDeclared(b, present));
  concat.erase();
  function.setResultAttr(state.result, growingAxisAttribute,
                         b.getI64IntegerAttr(axis));
  updateSignature(function);
}

namespace {
struct LayOutStatePass : impl::LayOutStatePassBase<LayOutStatePass> {
  void runOnOperation() override {
    SmallVector<StateTensor> states = stateTensors(getOperation());
    if (states.empty())
      return markAllAnalysesPreserved();
    for (const StateTensor &state : states)
      if (!state.growingAxis)
        layOut(getOperation(), state);
  }
};
} // namespace

} // namespace atlas
