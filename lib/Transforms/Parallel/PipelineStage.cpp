//===- PipelineStage.cpp - One stage of a pipelined model -----------------===//
//
// A pipeline stage is a run of the function's ops. What costs nothing to repeat
// (views, and whatever depends on no input) is copied into each stage that
// needs it, so only computed tensors cross a cut. The stages' arguments and
// results are joined by name.
//
//===----------------------------------------------------------------------===//

#include "lib/Analysis/Plan.h"
#include "lib/Kernels/CostModel.h"
#include "lib/Transforms/Parallel/Balance.h"
#include "lib/Transforms/Parallel/Checks.h"
#include "lib/Transforms/Rewriting.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_PIPELINESTAGEPASS
#include "lib/Transforms/Passes.h.inc"

static double nominalBytes(Value value) {
  return static_cast<double>(nominalValue(byteCount(value)));
}

/// The named dimensions, all of which the arguments' shapes hold.
static SmallVector<Expr> dimensionsOf(func::FuncOp function) {
  SmallVector<Expr> found;
  for (Value argument : function.getArguments())
    for (const Expr &extent : shapeOf(argument))
      extent.forEachVariable([&](const AtomRef &atom) {
        if (!llvm::is_contained(found, Expr(atom)))
          found.emplace_back(atom);
      });
  return found;
}

namespace {
class Stager {
public:
  explicit Stager(func::FuncOp function);

  SmallVector<Work> estimate(const Device &target) const;
  /// Leaves the function with the steps [begin, end) alone.
  void keep(size_t begin, size_t end);

private:
  /// The step that computes a value of the model; none for the rest.
  std::optional<size_t> stepOf(Value value) const {
    auto found = positions.find(value.getDefiningOp());
    return found == positions.end() ? std::nullopt
                                    : std::optional(found->second);
  }
  /// The arguments, constants and steps' results behind `values`.
  SetVector<Value> sourcesOf(ValueRange values) const;
  DictionaryAttr label(const Twine &name) const;

  func::FuncOp function;
  /// The ops that aren't repeated.
  SmallVector<Operation *> steps;
  DenseMap<Operation *, size_t> positions;
  /// For each step, the last that reads its result.
  SmallVector<size_t> lastReaders;
  /// For each output, the step whose stage returns it.
  SmallVector<size_t> returners;
  /// Starts the names of the tensors between stages, and no other.
  std::string prefix = "stage.";
};
} // namespace

Stager::Stager(func::FuncOp function) : function(function) {
  DenseSet<Value> variable(function.args_begin(), function.args_end());
  for (Operation *op : opsOf(function)) {
    if (llvm::none_of(op->getOperands(),
                      [&](Value value) { return variable.contains(value); }))
      continue;
    variable.insert_range(op->getResults());
    if (isView(op))
      continue;
    for (Value source : sourcesOf(op->getOperands()))
      if (std::optional<size_t> step = stepOf(source))
        lastReaders[*step] = steps.size();
    positions[op] = steps.size();
    lastReaders.push_back(steps.size());
    steps.push_back(op);
  }
  for (Value output : function.front().getTerminator()->getOperands())
    returners.push_back(stepOf(stripViews(output)).value_or(steps.size() - 1));

  for (ArrayAttr list :
       {function.getArgAttrsAttr(), function.getResAttrsAttr()})
    if (list)
      list.walk([&](StringAttr name) {
        while (name.strref().starts_with(prefix))
          prefix += '.';
      });
}

SetVector<Value> Stager::sourcesOf(ValueRange values) const {
  SetVector<Value> seen(values.begin(), values.end()), sources;
  for (size_t next = 0; next < seen.size(); ++next) {
    Operation *op = seen[next].getDefiningOp();
    if (!op || isa<ConstantOp>(op) || positions.contains(op))
      sources.insert(seen[next]);
    else
      seen.insert_range(op->getOperands());
  }
  return sources;
}

SmallVector<Work> Stager::estimate(const Device &target) const {
  SmallVector<Work> work(steps.size());
  // What becomes live after each step, less what dies.
  SmallVector<double> change(steps.size());
  DenseMap<Value, size_t> nextReaders;
  for (size_t position : llvm::reverse(llvm::seq(steps.size()))) {
    Operation *op = steps[position];
    work[position].seconds = rooflineSeconds(op, target);
    for (Value source : sourcesOf(op->getOperands())) {
      if (stepOf(source))
        continue;
      // An anchor may get a copy of its weights, in a layout of its own.
      bool isCopy = isAnchor(op) && source.getDefiningOp();
      if (!isCopy && nextReaders.contains(source))
        work[position].shared.push_back(
            {nominalBytes(source), nextReaders[source]});
      else
        work[position].weightBytes += nominalBytes(source);
      if (!isCopy)
        nextReaders[source] = position;
    }
    for (Value result : op->getResults()) {
      change[position] += nominalBytes(result);
      change[lastReaders[position]] -= nominalBytes(result);
    }
  }
  for (auto [output, step] : llvm::zip_equal(
           function->getRegion(0).front().back().getOperands(), returners))
    if (step < work.size())
      work[step].weightBytes += nominalBytes(output);
  double live = 0;
  for (auto [position, step] : llvm::enumerate(work)) {
    step.liveBytes = live += change[position];
    // A cut right after an op separates it from the consumer that it would fuse
    // with.
    step.isFused =
        position + 1 < steps.size() && !isAnchor(steps[position + 1]);
  }
  return work;
}

DictionaryAttr Stager::label(const Twine &name) const {
  Builder b(function->getContext());
  return b.getDictionaryAttr(
      b.getNamedAttr(nameAttribute, b.getStringAttr(prefix + name)));
}

void Stager::keep(size_t begin, size_t end) {
  Block &body = function.front();
  Operation *exit = body.getTerminator();
  SmallVector<Expr> dimensions = dimensionsOf(function);
  SmallVector<DictionaryAttr> arguments, results;
  function.getAllArgAttrs(arguments);

  SmallVector<Value> returned;
  for (auto [position, step] : llvm::enumerate(returners))
    if (begin <= step && step < end) {
      returned.push_back(exit->getOperand(position));
      results.push_back(function.getResultAttrDict(position));
    }
  for (size_t step = 0; step < end; ++step)
    for (OpResult value : steps[step]->getResults()) {
      DictionaryAttr name =
          label(Twine(step) + "." + Twine(value.getResultNumber()));
      if (step >= begin && lastReaders[step] >= end) {
        returned.push_back(value);
        results.push_back(name);
      } else if (step < begin && lastReaders[step] >= begin) {
        Value argument = body.addArgument(value.getType(), value.getLoc());
        value.replaceAllUsesWith(argument);
        arguments.push_back(name);
      }
    }
  exit->setOperands(returned);
  // An assertion that reads no input is the first stage's.
  for (AssertOp op : llvm::make_early_inc_range(body.getOps<AssertOp>()))
    if (size_t step = stepOf(op).value_or(0); step < begin || step >= end)
      op.erase();
  eraseUnusedOps(function);
  for (unsigned position : llvm::reverse(llvm::seq(body.getNumArguments())))
    if (body.getArgument(position).use_empty()) {
      body.eraseArgument(position);
      arguments.erase(arguments.begin() + position);
    }

  // A run takes each dimension from a shape that has it alone, which a stage's
  // tensors may lack. An empty one carries it.
  Type byte = IntegerType::get(function.getContext(), 8);
  for (const Expr &dimension : dimensions) {
    body.addArgument(tensorType({0, dimension}, byte), function.getLoc());
    arguments.push_back(label(dimension.asAtom()->name + ".size"));
  }
  function.setType(FunctionType::get(
      function.getContext(), body.getArgumentTypes(), exit->getOperandTypes()));
  function.setAllArgAttrs(arguments);
  function.setAllResultAttrs(results);
}

namespace {
struct PipelineStagePass : impl::PipelineStagePassBase<PipelineStagePass> {
  using PipelineStagePassBase::PipelineStagePassBase;

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    const Device *device = findDevice(function, target);
    if (!device || failed(checkPartition(function, stage, stages)))
      return signalPassFailure();
    eraseUnusedOps(function);
    Stager stager(function);
    llvm::Expected<SmallVector<size_t>> cuts =
        balanceStages(stager.estimate(*device), stages, memory, *device);
    if (!cuts) {
      emitError(function.getLoc(), llvm::toString(cuts.takeError()));
      return signalPassFailure();
    }
    stager.keep((*cuts)[stage], (*cuts)[stage + 1]);
  }
};
} // namespace

} // namespace atlas
