//===- PlanSegments.cpp - Places the tensors that pass between segments ---===//
//
// Such a tensor's size may be known only when the run reaches it, while others
// are live. So tensors that take turns at some bytes all start at one offset,
// and the runtime makes a buffer of each offset, which grows by itself.
//
//===----------------------------------------------------------------------===//

#include "lib/Analysis/Plan.h"
#include "lib/Dialect/ControlOps.h"
#include "lib/Transforms/Passes.h"
#include "lib/Transforms/Plan/Placement.h"

#include "mlir/IR/Builders.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_PLANSEGMENTSPASS
#include "lib/Transforms/Passes.h.inc"

/// The one use of a segment's result, if that takes its buffer over.
static OpOperand *handover(Value value) {
  if (!value.hasOneUse() || !value.getDefiningOp<SegmentOp>())
    return nullptr;
  OpOperand &use = *value.use_begin();
  Operation *user = use.getOwner();
  bool takesOver = isa<LoopOp, YieldOp, func::ReturnOp>(user) &&
                   user->getBlock() == value.getParentBlock();
  return takesOver ? &use : nullptr;
}

/// The value whose buffer `value` lives in. A loop's next values have buffers
/// of their own, since the body still reads the last ones.
static Value holderOf(Value value) {
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    auto loop = dyn_cast<LoopOp>(argument.getOwner()->getParentOp());
    return loop ? loop.getResult(argument.getArgNumber()) : value;
  }
  OpOperand *use = handover(value);
  if (!use)
    return value;
  Operation *user = use->getOwner();
  if (isa<YieldOp>(user) && isa<IfOp>(user->getParentOp()))
    return user->getParentOp()->getResult(use->getOperandNumber());
  return isa<LoopOp>(user) ? user->getResult(use->getOperandNumber()) : value;
}

static std::optional<int64_t> outputPosition(Value value) {
  OpOperand *use = handover(value);
  if (use && isa<func::ReturnOp>(use->getOwner()))
    return use->getOperandNumber();
  return std::nullopt;
}

namespace {

class SegmentPlanner {
public:
  LogicalResult run(func::FuncOp function);

private:
  /// Times count the starts and the ends of ops.
  struct Span {
    int64_t first, last;
  };
  struct Buffer {
    Span life;
    int64_t bytes = bufferAlignment, offset = 0;
  };

  LogicalResult number(Block &block);
  void keep(Value value);
  int64_t place(int64_t start);
  ArrayAttr placesOf(Operation *op);

  int64_t now = 0, peak = 0;
  llvm::MapVector<Operation *, Span> spans;
  llvm::MapVector<Value, Buffer> buffers;
};

} // namespace

LogicalResult SegmentPlanner::number(Block &block) {
  for (Operation &op : block) {
    bool takesOver = isa<LoopOp, YieldOp, func::ReturnOp>(op);
    if (takesOver ? !llvm::all_of(op.getOperands(), handover) : !isControl(&op))
      return op.emitError("only a function cut into segments can be planned");
    spans[&op].first = now++;
    if (!isa<SegmentOp>(op))
      for (Region &region : op.getRegions())
        if (failed(number(region.front())))
          return failure();
    spans[&op].last = now++;
  }
  return success();
}

/// Makes the buffer of `value` large enough, and live long enough, for it.
void SegmentPlanner::keep(Value value) {
  if (outputPosition(value))
    return;
  Operation *producer = value.getDefiningOp();
  Span life =
      spans[producer ? producer : value.getParentBlock()->getParentOp()];
  // A use inside a later op lasts as long as that op, which may be a loop.
  for (Operation *user : value.getUsers())
    life.last = std::max(
        life.last,
        spans[value.getParentBlock()->findAncestorOpInBlock(*user)].last);

  Buffer &buffer = buffers.insert({holderOf(value), {life}}).first->second;
  buffer.life = {std::min(buffer.life.first, life.first),
                 std::max(buffer.life.last, life.last)};
  buffer.bytes = std::max(buffer.bytes, reservedBytes(byteCount(value)));
}

/// Gives each buffer an offset from `start` up, and returns the end.
int64_t SegmentPlanner::place(int64_t start) {
  auto order = llvm::to_vector(
      llvm::make_pointer_range(llvm::make_second_range(buffers)));
  llvm::stable_sort(order, [](const Buffer *a, const Buffer *b) {
    return a->life.first < b->life.first;
  });
  Placement placement = placeInSeparateBlocks(
      llvm::map_to_vector(order, [](const Buffer *buffer) {
        return Lifetime{buffer->bytes, buffer->life.first, buffer->life.last};
      }));
  for (auto [buffer, offset] : llvm::zip_equal(order, placement.offsets))
    buffer->offset = start + offset;
  peak = placement.lowerBound;
  return start + placement.bytes;
}

ArrayAttr SegmentPlanner::placesOf(Operation *op) {
  Builder b(op->getContext());
  SmallVector<Attribute> places;
  for (Value result : op->getResults()) {
    std::optional<int64_t> output = outputPosition(result);
    places.push_back(
        output ? b.getAttr<BufferAttr>(BufferKind::Output, *output)
               : b.getAttr<BufferAttr>(BufferKind::Workspace,
                                       buffers[holderOf(result)].offset));
  }
  return b.getArrayAttr(places);
}

LogicalResult SegmentPlanner::run(func::FuncOp function) {
  if (failed(number(function.front())))
    return failure();
  for (Operation *op : llvm::make_first_range(spans)) {
    for (Value result : op->getResults())
      keep(result);
    if (auto loop = dyn_cast<LoopOp>(op))
      for (Value variable : loop.getBody().getArguments())
        keep(variable);
  }

  auto largest = [&](StringRef attribute) {
    int64_t most = 0;
    for (func::FuncOp segment : straightFunctions(function))
      if (auto bytes = segment->getAttrOfType<IntegerAttr>(attribute))
        most = std::max(most, bytes.getInt());
    return most;
  };
  int64_t end = place(largest(workspaceAttribute));
  for (Operation *op : llvm::make_first_range(spans))
    llvm::TypeSwitch<Operation *>(op)
        .Case<SegmentOp, LoopOp, AllReduceOp, AllGatherOp>(
            [&](auto writer) { writer.setBuffersAttr(placesOf(writer)); });

  // Kernels leave their counters zero, so segments can share those too.
  Builder b(function.getContext());
  for (auto [attribute, bytes] :
       {std::pair(workspaceAttribute, end),
        std::pair(workspaceBoundAttribute,
                  largest(workspaceBoundAttribute) + peak),
        std::pair(stateAttribute, largest(stateAttribute))})
    function->setAttr(attribute, b.getI64IntegerAttr(bytes));
  return success();
}

namespace {
struct PlanSegmentsPass : impl::PlanSegmentsPassBase<PlanSegmentsPass> {
  void runOnOperation() override {
    if (getOperation().getOps<SegmentOp>().empty())
      return markAllAnalysesPreserved();
    if (failed(SegmentPlanner().run(getOperation())))
      signalPassFailure();
  }
};
} // namespace

} // namespace atlas
