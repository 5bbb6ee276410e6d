//===- Family.cpp - The row_chain family ----------------------------------===//

#include "lib/Dialect/Constants.h"
#include "lib/Kernels/CUDA/RowChain/Cost.h"
#include "lib/Kernels/CUDA/RowChain/Emitter.h"
#include "lib/Kernels/CUDA/RowChain/WeightPacker.h"

using namespace mlir;

namespace atlas {

/// Whether a chain can hold the matmul's weights in registers. It loads them
/// before it waits for its producers.
static bool hasSmallConstantWeights(MatmulOp product) {
  // No cluster has the registers for more.
  constexpr int64_t maxBytes = 3 << 20;
  Value rhs = product.getRhs();
  if (!PackedWeights::match(rhs))
    return byteCount(rhs).upperBound() <= maxBytes && canPackWeights(product);
  return isReadOnlyInRun(PackedWeights::sourceOf(rhs));
}

/// Whether `op` is a depthwise convolution with few enough taps for a thread to
/// load them all at once, and one output channel for each input channel.
static bool isSmallDepthwise(Operation *op) {
  constexpr int64_t maxTaps = 25;
  if (!isDepthwise(op))
    return false;
  auto conv = cast<ConvOp>(op);
  Shape input = shapeOf(conv.getInput()), filter = shapeOf(conv.getFilter());
  Type element = elementTypeOf(conv.getInput());
  return (is16BitFloat(element) || element.isF32()) &&
         input.back() == filter.front() && product(input).lowerBound() > 0 &&
         product(filter).isConstant() &&
         product(ArrayRef(filter).drop_front()).upperBound() <= maxTaps;
}

static bool readsEarlierStage(Stage stage) {
  return llvm::any_of(inputsOf(stage), [](Value input) {
    return input.getDefiningOp<StageOp>();
  });
}

namespace {

struct ChainProblem : Problem {
  ChainProblem(const StageGraph &graph, const Device &device, RowChain chain);

  /// That of one of the schedules.
  const RowChainLayout &layoutOf(const RowChainSchedule &schedule) const {
    return layouts[llvm::find(schedules, schedule) - schedules.begin()];
  }

  RowChain chain;
  /// Those that are worthwhile, and their layouts.
  SmallVector<RowChainSchedule, 0> schedules;
  SmallVector<RowChainLayout, 0> layouts;
};

class RowChainFamily final : public CudaFamily<ChainProblem, RowChainSchedule> {
public:
  StringRef name() const override { return "row_chain"; }

  MergeRole mergeRole(Stage stage, const Device &device) const override {
    auto isChainable = [&](Operation &op) {
      auto matmul = dyn_cast<MatmulOp>(op);
      if (!isAnchor(&op))
        return !ownsKernel(&op);
      return product(stage.getDomain().drop_back()).hint() <=
                 maxChainWaves * maxChainTileRows * device.multiprocessors &&
             (matmul ? hasSmallConstantWeights(matmul) : isSmallDepthwise(&op));
    };
    if (!llvm::all_of(*stage.getBody(), isChainable))
      return MergeRole::None;
    return isa_and_present<MatmulOp>(stage.getAnchor()) ? MergeRole::Leader
                                                        : MergeRole::Follower;
  }

  Match match(const StageGraph &graph, const Device &device) const override {
    if (graph.stages().size() == 1 ||
        !llvm::all_of(graph.stages().drop_front(), readsEarlierStage))
      return Refusal{"needs stages that each read an earlier one"};
    std::optional<RowChain> chain = RowChain::of(graph, [&](MatmulOp matmul) {
      std::optional<PackedWeights> packed =
          PackedWeights::match(matmul.getRhs());
      return packed ? *packed : forms.formOf(matmul, device);
    });
    if (!chain)
      return Refusal{"needs stages that keep to a matmul's rows"};
    return ChainProblem(graph, device, std::move(*chain));
  }

  Schedules candidates(const ChainProblem &problem) const override {
    return problem.schedules;
  }

  Resources resources(const ChainProblem &problem,
                      const RowChainSchedule &schedule) const override {
    const RowChainLayout &layout = problem.layoutOf(schedule);
    return {.threads = schedule.threads(),
            .sharedBytes = layout.sharedBytes,
            .clusterSize = layout.exchanges() ? schedule.cluster : 1,
            .blocksPerSm = 1};
  }

  Estimate estimate(const ChainProblem &problem,
                    const RowChainSchedule &schedule) const override {
    return estimateRowChain(problem.chain, schedule, problem.layoutOf(schedule),
                            problem.device());
  }

  void packConstants(ArrayRef<FusionOp> fusions,
                     const Device &device) const override {
    WeightPacker packer(device);
    for (FusionOp fusion : fusions)
      packer.pack(fusion);
  }

  Launch emit(const ChainProblem &problem, const RowChainSchedule &schedule,
              KernelWriter &writer) const override {
    return emitRowChain(problem.chain, schedule, problem.layoutOf(schedule),
                        writer);
  }

private:
  mutable WeightForms forms;
};

} // namespace

ChainProblem::ChainProblem(const StageGraph &graph, const Device &device,
                           RowChain chain)
    : Problem(graph, device), chain(std::move(chain)) {
  scope = device.maxClusterSize > 1 ? Scope::Cluster : Scope::Block;
  auto consider = [&](const RowChainSchedule &schedule) {
    auto layout = RowChainLayout::of(this->chain, schedule, device);
    if (layout && isWorthwhile(this->chain, schedule, *layout, device)) {
      schedules.push_back(schedule);
      layouts.push_back(std::move(*layout));
    }
  };
  int64_t maxRows = std::clamp<int64_t>(
      llvm::PowerOf2Ceil(this->chain.rows.hint()), 1, maxChainTileRows);
  for (int64_t rows = 1; rows <= maxRows; rows *= 2)
    for (int64_t cluster = 1; cluster <= device.maxClusterSize; cluster *= 2)
      for (int64_t warps : {4, 8, 16}) {
        consider({rows, cluster, warps, /*replicatedKib=*/8});
        if (cluster > 1)
          consider({rows, cluster, warps, /*replicatedKib=*/32});
      }
}

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createRowChainFamily() {
  return std::make_unique<RowChainFamily>();
}

} // namespace atlas
