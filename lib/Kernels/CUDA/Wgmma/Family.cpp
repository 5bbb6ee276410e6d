//===- Family.cpp - Matmuls and convolutions with TMA and wgmma -----------===//
//
// Every shape of block that the skeleton supports is listed, and those that are
// illegal for the problem are dropped.
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CUDA/Wgmma/Emitter.h"

using namespace mlir;

namespace atlas {

/// The tiles of the busiest SM.
static int64_t countWaves(const WgmmaProblem &problem,
                          const WgmmaSchedule &schedule) {
  int64_t blocks = 0;
  for (const Gemm &gemm : problem.gemmsOf(schedule))
    blocks += gemm.work.tiles(schedule) * schedule.splitK;
  return std::max<int64_t>(
      llvm::divideCeilSigned(blocks, problem.device().usableMultiprocessors(
                                         schedule.clusterSize())),
      1);
}

static bool isLegal(const WgmmaProblem &problem,
                    const WgmmaSchedule &schedule) {
  const Gemms &gemms = problem.gemmsOf(schedule);
  bool isSimple = !schedule.pingPong && schedule.warpGroups <= 2;
  return llvm::all_of(
             gemms, [&](const Gemm &gemm) { return gemm.admits(schedule); }) &&
         (schedule.warpGroups < 3 || schedule.tileN <= 192) &&
         (!schedule.pingPong || countWaves(problem, schedule) > 1) &&
         (schedule.splitK == 1 || (isSimple && countWaves(problem, schedule) <=
                                                   schedule.blocksPerSm)) &&
         (schedule.blocksPerSm == 1 ||
          (isSimple &&
           schedule.accumulatorsPerThread() * schedule.warpGroups <= 64)) &&
         (gemms.size() == 1 ||
          (!schedule.pingPong && schedule.splitK == 1 && !schedule.triangle));
}

/// Fills in the epilogue and the pipeline's depth. None if no contraction can
/// use the staging buffers that `wanted` has, or if too few stages fit.
static std::optional<WgmmaSchedule> complete(const WgmmaProblem &problem,
                                             const WgmmaSchedule &wanted) {
  constexpr int64_t maxStages = 16;
  const Gemms &gemms = problem.gemmsOf(wanted);
  WgmmaSchedule schedule = gemms.front().withEpilogue(wanted);
  int64_t steps = 0;
  for (const Gemm &gemm : gemms) {
    steps = std::max(steps, gemm.maxSteps);
    schedule.stagingBuffers = std::max(
        schedule.stagingBuffers, gemm.withEpilogue(wanted).stagingBuffers);
  }
  const Device &device = problem.device();
  int64_t useful = llvm::divideCeilSigned(steps, schedule.splitK) *
                   countWaves(problem, schedule);
  int64_t room = device.multiprocessorSharedBytes / schedule.blocksPerSm -
                 device.reservedSharedBytes;
  schedule.stages = std::min(useful, maxStages);
  while (schedule.stages > 0 && schedule.sharedBytes() > room)
    --schedule.stages;
  if (schedule.stagingBuffers != wanted.stagingBuffers ||
      schedule.stages < std::min<int64_t>(useful, 3))
    return std::nullopt;
  return schedule;
}

namespace {
struct Consumers {
  int64_t tileM, warpGroups;
  bool pingPong;
};
} // namespace

/// Every shape of block and cluster that the skeleton supports.
static SmallVector<WgmmaSchedule, 0> allBlocks() {
  constexpr std::array<Consumers, 6> arrangements{{{64, 1, false},
                                                   {128, 2, false},
                                                   {192, 3, false},
                                                   {256, 2, false},
                                                   {64, 1, true},
                                                   {128, 1, true}}};
  SmallVector<WgmmaSchedule, 0> blocks;
  for (auto [tileM, warpGroups, pingPong] : arrangements)
    for (int64_t tileN : {16, 32, 48, 64, 80, 96, 128, 160, 192, 224, 256})
      for (auto [multicast, splitK] :
           {std::pair{1, 1}, {2, 1}, {1, 2}, {1, 3}, {1, 4}, {1, 6}, {1, 8}})
        for (auto [blocksPerSm, triangle] :
             {std::pair{1, false}, {2, false}, {1, true}})
          blocks.push_back({tileM, tileN, warpGroups, pingPong, multicast,
                            splitK, blocksPerSm, triangle});
  return blocks;
}

/// Those that are worth trying with a short step. Its k is short too, so a
/// cluster has little to share.
static SmallVector<WgmmaSchedule, 0> blocksWithShortStep(StepShape step) {
  SmallVector<WgmmaSchedule, 0> blocks = allBlocks();
  llvm::erase_if(blocks, [](const WgmmaSchedule &block) {
    return block.clusterSize() > 1 || block.triangle;
  });
  for (WgmmaSchedule &block : blocks)
    block.setStep(step);
  return blocks;
}

/// Those that are worth trying with a halo. It helps where there are many
/// pixels and few columns, so tiles are tall, and k is not split.
static SmallVector<WgmmaSchedule, 0> blocksWithHalo(StepShape step) {
  constexpr std::array<Consumers, 5> arrangements{{{128, 2, false},
                                                   {192, 3, false},
                                                   {256, 2, false},
                                                   {128, 1, true},
                                                   {256, 1, true}}};
  SmallVector<WgmmaSchedule, 0> blocks;
  for (auto [tileM, warpGroups, pingPong] : arrangements)
    for (int64_t tileN : {16, 32, 48, 64, 80, 96, 128, 160})
      for (int64_t multicast : {1, 2}) {
        blocks.push_back({tileM, tileN, warpGroups, pingPong, multicast});
        blocks.back().setStep(step);
      }
  return blocks;
}

static SmallVector<WgmmaSchedule, 0> blocksFor(StepShape step) {
  if (step.halo > 0)
    return blocksWithHalo(step);
  return step.bytes < wgmmaStepBytes ? blocksWithShortStep(step) : allBlocks();
}

namespace {
class WgmmaFamily final : public CudaFamily<WgmmaProblem, WgmmaSchedule> {
public:
  StringRef name() const override { return "wgmma"; }

  /// Each piece of an A that is concatenated along k gets a tensor map.
  std::optional<OperandAccess> access(OpOperand &operand,
                                      const Device &device) const override {
    if (!device.hasWgmma || !isa<MatmulOp>(operand.getOwner()) ||
        operand.getOperandNumber() != 0 ||
        !operand.get().getDefiningOp<ConcatOp>() || !operand.get().hasOneUse())
      return std::nullopt;
    std::optional<Contraction> c = Contraction::of(operand.getOwner());
    if (!c || !suitsTensorCores(*c, device) || c->isGemv())
      return std::nullopt;
    std::optional<TmaOperands> operands = TmaOperands::of(*c);
    if (!operands || operands->a.size() == 1)
      return std::nullopt;
    return OperandAccess::PiecesInPlace;
  }

  MergeRole mergeRole(Stage stage, const Device &device) const override {
    if (!device.hasWgmma)
      return MergeRole::None;
    if (std::optional<Contraction> c = Contraction::ofStage(stage))
      return suitsTensorCores(*c, device) && !c->isGemv() ? MergeRole::Leader
                                                          : MergeRole::None;
    return RowEpilogue::mayBe(stage) || PairEpilogue::mayBe(stage)
               ? MergeRole::Follower
               : MergeRole::None;
  }

  Match match(const StageGraph &graph, const Device &device) const override {
    return WgmmaProblem::match(graph, device);
  }

  Schedules candidates(const WgmmaProblem &problem) const override {
    Schedules schedules;
    for (const Gemms &variant : problem.variants) {
      for (WgmmaSchedule block : blocksFor(variant.front().operands.step)) {
        if (!isLegal(problem, block))
          continue;
        for (int64_t buffers : {block.triangle ? 4 : 0, 2}) {
          block.stagingBuffers = buffers;
          if (std::optional<WgmmaSchedule> schedule = complete(problem, block))
            schedules.push_back(*schedule);
        }
      }
    }
    return schedules;
  }

  Resources resources(const WgmmaProblem &,
                      const WgmmaSchedule &schedule) const override {
    return {.threads = schedule.threads(),
            .sharedBytes = schedule.sharedBytes(),
            .clusterSize = schedule.clusterSize(),
            .blocksPerSm = schedule.blocksPerSm};
  }

  Estimate estimate(const WgmmaProblem &problem,
                    const WgmmaSchedule &schedule) const override {
    SmallVector<WgmmaJob, 4> jobs;
    for (const Gemm &gemm : problem.gemmsOf(schedule))
      jobs.push_back({gemm.work, gemm.withEpilogue(schedule)});
    return estimateWgmma(jobs, problem.device());
  }

  Launch emit(const WgmmaProblem &problem, const WgmmaSchedule &schedule,
              KernelWriter &writer) const override {
    return emitWgmma(problem, schedule, writer);
  }
};
} // namespace

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createWgmmaFamily() {
  return std::make_unique<WgmmaFamily>();
}

} // namespace atlas
