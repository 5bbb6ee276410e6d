//===- Plan.cpp - Places tensors, and orders the launches -----------------===//
//
// Tensors whose lives overlap in the launch order get disjoint bytes. Any
// others may share, and then the later one's writer is made to wait for all
// users of the earlier one. Launches with no such tie, and no data between
// them, stay free to overlap.
//
//===----------------------------------------------------------------------===//

#include "atlas/Analysis/Plan.h"

#include "atlas/Transforms/Passes.h"

#include <map>

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_PLANPASS
#include "atlas/Transforms/Passes.h.inc"

namespace {
/// A buffer of the workspace. Allocations are listed by their first launch.
struct Allocation {
  int64_t bytes;
  /// The launches that use it, in order. The first writes it.
  SmallVector<int64_t> launches;
  /// The allocations that are live at the same time.
  SmallVector<size_t> conflicts = {};
};

struct Placement {
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

/// Remembers which allocation last held each byte.
class Occupants {
public:
  /// Gives [begin, end) to `allocation`, and returns those that it displaces.
  SmallVector<size_t> take(int64_t begin, int64_t end, size_t allocation) {
    auto first = cut(begin), last = cut(end);
    SmallVector<size_t> displaced;
    for (auto run = first; run != last; ++run)
      if (run->second)
        displaced.push_back(*run->second);
    runs.erase(first, last);
    runs.try_emplace(begin, allocation);
    return displaced;
  }

private:
  using Runs = std::map<int64_t, std::optional<size_t>>;
  Runs::iterator cut(int64_t at) {
    return runs.try_emplace(at, std::prev(runs.upper_bound(at))->second).first;
  }

  Runs runs{{0, std::nullopt}};
};
} // namespace

/// Fills in the conflicts, and returns the peak of live bytes.
static int64_t findConflicts(MutableArrayRef<Allocation> allocations) {
  SmallVector<size_t> live;
  int64_t peak = 0;
  for (auto [position, allocation] : llvm::enumerate(allocations)) {
    int64_t now = allocation.launches.front(), bytes = allocation.bytes;
    llvm::erase_if(live, [&](size_t other) {
      return allocations[other].launches.back() < now;
    });
    for (size_t other : live) {
      allocations[other].conflicts.push_back(position);
      bytes += allocations[other].bytes;
    }
    allocation.conflicts = live;
    live.push_back(position);
    peak = std::max(peak, bytes);
  }
  return peak;
}

/// Gives each allocation, in `order`, the lowest offset that is free for it.
static Placement placeInOrder(ArrayRef<Allocation> allocations,
                              ArrayRef<size_t> order) {
  Placement placement{std::vector<int64_t>(allocations.size(), -1)};
  for (size_t next : order) {
    SmallVector<std::pair<int64_t, int64_t>> taken;
    for (size_t other : allocations[next].conflicts)
      if (int64_t offset = placement.offsets[other]; offset >= 0)
        taken.emplace_back(offset, offset + allocations[other].bytes);
    llvm::sort(taken);
    int64_t offset = 0, bytes = allocations[next].bytes;
    for (auto [begin, end] : taken)
      if (begin < offset + bytes)
        offset = std::max(offset, end);
    placement.offsets[next] = offset;
    placement.bytes = std::max(placement.bytes, offset + bytes);
  }
  return placement;
}

/// Largest first. Where that misses `bound`, the allocations that stick out
/// past it go first on another try.
static Placement place(ArrayRef<Allocation> allocations, int64_t bound) {
  constexpr int mostTries = 32;
  auto order = llvm::to_vector(llvm::seq(allocations.size()));
  llvm::stable_sort(order, [&](size_t a, size_t b) {
    return allocations[a].bytes > allocations[b].bytes;
  });
  Placement best = placeInOrder(allocations, order), last = best;
  for (int tries = 1; tries < mostTries && best.bytes > bound; ++tries) {
    std::stable_partition(order.begin(), order.end(), [&](size_t which) {
      return last.offsets[which] + allocations[which].bytes > bound;
    });
    last = placeInOrder(allocations, order);
    if (last.bytes < best.bytes)
      best = last;
  }
  return best;
}

static std::optional<int64_t> outputPosition(Value result) {
  if (result)
    for (OpOperand &use : result.getUses())
      if (isa<func::ReturnOp>(use.getOwner()))
        return use.getOperandNumber();
  return std::nullopt;
}

static std::vector<Allocation>
collectAllocations(ArrayRef<FusionOp> fusions,
                   const DenseMap<Operation *, int64_t> &positions) {
  std::vector<Allocation> allocations;
  for (FusionOp fusion : fusions)
    for (const WrittenBuffer &buffer : writtenBuffers(fusion)) {
      if (buffer.isCounters || outputPosition(buffer.result))
        continue;
      SmallVector<int64_t> launches{positions.at(fusion)};
      if (buffer.result)
        for (Operation *user : buffer.result.getUsers())
          launches.push_back(positions.at(user));
      llvm::sort(launches);
      allocations.push_back({buffer.bytes, launches});
    }
  return allocations;
}

static void plan(func::FuncOp function) {
  auto fusions = llvm::to_vector(function.getOps<FusionOp>());
  DenseMap<Operation *, int64_t> positions;
  for (FusionOp fusion : fusions)
    positions.try_emplace(fusion, positions.size());
  std::vector<Allocation> allocations = collectAllocations(fusions, positions);
  int64_t bound = findConflicts(allocations);
  Placement placement = place(allocations, bound);

  Builder b(function.getContext());
  LaunchOrder order;
  Occupants occupants;
  size_t next = 0;
  int64_t stateBytes = 0;
  for (FusionOp fusion : fusions) {
    SmallVector<int64_t> after;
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
      } else if (buffer.isCounters) {
        add(BufferKind::State,
            std::exchange(stateBytes, stateBytes + buffer.bytes));
      } else {
        int64_t offset = placement.offsets[next];
        add(BufferKind::Workspace, offset);
        for (size_t earlier :
             occupants.take(offset, offset + buffer.bytes, next++))
          llvm::append_range(after, allocations[earlier].launches);
      }
    }
    fusion.setBuffersAttr(b.getArrayAttr(buffers));
    fusion.setAfter(order.add(after));
  }
  function->setAttr(workspaceAttribute, b.getI64IntegerAttr(placement.bytes));
  function->setAttr(workspaceBoundAttribute, b.getI64IntegerAttr(bound));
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
