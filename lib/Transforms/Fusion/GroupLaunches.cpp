//===- GroupLaunches.cpp - One launch for independent contractions --------===//
//
// One sweep, in order. A batch of contractions stays open until something reads
// one of its results; a later contraction may join any batch that is open.
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CUDA/Wgmma/Schedule.h"
#include "lib/Transforms/Passes.h"
#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_GROUPLAUNCHESPASS
#include "lib/Transforms/Passes.h.inc"

using Batch = SmallVector<FusionOp, 4>;

/// Replaces `parts` by a fusion that holds them, in the place of the last.
static void nest(ArrayRef<FusionOp> parts) {
  SetVector<Value> inputs;
  SmallVector<Value> results;
  SmallVector<Attribute> maps;
  SmallVector<Location> locations;
  for (FusionOp part : parts) {
    inputs.insert_range(part.getInputs());
    llvm::append_range(results, part.getResults());
    llvm::append_range(maps, part.getMaps());
    locations.push_back(part.getLoc());
  }
  OpBuilder b(parts.back());
  Location location = b.getFusedLoc(locations);
  auto whole = FusionOp::create(
      b, location, ValueRange(results).getTypes(), inputs.getArrayRef(),
      ArrayRef{b.getNamedAttr("maps", b.getArrayAttr(maps))});
  for (auto [result, outside] : llvm::zip_equal(results, whole.getResults()))
    result.replaceAllUsesWith(outside);

  Block &body = whole.getRegion().emplaceBlock();
  IRMapping inside;
  for (Value input : inputs)
    inside.map(input, body.addArgument(input.getType(), input.getLoc()));
  for (FusionOp part : parts) {
    part->moveBefore(&body, body.end());
    for (OpOperand &operand : part->getOpOperands())
      operand.set(inside.lookup(operand.get()));
  }
  b.setInsertionPointToEnd(&body);
  YieldOp::create(b, location, results);
}

static bool reads(Operation *reader, ArrayRef<FusionOp> batch) {
  return llvm::any_of(reader->getOperands(), [&](Value input) {
    return llvm::is_contained(batch, input.getDefiningOp<FusionOp>());
  });
}

static bool gainsFromJoining(Batch batch, FusionOp next, const Device &target) {
  // Their tensor maps must fit among a kernel's parameters.
  constexpr size_t maxParts = 4;
  if (batch.size() == maxParts)
    return false;
  double apart = wgmmaTime(batch, target) + wgmmaTime(next, target);
  batch.push_back(next);
  // The estimates can't tell closer times apart, and fewer launches win a tie.
  constexpr double margin = 1.01;
  return wgmmaTime(batch, target) < apart * margin;
}

static SmallVector<Batch> findBatches(func::FuncOp function,
                                      const Device &target) {
  // Looking further back would keep inputs alive for long.
  constexpr size_t maxOpen = 2, maxRemembered = 16;
  SmallVector<Batch> open, closed;
  for (FusionOp fusion : function.getOps<FusionOp>()) {
    auto *firstRead = std::stable_partition(
        open.begin(), open.end(),
        [&](const Batch &batch) { return !reads(fusion, batch); });
    closed.append(firstRead, open.end());
    open.erase(firstRead, open.end());
    if (!mayShareLaunch(fusion, target))
      continue;
    auto latest = llvm::reverse(MutableArrayRef(open).take_back(maxOpen));
    auto host = llvm::find_if(latest, [&](const Batch &batch) {
      return gainsFromJoining(batch, fusion, target);
    });
    (host == latest.end() ? open.emplace_back() : *host).push_back(fusion);
    if (open.size() > maxRemembered) {
      closed.push_back(open.front());
      open.erase(open.begin());
    }
  }
  closed.append(open);
  return closed;
}

namespace {
struct GroupLaunchesPass : impl::GroupLaunchesPassBase<GroupLaunchesPass> {
  using GroupLaunchesPassBase::GroupLaunchesPassBase;

  void runOnOperation() override {
    const Device *device = findDevice(getOperation(), target);
    if (!device)
      return signalPassFailure();
    for (const Batch &batch : findBatches(getOperation(), *device))
      if (batch.size() > 1)
        nest(batch);
  }
};
} // namespace

} // namespace atlas
