//===- Prelude.cpp - Each run's work on weights that are arguments --------===//
//
// Weights that may differ in every run cannot be prepared ahead of time. Left
// where the model has it, that work is a launch before each convolution, to
// transpose its filter, and a square root in each epilogue, for a batch norm.
// So it is done first, in a few launches:
//
//   prelude   all the filters' transposes, and all the norms' scales and shifts
//   ...       the model's launches, which read those as they would constants
//
//===----------------------------------------------------------------------===//

#include "lib/Analysis/Aliasing.h"
#include "lib/Analysis/Cost.h"
#include "lib/Kernels/FamilyRegistry.h"
#include "lib/Transforms/Fusion/Merge.h"
#include "lib/Transforms/Rewriting.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_STOREWEIGHTWORKPASS
#define GEN_PASS_DEF_FORMPRELUDEPASS
#include "lib/Transforms/Passes.h.inc"

//===----------------------------------------------------------------------===//
// Before fusion
//===----------------------------------------------------------------------===//

/// The values that are computed from weights and constants alone, with the
/// instructions that an element takes.
static DenseMap<Value, int64_t> findWeightWork(func::FuncOp function) {
  constexpr int64_t ceiling = 1 << 20;
  DenseMap<Value, int64_t> costs;
  for (Value argument : function.getArguments())
    if (isWeight(argument))
      costs[argument] = 0;
  if (costs.empty())
    return costs;
  for (Operation *op : opsOf(function)) {
    if (op->getNumResults() != 1 || ownsKernel(op) ||
        isa<AppendOp, SizeOp, DequantizeOp>(op) ||
        !elementCount(op->getResult(0)).isConstant() ||
        !llvm::all_of(op->getOperands(),
                      [&](Value operand) { return costs.contains(operand); }))
      continue;
    int64_t cost = op->getNumOperands() == 0 || isView(op) || isa<CastOp>(op)
                       ? 0
                       : elementCost(op);
    for (Value operand : op->getOperands())
      cost += costs[operand];
    costs[op->getResult(0)] =
        isa<MaterializeOp>(op) ? 0 : std::min(cost, ceiling);
  }
  return costs;
}

static void storeWeightWork(func::FuncOp function) {
  // A reader does as little as `1 + w` sooner than it could load one more
  // tensor.
  constexpr int64_t minCost = 3, maxBytes = 1 << 20;
  DenseMap<Value, int64_t> costs = findWeightWork(function);
  auto isInModel = [&](OpOperand &use) {
    Operation *user = use.getOwner();
    return user->getNumResults() > 0 && !isa<AssertOp>(user) &&
           !costs.contains(user->getResult(0));
  };
  for (Operation *op : opsOf(function)) {
    Value value = op->getResult(0);
    if (isView(op) || costs.lookup(value) < minCost ||
        byteCount(value).upperBound() > maxBytes ||
        !anyConsumer(value, isInModel))
      continue;
    TensorBuilder b(op);
    b.setInsertionPointAfter(op);
    Value stored = b.materialize(value);
    value.replaceAllUsesExcept(stored, stored.getDefiningOp());
    costs[stored] = 0;
  }
}

//===----------------------------------------------------------------------===//
// After fusion
//===----------------------------------------------------------------------===//

static int64_t resultBytes(FusionOp fusion) {
  int64_t bytes = 0;
  for (Value result : fusion.getResults())
    bytes += byteCount(result).upperBound();
  return bytes;
}

/// The fusions that read weights, or each other's results, alone, and whose
/// results take at most `maxBytes` each. Each has the number of such fusions on
/// the longest path to it.
static llvm::MapVector<FusionOp, size_t> findMembers(func::FuncOp function,
                                                     int64_t maxBytes) {
  auto isStatic = [](Value value) { return elementCount(value).isConstant(); };
  auto isTied = [](OpOperand &use) {
    auto reader = dyn_cast<FusionOp>(use.getOwner());
    return !reader || llvm::is_contained(tiedOperandsOf(reader), &use);
  };
  llvm::MapVector<FusionOp, size_t> depths;
  for (FusionOp fusion : function.getOps<FusionOp>()) {
    bool suits = !kernelOwner(fusion) &&
                 llvm::all_of(fusion.getResults(), isStatic) &&
                 resultBytes(fusion) <= maxBytes &&
                 llvm::none_of(fusion->getUses(), isTied);
    size_t depth = 0;
    for (Value input : fusion.getInputs()) {
      auto *producer = depths.find(input.getDefiningOp<FusionOp>());
      if (producer != depths.end())
        depth = std::max(depth, producer->second + 1);
      else
        suits &= isWeight(input);
    }
    if (suits)
      depths[fusion] = depth;
  }
  return depths;
}

/// The prelude's results all take room in the workspace at once. So beyond a
/// budget the largest stay where they are, each just before its reader.
static llvm::MapVector<FusionOp, size_t> chooseMembers(func::FuncOp function) {
  constexpr int64_t budget = 128 << 20;
  for (int64_t maxBytes = budget;; maxBytes /= 2) {
    llvm::MapVector<FusionOp, size_t> members = findMembers(function, maxBytes);
    int64_t total = 0;
    for (FusionOp member : llvm::make_first_range(members))
      total += resultBytes(member);
    if (total <= budget)
      return members;
  }
}

/// Gives independent fusions one launch, if that is estimated to be faster.
static void bundle(ArrayRef<FusionOp> fusions, const Device &device) {
  if (fusions.size() < 2)
    return;
  Merge merge{SmallVector<FusionOp, 2>(fusions)};
  OwningOpRef<FusionOp> built = merge.build();
  built->setPrelude(true);
  auto secondsOf = [&](FusionOp fusion) {
    std::optional<Candidate> kernel =
        FamilyRegistry::of(fusion).fastest(fusion, device);
    return kernel ? kernel->estimate.seconds : HUGE_VAL;
  };
  double apart = 0;
  for (FusionOp fusion : fusions)
    apart += secondsOf(fusion);
  if (secondsOf(*built) >= apart)
    return;
  FusionOp merged = built.release();
  OpBuilder(fusions.back()).insert(merged);
  for (auto [from, to] :
       llvm::zip_equal(merge.storedResults(), merged.getResults()))
    from.replaceAllUsesWith(to);
  for (FusionOp fusion : fusions)
    fusion.erase();
}

static void bundleAll(ArrayRef<FusionOp> fusions, const Device &device) {
  // These bound a kernel's code, and keep its parameters within 4 KB.
  constexpr size_t maxStages = 48, maxBuffers = 400;
  while (!fusions.empty()) {
    size_t count = 0;
    for (size_t buffers = 0; count < std::min(fusions.size(), maxStages);
         ++count) {
      FusionOp next = fusions[count];
      buffers += next.getNumOperands() + next.getNumResults();
      if (count > 0 && buffers > maxBuffers)
        break;
    }
    bundle(fusions.take_front(count), device);
    fusions = fusions.drop_front(count);
  }
}

static void formPrelude(func::FuncOp function, const Device &device) {
  if (llvm::none_of(function.getArguments(), isWeight))
    return;
  auto members = chooseMembers(function).takeVector();
  llvm::stable_sort(members, llvm::less_second());
  Operation *first = &function.front().front();
  auto moveToFront = [&](Operation *op) {
    if (op == first)
      first = op->getNextNode();
    else
      op->moveBefore(first);
  };
  for (Operation *op : opsOf(function))
    if (isa<ConstantOp, ParameterOp>(op))
      moveToFront(op);

  // Those of one depth that one family would merge may share launches.
  llvm::MapVector<std::pair<size_t, int>, SmallVector<FusionOp>> alike;
  for (auto [fusion, depth] : members) {
    moveToFront(fusion);
    fusion.setPrelude(true);
    Mergers mergers = FamilyRegistry::of(fusion).mergers(fusion, device);
    if (mergers.any() && !fusion.getScheduleAttr())
      alike[{depth, mergers.led.find_first()}].push_back(fusion);
  }
  for (ArrayRef<FusionOp> fusions : llvm::make_second_range(alike))
    bundleAll(fusions, device);
}

namespace {
struct StoreWeightWorkPass
    : impl::StoreWeightWorkPassBase<StoreWeightWorkPass> {
  void runOnOperation() override { storeWeightWork(getOperation()); }
};

struct FormPreludePass : impl::FormPreludePassBase<FormPreludePass> {
  using FormPreludePassBase::FormPreludePassBase;

  void runOnOperation() override {
    const Device *device = findDevice(getOperation(), target);
    if (!device)
      return signalPassFailure();
    formPrelude(getOperation(), *device);
  }
};
} // namespace

} // namespace atlas
