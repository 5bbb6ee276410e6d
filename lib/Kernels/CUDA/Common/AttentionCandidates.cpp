//===- AttentionCandidates.cpp - Choosing attention schedules -------------===//
//
// Each tensor-core family lists its tile shapes, drops those whose registers or
// shared memory don't fit, and tries the rest with their keys split in several
// ways. One estimate of time ranks both families' candidates. Its constants are
// nanoseconds, fitted to an H100; only the ranking matters on other cards.
//
//===----------------------------------------------------------------------===//

#include "lib/Analysis/Cost.h"
#include "lib/Kernels/CUDA/Common/Attention.h"

#include <cmath>

using namespace mlir;
using llvm::divideCeilSigned;

namespace atlas {
namespace {

/// What one block of a schedule costs.
struct Pace {
  /// The share of its multiprocessor's time that a tile takes, and an item
  /// beyond its tiles.
  double tileWork, itemWork;
  /// How long they take a block that has the multiprocessor to itself.
  double tileLatency, itemLatency;
};

/// Collects the candidates.
class Ranking {
public:
  Ranking(const AttentionProblem &problem, const Device &target)
      : problem(problem), target(target), op(problem.op) {}

  /// The keys that a work item of `rows` rows sees, if it starts at `first`.
  int64_t visibleKeys(int64_t first, int64_t rows) {
    int64_t keys = problem.keys.upperBound();
    std::optional<Expr> diagonal = problem.diagonal();
    return diagonal ? std::clamp<int64_t>(first + rows + diagonal->upperBound(),
                                          1, keys)
                    : keys;
  }

  /// Calls `visit` on `schedule` with each useful split of its keys.
  void forEachSplit(AttentionSchedule schedule,
                    function_ref<void(AttentionSchedule)> visit) const {
    visit(schedule);
    int64_t items = schedule.workItems(problem).upperBound();
    int64_t tiles = divideCeilSigned(problem.keys.upperBound(), schedule.keys);
    for (int64_t splits : {2, 3, 4, 6, 8, 12, 16, 32}) {
      schedule.splits = splits;
      if (splits > tiles || schedule.parts() > 32 ||
          items * splits > 4 * target.multiprocessors)
        return;
      for (bool cluster : {false, true}) {
        schedule.cluster = cluster;
        if (!cluster || splits <= std::min<int64_t>(target.maxClusterSize, 8))
          visit(schedule);
      }
    }
  }

  /// How many such blocks' shared memory fits on a multiprocessor.
  int64_t fittingBlocks(const AttentionBlock &block) const {
    int64_t reserved = target.reservedSharedBytes;
    return block.sharedBytes > target.blockSharedBytes
               ? 0
               : target.multiprocessorSharedBytes /
                     (block.sharedBytes + reserved);
  }

  /// The time that one multiprocessor takes to read a tile of keys and values.
  double fillTime(const AttentionSchedule &schedule) const {
    constexpr double bytesPerNanosecond = 52;
    return static_cast<double>(
               schedule.keys * byteWidth(problem.element()) *
               (problem.paddedDepth() + problem.paddedWidth())) /
           bytesPerNanosecond;
  }

  /// The same for the copy engine, which is slower over a line that it must
  /// fill up with zeros, and slower still if that starts inside a sector of L2.
  double copyTime(const AttentionSchedule &schedule) const {
    constexpr double wholeLine = 2.46, shortLine = 3.2, unaligned = 2;
    double perKey = 0;
    for (const AttentionOperand &operand : llvm::drop_begin(problem.operands)) {
      int64_t bytes = operand.features.upperBound() * 2;
      if (operand.transposed || bytes % 128 == 0)
        perKey += wholeLine * static_cast<double>(bytes) / 128;
      else
        perKey += wholeLine * std::floor(static_cast<double>(bytes) / 128) +
                  shortLine + (bytes % 32 == 0 ? 0 : unaligned);
    }
    return perKey * static_cast<double>(schedule.keys);
  }

  /// The time that `wgmma` takes over 64 rows and `keys` keys. The arithmetic
  /// on the scores shares the register file with it, so the two nearly add.
  double computeTime(int64_t keys) const {
    auto features = problem.paddedDepth() + problem.paddedWidth();
    return ((problem.op.getSoftmax() ? 150 : 100) +
            1.15 * static_cast<double>(features)) *
           static_cast<double>(keys) / 64;
  }

  void add(StringRef family, AttentionSchedule schedule, const Pace &pace) {
    if (problem.diagonal())
      schedule.section = chooseSection(schedule);
    candidates.emplace_back(estimate(schedule, pace),
                            schedule.toAttribute(op.getContext(), family));
  }

  Schedules best() {
    llvm::stable_sort(candidates, llvm::less_first());
    return Schedules(llvm::make_second_range(candidates));
  }

private:
  int64_t tilesOfBlock(const AttentionSchedule &schedule, int64_t firstRow) {
    return divideCeilSigned(visibleKeys(firstRow, schedule.rows),
                            schedule.keys * schedule.splits);
  }

  /// The time of the busiest multiprocessor: that of its work, unless too few
  /// blocks run together to hide each other's latency.
  double estimate(const AttentionSchedule &schedule, const Pace &pace) {
    int64_t lastRow =
        llvm::alignDown(problem.rows.upperBound() - 1, schedule.rows);
    auto most = static_cast<double>(tilesOfBlock(schedule, lastRow));
    double mean = (static_cast<double>(tilesOfBlock(schedule, 0)) + most) / 2;
    // Large clusters leave some multiprocessors out.
    int64_t usable = schedule.cluster && schedule.splits > 2
                         ? target.multiprocessors * 10 / 11
                         : target.multiprocessors;
    int64_t blocks = divideCeilSigned(
        schedule.workItems(problem).upperBound() * schedule.splits, usable);
    int64_t rounds = divideCeilSigned(blocks, schedule.resident);

    double work =
        static_cast<double>(blocks) * (mean * pace.tileWork + pace.itemWork);
    double latency =
        std::max(static_cast<double>(rounds) * mean, most) * pace.tileLatency +
        static_cast<double>(rounds) * pace.itemLatency;
    return std::max(work, latency) + std::min(work, latency) / 16 +
           mergeTime(schedule);
  }

  double mergeTime(const AttentionSchedule &schedule) const {
    if (schedule.parts() == 1)
      return 0;
    auto adding =
        static_cast<double>(25 * schedule.splits + 10 * schedule.parts());
    if (schedule.splits == 1)
      return 225 + adding;
    constexpr double bytesPerNanosecond = 28;
    int64_t bytes = std::min(schedule.rows, problem.rows.upperBound()) *
                    schedule.keyWarps * problem.paddedWidth() * 4;
    return (schedule.cluster ? 700 : 2000) + adding +
           static_cast<double>(bytes) / bytesPerNanosecond;
  }

  /// The largest section whose keys and values stay in L2; for persistent
  /// blocks, the one of those that loads them most evenly.
  int64_t chooseSection(AttentionSchedule schedule) {
    constexpr int64_t maxTried = 8, maxSimulated = 1 << 14;
    int64_t batches = problem.batches.upperBound();
    int64_t bytes = problem.keys.upperBound() * byteWidth(problem.element()) *
                    (problem.paddedDepth() + problem.paddedWidth());
    int64_t largest =
        std::clamp<int64_t>(target.l2Bytes / 3 / bytes, 1, batches);
    if (!schedule.persistent || largest == batches ||
        schedule.workItems(problem).upperBound() > maxSimulated)
      return largest;
    std::pair<int64_t, int64_t> best = {INT64_MAX, 0};
    for (schedule.section = largest;
         schedule.section > std::max<int64_t>(largest - maxTried, 0);
         --schedule.section)
      best = std::min(best, {heaviestLoad(schedule), -schedule.section});
    return -best.second;
  }

  /// Deals out the items as findWorkItem and forEachWorkItem do on the device,
  /// and returns the most tiles that a block gets.
  int64_t heaviestLoad(const AttentionSchedule &schedule) {
    int64_t rowTiles =
        divideCeilSigned(problem.rows.upperBound(), schedule.rows);
    int64_t blocks = target.multiprocessors * schedule.resident, dealt = 0;
    std::vector<int64_t> loads(blocks);
    for (int64_t left = problem.batches.upperBound(); left > 0;
         left -= schedule.section) {
      bool descending = (left - 1) / schedule.section % 2 == 0;
      for (int64_t rank = 0; rank < rowTiles; ++rank) {
        int64_t tile = descending ? rowTiles - 1 - rank : rank;
        int64_t cost = 1 + tilesOfBlock(schedule, tile * schedule.rows);
        for (int64_t i = std::min(left, schedule.section); i > 0; --i, ++dealt)
          loads[dealt / blocks % 2 ? blocks - 1 - dealt % blocks
                                   : dealt % blocks] += cost;
      }
    }
    return *llvm::max_element(loads);
  }

  const AttentionProblem &problem;
  const Device &target;
  AttentionOp op;
  std::vector<std::pair<double, ScheduleAttr>> candidates;
};

} // namespace

/// The registers that a lane needs for its scores, its results and the score
/// function, but not for addresses and counters.
static int64_t liveRegisters(const AttentionProblem &problem,
                             int64_t warpKeys) {
  int64_t instructions = 0;
  for (Operation &op : problem.op.getScore().getOps())
    instructions += elementCost(&op);
  return warpKeys / 2 + problem.paddedWidth() / 2 +
         problem.extraRegisters(warpKeys) + (instructions > 16 ? 16 : 0);
}

//===----------------------------------------------------------------------===//
// wgmma
//===----------------------------------------------------------------------===//

static bool fitsTensorMap(const AttentionOperand &operand) {
  return operand.hasAlignedLines() &&
         operand.placement->lineStride.lowerBound() > 0 &&
         llvm::isInt<34>(elementCount(operand.placement->buffer).upperBound());
}

static bool fitsRegisters(const AttentionProblem &problem,
                          const AttentionSchedule &schedule) {
  int64_t needed = liveRegisters(problem, schedule.keys) +
                   (schedule.overlap ? schedule.keys / 4 : 0);
  if (schedule.rows > 64)
    return needed + 25 <=
           AttentionBlock::ofWgmma(problem, schedule).consumerRegisters;
  // A quarter of the register file holds a quarter of the blocks' five warps.
  int64_t warps = divideCeilSigned(5 * schedule.resident, 4);
  return needed + 30 <= std::min<int64_t>(512 / warps / 8 * 8, 248);
}

/// Gives `schedule` the deepest useful rings that fit, if any do.
static bool chooseStages(const AttentionProblem &problem,
                         const Ranking &ranking, AttentionSchedule &schedule) {
  int64_t tiles = divideCeilSigned(problem.keys.upperBound(),
                                   schedule.keys * schedule.splits);
  int64_t least = schedule.overlap || tiles > 1 ? 2 : 1;
  int64_t most = schedule.keys <= 64 || problem.paddedWidth() <= 64 ? 3 : 2;
  if (!schedule.persistent)
    most = std::clamp(tiles, least, most);
  for (schedule.stages = most; schedule.stages >= least; --schedule.stages)
    for (schedule.queryStages = schedule.persistent && schedule.stages > 1 ? 2
                                                                           : 1;
         schedule.queryStages > 0; --schedule.queryStages)
      if (ranking.fittingBlocks(AttentionBlock::ofWgmma(problem, schedule)) >=
          schedule.resident)
        return true;
  return false;
}

static Pace wgmmaPace(const AttentionProblem &problem, const Ranking &ranking,
                      const AttentionSchedule &schedule) {
  auto groups = static_cast<double>(schedule.rows) / 64;
  double compute = ranking.computeTime(schedule.keys);
  double work = std::max(groups * compute, ranking.copyTime(schedule));
  // Fewer than three groups on a multiprocessor leave gaps unless they overlap.
  if (!schedule.overlap && groups * static_cast<double>(schedule.resident) < 3)
    work *= 1.2;
  if (schedule.rows > 64 && !schedule.turns)
    work *= 1.05;
  return {.tileWork = work + (problem.op.getSoftmax() ? 50 : 15) * groups,
          .itemWork = 250 * groups,
          .tileLatency =
              std::max(work, compute * (schedule.overlap ? 1.4 : 1.6)) + 100,
          .itemLatency = schedule.overlap ? 1400.0 : 1200.0};
}

/// The usual tiles of keys, and those that cover a short problem in one or two.
static SmallVector<int64_t> wgmmaKeyTiles(const AttentionProblem &problem) {
  int64_t keys = problem.keys.upperBound();
  SmallVector<int64_t> tiles;
  for (int64_t tile : {int64_t(128), int64_t(64), keys, (keys + 1) / 2}) {
    tile = static_cast<int64_t>(llvm::alignTo(tile, 16));
    if (tile < keys + 16 && tile <= 256 && !llvm::is_contained(tiles, tile))
      tiles.push_back(tile);
  }
  return tiles;
}

static void rankWgmma(const AttentionProblem &problem, const Device &target,
                      Ranking &ranking) {
  if (!target.hasWgmma || !is16BitFloat(problem.element()) ||
      !problem.fitsTensorCores() || problem.rows.upperBound() <= 16 ||
      !llvm::all_of(problem.operands, fitsTensorMap))
    return;

  auto consider = [&](AttentionSchedule schedule) {
    schedule.persistent =
        schedule.splits == 1 && schedule.workItems(problem).upperBound() >
                                    target.multiprocessors * schedule.resident;
    bool hasLoop = problem.keys.upperBound() > schedule.keys * schedule.splits;
    if ((hasLoop || !schedule.overlap) && fitsRegisters(problem, schedule) &&
        chooseStages(problem, ranking, schedule))
      ranking.add("attention_wgmma", schedule,
                  wgmmaPace(problem, ranking, schedule));
  };
  // Several small blocks on a multiprocessor, or one of several groups.
  using Crew = std::pair<int64_t, int64_t>;
  for (auto [rows, resident] : {Crew{64, 1}, Crew{64, 2}, Crew{64, 3},
                                Crew{128, 1}, Crew{192, 1}, Crew{256, 1}})
    for (int64_t keys : wgmmaKeyTiles(problem))
      for (bool overlap : {true, false})
        for (bool turns : {true, false})
          if (!turns || (rows > 64 && overlap))
            ranking.forEachSplit({.rows = rows,
                                  .keys = keys,
                                  .resident = resident,
                                  .overlap = overlap,
                                  .turns = turns},
                                 consider);
}

//===----------------------------------------------------------------------===//
// mma
//===----------------------------------------------------------------------===//

static bool hasMma(const AttentionProblem &problem, const Device &target) {
  if (problem.element().isF16())
    return target.hasF16Mma;
  return problem.element().isBF16() ? target.hasBf16Mma
                                    : target.hasTf32Mma && problem.op.getTf32();
}

/// The registers that hold tiles on their way to shared memory.
static int64_t stagingRegisters(const AttentionProblem &problem,
                                const AttentionSchedule &schedule,
                                const Device &target, int64_t threads) {
  std::array elements{schedule.rows * problem.paddedDepth(),
                      schedule.keys * problem.paddedDepth(),
                      schedule.keys * problem.paddedWidth()};
  int64_t words = 0;
  for (auto [operand, count] : llvm::zip_equal(problem.operands, elements))
    if (!operand.copiesAsynchronously(target))
      words += count * 4 / operand.chunk();
  return words / threads;
}

static Pace mmaPace(const AttentionProblem &problem, const Ranking &ranking,
                    const AttentionSchedule &schedule) {
  // Each of a multiprocessor's four schedulers runs a quarter of the warps.
  double warp = ranking.computeTime(schedule.keys / schedule.keyWarps) *
                static_cast<double>(byteWidth(problem.element()));
  double warps = static_cast<double>(schedule.rows * schedule.keyWarps) / 16;
  double compute = warp * std::max(warps / 4, 1.0);
  double fill = ranking.fillTime(schedule);
  // It takes a few warps to issue loads as fast as they are served.
  double arrival = 650 + fill * std::max(2.6 / warps, 1.0);
  return {.tileWork = std::max(warp * warps / 4, fill) + 30,
          .itemWork = 60 * warps,
          .tileLatency = std::max(compute, arrival),
          .itemLatency = 450 + std::min(compute, arrival)};
}

static void rankMma(const AttentionProblem &problem, const Device &target,
                    Ranking &ranking) {
  if (!hasMma(problem, target) || !problem.fitsTensorCores())
    return;

  int64_t keys = problem.keys.upperBound();
  auto consider = [&](AttentionSchedule schedule) {
    schedule.stages = keys > schedule.keys * schedule.splits ? 2 : 1;
    AttentionBlock block = AttentionBlock::ofMma(problem, schedule);
    int64_t registers =
        72 + liveRegisters(problem, schedule.keys / schedule.keyWarps) +
        stagingRegisters(problem, schedule, target, block.threads);
    schedule.resident = std::min({ranking.fittingBlocks(block),
                                  65536 / (registers * block.threads),
                                  1024 / block.threads, int64_t(8)});
    if (registers <= 255 && schedule.resident > 0)
      ranking.add("attention_mma", schedule,
                  mmaPace(problem, ranking, schedule));
  };
  for (int64_t rows : {16, 32, 64, 128})
    for (int64_t keyWarps : {1, 2, 4})
      for (int64_t warpKeys : {64, 32, 16})
        if (rows * keyWarps <= 128 &&
            rows < 2 * problem.rows.upperBound() + 16 &&
            keyWarps * warpKeys < 2 * keys + 16)
          ranking.forEachSplit(
              {.rows = rows, .keys = keyWarps * warpKeys, .keyWarps = keyWarps},
              consider);
}

Schedules tensorCoreAttentionSchedules(FusionOp fusion, const Device &target) {
  std::optional<AttentionProblem> problem = AttentionProblem::of(fusion);
  if (!problem)
    return {};
  Ranking ranking(*problem, target);
  rankWgmma(*problem, target, ranking);
  rankMma(*problem, target, ranking);
  return ranking.best();
}

//===----------------------------------------------------------------------===//
// Plain arithmetic
//===----------------------------------------------------------------------===//

Schedules simtAttentionSchedules(FusionOp fusion, const Device &target) {
  std::optional<AttentionProblem> problem = AttentionProblem::of(fusion);
  if (!problem || target.isCpu())
    return {};
  AttentionSchedule schedule{
      .keys = 64,
      .section = problem->diagonal() ? problem->batches.upperBound() : 0,
      .columns =
          std::min<int64_t>(llvm::PowerOf2Ceil(problem->paddedWidth()), 128)};
  // Tall tiles reuse more, where there are rows enough to fill them and the
  // GPU.
  Schedules schedules;
  for (int64_t rows : {16, 32, 64}) {
    schedule.rows = rows;
    bool isFull =
        rows < 2 * problem->rows.upperBound() &&
        schedule.workItems(*problem).upperBound() >= target.multiprocessors;
    schedules.insert(
        isFull ? schedules.begin() : schedules.end(),
        schedule.toAttribute(fusion.getContext(), "attention_simt"));
  }
  return schedules;
}

} // namespace atlas
