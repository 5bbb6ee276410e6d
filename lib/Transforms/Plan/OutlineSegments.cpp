//===- OutlineSegments.cpp - Cuts a function into straight-line segments --===//
//
// The segments are built beside the ops that they copy, and at first take those
// ops' results. Then each such use is given a segment's result, and the ops go.
//
//===----------------------------------------------------------------------===//

#include "lib/Dialect/ControlOps.h"
#include "lib/Transforms/Rewriting.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_OUTLINESEGMENTSPASS
#include "lib/Transforms/Passes.h.inc"

static bool isFixture(Operation *op) {
  return isControl(op) || op->hasTrait<OpTrait::IsTerminator>();
}

namespace {

class Outliner {
public:
  explicit Outliner(bool byNode) : byNode(byNode) {}
  void run(func::FuncOp function);

private:
  /// Ops that follow one another, and the stand-in for them.
  struct Run {
    SmallVector<Operation *> ops;
    Operation *next;
  };

  void storeOperands(Operation *fixture);
  void findRuns(Block &block);
  void outline(const Run &run);

  /// Whether each of the model's nodes starts a run.
  bool byNode;
  /// Every op that isn't a fixture, in order, and its position there.
  SmallVector<Operation *> ops;
  DenseMap<Operation *, size_t> positions;
  /// The ops that each segment copies for itself; and of those, the ones that
  /// depend on no input.
  DenseSet<Operation *> copied, constant;
  /// The ops whose results a fixture takes over.
  DenseSet<Operation *> stores;
  std::vector<Run> runs;
};

} // namespace

/// Gives each operand that becomes another buffer a copy of its own, so that a
/// segment can write it in that buffer's place. What the host reads is then in
/// the workspace too.
void Outliner::storeOperands(Operation *fixture) {
  TensorBuilder b(fixture);
  for (OpOperand &operand : fixture->getOpOperands()) {
    Operation *producer = operand.get().getDefiningOp();
    if (isa<IfOp, ReadSizeOp, CheckSizeOp>(fixture) && producer &&
        isControl(producer))
      continue;
    operand.set(b.materialize(operand.get()));
    stores.insert(operand.get().getDefiningOp());
  }
}

void Outliner::findRuns(Block &block) {
  for (Operation &op : block)
    if (isFixture(&op))
      storeOperands(&op);

  SmallVector<Operation *> pending;
  for (Operation &op : block) {
    if (isFixture(&op)) {
      runs.push_back({std::exchange(pending, {}), &op});
      for (Region &region : op.getRegions())
        findRuns(region.front());
      continue;
    }
    positions[&op] = ops.size();
    ops.push_back(&op);
    auto isConstant = [&](Value operand) {
      return constant.contains(operand.getDefiningOp());
    };
    if (!stores.contains(&op) && !isa<AssertOp>(op) &&
        llvm::all_of(op.getOperands(), isConstant))
      constant.insert(&op);
    if (constant.contains(&op) || isView(&op)) {
      copied.insert(&op);
      continue;
    }
    if (byNode && !pending.empty() && !stores.contains(&op) &&
        op.getLoc() != pending.back()->getLoc())
      runs.push_back({std::exchange(pending, {}), &op});
    pending.push_back(&op);
  }
}

/// All later runs have been outlined, so the results that are needed are those
/// that fixtures use.
void Outliner::outline(const Run &run) {
  SmallVector<Value> results;
  SetVector<Operation *> members;
  for (Operation *op : run.ops) {
    if (isa<AssertOp>(op))
      members.insert(op);
    for (Value result : op->getResults())
      if (llvm::any_of(result.getUsers(), isFixture)) {
        results.push_back(result);
        members.insert(op);
      }
  }
  if (members.empty())
    return;

  DenseSet<Operation *> own(run.ops.begin(), run.ops.end());
  SetVector<Value> inputs;
  for (size_t next = 0; next < members.size(); ++next)
    for (Value operand : members[next]->getOperands()) {
      Operation *producer = operand.getDefiningOp();
      if (own.contains(producer) || copied.contains(producer))
        members.insert(producer);
      else
        inputs.insert(operand);
    }

  OpBuilder b(run.next);
  Location location = run.ops.back()->getLoc();
  ValueRange arguments(inputs.getArrayRef());
  auto segment = SegmentOp::create(b, location, ValueRange(results).getTypes(),
                                   arguments, nullptr);
  b.createBlock(&segment.getRegion());
  auto function = func::FuncOp::create(
      b, location, "segment",
      b.getFunctionType(arguments.getTypes(), segment.getResultTypes()));
  b.setInsertionPointToEnd(function.addEntryBlock());

  IRMapping copies;
  copies.map(arguments, function.getArguments());
  auto ordered = members.takeVector();
  llvm::sort(ordered, [&](Operation *x, Operation *y) {
    return positions.at(x) < positions.at(y);
  });
  for (Operation *op : ordered)
    b.clone(*op, copies);
  func::ReturnOp::create(
      b, location,
      llvm::map_to_vector(results, [&](Value v) { return copies.lookup(v); }));

  for (auto [before, after] : llvm::zip_equal(results, segment.getResults()))
    before.replaceUsesWithIf(
        after, [](OpOperand &use) { return isFixture(use.getOwner()); });
}

void Outliner::run(func::FuncOp function) {
  findRuns(function.front());
  for (const Run &next : llvm::reverse(runs))
    outline(next);
  for (Operation *op : llvm::reverse(ops))
    op->erase();
}

namespace {
struct OutlineSegmentsPass
    : impl::OutlineSegmentsPassBase<OutlineSegmentsPass> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    auto controls = [](Operation &op) { return isControl(&op); };
    bool byNode = function->removeAttr(unfusedAttribute) != nullptr;
    if (!function.getOps<SegmentOp>().empty() ||
        (!byNode && llvm::none_of(function.getOps(), controls)))
      return markAllAnalysesPreserved();
    Outliner(byNode).run(function);
  }
};
} // namespace

} // namespace atlas
