//===- FoldConstants.cpp - Evaluates ops on constants ---------------------===//
//
// All that can be folded is copied into one function, whose arguments are the
// weights, and which the evaluator compiles and runs once. What depends on a
// parameter goes to `prepare` instead.
//
//===----------------------------------------------------------------------===//

#include "lib/Transforms/Rewriting.h"

#include "lib/Analysis/Origins.h"
#include "lib/Analysis/Preparation.h"
#include "lib/Transforms/Evaluator.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/Support/MemoryBuffer.h"

#include <deque>

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_FOLDCONSTANTSPASS
#include "lib/Transforms/Passes.h.inc"

/// The values that can be computed ahead of the runs, with the bytes of the
/// data behind each.
using Foldable = DenseMap<Value, int64_t>;

static Foldable findFoldable(func::FuncOp function) {
  constexpr int64_t alwaysFoldedBytes = 1 << 20, maxGrowth = 4;
  Foldable foldable;
  for (Operation *op : opsOf(function)) {
    auto isFoldable = [&](Value value) { return foldable.contains(value); };
    if (!isa<AtlasDialect>(op->getDialect()) ||
        isa<AppendOp, FusionOp, SizeOp, DequantizeOp, AssertOp>(op) ||
        isa<RecurrenceOp>(op) || isCustom(op) ||
        !llvm::all_of(op->getOperands(), isFoldable))
      continue;
    bool isDynamic = false;
    op->getAttrDictionary().walk([&](SizesAttr sizes) {
      isDynamic |=
          !llvm::all_of(sizes.getValues(), std::mem_fn(&Expr::isConstant));
    });
    Value result = op->getResult(0);
    if (isDynamic || !cast<ShapedType>(result.getType()).hasStaticShape())
      continue;
    int64_t bytes = byteCount(result).upperBound();
    int64_t data = isa<ConstantOp, ParameterOp>(op) ? bytes : 0;
    for (Value operand : op->getOperands())
      data += foldable[operand];
    if (isView(op) || bytes <= std::max(alwaysFoldedBytes, maxGrowth * data))
      foldable[result] = std::min(data, maxElements);
  }
  return foldable;
}

/// The foldable values that the rest of the function needs.
static SetVector<Value> findRoots(func::FuncOp function,
                                  const Foldable &foldable) {
  SetVector<Value> roots;
  for (Operation &op : function.getOps()) {
    if (op.getNumResults() == 1 && foldable.contains(op.getResult(0)))
      continue;
    for (Value operand : op.getOperands()) {
      Value root = stripViews(operand);
      if (foldable.contains(operand) &&
          !isa<ConstantOp, ParameterOp, IotaOp>(root.getDefiningOp()))
        roots.insert(root);
    }
  }
  return roots;
}

/// Removes those that depend on a parameter from `roots`, and returns them.
static SmallVector<Value> takeParametric(func::FuncOp function,
                                         SetVector<Value> &roots) {
  DenseSet<Value> parametric;
  auto isParametric = [&](Value value) { return parametric.contains(value); };
  for (Operation &op : function.getOps())
    if (isa<ParameterOp>(op) || llvm::any_of(op.getOperands(), isParametric))
      parametric.insert_range(op.getResults());
  SmallVector<Value> taken = llvm::filter_to_vector(roots, isParametric);
  roots.remove_if(isParametric);
  return taken;
}

/// Copies what `roots` depend on into a function that returns them, and puts
/// the data of its arguments in `weights`.
static OwningOpRef<func::FuncOp> extract(func::FuncOp function,
                                         ArrayRef<Value> roots,
                                         std::deque<ConstantData> &weights) {
  DenseSet<Value> needed(roots.begin(), roots.end());
  SmallVector<Operation *> ops = opsOf(function);
  for (Operation *op : llvm::reverse(ops))
    if (needed.contains(op->getResult(0)))
      needed.insert_range(op->getOperands());

  OpBuilder b(function.getContext());
  auto copy = func::FuncOp::create(function.getLoc(), "constants",
                                   b.getFunctionType({}, {}));
  Block *body = copy.addEntryBlock();
  b.setInsertionPointToEnd(body);
  IRMapping copies;
  for (Operation *op : ops) {
    Value result = op->getResult(0);
    if (!needed.contains(result))
      continue;
    if (auto constant = dyn_cast<ConstantOp>(op);
        constant && !matchSplat(result)) {
      weights.emplace_back(constant);
      copies.map(result, body->addArgument(result.getType(), op->getLoc()));
    } else {
      b.clone(*op, copies);
    }
  }
  SmallVector<Value> results = llvm::map_to_vector(
      roots, [&](Value root) { return copies.lookup(root); });
  func::ReturnOp::create(b, function.getLoc(), results);
  copy.setType(
      b.getFunctionType(body->getArgumentTypes(), ValueRange(results)));
  return copy;
}

/// A folded weight is named after the first weight that went into it.
static std::string weightName(Value value) {
  Operation *op = value.getDefiningOp();
  // A name is not worth a long search.
  for (int steps = 32; steps > 0 && op->getNumOperands() > 0; --steps)
    op = op->getOperand(0).getDefiningOp();
  auto resource = op->getAttrOfType<DenseResourceElementsAttr>("value");
  return resource ? (resource.getRawHandle().getKey() + ".folded").str()
                  : "folded";
}

static LogicalResult fold(func::FuncOp function, ArrayRef<Value> roots,
                          const Evaluator &evaluator) {
  std::deque<ConstantData> weights;
  OwningOpRef<func::FuncOp> extracted = extract(function, roots, weights);
  SmallVector<std::shared_ptr<llvm::WritableMemoryBuffer>> buffers;
  SmallVector<MutableArrayRef<char>> results;
  for (Value root : roots) {
    buffers.push_back(llvm::WritableMemoryBuffer::getNewUninitMemBuffer(
        byteCount(root).upperBound(), "", llvm::Align(64)));
    if (!buffers.back())
      return emitError(root.getLoc(), "out of memory while folding constants");
    results.push_back(buffers.back()->getBuffer());
  }
  auto arguments = llvm::map_to_vector(
      weights, [](const ConstantData &data) { return data.bytes(); });
  if (failed(evaluator.evaluate(*extracted, arguments, results)))
    return failure();

  for (auto [value, bytes, owner] : llvm::zip_equal(roots, results, buffers)) {
    Value root = value;
    ElementsAttr elements = makeElements(cast<RankedTensorType>(root.getType()),
                                         bytes, weightName(root), owner);
    Origins::record(elements,
                    [&](ArrayRef<Expr> at) { return Origin::of(root, at); });
    TensorBuilder b(root.getDefiningOp());
    root.replaceAllUsesWith(b.constant(elements));
  }
  eraseUnusedOps(function);
  return success();
}

namespace {
struct FoldConstantsPass : impl::FoldConstantsPassBase<FoldConstantsPass> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    SetVector<Value> roots = findRoots(function, findFoldable(function));
    if (roots.empty())
      return markAllAnalysesPreserved();
    if (SmallVector<Value> later = takeParametric(function, roots);
        !later.empty())
      Preparation::of(&getContext()).hoist(later);
    if (roots.empty())
      return eraseUnusedOps(function);
    const auto *evaluator = getContext()
                                .getLoadedDialect<AtlasDialect>()
                                ->getRegisteredInterface<Evaluator>();
    if (!evaluator)
      function.emitError("the dialect has no evaluator to fold constants with");
    if (!evaluator || failed(fold(function, roots.getArrayRef(), *evaluator)))
      signalPassFailure();
  }
};
} // namespace

} // namespace atlas
