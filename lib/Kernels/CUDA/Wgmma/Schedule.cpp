//===- Schedule.cpp - Choosing a schedule on sm_90a -----------------------===//
//
// Every legal configuration is listed, and ranked by its estimated time.
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CUDA/Wgmma/Schedule.h"

#include "lib/Kernels/CUDA/Wgmma/Cost.h"

#include <cmath>
#include <numeric>

using namespace mlir;

namespace atlas {

//===----------------------------------------------------------------------===//
// WgmmaConfig
//===----------------------------------------------------------------------===//

static constexpr std::array<std::pair<StringRef, int64_t WgmmaConfig::*>, 12>
    parameters{{{"tile_m", &WgmmaConfig::tileM},
                {"tile_n", &WgmmaConfig::tileN},
                {"groups", &WgmmaConfig::groups},
                {"teams", &WgmmaConfig::teams},
                {"multicast", &WgmmaConfig::multicast},
                {"splits", &WgmmaConfig::splits},
                {"resident", &WgmmaConfig::resident},

                {"triangle", &WgmmaConfig::triangle},
                {"stages", &WgmmaConfig::stages},
                {"vector", &WgmmaConfig::vector},
                {"slabs", &WgmmaConfig::slabs},
                {"batch_axes", &WgmmaConfig::batchAxes}}};

WgmmaConfig WgmmaConfig::from(ScheduleAttr schedule) {
  WgmmaConfig config{};
  for (auto [name, member] : parameters)
    config.*member = schedule[name];
  return config;
}

ScheduleAttr WgmmaConfig::toAttr(MLIRContext *context) const {
  SmallVector<ScheduleAttr::Parameter, parameters.size()> values;
  for (auto [name, member] : parameters)
    values.emplace_back(name, this->*member);
  return ScheduleAttr::get(context, "wgmma", values);
}

int64_t WgmmaConfig::boxColumns() const { return std::gcd<int64_t>(tileN, 64); }

int64_t WgmmaConfig::tradedRegisters() const {
  if (groups * teams == 3)
    return 160;
  return groups * teams == 2 && resident == 1 && sumsPerThread() > 32 ? 232 : 0;
}

int64_t WgmmaConfig::lookaheadRegisters() const {
  constexpr int64_t forTheRest = 40;
  // Each quarter of a multiprocessor has 512 for every thread of its warps.
  int64_t warps = llvm::divideCeilSigned(resident * threads(), 128);
  int64_t limit = tradedRegisters()
                      ? tradedRegisters()
                      : std::min<int64_t>(512 / warps / 8 * 8, 232);
  return std::clamp<int64_t>(limit - sumsPerThread() - forTheRest, 8, 128);
}

int64_t WgmmaConfig::threads() const {
  return 128 * groups * teams + (tradedRegisters() ? 128 : 32);
}

int64_t WgmmaConfig::barrierOffset() const {
  int64_t received = (splits - 1) * tileM * ownedColumns() * 4;
  return scratchOffset() + received +
         groups * teams * slabs * 64 * std::min<int64_t>(tileN, 64) * 2;
}

int64_t WgmmaConfig::sharedBytes() const {
  return barrierOffset() + (2 * stages + 1) * 8;
}

int64_t WgmmaConfig::tilesInTriangle(int64_t size) const {
  int64_t count = 0;
  for (int64_t top = 0; top < size; top += tileM)
    count += llvm::divideCeilSigned(std::min(top + tileM, size), tileN);
  return count;
}

Expr WgmmaConfig::tiles(const Contraction &contraction) const {
  return triangle ? contraction.batches() *
                        tilesInTriangle(contraction.rows().upperBound())
                  : contraction.tiles(tileM * multicast, tileN);
}

//===----------------------------------------------------------------------===//
// One contraction
//===----------------------------------------------------------------------===//

/// The layouts with the fewest batch axes, and so the least waste at the edges.
/// An output that is contiguous along m is worth a batch axis, though.
static std::optional<CopyLayouts> chooseLayouts(const Contraction &whole) {
  constexpr int64_t minRows = 32;
  // The copy engine's pixels run on from row to row, but start in an image.
  size_t most = isa<ConvOp>(whole.op()) ? 1 : whole.maxBatchAxes();
  std::optional<CopyLayouts> first;
  for (size_t axes = whole.batchAxes(); axes <= most; ++axes) {
    Contraction c = Contraction::of(whole.op(), axes);
    if (c.rows() != whole.rows() && c.rows().upperBound() < minRows)
      break;
    std::optional<CopyLayouts> layouts = CopyLayouts::of(c);
    if (layouts && (c.outputAccess().axis == Axis::N || outputLayout(c)))
      return layouts;
    if (!first)
      first = layouts;
  }
  return first;
}

namespace {

/// The code that numbers a triangle's tiles grows with its rows.
constexpr int64_t maxSymmetricRows = 16384;

/// A fusion that the family can compute, and what its schedules depend on.
struct Gemm {
  CopyLayouts layouts;
  const Contraction &c() const { return layouts.contraction; }
  WgmmaWork work = WgmmaWork::of(layouts);
  std::optional<MatrixLayout> output = outputLayout(c());
  VectorAccess outputAccess = c().outputAccess();
  bool isStaticWidth = c().columns().isConstant();
  int64_t minRows = c().rows().lowerBound();
  int64_t minSteps = layouts.steps().lowerBound();

  bool isSymmetric = c().op()->hasAttr(symmetricAttribute) && isStaticWidth &&
                     output && !output->isTransposed && work.columns % 8 == 0 &&
                     work.rows == work.columns && work.rows <= maxSymmetricRows;

  static std::optional<Gemm> of(FusionOp fusion, const Device &target);
  bool admits(const WgmmaConfig &config) const;
  /// Keeps the slabs that `config` asks for only if they can be used.
  WgmmaConfig withEpilogue(WgmmaConfig config) const;
};

} // namespace

std::optional<Gemm> Gemm::of(FusionOp fusion, const Device &target) {
  std::optional<Contraction> c = Contraction::ofStage(fusion);
  if (!c || !target.hasWgmma || !suitsTensorCores(*c, target))
    return std::nullopt;
  std::optional<CopyLayouts> layouts = chooseLayouts(*c);
  if (!layouts)
    return std::nullopt;
  // A tap takes a step however few its channels, where "mma" packs them.
  Expr padded = layouts->steps() * wgmmaStepBytes;
  if (layouts->steps() != 1 &&
      provablyAtMost(2 * c->depth() * c->elementBytes(), padded))
    return std::nullopt;
  return Gemm{*layouts};
}

bool Gemm::admits(const WgmmaConfig &config) const {
  constexpr int64_t maxSums = 128, maxPlainSums = 192;
  bool fillsTile = isStaticWidth && work.columns >= config.tileN;
  bool isPlain = fillsTile && work.sideBytes == 0 && work.columns % 32 == 0 &&
                 minRows >= config.tileM && outputAccess.axis == Axis::N;
  // A block loads B in whole panels, or in whole runs of dealt lines.
  int64_t unit = layouts.b.isTransposed ? 64 : config.multicast > 1 ? 32 : 8;
  return config.sumsPerThread() <= (isPlain ? maxPlainSums : maxSums) &&
         config.tileN % (unit * config.multicast) == 0 &&
         (config.multicast == 1 || (fillsTile && work.rows > config.tileM)) &&
         config.tileN % (8 * config.splits) == 0 &&
         (config.splits == 1 ||
          (minSteps >= config.splits && config.sumsPerThread() <= 96)) &&
         (!config.triangle || (isSymmetric && config.cluster() == 1)) &&
         (c().groups() == 1 || (fillsTile && work.columns % config.tileN == 0));
}

WgmmaConfig Gemm::withEpilogue(WgmmaConfig config) const {
  config.batchAxes = int64_t(c().batchAxes());
  bool alongN = outputAccess.axis == Axis::N;
  bool canDeal = !config.triangle && alongN && outputAccess.width == 8 &&
                 config.ownedColumns() % 32 == 0 &&
                 c().columns().isMultipleOf(32) && !layouts.b.isTransposed &&
                 layouts.b.batch.empty();
  bool canPair = c().columns().isMultipleOf(2);
  if (!output || !canPair || config.splits > 1)
    config.slabs = 0;
  if (canDeal && (config.slabs == 0 || work.sideBytes > 0))
    config.vector = 8;
  else
    config.vector = canPair ? 2 : 1;
  return config;
}

//===----------------------------------------------------------------------===//
// The search
//===----------------------------------------------------------------------===//

namespace {

/// The schedules of one launch, which computes one problem or several.
class Search {
public:
  Search(ArrayRef<FusionOp> fusions, const Device &target);
  /// Calls `visit` on each legal schedule, with its estimated time.
  void run(function_ref<void(const WgmmaConfig &, double)> visit) const;

private:
  bool isLegal(const WgmmaConfig &config) const;
  /// Fills in the epilogue and the stages, and estimates the time. None if too
  /// few stages fit.
  std::optional<double> complete(WgmmaConfig &config) const;
  /// The tiles of the busiest multiprocessor.
  int64_t waves(const WgmmaConfig &config) const;

  SmallVector<Gemm, 1> problems;
  const Device &target;
};

} // namespace

Search::Search(ArrayRef<FusionOp> fusions, const Device &target)
    : target(target) {
  for (FusionOp fusion : fusions)
    if (std::optional<Gemm> problem = Gemm::of(fusion, target))
      problems.push_back(*problem);
  if (problems.size() < fusions.size())
    problems.clear();
}

int64_t Search::waves(const WgmmaConfig &config) const {
  int64_t blocks = 0;
  for (const Gemm &problem : problems)
    blocks += problem.work.tiles(config) * config.splits;
  return llvm::divideCeilSigned(blocks, usableMultiprocessors(config, target));
}

bool Search::isLegal(const WgmmaConfig &config) const {
  bool isSimple = config.teams == 1 && config.groups <= 2;
  return (config.groups < 3 || config.tileN <= 192) &&
         (config.teams == 1 || waves(config) > 1) &&
         (config.splits == 1 ||
          (isSimple && waves(config) <= config.resident)) &&
         (config.resident == 1 ||
          (isSimple && config.sumsPerThread() * config.groups <= 64)) &&
         (problems.size() == 1 ||
          (config.teams * config.splits == 1 && !config.triangle)) &&
         llvm::all_of(problems, [&](const Gemm &problem) {
           return problem.admits(config);
         });
}

std::optional<double> Search::complete(WgmmaConfig &config) const {
  constexpr int64_t maxStages = 16, reservedBytes = 1024;
  SmallVector<WgmmaJob, 4> jobs;
  int64_t steps = 0, slabs = 0;
  for (const Gemm &problem : problems) {
    jobs.push_back({problem.work, problem.withEpilogue(config)});
    steps = std::max(steps, problem.work.steps);
    slabs = std::max(slabs, jobs.back().config.slabs);
  }
  config = jobs.front().config;
  config.slabs = slabs;

  int64_t useful = llvm::divideCeilSigned(steps, config.splits) * waves(config);
  int64_t room =
      target.multiprocessorSharedBytes / config.resident - reservedBytes;
  config.stages = std::min(useful, maxStages);
  while (config.stages > 0 && config.sharedBytes() > room)
    --config.stages;
  if (config.stages < std::min<int64_t>(useful, 3))
    return std::nullopt;
  for (WgmmaJob &job : jobs)
    job.config.stages = config.stages;
  return estimateWgmma(jobs, target);
}

/// Every shape of block and cluster that the device code supports.
static SmallVector<WgmmaConfig, 0> allBlocks() {
  struct Arrangement {
    int64_t tileM, groups, teams;
  };
  constexpr std::array<Arrangement, 6> arrangements{{{64, 1, 1},
                                                     {128, 2, 1},
                                                     {192, 3, 1},
                                                     {256, 2, 1},
                                                     {64, 1, 2},
                                                     {128, 1, 2}}};
  SmallVector<WgmmaConfig, 0> blocks;
  for (auto [tileM, groups, teams] : arrangements)
    for (int64_t tileN : {16, 32, 48, 64, 80, 96, 128, 160, 192, 224, 256})
      for (auto [multicast, splits] :
           {std::pair{1, 1}, {2, 1}, {1, 2}, {1, 3}, {1, 4}, {1, 6}, {1, 8}})
        for (auto [resident, triangle] : {std::pair{1, 0}, {2, 0}, {1, 1}})
          blocks.push_back({tileM, tileN, groups, teams, multicast, splits,
                            resident, triangle});
  return blocks;
}

void Search::run(function_ref<void(const WgmmaConfig &, double)> visit) const {
  for (const WgmmaConfig &block : allBlocks()) {
    if (problems.empty() || !isLegal(block))
      continue;

    for (int64_t slabs : {block.triangle ? 4 : 0, 2}) {
      WgmmaConfig config = block;
      config.slabs = slabs;
      std::optional<double> time = complete(config);
      if (time && config.slabs == slabs)
        visit(config, *time);
    }
  }
}

static SmallVector<FusionOp, 4> partsOf(FusionOp fusion) {
  SmallVector<FusionOp, 4> parts(fusion.getOps<FusionOp>());
  if (parts.empty())
    parts.push_back(fusion);
  return parts;
}

Schedules wgmmaSchedules(FusionOp fusion, const Device &target) {
  SmallVector<RankedSchedule> candidates;
  Search(partsOf(fusion), target)
      .run([&](const WgmmaConfig &config, double time) {
        candidates.push_back({time, config.toAttr(fusion.getContext())});
      });
  return fastestFirst(candidates);
}

SmallVector<WgmmaProblem, 1> wgmmaProblems(FusionOp fusion,
                                           const Device &target) {
  WgmmaConfig block = WgmmaConfig::from(fusion.getScheduleAttr());
  SmallVector<WgmmaProblem, 1> problems;
  for (FusionOp part : partsOf(fusion))
    if (std::optional<Gemm> problem = Gemm::of(part, target))
      problems.push_back({problem->layouts, problem->withEpilogue(block)});
  return problems;
}

bool mayShareLaunch(FusionOp fusion, const Device &target) {
  std::optional<Gemm> problem = Gemm::of(fusion, target);
  return problem && !problem->c().isGemv();
}

double wgmmaTime(ArrayRef<FusionOp> fusions, const Device &target) {
  double best = HUGE_VAL;
  Search(fusions, target).run([&](const WgmmaConfig &, double time) {
    best = std::min(best, time);
  });
  return best;
}

} // namespace atlas
