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

static bool readsEarlierStage(Stage stage) {
  return llvm::any_of(inputsOf(stage), [](Value input) {
    return input.getDefiningOp<StageOp>();
  });
}

namespace {

struct ChainProblem : Problem {
  ChainProblem(const StageGraph &graph, const Device &device, RowChain chain)
      : Problem(graph, device), chain(std::move(chain)) {
    scope = device.maxClusterSize > 1 ? Scope::Cluster : Scope::Block;
  }

  /// For one of the candidates.
  RowChainLayout layOut(const RowChainSchedule &schedule) const {
    return RowChainLayout::of(chain, schedule, device())
        .value_or(RowChainLayout());
  }

  RowChain chain;
};

class RowChainFamily final : public CudaFamily<ChainProblem, RowChainSchedule> {
public:
  StringRef name() const override { return "row_chain"; }

  MergeRole mergeRole(Stage stage, const Device &device) const override {
    auto isChainable = [&](Operation &op) {
      auto matmul = dyn_cast<MatmulOp>(op);
      if (!matmul)
        return !isAnchor(&op) && !ownsKernel(&op);
      return product(stage.getDomain().drop_back()).hint() <=
                 maxChainWaves * maxChainTileRows * device.multiprocessors &&
             hasSmallConstantWeights(matmul);
    };
    if (!llvm::all_of(*stage.getBody(), isChainable))
      return MergeRole::None;
    return stage.getAnchor() ? MergeRole::Leader : MergeRole::Follower;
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
    const Device &device = problem.device();
    int64_t maxRows = std::clamp<int64_t>(
        llvm::PowerOf2Ceil(problem.chain.rows.hint()), 1, maxChainTileRows);
    Schedules schedules;
    auto consider = [&](const RowChainSchedule &schedule) {
      if (auto layout = RowChainLayout::of(problem.chain, schedule, device);
          layout && isWorthwhile(problem.chain, schedule, *layout, device))
        schedules.push_back(schedule);
    };
    for (int64_t rows = 1; rows <= maxRows; rows *= 2)
      for (int64_t cluster = 1; cluster <= device.maxClusterSize; cluster *= 2)
        for (int64_t warps : {4, 8, 16}) {
          consider({rows, cluster, warps, /*replicatedKib=*/8});
          if (cluster > 1)
            consider({rows, cluster, warps, /*replicatedKib=*/32});
        }
    return schedules;
  }

  Resources resources(const ChainProblem &problem,
                      const RowChainSchedule &schedule) const override {
    RowChainLayout layout = problem.layOut(schedule);
    return {.threads = schedule.threads(),
            .sharedBytes = layout.sharedBytes,
            .clusterSize = layout.exchanges() ? schedule.cluster : 1,
            .blocksPerSm = 1};
  }

  Estimate estimate(const ChainProblem &problem,
                    const RowChainSchedule &schedule) const override {
    return estimateRowChain(problem.chain, schedule, problem.layOut(schedule),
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
    return emitRowChain(problem.chain, schedule, problem.layOut(schedule),
                        writer);
  }

private:
  mutable WeightForms forms;
};

} // namespace

std::unique_ptr<KernelFamily> createRowChainFamily() {
  return std::make_unique<RowChainFamily>();
}

} // namespace atlas
