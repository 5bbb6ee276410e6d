//===- ContractionTiles.cpp - Contractions that read through hooks --------===//
//
// The families that take any operand. In "skinny", "mma" and "fma" each block
// computes one tile of sums.
//
//   run, vector          depthwise: a thread's pixels, and its channels
//   tile_m, tile_n       the tile
//   threads, vector      skinny: in a block, and what each reads at a time
//   tile_k               mma and fma: the step along k
//   warps_m, warps_n     mma: how the warps share the tile
//   stages               mma: the steps that shared memory holds
//   resident             mma: the blocks that a multiprocessor has room for
//   copy_a, copy_b       mma: whether an operand moves by cp.async
//   thread_m, thread_n   fma: each thread's tile
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CUDA/Common/ContractionTiles.h"

#include "lib/Analysis/Indexing.h"
#include "lib/Dialect/Chain.h"

#include <array>
#include <cmath>

using namespace mlir;

namespace atlas {

Schedules fastestFirst(SmallVector<RankedSchedule> candidates) {
  llvm::stable_sort(candidates,
                    [](const RankedSchedule &a, const RankedSchedule &b) {
                      return a.time < b.time;
                    });
  return llvm::map_to_vector(candidates, [](const RankedSchedule &candidate) {
    return candidate.schedule;
  });
}

Type fmaSumType(Type element) {
  if (isa<FloatType>(element))
    return element.isF64() ? element : Float32Type::get(element.getContext());
  return IntegerType::get(element.getContext(),
                          byteWidth(element) == 8 ? 64 : 32);
}

ContractionBlock ContractionBlock::of(const Contraction &contraction,
                                      ScheduleAttr schedule) {
  int64_t m = schedule["tile_m"], n = schedule["tile_n"];
  int64_t k = schedule["tile_k"];
  if (schedule.getFamily() == "skinny")
    return {schedule["threads"], schedule["threads"] / 32 * m * n * 4};
  // In both of the others, the sums take the operands' place at the end.
  if (schedule.getFamily() == "mma")
    return {
        schedule["warps_m"] * schedule["warps_n"] * 32,
        std::max(schedule["stages"] * (m + n) * k * contraction.elementBytes(),
                 m * (n + tensorCorePadding) * 4)};
  return {m / schedule["thread_m"] * n / schedule["thread_n"],
          std::max(k * (m + n + 2 * fmaPadding), m * (n + fmaPadding)) *
              byteWidth(fmaSumType(contraction.element()))};
}

/// The work of the busiest multiprocessor for each k, counted in products.
/// Bringing in an element of an operand takes as long as `loadCost` of them.
static double tileTime(const Contraction &c, const Device &target, int64_t m,
                       int64_t n, double loadCost) {
  int64_t waves = llvm::divideCeilSigned(c.tiles(m, n).upperBound(),
                                         target.multiprocessors);
  return double(waves) * (double(m * n) + loadCost * double(m + n));
}

//===----------------------------------------------------------------------===//
// Depthwise
//===----------------------------------------------------------------------===//

Schedules depthwiseSchedules(FusionOp fusion, const Device &target) {
  constexpr int64_t maxTaps = 64, maxSums = 32, maxPixelRegisters = 64;
  if (target.isCpu() || !isDepthwise(fusion.getAnchor()) ||
      !fusion.getOps<ReduceOp>().empty())
    return {};
  auto conv = cast<ConvOp>(fusion.getAnchor());
  Shape filter = shapeOf(conv.getFilter()), result = shapeOf(conv);
  Type element = elementTypeOf(conv.getInput());
  int64_t taps = filter.end()[-2].upperBound(),
          width = result.end()[-2].upperBound();
  int64_t points = product(result).upperBound();
  if (!isa<FloatType>(element) || element.isF64() ||
      !product(filter).isConstant() || taps > maxTaps || points < 1 ||
      points > 1 << 30 ||
      taps * conv.getDilations().back() + conv.getStrides().back() >
          16 * maxTaps)
    return {};

  SmallVector<RankedSchedule> candidates;
  int64_t widest = vectorWidth(fusion, result.back());
  for (int64_t vector = widest; vector >= std::max<int64_t>(widest / 4, 1);
       vector /= 2)
    for (int64_t run : {8, 7, 4, 2, 1}) {
      // The pixels that a run loads, counting once those that its windows
      // share.
      int64_t loads =
          std::min(run * taps, (run - 1) * conv.getStrides().back() +
                                   (taps - 1) * conv.getDilations().back() + 1);
      int64_t registers =
          llvm::divideCeilSigned(loads * vector * byteWidth(element), 4);
      if (run > 1 && (run * vector > maxSums || registers > maxPixelRegisters ||
                      run > width))
        continue;
      // A load takes about 8 instructions, and one for each lane to widen it.
      auto work = double((loads + taps) * (8 + vector) + run * taps * vector);
      // Registers limit the warps that hide those loads.
      work *= 1 + double(registers + run * vector) / 64;
      int64_t threads =
          points / width / vector * llvm::divideCeilSigned(width, run);
      constexpr int64_t busyThreads = 512;
      candidates.push_back(
          {work *
               double(std::max(threads, target.multiprocessors * busyThreads)),
           ScheduleAttr::get(fusion.getContext(), "depthwise",
                             {{"vector", vector}, {"run", run}})});
    }
  return fastestFirst(candidates);
}

//===----------------------------------------------------------------------===//
// Skinny
//===----------------------------------------------------------------------===//

constexpr int64_t skinnyTileRows = 4;

bool canReadLinesEarly(const Contraction &c, const Device &target) {
  constexpr int64_t accessBytes = 16;
  VectorAccess access = c.access(Side::B);
  Expr k = Expr::index(0, c.depth());
  Expr offset =
      resolveViews(c.operand(Side::B), c.index(Side::B, 0, 0, k)).offset();
  return target.hasDependentLaunch && c.isConstant(Side::B) &&
         access.width * c.elementBytes() == accessBytes &&
         offset.strideOf(k) == Expr(1);
}

Schedules skinnySchedules(FusionOp fusion, const Device &target) {
  std::optional<Contraction> c = fusion->hasAttr(prologueAttribute)
                                     ? Contraction::of(fusion.getAnchor())
                                     : Contraction::ofStage(fusion);
  if (!c || target.isCpu())
    return {};
  // Beyond one tile of rows, the multiplications outlast the reading.
  int64_t rows = c->rows().upperBound();
  int64_t maxRows = skinnyTileRows * (suitsTensorCores(*c, target) ? 1 : 4);
  if (rows > maxRows || !c->isKMajor())
    return {};

  int64_t width = std::min(c->access(Side::A).width, c->access(Side::B).width);
  int64_t vectors = llvm::divideCeilSigned(c->depth().upperBound(), width);
  int64_t tileM = std::min<int64_t>(llvm::PowerOf2Ceil(rows), skinnyTileRows);
  auto useful = int64_t(llvm::alignTo(vectors, 32));
  SmallVector<RankedSchedule> candidates;
  for (int64_t threads : {std::min<int64_t>(useful, 256), int64_t(512)})
    for (int64_t tileN : {8, 4, 2, 16}) {
      if (threads > useful || tileM * tileN > 32)
        continue;
      // Too few blocks would leave multiprocessors idle.
      bool isSparse =
          c->tiles(tileM, tileN).upperBound() < target.multiprocessors / 2;
      candidates.push_back({isSparse ? double(tileN) : 0,
                            ScheduleAttr::get(fusion.getContext(), "skinny",
                                              {{"tile_m", tileM},
                                               {"tile_n", tileN},
                                               {"threads", threads},
                                               {"vector", width}})});
    }
  return fastestFirst(candidates);
}

//===----------------------------------------------------------------------===//
// mma.sync
//===----------------------------------------------------------------------===//

/// cp.async moves 4 bytes or more, and can't transpose what ldmatrix doesn't.
static bool canCopy(const Contraction &c, Side side, const Device &target) {
  VectorAccess access = c.access(side);
  return target.hasAsyncCopy && access.isContiguous &&
         access.width * c.elementBytes() >= 4 &&
         (access.axis == Axis::K || is16BitFloat(c.element()));
}

namespace {
struct MmaTile {
  int64_t m, n, warpsM, warpsN;
};
} // namespace

/// A schedule that leaves room for `resident` blocks on a multiprocessor.
static std::optional<RankedSchedule>
mmaSchedule(const Contraction &c, const Device &target, MmaTile tile,
            int64_t stepBytes, int64_t resident) {
  constexpr double loadCost = 64, busyWarps = 12;
  constexpr int64_t maxVectors = 16, maxStages = 6, reservedBytes = 1024;
  constexpr int64_t registers = 1 << 16, besideSums = 64;
  bool copyA = canCopy(c, Side::A, target), copyB = canCopy(c, Side::B, target);
  int64_t tileK = stepBytes / c.elementBytes(),
          warps = tile.warpsM * tile.warpsN;
  int64_t steps = llvm::divideCeilSigned(c.depth().upperBound(), tileK);
  int64_t room =
      std::min(target.blockSharedBytes,
               target.multiprocessorSharedBytes / resident - reservedBytes);
  int64_t wanted = std::min(steps + 1, copyA || copyB ? maxStages : 2);
  int64_t stages = std::min(wanted, room / ((tile.m + tile.n) * stepBytes));
  auto schedule = ScheduleAttr::get(c.op()->getContext(), "mma",
                                    {{"tile_m", tile.m},
                                     {"tile_n", tile.n},
                                     {"tile_k", tileK},
                                     {"warps_m", tile.warpsM},
                                     {"warps_n", tile.warpsN},
                                     {"stages", stages},
                                     {"resident", resident},
                                     {"copy_a", copyA},
                                     {"copy_b", copyB}});
  // Each vector that a thread moves in a step takes registers.
  int64_t vectors =
      (tile.m / c.access(Side::A).width + tile.n / c.access(Side::B).width) *
      tileK / (32 * warps);
  int64_t held = vectors * (copyA && copyB ? 1 : 2);
  int64_t needed = tile.m * tile.n + (besideSums + 4 * held) * 32 * warps;
  int64_t waves = llvm::divideCeilSigned(c.tiles(tile.m, tile.n).upperBound(),
                                         target.multiprocessors);
  if (stages < std::min<int64_t>(wanted, resident > 1 ? 3 : 2) ||
      ContractionBlock::of(c, schedule).sharedBytes > room ||
      (resident > 1 && (resident * needed > registers || resident > waves)))
    return std::nullopt;
  double crowding = std::max(1.0, double(held) / maxVectors);
  // A step's barrier takes about as long as a few more k. Other warps hide it.
  double work = double(steps * (tileK + 4)) *
                std::sqrt(std::max(1.0, busyWarps / double(resident * warps)));
  return RankedSchedule{tileTime(c, target, tile.m, tile.n, loadCost) * work *
                            crowding * crowding,
                        schedule};
}

static bool suitsIntegerMma(const Contraction &c, const Device &target) {
  return target.hasInt8Mma && c.element().isSignlessInteger(8) &&
         elementTypeOf(c.op()->getResult(0)).isInteger(32);
}

Schedules mmaSchedules(FusionOp fusion, const Device &target) {
  std::optional<Contraction> c = Contraction::ofStage(fusion);
  if (!c || !(suitsTensorCores(*c, target) || suitsIntegerMma(*c, target)))
    return {};
  constexpr std::array<MmaTile, 12> tiles{{{128, 128, 2, 2},
                                           {128, 128, 2, 4},
                                           {128, 64, 2, 2},
                                           {128, 64, 4, 2},
                                           {128, 32, 4, 1},
                                           {64, 128, 2, 2},
                                           {64, 64, 2, 2},
                                           {64, 32, 2, 2},
                                           {32, 64, 2, 2},
                                           {32, 32, 2, 2},
                                           {16, 64, 1, 4},
                                           {16, 32, 1, 2}}};
  SmallVector<RankedSchedule> candidates;
  for (MmaTile tile : tiles)
    for (int64_t stepBytes : {128, 64})
      for (int64_t resident : {1, 2, 3, 4})
        if (auto ranked = mmaSchedule(*c, target, tile, stepBytes, resident))
          candidates.push_back(*ranked);
  return fastestFirst(candidates);
}

//===----------------------------------------------------------------------===//
// FMA
//===----------------------------------------------------------------------===//

Schedules fmaSchedules(FusionOp fusion, const Device &target) {
  std::optional<Contraction> c = Contraction::ofStage(fusion);
  if (!c || target.isCpu() || c->element().isInteger(1))
    return {};
  struct Tile {
    int64_t m, n, threadM, threadN;
  };
  constexpr std::array<Tile, 6> tiles{{{128, 64, 8, 4},
                                       {64, 64, 4, 4},
                                       {64, 32, 4, 2},
                                       {32, 32, 2, 2},
                                       {64, 16, 2, 2},
                                       {16, 16, 1, 2}}};
  constexpr double loadCost = 24;
  SmallVector<RankedSchedule> candidates;
  for (Tile tile : tiles) {
    // Small tiles have so little work in a step that its latency shows.
    int64_t tileK = tile.m + tile.n <= 64 ? 32 : 16;
    auto schedule = ScheduleAttr::get(fusion.getContext(), "fma",
                                      {{"tile_m", tile.m},
                                       {"tile_n", tile.n},
                                       {"tile_k", tileK},
                                       {"thread_m", tile.threadM},
                                       {"thread_n", tile.threadN}});
    if (ContractionBlock::of(*c, schedule).sharedBytes <=
        Device::lookup("portable")->blockSharedBytes)
      candidates.push_back(
          {tileTime(*c, target, tile.m, tile.n, loadCost), schedule});
  }
  return fastestFirst(candidates);
}

} // namespace atlas
