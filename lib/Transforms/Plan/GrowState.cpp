//===- GrowState.cpp - Lets a cache grow in place -------------------------===//
//
// Analysis/State.h shows the result. It takes two passes, because the concat is
// what keeps the cache's readers behind its writer while ops are being fused.
//
//===----------------------------------------------------------------------===//

#include "lib/Analysis/State.h"
#include "lib/Transforms/Rewriting.h"

#include "mlir/Analysis/TopologicalSortUtils.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_LAYOUTSTATEPASS
#define GEN_PASS_DEF_GROWSTATEPASS
#include "lib/Transforms/Passes.h.inc"

static void updateSignature(func::FuncOp function) {
  Block &body = function.front();
  function.setType(FunctionType::get(function.getContext(),
                                     body.getArgumentTypes(),
                                     body.getTerminator()->getOperandTypes()));
}

static DictionaryAttr tie(Builder b, StringRef name, unsigned argument) {
  return b.getDictionaryAttr({{name, b.getI64IntegerAttr(argument)}});
}

//===----------------------------------------------------------------------===//
// Before fusion
//===----------------------------------------------------------------------===//

/// The type that all of the function reads `concat` in, which may be narrower
/// than its own.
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
  constexpr int64_t bufferAlignment = 16;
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
           .isMultipleOf(bufferAlignment))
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
  Value present = b.materialize(b.concat({past, rows}, 0));
  exit->setOperand(state.result, rows);
  concat.replaceAllUsesWith(asDeclared(b, present));
  concat.erase();

  function.removeResultAttr(state.result, b.getStringAttr(replacesAttribute));
  function.setResultAttr(state.result, extendsAttribute,
                         b.getI64IntegerAttr(state.argument));
  function.setResultAttr(state.result, growingAxisAttribute,
                         b.getI64IntegerAttr(axis));
  (void)function.insertResult(function.getNumResults(), present.getType(),
                              tie(b, grownAttribute, state.argument));
  exit->insertOperands(exit->getNumOperands(), present);
  updateSignature(function);
}

//===----------------------------------------------------------------------===//
// After fusion
//===----------------------------------------------------------------------===//

/// `input` as the body of `fusion` sees it.
static Value argumentFor(FusionOp fusion, Value input) {
  size_t position =
      llvm::find(fusion.getInputs(), input) - fusion.getInputs().begin();
  if (position < fusion.getNumOperands())
    return fusion.getBody()->getArgument(position);
  fusion.getInputsMutable().append(input);
  return fusion.getBody()->addArgument(input.getType(), input.getLoc());
}

/// Takes `result`, which has no uses, from its fusion.
static void dropResult(OpResult result) {
  auto fusion = cast<FusionOp>(result.getOwner());
  unsigned dropped = result.getResultNumber();
  if (fusion.getNumResults() > 1) {
    Block *body = fusion.getBody();
    body->getTerminator()->eraseOperand(dropped);
    for (Operation &op :
         llvm::make_early_inc_range(llvm::drop_begin(llvm::reverse(*body))))
      if (op.use_empty())
        op.erase();
    SmallVector<Attribute> maps(fusion.getMaps().getValue());
    maps.erase(maps.begin() + dropped);
    SmallVector<Value> kept(fusion.getResults());
    kept.erase(kept.begin() + dropped);

    OpBuilder b(fusion);
    auto rest =
        FusionOp::create(b, fusion.getLoc(), ValueRange(kept).getTypes(),
                         fusion.getInputs(), fusion->getAttrs());
    rest.setMapsAttr(b.getArrayAttr(maps));
    rest.getRegion().takeBody(fusion.getRegion());
    for (auto [from, to] : llvm::zip_equal(kept, rest.getResults()))
      from.replaceAllUsesWith(to);
  }
  fusion.erase();
}

/// Turns a result that holds a whole cache into an argument. Its readers take
/// the new rows as well, unread, so that they are launched after their writer.
static void readInPlace(func::FuncOp function, unsigned result,
                        const StateTensor &state) {
  Operation *exit = function.front().getTerminator();
  auto present = cast<OpResult>(exit->getOperand(result));
  Value rows = exit->getOperand(state.result);
  unsigned position = function.getNumArguments();
  (void)function.insertArgument(position, present.getType(),
                                function.getResultAttrDict(result),
                                present.getLoc());
  Value whole = function.getArgument(position);
  exit->eraseOperand(result);
  (void)function.eraseResult(result);

  auto copier = cast<FusionOp>(present.getOwner());
  copier.getYielded()[present.getResultNumber()].replaceAllUsesWith(
      argumentFor(copier, whole));
  present.replaceAllUsesWith(whole);
  for (Operation *reader : llvm::to_vector(whole.getUsers()))
    argumentFor(cast<FusionOp>(reader), rows);
  dropResult(present);
}

namespace {
struct LayOutStatePass : impl::LayOutStatePassBase<LayOutStatePass> {
  void runOnOperation() override {
    SmallVector<StateTensor> states = stateTensors(getOperation());
    if (states.empty())
      return markAllAnalysesPreserved();
    for (const StateTensor &state : states)
      if (!state.grows)
        layOut(getOperation(), state);
  }
};

struct GrowStatePass : impl::GrowStatePassBase<GrowStatePass> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    SmallVector<StateTensor> states = stateTensors(function);
    if (states.empty())
      return;
    // These results are the last, so the others keep their numbers.
    for (const StateTensor &state : states)
      for (unsigned result : llvm::seq(function.getNumResults()))
        if (tiedArgument(function.getResultAttrDict(result), grownAttribute) ==
            state.argument) {
          readInPlace(function, result, state);
          break;
        }
    sortTopologically(&function.front());
  }
};
} // namespace

} // namespace atlas
