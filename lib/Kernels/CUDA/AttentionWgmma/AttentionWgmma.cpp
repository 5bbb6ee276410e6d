//===- AttentionWgmma.cpp - Warp-specialised attention --------------------===//
//
// attention_wgmma.cuh describes the kernel.
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CUDA/Common/TensorCoreAttention.h"

#include "lib/Analysis/SizeLimits.h"

#include <set>

using namespace mlir;
using llvm::divideCeilSigned;

namespace atlas {

constexpr int64_t warpGroupRows = 64, warpGroupThreads = 128;

namespace {

struct AttentionWgmmaSchedule : TensorCoreTiling {
  /// Whether blocks loop over the work items.
  bool persistent = false;
  /// Whether a warp group's softmax of one tile overlaps its own P V product of
  /// the tile before.
  bool overlap = false;
  /// Whether the warp groups take turns to issue their matmuls, so that one's
  /// softmax overlaps another's matmuls.
  bool pingPong = false;

  static constexpr auto fields() {
    using S = AttentionWgmmaSchedule;
    return std::to_array<Field<S>>({{"rows", &S::rows},
                                    {"keys", &S::keys},
                                    {"section", &S::section},
                                    {"split_kv", &S::splitKv},
                                    {"cluster", &S::cluster},
                                    {"blocks_per_sm", &S::blocksPerSm},
                                    {"stages", &S::stages},
                                    {"query_stages", &S::queryStages},
                                    {"persistent", &S::persistent},
                                    {"overlap", &S::overlap},
                                    {"ping_pong", &S::pingPong}});
  }

  /// The consumer warp groups. One has a producer warp, and several have a
  /// producer warp group.
  int64_t consumers() const { return rows / warpGroupRows; }
  int64_t threads() const {
    return consumers() * warpGroupThreads +
           (consumers() == 1 ? warpSize : warpGroupThreads);
  }
  /// What `setmaxnreg` gives each consumer thread; 0 if it isn't used.
  int64_t consumerRegisters() const {
    constexpr int64_t producerRegisters = 24;
    if (consumers() == 1)
      return 0;
    int64_t atLaunch = registersPerSm / threads() / 8 * 8;
    return (atLaunch * (consumers() + 1) - producerRegisters) / consumers() /
           8 * 8;
  }
};

} // namespace

static AttentionLayout layOut(const AttentionProblem &problem,
                              const AttentionWgmmaSchedule &schedule) {
  // Each of the three pipelines has a full and an empty barrier for each stage.
  return {problem, schedule, 3 * 2 * 8 * schedule.stages,
          [](size_t, int64_t outer, int64_t inner) {
            return outer * int64_t(llvm::alignTo(inner, 64)) * 2;
          }};
}

//===----------------------------------------------------------------------===//
// Candidates
//===----------------------------------------------------------------------===//

/// A map's last coordinate counts the 16-byte chunks of a buffer, in 32 bits.
static bool fitsTensorMap(const AttentionOperand &operand) {
  constexpr int64_t limit = (int64_t(1) << 33) - 1;
  return operand.isAligned() &&
         operand.placement->outerStride.lowerBound() > 0 &&
         mayAssumeAtMost(elementCount(operand.placement->buffer), limit,
                         Value(operand.tensor).getParentBlock()->getParentOp());
}

/// The usual tiles of keys, and those that cover a short problem in one or two.
static SmallVector<int64_t> keyTiles(const AttentionProblem &problem) {
  int64_t keys = std::max<int64_t>(problem.keys.hint(), 1);
  SmallVector<int64_t> tiles;
  for (int64_t tile : {int64_t(128), int64_t(64), keys, (keys + 1) / 2}) {
    tile = static_cast<int64_t>(llvm::alignTo(tile, 16));
    if (tile < keys + 16 && tile <= 256 && !llvm::is_contained(tiles, tile))
      tiles.push_back(tile);
  }
  return tiles;
}

static bool fitsRegisters(const AttentionProblem &problem,
                          const AttentionWgmmaSchedule &schedule) {
  int64_t needed = liveRegisters(problem, schedule.keys) +
                   (schedule.overlap ? schedule.keys / 4 : 0);
  if (schedule.consumers() > 1)
    return needed + 25 <= schedule.consumerRegisters();
  // Each of an SM's four partitions has its own registers, and its own warps.
  int64_t warps =
      divideCeilSigned(schedule.threads() / warpSize * schedule.blocksPerSm, 4);
  int64_t available = registersPerSm / 4 / (warps * warpSize) / 8 * 8;
  return needed + 30 <= std::min<int64_t>(available, 248);
}

/// Gives `schedule` the deepest useful pipelines that fit, if any do.
static bool chooseStages(const AttentionProblem &problem,
                         AttentionWgmmaSchedule &schedule) {
  int64_t tiles = schedule.maxKeyTiles(problem);
  int64_t minStages = schedule.overlap || tiles > 1 ? 2 : 1;
  int64_t maxStages =
      schedule.keys <= 64 || problem.paddedHeadDimV() <= 64 ? 3 : 2;
  if (!schedule.persistent)
    maxStages = std::clamp(tiles, minStages, maxStages);
  for (schedule.stages = maxStages; schedule.stages >= minStages;
       --schedule.stages) {
    bool prefetchesQueries = schedule.persistent && schedule.stages > 1;
    for (schedule.queryStages = prefetchesQueries ? 2 : 1;
         schedule.queryStages > 0; --schedule.queryStages)
      if (layOut(problem, schedule).maxBlocksPerSm(problem.device()) >=
          schedule.blocksPerSm)
        return true;
  }
  return false;
}

/// The most tiles that a persistent block gets. This assigns the work items as
/// findWorkItem and forEachWorkItem do on the device.
static int64_t heaviestLoad(const AttentionProblem &problem,
                            const AttentionWgmmaSchedule &schedule) {
  int64_t rowTiles = divideCeilSigned(problem.rows.hint(), schedule.rows);
  int64_t blocks = problem.device().multiprocessors * schedule.blocksPerSm;
  std::vector<int64_t> loads(blocks);
  int64_t item = 0;
  for (int64_t left = problem.batches.hint(); left > 0;
       left -= schedule.section) {
    bool descending = (left - 1) / schedule.section % 2 == 0;
    for (int64_t rank = 0; rank < rowTiles; ++rank) {
      int64_t tile = descending ? rowTiles - 1 - rank : rank;
      int64_t cost =
          1 + keyTilesOfBlock(problem, schedule, tile * schedule.rows);
      for (int64_t i = std::min(left, schedule.section); i > 0; --i, ++item)
        loads[item / blocks % 2 ? blocks - 1 - item % blocks : item % blocks] +=
            cost;
    }
  }
  return *llvm::max_element(loads);
}

/// Of the largest sections, the one that loads persistent blocks most evenly.
static int64_t chooseSection(const AttentionProblem &problem,
                             AttentionWgmmaSchedule schedule) {
  constexpr int64_t maxTried = 8, maxSimulatedItems = 1 << 14;
  int64_t largest = largestSection(problem);
  if (largest == 0 || !schedule.persistent ||
      largest == problem.batches.hint() ||
      schedule.workItems(problem).hint() > maxSimulatedItems)
    return largest;
  int64_t best = largest, lightest = INT64_MAX;
  for (schedule.section = largest;
       schedule.section > std::max<int64_t>(largest - maxTried, 0);
       --schedule.section)
    if (int64_t load = heaviestLoad(problem, schedule); load < lightest) {
      lightest = load;
      best = schedule.section;
    }
  return best;
}

/// Sets the fields that follow from the others. False if it doesn't fit.
static bool complete(const AttentionProblem &problem,
                     AttentionWgmmaSchedule &schedule) {
  schedule.persistent =
      schedule.splitKv == 1 &&
      schedule.workItems(problem).hint() >
          problem.device().multiprocessors * schedule.blocksPerSm;
  if ((schedule.overlap && schedule.maxKeyTiles(problem) <= 1) ||
      !fitsRegisters(problem, schedule) || !chooseStages(problem, schedule))
    return false;
  schedule.section = chooseSection(problem, schedule);
  return true;
}

//===----------------------------------------------------------------------===//
// Estimates
//===----------------------------------------------------------------------===//

/// The cycles that TMA takes over a tile of K and one of V. It is slower on a
/// row that it must pad with zeros to 128 bytes, and slower still if that row
/// starts inside a sector.
static double tmaCycles(const AttentionProblem &problem, int64_t keys) {
  constexpr double cyclesPer128Bytes = 4.55, paddedRowCycles = 5.92,
                   unalignedRowCycles = 3.7;
  double perKey = 0;
  for (const AttentionOperand &operand : llvm::drop_begin(problem.operands)) {
    int64_t bytes = operand.features.hint() * 2;
    int64_t rest = operand.transposed ? 0 : bytes % 128;
    perKey += cyclesPer128Bytes * double(bytes - rest) / 128;
    if (rest > 0)
      perKey += paddedRowCycles + (rest % 32 == 0 ? 0 : unalignedRowCycles);
  }
  return perKey * double(keys);
}

static BlockCycles blockCycles(const AttentionProblem &problem,
                               const AttentionWgmmaSchedule &schedule) {
  // The device's rate is that of a long matmul, which runs at a lower clock.
  constexpr double peakOverSustained = 1.1754;
  const Device &device = problem.device();
  double flopsPerCycle = peakOverSustained * device.tensorFlopsPerSecond /
                         (double(device.multiprocessors) * device.clockHz);
  auto groups = double(schedule.consumers());
  double compute = tileCycles(problem, schedule.keys, flopsPerCycle, 1);
  double work = std::max(groups * compute, tmaCycles(problem, schedule.keys));
  // Under three warp groups on an SM leave gaps, unless each overlaps itself.
  if (!schedule.overlap && schedule.consumers() * schedule.blocksPerSm < 3)
    work *= 1.2;
  if (schedule.consumers() > 1 && !schedule.pingPong)
    work *= 1.05;
  return {.tileWork = work + (problem.op.getSoftmax() ? 92.5 : 27.75) * groups,
          .itemWork = 462 * groups,
          .tileLatency =
              std::max(work, compute * (schedule.overlap ? 1.4 : 1.6)) + 185,
          .itemLatency = schedule.overlap ? 2590.0 : 2220.0};
}

//===----------------------------------------------------------------------===//
// Code
//===----------------------------------------------------------------------===//

/// The map's third dimension steps by 16 bytes, so that a matrix may start at
/// any aligned address, however the batches are laid out.
static void addTensorMap(KernelWriter &writer, const AttentionProblem &problem,
                         size_t operand, int64_t tileTokens,
                         int64_t tileFeatures) {
  const AttentionOperand &source = problem.operands[operand];
  const auto &[buffer, origin, stride] = *source.placement;
  Expr span = (source.outerExtent() - 1) * stride + source.innerExtent();
  Expr origins = floorDiv(elementCount(buffer) - span, source.chunk()) + 1;
  auto boxRows = uint32_t(source.transposed ? tileFeatures : tileTokens);
  writer.addTensorMap(
      (AttentionEmitter::operandNames[operand] + "Map").str(),
      {.buffer = cast<BlockArgument>(buffer).getArgNumber(),
       .element = problem.element(),
       .extents = {source.innerExtent(), source.outerExtent(), origins},
       .byteStrides = {stride * byteWidth(problem.element()), 16},
       .box = {64, boxRows, 1},
       .swizzleBytes = 128,
       .l2PromotionBytes = 128});
  AttentionEmitter(writer, problem).addOriginHook(operand);
}

namespace {

class AttentionWgmmaFamily final
    : public AttentionFamily<AttentionWgmmaSchedule> {
public:
  StringRef name() const override { return "attention_wgmma"; }

  Schedules candidates(const AttentionProblem &problem) const override {
    // Several blocks of one warp group on an SM, or one block of several.
    static constexpr auto blocks = std::to_array<std::pair<int64_t, int64_t>>(
        {{64, 1}, {64, 2}, {64, 3}, {128, 1}, {192, 1}, {256, 1}});
    static constexpr auto pipelinings = std::to_array<std::pair<bool, bool>>(
        {{true, true}, {true, false}, {false, false}});
    Schedules schedules;
    AttentionWgmmaSchedule schedule;
    for (auto [rows, blocksPerSm] : blocks)
      for (int64_t keys : keyTiles(problem))
        for (auto [overlap, pingPong] : pipelinings) {
          if (pingPong && rows == warpGroupRows)
            continue;
          schedule.rows = rows;
          schedule.blocksPerSm = blocksPerSm;
          schedule.keys = keys;
          schedule.overlap = overlap;
          schedule.pingPong = pingPong;
          forEachSplit(problem, schedule, [&] {
            if (complete(problem, schedule))
              schedules.push_back(schedule);
          });
        }
    return schedules;
  }

  Resources resources(const AttentionProblem &problem,
                      const AttentionWgmmaSchedule &schedule) const override {
    return tensorCoreResources(problem, schedule, layOut(problem, schedule),
                               schedule.threads());
  }

  Estimate estimate(const AttentionProblem &problem,
                    const AttentionWgmmaSchedule &schedule) const override {
    return estimateTensorCoreAttention(problem, schedule,
                                       blockCycles(problem, schedule));
  }

  Launch emit(const AttentionProblem &problem,
              const AttentionWgmmaSchedule &schedule,
              KernelWriter &writer) const override {
    AttentionLayout layout = layOut(problem, schedule);
    AttentionEmitter emitter(writer, problem);
    writer.include("attention_wgmma.cuh");
    for (int64_t n : std::set{schedule.warpKeys(), problem.paddedHeadDimV()})
      writer.addDeclaration("ATLAS_DEFINE_WGMMA(" + Twine(n) + ")");
    beginTensorCoreKernel(writer, problem, schedule, layout);
    emitter.addIntegers({{"QueryStages", schedule.queryStages},
                         {"BarrierOffset", layout.barrierOffset},
                         {"ConsumerRegisters", schedule.consumerRegisters()}});
    emitter.addFlags({{"Persistent", schedule.persistent},
                      {"Overlap", schedule.overlap},
                      {"PingPong", schedule.pingPong}});
    addTensorMap(writer, problem, 0, schedule.rows, problem.paddedHeadDim());
    addTensorMap(writer, problem, 1, schedule.keys, problem.paddedHeadDim());
    addTensorMap(writer, problem, 2, schedule.keys, problem.paddedHeadDimV());
    Launch launch =
        finishTensorCoreKernel(writer, problem, schedule, "wgmmaAttention",
                               "op, queryMap, keyMap, valueMap");
    launch.isPersistent = schedule.persistent;
    return launch;
  }

private:
  std::optional<Refusal>
  findRefusal(const AttentionProblem &problem) const override {
    if (!problem.device().hasWgmma || !problem.device().hasTma)
      return Refusal{"needs a device with wgmma and TMA"};
    if (!is16BitFloat(problem.element()))
      return Refusal{"needs f16 or bf16 operands"};
    if (problem.rows.upperBound() <= 16)
      return Refusal{"needs more than 16 rows"};
    if (!llvm::all_of(problem.operands, fitsTensorMap))
      return Refusal{"needs operands that TMA can read"};
    return findTensorCoreRefusal(problem);
  }
};

} // namespace

// NOLINTNEXTLINE(misc-use-internal-linkage): Families.def declares it.
std::unique_ptr<KernelFamily> createAttentionWgmmaFamily() {
  return std::make_unique<AttentionWgmmaFamily>();
}

} // namespace atlas
