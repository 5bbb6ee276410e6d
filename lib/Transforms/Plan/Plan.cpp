//===- Plan.cpp - Places tensors, and orders the launches -----------------===//
//
// Tensors whose lives overlap in the launch order get disjoint bytes. Any
// others may share, and then the later one's writer is made to wait for all
// users of the earlier one. Launches with no such tie, and no data between
// them, stay free to overlap.
//
//===----------------------------------------------------------------------===//

#include "lib/Analysis/Plan.h"

#include "lib/Transforms/Passes.h"
#include "lib/Transforms/Plan/Occupants.h"
#include "lib/Transforms/Plan/Placement.h"
#include "runtime/support/Precedence.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_PLANPASS
#include "lib/Transforms/Passes.h.inc"

namespace {
/// A buffer of the workspace. Allocations are listed by their first launch.
struct Allocation {
  int64_t bytes;
  /// The launches that use it, in order. The first writes it.
  SmallVector<uint32_t> launches;
};
} // namespace

static std::optional<int64_t> outputPosition(Value result) {
  if (result)
    for (OpOperand &use : result.getUses())
      if (isa<func::ReturnOp>(use.getOwner()))
        return use.getOperandNumber();
  return std::nullopt;
}

static std::vector<Allocation>
collectAllocations(ArrayRef<FusionOp> fusions,
                   const DenseMap<Operation *, uint32_t> &positions) {
  std::vector<Allocation> allocations;
  for (FusionOp fusion : fusions)
    for (const WrittenBuffer &buffer : writtenBuffers(fusion)) {
      if (buffer.isCounters || holdsAssertions(fusion) ||
          outputPosition(buffer.result))
        continue;
      SmallVector<uint32_t> launches{positions.at(fusion)};
      if (buffer.result)
        for (Operation *user : buffer.result.getUsers())
          launches.push_back(positions.at(user));
      llvm::sort(launches);
      allocations.push_back({buffer.bytes, launches});
    }
  return allocations;
}

/// Has `launch`, which overwrites some of `earlier`, wait for its users.
static void awaitUsers(Allocation &earlier, uint32_t launch,
                       std::vector<uint32_t> &after) {
  // Many writers that each waited for many users would take an edge for every
  // pair. The first writer stands for the users, at some cost in overlap.
  constexpr size_t manyUsers = 256;
  llvm::copy_if(earlier.launches, std::back_inserter(after),
                [&](uint32_t user) { return user != launch; });
  if (earlier.launches.size() > manyUsers)
    earlier.launches = {launch};
}

static void plan(func::FuncOp function) {
  auto fusions = llvm::to_vector(function.getOps<FusionOp>());
  DenseMap<Operation *, uint32_t> positions;
  for (FusionOp fusion : fusions)
    positions.try_emplace(fusion, positions.size());
  std::vector<Allocation> allocations = collectAllocations(fusions, positions);
  Placement placement = placeBuffers(
      llvm::map_to_vector(allocations, [](const Allocation &allocation) {
        return Lifetime{allocation.bytes, allocation.launches.front(),
                        allocation.launches.back()};
      }));

  Builder b(function.getContext());
  rt::Precedence order;
  Occupants occupants;
  size_t next = 0;
  int64_t stateBytes = 0;
  for (FusionOp fusion : fusions) {
    std::vector<uint32_t> after;
    for (Value input : fusion.getInputs())
      if (auto producer = input.getDefiningOp<FusionOp>())
        after.push_back(positions.at(producer));

    SmallVector<Attribute> buffers;
    auto add = [&](BufferKind kind, int64_t position) {
      buffers.push_back(b.getAttr<BufferAttr>(kind, position));
    };
    for (const WrittenBuffer &buffer : writtenBuffers(fusion)) {
      if (std::optional<int64_t> output = outputPosition(buffer.result)) {
        add(BufferKind::Output, *output);
      } else if (holdsAssertions(fusion)) {
        add(BufferKind::Error, 0);
      } else if (buffer.isCounters) {
        add(BufferKind::State,
            std::exchange(stateBytes, stateBytes + buffer.bytes));
      } else {
        int64_t offset = placement.offsets[next];
        add(BufferKind::Workspace, offset);
        for (size_t earlier :
             occupants.take(offset, offset + buffer.bytes, next++))
          awaitUsers(allocations[earlier], positions.at(fusion), after);
      }
    }
    fusion.setBuffersAttr(b.getArrayAttr(buffers));
    fusion.setAfter(
        llvm::to_vector_of<int64_t>(llvm::reverse(order.add(after))));
  }
  function->setAttr(workspaceAttribute, b.getI64IntegerAttr(placement.bytes));
  function->setAttr(workspaceBoundAttribute,
                    b.getI64IntegerAttr(placement.lowerBound));
  function->setAttr(stateAttribute, b.getI64IntegerAttr(stateBytes));
}

namespace {
struct PlanPass : impl::PlanPassBase<PlanPass> {
  void runOnOperation() override {
    for (Operation &op : getOperation().getOps())
      if (!isa<FusionOp, ConstantOp, func::ReturnOp>(op)) {
        op.emitError("only a fused function can be planned");
        return signalPassFailure();
      }
    plan(getOperation());
  }
};
} // namespace

} // namespace atlas
