//===- ContractionWgmma.cpp - Choosing a schedule on sm_90a ---------------===//
//
// Every legal configuration is listed, and ranked by a small model of its time.
// The model's constants are fitted to measurements on an H100.
//
//===----------------------------------------------------------------------===//

#include "atlas/Analysis/Schedule/ContractionWgmma.h"

#include "atlas/Analysis/Cost.h"
#include "atlas/Analysis/Indexing.h"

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
                {"backward", &WgmmaConfig::backward},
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

int64_t WgmmaConfig::slabColumns() const {
  return std::gcd<int64_t>(tileN, 64);
}

int64_t WgmmaConfig::tradedRegisters() const {
  if (groups * teams == 3)
    return 160;
  return groups * teams == 2 && sumsPerThread() > 64 ? 232 : 0;
}

int64_t WgmmaConfig::lookaheadRegisters() const {
  constexpr int64_t forTheRest = 40;
  // Each quarter of a multiprocessor has 512 for every thread of its warps.
  int64_t warps = llvm::divideCeilSigned(resident * threads(), 128);
  int64_t limit = tradedRegisters()
                      ? tradedRegisters()
                      : std::min<int64_t>(512 / warps / 8 * 8, 232);
  return std::clamp<int64_t>(limit - sumsPerThread() - forTheRest, 8, 96);
}

int64_t WgmmaConfig::threads() const {
  return 128 * groups * teams + (tradedRegisters() ? 128 : 32);
}

/// A block's partial sums, when k is split.
static int64_t partBytes(const WgmmaConfig &config) {
  return config.splits > 1
             ? config.tileM * (config.tileN + tensorCorePadding) * 4
             : 0;
}

int64_t WgmmaConfig::scratchOffset() const {
  return std::max(stages * stageBytes(), partBytes(*this));
}

int64_t WgmmaConfig::barrierOffset() const {
  return scratchOffset() + partBytes(*this) +
         groups * teams * slabs * 64 * slabColumns() * 2;
}

int64_t WgmmaConfig::sharedBytes() const {
  return barrierOffset() + (2 * stages + 1) * 8;
}

Expr WgmmaConfig::blocks(const Contraction &contraction,
                         const Target &target) const {
  Expr clusters = contraction.tiles(tileM * multicast, tileN);
  if (splits == 1)
    clusters = min(clusters, target.multiprocessors * resident / multicast);
  return clusters * cluster();
}

//===----------------------------------------------------------------------===//
// The search
//===----------------------------------------------------------------------===//

namespace {

class Search {
public:
  Search(const CopyLayouts &layouts, const Target &target);
  Schedules run() const;

private:
  /// Fills in the epilogue and the stages; false if it can't be made legal.
  bool complete(WgmmaConfig &config) const;
  bool canMulticast(const WgmmaConfig &config) const;
  bool mayWalkBackward(const WgmmaConfig &config) const;
  void chooseEpilogue(WgmmaConfig &config) const;
  int64_t tiles(const WgmmaConfig &config) const;
  /// The tiles of the busiest block.
  int64_t waves(const WgmmaConfig &config) const;

  // In microseconds.
  double stepTime(const WgmmaConfig &config) const;
  double epilogueTime(const WgmmaConfig &config) const;
  double time(const WgmmaConfig &config) const;

  const CopyLayouts &layouts;
  const Contraction &c;
  const Target &target;
  std::optional<MatrixLayout> output;
  VectorAccess outputAccess;
  int64_t batches, rows, columns, steps, traffic;
  /// For each sum: the epilogue's instructions, and the bytes that it reads.
  int64_t epilogueCost = 0, sideBytes = 0;
};

} // namespace

Search::Search(const CopyLayouts &layouts, const Target &target)
    : layouts(layouts), c(layouts.contraction), target(target),
      output(outputLayout(c)), outputAccess(c.outputAccess()),
      batches(c.batches().upperBound()), rows(c.rows().upperBound()),
      columns(c.columns().upperBound()), steps(layouts.steps().upperBound()),
      traffic(trafficBytes(c.fusion()).upperBound()) {
  FusionOp fusion = c.fusion();
  for (Operation &op : fusion.getBody()->without_terminator()) {
    epilogueCost += elementCost(&op);
    if (isa<GatherOp>(op))
      sideBytes += 2 * byteWidth(elementTypeOf(op.getResult(0)));
  }
  for (const Access &read : pointwiseReads(fusion))
    if (elementCount(read.tensor).upperBound() > std::max(rows, columns))
      sideBytes += byteWidth(elementTypeOf(read.tensor));
}

int64_t Search::tiles(const WgmmaConfig &config) const {
  return batches * config.multicast *
         llvm::divideCeilSigned(rows, config.tileM * config.multicast) *
         llvm::divideCeilSigned(columns, config.tileN);
}

int64_t Search::waves(const WgmmaConfig &config) const {
  // Large clusters leave some of each GPC's multiprocessors unused.
  int64_t usable = config.splits > 2 ? target.multiprocessors * 10 / 11
                                     : target.multiprocessors;
  return llvm::divideCeilSigned(tiles(config) * config.splits, usable);
}

bool Search::canMulticast(const WgmmaConfig &config) const {
  // Each block loads whole panels, or whole runs of dealt lines.
  return config.tileN % (layouts.b.isTransposed ? 128 : 64) == 0 &&
         c.columns().lowerBound() >= config.tileN && config.splits == 1 &&
         rows > config.tileM;
}

/// A kernel that reads more than it writes follows one that did the opposite,
/// and L2 holds the end of what that one wrote.
bool Search::mayWalkBackward(const WgmmaConfig &config) const {
  return waves(config) > 1 && config.splits == 1 &&
         traffic > target.l2Bytes / 2 &&
         byteCount(c.operand(Side::A)).upperBound() >
             batches * rows * columns * c.elementBytes();
}

void Search::chooseEpilogue(WgmmaConfig &config) const {
  if (config.splits > 1) {
    config.vector = outputAccess.width;
    return;
  }
  bool alongN = outputAccess.axis == Axis::N;
  bool canDeal = alongN && outputAccess.width == 8 && config.tileN % 32 == 0 &&
                 c.columns().isMultipleOf(32) && !layouts.b.isTransposed &&
                 layouts.b.batch.empty();
  bool canPair = c.columns().isMultipleOf(2);
  bool canStage = output && canPair;
  // Storing from registers is best for small tiles, and where memory is the
  // limit anyway.
  bool prefersDirect = config.sumsPerThread() <= 32 ||
                       (traffic > target.l2Bytes && steps <= 4) ||
                       config.teams > 1;
  config.slabs = canStage && !(canDeal && prefersDirect) ? 2 : 0;
  if (canDeal && (config.slabs == 0 || sideBytes > 0))
    config.vector = 8;
  else
    config.vector = canPair ? 2 : 1;
}

bool Search::complete(WgmmaConfig &config) const {
  constexpr int64_t mostStages = 16, mostSums = 128, mostPlainSums = 192;
  bool isPlain = sideBytes == 0 && c.columns().isMultipleOf(32) &&
                 c.rows().lowerBound() >= config.tileM &&
                 columns >= config.tileN && outputAccess.axis == Axis::N;
  if (config.sumsPerThread() > (isPlain ? mostPlainSums : mostSums) ||
      (layouts.b.isTransposed && config.tileN % 64 != 0) ||
      (config.multicast > 1 && !canMulticast(config)) ||
      (config.teams > 1 && waves(config) == 1) ||
      (config.resident > 1 &&
       (config.teams > 1 ||
        config.sumsPerThread() > (config.groups == 1 ? 64 : 32) ||
        config.groups > 2)))
    return false;
  if (config.splits > 1 && (config.teams > 1 || config.groups > 2 ||
                            waves(config) > config.resident ||
                            layouts.steps().lowerBound() < 2 * config.splits))
    return false;
  config.batchAxes = int64_t(c.batchAxes());
  chooseEpilogue(config);
  int64_t useful = llvm::divideCeilSigned(steps, config.splits) * waves(config);
  config.stages = std::min(useful, mostStages);
  constexpr int64_t reservedBytes = 1024;
  int64_t room =
      target.multiprocessorSharedBytes / config.resident - reservedBytes;
  while (config.stages > 0 && config.sharedBytes() > room)
    --config.stages;
  return config.stages >= std::min<int64_t>(useful, 3);
}

double Search::stepTime(const WgmmaConfig &config) const {
  constexpr double cyclesPerMicrosecond = 1780, loadLatency = 0.7;
  constexpr double blockBytesPerCycle = 68, l2BytesPerCycle = 5600;
  auto m = double(config.tileM), n = double(config.tileN);
  auto loadedM = double(std::min(rows, config.tileM));
  auto loadedN = double(std::min(columns, config.tileN));
  auto blocks =
      double(std::min(tiles(config) * config.splits, target.multiprocessors));
  // A narrow wgmma waits for its A to come from shared memory.
  double products = m / 16 * std::max(n / 2, 24 + n * 0.35);
  double loads = (loadedM + loadedN) * wgmmaStepBytes / blockBytesPerCycle;
  double l2 = blocks * (loadedM + loadedN / double(config.multicast)) *
              wgmmaStepBytes / l2BytesPerCycle;
  // What the loads take is not quite hidden by the products, and conversely.
  double cycles = std::max({products, loads, l2}) +
                  0.1 * std::min(products, std::max(loads, l2));
  bool ringTurns = config.stages * config.splits < steps * waves(config);
  return std::max(cycles / cyclesPerMicrosecond,
                  ringTurns ? loadLatency / double(config.stages - 1) : 0);
}

double Search::epilogueTime(const WgmmaConfig &config) const {
  double nanosecondsPerSum =
      0.018 + 0.0035 * double(epilogueCost) + 0.02 * double(sideBytes);
  if (config.splits == 1 && config.slabs == 0)
    nanosecondsPerSum +=
        config.vector == 8 ? 0.01 : 0.2 / double(config.vector);
  if (config.groups == 1)
    nanosecondsPerSum *= 1.6;
  auto sums = double(config.tileM * config.tileN);
  double time = 0.3 + nanosecondsPerSum * sums / double(config.splits) / 1000;
  return config.splits > 1 ? time + 0.7 + sums / 10000 : time;
}

double Search::time(const WgmmaConfig &config) const {
  constexpr double launch = 0.7;
  double products =
      stepTime(config) * double(llvm::divideCeilSigned(steps, config.splits));
  double epilogue = epilogueTime(config), both = products + epilogue;
  double perTile =
      config.teams * config.resident > 1 ? std::max(products, both / 2) : both;
  double busy = both + double(waves(config) - 1) * perTile;
  double memory = double(traffic) / target.bytesPerSecond * 1e6;
  // Multicast saves power and L2's bandwidth, but ties two blocks together.
  double pairing = config.multicast > 1 && (steps < 32 || waves(config) == 1)
                       ? 0.05 * busy + 0.3
                       : 0;
  return launch + pairing + (config.resident > 1 ? 0.01 : 0) +
         std::pow(std::pow(busy, 4) + std::pow(memory, 4), 0.25);
}

Schedules Search::run() const {
  struct Arrangement {
    int64_t tileM, groups, teams;
  };
  constexpr std::array<Arrangement, 6> arrangements{{{64, 1, 1},
                                                     {128, 2, 1},
                                                     {192, 3, 1},
                                                     {256, 2, 1},
                                                     {64, 1, 2},
                                                     {128, 1, 2}}};
  SmallVector<RankedSchedule> candidates;
  for (auto [tileM, groups, teams] : arrangements)
    for (int64_t tileN : {16, 32, 48, 64, 80, 96, 128, 160, 192, 256})
      for (auto [multicast, splits] :
           {std::pair{2, 1}, {1, 1}, {1, 2}, {1, 4}, {1, 8}})
        for (int64_t resident : {1, 2}) {
          WgmmaConfig config{tileM,     tileN,  groups,  teams,
                             multicast, splits, resident};
          if ((groups == 3 && tileN > 192) || !complete(config))
            continue;
          MLIRContext *context = c.op()->getContext();
          candidates.push_back({time(config), config.toAttr(context)});
          if (!mayWalkBackward(config))
            continue;
          config.backward = 1;
          candidates.push_back({time(config), config.toAttr(context)});
        }
  return fastestFirst(candidates);
}

/// The layouts with the fewest batch axes, and so the least waste at the edges.
/// An output that is contiguous along m is worth a batch axis, though.
static std::optional<CopyLayouts> chooseLayouts(const Contraction &whole) {
  constexpr int64_t fewestRows = 32;
  // The copy engine's pixels run on from row to row, but start in an image.
  size_t most = isa<ConvOp>(whole.op()) ? 1 : whole.mostBatchAxes();
  std::optional<CopyLayouts> first;
  for (size_t axes = whole.batchAxes(); axes <= most; ++axes) {
    Contraction c = Contraction::of(whole.op(), axes);
    if (c.rows() != whole.rows() && c.rows().upperBound() < fewestRows)
      break;
    std::optional<CopyLayouts> layouts = CopyLayouts::of(c);
    if (layouts && (c.outputAccess().axis == Axis::N || outputLayout(c)))
      return layouts;
    if (!first)
      first = layouts;
  }
  return first;
}

Schedules wgmmaSchedules(FusionOp fusion, const Target &target) {
  std::optional<Contraction> c = Contraction::of(fusion);
  if (!c || !target.isHopper() || !c->suitsTensorCores(target))
    return {};
  std::optional<CopyLayouts> layouts = chooseLayouts(*c);
  return layouts ? Search(*layouts, target).run() : Schedules();
}

} // namespace atlas
