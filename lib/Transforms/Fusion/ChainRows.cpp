//===- ChainRows.cpp - Merges small row-wise fusions into chains ----------===//
//
// Every run of neighbouring fusions that could be a chain is built aside as
// one, and timed by the family's estimate. The function is then cut into runs
// and single fusions so that the total is least. Runs that are alike are timed
// once.
//
//===----------------------------------------------------------------------===//

#include "lib/Analysis/Cost.h"
#include "lib/Analysis/StructuralEquality.h"
#include "lib/Dialect/Chain.h"
#include "lib/Kernels/CUDA/RowChain/RowChain.h"
#include "lib/Kernels/CUDA/RowChain/WeightPacker.h"
#include "lib/Transforms/Rewriting.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace atlas {

#define GEN_PASS_DEF_CHAINROWSPASS
#include "lib/Transforms/Passes.h.inc"

/// These bound a kernel's code and arguments, and keep the pass linear.
constexpr size_t maxFusions = 12, maxInputs = 48;
/// No cluster has the registers for more.
constexpr int64_t maxWeightBytes = 3 << 20;

/// Whether the fusion's products, if any, are by small constant matrices.
static bool mayJoinChain(FusionOp fusion) {
  return !isChain(fusion) && !fusion.getScheduleAttr() &&
         llvm::all_of(*fusion.getBody(), [&](Operation &op) {
           auto product = dyn_cast<MatmulOp>(op);
           if (!product)
             return !isAnchor(&op) && !ownsKernel(&op);
           return WeightPacker::canPack(product) &&
                  byteCount(op.getOperand(1)).upperBound() <= maxWeightBytes;
         });
}

/// The nanoseconds that a small kernel of its own adds to a run.
static double estimateAlone(FusionOp fusion, const Device &target) {
  auto flops = static_cast<double>(contractionFlops(fusion).upperBound());
  auto bytes = static_cast<double>(trafficBytes(fusion).upperBound());
  double flopsPerSecond = std::max(target.tensorFlopsPerSecond / 2, 1e13);
  return (fusion.getAnchor() ? 1800 : 1300) +
         1e9 * std::max(flops / flopsPerSecond, bytes / target.bytesPerSecond);
}

namespace {

/// The body of a chain, which grows a fusion at a time.
class ChainBuilder {
public:
  explicit ChainBuilder(WeightPacker &packer) : packer(packer) {}

  size_t size() const { return members.size(); }

  void append(FusionOp fusion) {
    TensorBuilder b(OpBuilder(fusion.getContext()), fusion.getLoc());
    b.setInsertionPointToEnd(body.get());
    for (auto [input, argument] : llvm::zip_equal(
             fusion.getInputs(), fusion.getBody()->getArguments())) {
      if (!copies.contains(input)) {
        inputs.push_back(input);
        copies.map(input, body->addArgument(input.getType(), input.getLoc()));
      }
      copies.map(argument, copies.lookup(input));
    }
    bool reduces = !fusion.getOps<ReduceOp>().empty();
    for (Operation &op : fusion.getBody()->without_terminator()) {
      if (auto matmul = dyn_cast<MatmulOp>(op))
        appendProduct(b, matmul, reduces);
      else if (auto copy = dyn_cast<MaterializeOp>(op))
        copies.map(copy.getResult(), copies.lookup(copy.getInput()));
      else
        b.clone(op, copies);
    }
    for (auto [result, value] :
         llvm::zip_equal(fusion.getResults(), fusion.getYielded()))
      copies.map(result, endStage(b, copies.lookup(value)));
    members.push_back(fusion);
  }

  std::optional<RowChain> analyze() const {
    return inputs.size() <= maxInputs ? RowChain::of(*body) : std::nullopt;
  }

  /// Puts the chain in the place of its fusions.
  void replaceFusions(const RowChain &chain) {
    OpBuilder b(members.back());
    for (auto [position, product] : unpacked)
      inputs[position] = packer.pack(b, product);
    eraseUnusedCode();
    SmallVector<Value> results, yielded;
    SmallVector<Attribute> maps;
    SmallVector<Location> locations;
    for (Operation *fusion : members) {
      locations.push_back(fusion->getLoc());
      llvm::copy_if(fusion->getResults(), std::back_inserter(results),
                    [&](Value result) { return escapes(result); });
    }
    for (Value result : results) {
      yielded.push_back(copies.lookup(result));
      const RowStage *stage =
          llvm::find_if(chain.stages, [&](const RowStage &candidate) {
            return candidate.tensor == yielded.back();
          });
      Shape domain{chain.rows, stage->columns};
      Index point = identityIndex(domain);
      maps.push_back(MapAttr::get(b.getContext(), domain,
                                  chain.indexOf(result, point[0], point[1])));
    }
    auto merged = FusionOp::create(
        b, b.getFusedLoc(locations), ValueRange(results).getTypes(), inputs,
        ArrayRef{b.getNamedAttr("maps", b.getArrayAttr(maps))});
    merged->setAttr(chainAttribute, b.getUnitAttr());
    merged.getRegion().push_back(body.release());
    b.setInsertionPointToEnd(merged.getBody());
    YieldOp::create(b, merged.getLoc(), yielded);
    for (auto [from, to] : llvm::zip_equal(results, merged.getResults()))
      from.replaceAllUsesWith(to);
    for (Operation *fusion : llvm::reverse(members))
      fusion->erase();
  }

private:
  static Value endStage(TensorBuilder &b, Value value) {
    return MaterializeOp::create(b, b.getLocation(), value.getType(), value);
  }

  /// A product's operand is a stage, and it shares none with a reduction.
  void appendProduct(TensorBuilder &b, MatmulOp matmul, bool reduces) {
    Value lhs = copies.lookup(matmul.getLhs()), source = lhs;
    while (auto reshape = source.getDefiningOp<ReshapeOp>())
      source = reshape.getInput();
    if (!source.getDefiningOp<MaterializeOp>())
      lhs = endStage(b, lhs);
    Operation *copy = b.clone(*matmul, copies);
    PackedWeights form = packer.chooseForm(matmul);
    unpacked.emplace_back(inputs.size(), matmul);
    inputs.emplace_back();
    OpBuilder::InsertPoint end = b.saveInsertionPoint();
    b.setInsertionPoint(copy);
    copy->setOperands(
        {lhs, form.unpack(b, body->addArgument(form.type(), matmul.getLoc()))});
    b.restoreInsertionPoint(end);
    if (reduces)
      copies.map(matmul.getResult(), endStage(b, copy->getResult(0)));
  }

  /// What is left of the weights as they were.
  void eraseUnusedCode() {
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(*body)))
      if (op.use_empty() && !isa<MaterializeOp>(op))
        op.erase();
    for (unsigned position = inputs.size(); position-- > 0;)
      if (body->getArgument(position).use_empty()) {
        body->eraseArgument(position);
        inputs.erase(inputs.begin() + position);
      }
  }

  bool escapes(Value result) const {
    return llvm::any_of(result.getUsers(), [&](Operation *user) {
      return !llvm::is_contained(members, user);
    });
  }

  WeightPacker &packer;
  std::unique_ptr<Block> body = std::make_unique<Block>();
  SmallVector<Operation *> members;
  SmallVector<Value> inputs;
  /// The inputs that are null until the weights of these products are packed.
  SmallVector<std::pair<size_t, MatmulOp>> unpacked;
  IRMapping copies;
};

/// Estimates the runs of a function's fusions.
class RunTimer {
public:
  RunTimer(ArrayRef<FusionOp> fusions, const Device &target,
           WeightPacker &packer)
      : fusions(fusions), target(target), packer(packer),
        kinds(llvm::map_to_vector(
            fusions, [&](FusionOp fusion) { return kindOf(fusion); })) {}

  /// Calls `offer` with the length and the time of each chain from `first` on.
  void timeChains(size_t first, function_ref<void(size_t, double)> offer) {
    ChainBuilder builder(packer);
    // All that the estimate depends on: the fusions, and what each one reads.
    SmallVector<uintptr_t> run{first > 0};
    llvm::SmallDenseMap<Value, unsigned, 32> numbers;
    auto numberOf = [&](Value value) {
      return numbers.try_emplace(value, numbers.size()).first->second;
    };
    size_t longest = std::min(maxFusions, fusions.size() - first);
    for (size_t length = 1; length <= longest; ++length) {
      FusionOp last = fusions[first + length - 1];
      std::optional<unsigned> kind = kinds[first + length - 1];
      if (!kind || (length > 1 && !reads(last, fusions.slice(first, length))))
        return;
      run.push_back(*kind);
      llvm::append_range(run, llvm::map_range(last.getInputs(), numberOf));
      llvm::append_range(run, llvm::map_range(last.getResults(), numberOf));
      if (length == 1)
        continue;
      auto [entry, isNew] = times.try_emplace(runs.numberOf(run));
      std::optional<double> &time = entry->second;
      if (isNew) {
        while (builder.size() < length)
          builder.append(fusions[first + builder.size()]);
        if (std::optional<RowChain> chain = builder.analyze())
          time = estimateRowChain(*chain, target, first > 0);
      }
      if (time)
        offer(length, *time);
    }
  }

private:
  static bool reads(FusionOp reader, ArrayRef<FusionOp> producers) {
    return llvm::any_of(reader.getInputs(), [&](Value input) {
      return llvm::is_contained(producers, input.getDefiningOp<FusionOp>());
    });
  }

  /// A number that fusions share if they add the same to a chain, or none if
  /// the fusion can't be in one.
  std::optional<unsigned> kindOf(FusionOp fusion) {
    if (!mayJoinChain(fusion))
      return std::nullopt;
    SmallVector<uintptr_t> words{bodies.numberOf(fusion)};
    for (MatmulOp product : fusion.getOps<MatmulOp>())
      words.push_back(byteWidth(packer.chooseForm(product).stored));
    return members.numberOf(words);
  }

  ArrayRef<FusionOp> fusions;
  const Device &target;
  WeightPacker &packer;
  FusionNumbering bodies;
  ListNumbering members, runs;
  SmallVector<std::optional<unsigned>> kinds;
  DenseMap<unsigned, std::optional<double>> times;
};

/// The best way found to run the fusions before some point.
struct Cut {
  double time = std::numeric_limits<double>::infinity();
  /// The fusions in its last launch.
  size_t length = 0;
};

} // namespace

static SmallVector<Cut> findCuts(ArrayRef<FusionOp> fusions,
                                 const Device &target, WeightPacker &packer) {
  RunTimer timer(fusions, target, packer);
  SmallVector<Cut> cuts(fusions.size() + 1);
  cuts.front().time = 0;
  for (size_t first = 0; first < fusions.size(); ++first) {
    auto offer = [&](size_t length, double time) {
      Cut &cut = cuts[first + length];
      if (cuts[first].time + time < cut.time)
        cut = {cuts[first].time + time, length};
    };
    offer(1, estimateAlone(fusions[first], target));
    timer.timeChains(first, offer);
  }
  return cuts;
}

namespace {
struct ChainRowsPass : impl::ChainRowsPassBase<ChainRowsPass> {
  using ChainRowsPassBase::ChainRowsPassBase;

  void runOnOperation() override {
    const Device *device = findDevice(getOperation(), target);
    if (!device)
      return signalPassFailure();
    if (device->isCpu())
      return;
    auto fusions = llvm::to_vector(getOperation().getOps<FusionOp>());
    WeightPacker packer(*device);
    SmallVector<Cut> cuts = findCuts(fusions, *device, packer);
    for (size_t end = fusions.size(); end > 0; end -= cuts[end].length) {
      if (cuts[end].length == 1)
        continue;
      ChainBuilder builder(packer);
      for (FusionOp fusion :
           ArrayRef(fusions).take_front(end).take_back(cuts[end].length))
        builder.append(fusion);
      if (std::optional<RowChain> chain = builder.analyze())
        builder.replaceFusions(*chain);
    }
    eraseUnusedOps(getOperation());
  }
};
} // namespace

} // namespace atlas
