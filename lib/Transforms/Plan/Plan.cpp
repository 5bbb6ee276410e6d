//===- Plan.cpp - Places tensors, and orders the launches -----------------===//
//
// Tensors whose lives overlap in the launch order get disjoint bytes. Any
// others may share, and then the later one's writer is made to wait for all
// users of the earlier one. Launches that share no bytes stay free to overlap.
//
//===----------------------------------------------------------------------===//

#include "lib/Analysis/Plan.h"

#include "lib/Analysis/Aliasing.h"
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

class Planner {
public:
  explicit Planner(func::FuncOp function)
      : function(function), aliases(function), b(function.getContext()) {}
  void run();

private:
  std::optional<int64_t> outputPosition(Value result) const;
  void allocate(FusionOp fusion);
  /// The launches that `fusion` must wait for because of its operands.
  std::vector<uint32_t> findDependencies(FusionOp fusion) const;
  /// Adds to `after` the launches that the buffer makes `fusion` wait for.
  BufferAttr place(FusionOp fusion, const WrittenBuffer &buffer,
                   std::vector<uint32_t> &after);

  func::FuncOp function;
  Aliases aliases;
  Builder b;
  DenseMap<Operation *, uint32_t> positions;
  std::vector<Allocation> allocations;
  /// The allocations of tensors, by owner.
  DenseMap<Value, size_t> numbers;
  Placement placement;
  Occupants occupants;
  /// How many allocations have met their first writer.
  size_t placed = 0;
  int64_t stateBytes = 0;
};
} // namespace

/// The output whose buffer `result` lies in, if any.
std::optional<int64_t> Planner::outputPosition(Value result) const {
  if (result)
    for (OpOperand &use : aliases.ownerOf(result).getUses())
      if (isa<func::ReturnOp>(use.getOwner()))
        return use.getOperandNumber();
  return std::nullopt;
}

void Planner::allocate(FusionOp fusion) {
  for (const WrittenBuffer &buffer : writtenBuffers(fusion)) {
    if (buffer.isCounters || holdsAssertions(fusion) ||
        outputPosition(buffer.result))
      continue;
    if (!buffer.result) {
      allocations.push_back({buffer.bytes, {positions.at(fusion)}});
      continue;
    }
    Value owner = aliases.ownerOf(buffer.result);
    if (!numbers.try_emplace(owner, allocations.size()).second)
      continue;
    Allocation &allocation =
        allocations.emplace_back(reservedBytes(byteCount(owner)));
    for (Operation *launch : aliases.launchesUsing(owner))
      allocation.launches.push_back(positions.at(launch));
    llvm::sort(allocation.launches);
  }
}

std::vector<uint32_t> Planner::findDependencies(FusionOp fusion) const {
  std::vector<uint32_t> after;
  for (Value input : fusion.getInputs())
    for (FusionOp writer : writersOf(input))
      after.push_back(positions.at(writer));
  for (OpOperand *overwritten : tiedOperandsOf(fusion))
    for (Operation *reader : overwritten->get().getUsers())
      if (reader != fusion)
        after.push_back(positions.at(reader));
  return after;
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

BufferAttr Planner::place(FusionOp fusion, const WrittenBuffer &buffer,
                          std::vector<uint32_t> &after) {
  if (std::optional<int64_t> output = outputPosition(buffer.result))
    return b.getAttr<BufferAttr>(BufferKind::Output, *output);
  if (holdsAssertions(fusion))
    return b.getAttr<BufferAttr>(BufferKind::Error, 0);
  if (buffer.isCounters)
    return b.getAttr<BufferAttr>(
        BufferKind::State,
        std::exchange(stateBytes, stateBytes + buffer.bytes));

  size_t number =
      buffer.result ? numbers.at(aliases.ownerOf(buffer.result)) : placed;
  int64_t offset = placement.offsets[number];
  uint32_t launch = positions.at(fusion);
  if (number == placed) {
    for (size_t earlier :
         occupants.take(offset, offset + allocations[number].bytes, placed++))
      awaitUsers(allocations[earlier], launch, after);
  } else if (uint32_t first = allocations[number].launches.front();
             first != launch) {
    // The first writer has waited for the earlier users of these bytes.
    after.push_back(first);
  }
  return b.getAttr<BufferAttr>(BufferKind::Workspace, offset);
}

void Planner::run() {
  auto fusions = llvm::to_vector(function.getOps<FusionOp>());
  for (FusionOp fusion : fusions)
    positions.try_emplace(fusion, positions.size());
  for (FusionOp fusion : fusions)
    allocate(fusion);
  placement = placeBuffers(
      llvm::map_to_vector(allocations, [](const Allocation &allocation) {
        return Lifetime{allocation.bytes, allocation.launches.front(),
                        allocation.launches.back()};
      }));

  rt::Precedence order;
  for (FusionOp fusion : fusions) {
    std::vector<uint32_t> after = findDependencies(fusion);
    SmallVector<Attribute> buffers;
    for (const WrittenBuffer &buffer : writtenBuffers(fusion))
      buffers.push_back(place(fusion, buffer, after));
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
      if (!isa<FusionOp, AppendOp, ConstantOp, ParameterOp, func::ReturnOp>(
              op)) {
        op.emitError("only a fused function can be planned");
        return signalPassFailure();
      }
    if (failed(verifyNoCopiesNeeded(getOperation())))
      return signalPassFailure();
    Planner(getOperation()).run();
  }
};
} // namespace

} // namespace atlas
