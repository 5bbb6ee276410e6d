//===- ContractionSchedules.cpp - Schedules for contractions on the CPU ---===//
//
// In all of them `vector` is the elements in a register, and a task computes
// `rows` x `columns` of one batch.
//
// `cpu_product` is the general matmul and convolution.
//
//   tile_rows, tile_vectors   the RegisterTile
//   depth                     of the blocks that are multiplied
//
// `cpu_winograd` is for a large 3x3 convolution with unit strides and packed
// weights. It has the same parameters, but a row for each patch of 2x2 pixels.
//
// `cpu_dot` is for a matmul with few rows or few columns, whose operands both
// run along the depth. Nothing is packed.
//
//   tile_rows, tile_columns   dot products that are taken together
//
// `cpu_depthwise` is for a convolution whose filters read one channel each. Its
// rows are runs of neighbouring pixels, and its columns all the channels.
//
//   pixels                    in a run
//
// `cpu_attention` has a RegisterTile for its scores. A task takes `rows`
// queries.
//
//   value_vectors             the tile's width for the second product
//   keys                      whose scores are held at once
//
//===----------------------------------------------------------------------===//

#include "lib/Kernels/CPU/Common/Cpu.h"
#include "lib/Kernels/Unported.h"

#include "llvm/Support/MathExtras.h"

using namespace mlir;
using llvm::divideCeilSigned;

namespace atlas::cpu {

static double real(int64_t value) { return static_cast<double>(value); }

/// The least multiple of `unit` that covers `extent` in `parts` blocks.
static int64_t evenBlock(int64_t extent, int64_t parts, int64_t unit) {
  return divideCeilSigned(extent, parts * unit) * unit;
}

/// The same, in as few blocks as keep each at about `most` or less.
static int64_t blockUpTo(int64_t extent, int64_t most, int64_t unit) {
  extent = std::max<int64_t>(extent, 1);
  return evenBlock(extent, divideCeilSigned(extent, most), unit);
}

/// The value in [1, most] with the least `cost`; on a tie, the greatest.
static int64_t cheapest(int64_t most, function_ref<double(int64_t)> cost) {
  int64_t best = most;
  for (int64_t value = most - 1; value > 0; --value)
    if (cost(value) < cost(best))
      best = value;
  return best;
}

//===----------------------------------------------------------------------===//
// Register tiles
//===----------------------------------------------------------------------===//

/// Each row and each vector may need an address register.
constexpr int64_t maxTileRows = 8, maxTileVectors = 8;

/// The cycles that `tile` takes for one step of the depth of a whole product.
static double stepCycles(const RegisterTile &tile, int64_t rows,
                         int64_t columns) {
  // A core starts two products and two loads a cycle.
  constexpr double latency = 4, elementsFromL2 = 6, crowding = 0.1;
  double loads = real(tile.rows + tile.vectors);
  double cycles = std::max({real(tile.rows * tile.vectors) / 2, loads / 2,
                            latency, real(tile.columns()) / elementsFromL2});
  return (cycles + crowding * loads) * real(divideCeilSigned(rows, tile.rows)) *
         real(divideCeilSigned(columns, tile.columns()));
}

/// The best tile of `height` rows.
static RegisterTile tileOfHeight(const InstructionSet &set, int64_t height,
                                 int64_t columns) {
  // Registers also hold a row of the right operand, an element of the left one,
  // and without an FMA, a product.
  int64_t most = (set.registers - (set.hasFma ? 1 : 2)) / (height + 1);
  most = std::min({most, maxTileVectors, divideCeilSigned(columns, set.lanes)});
  int64_t vectors = cheapest(std::max<int64_t>(most, 1), [&](int64_t count) {
    return stepCycles({height, count, set.lanes}, height, columns);
  });
  return {height, vectors, set.lanes};
}

RegisterTile RegisterTile::choose(const InstructionSet &set, int64_t rows,
                                  int64_t columns) {
  int64_t height =
      cheapest(std::clamp<int64_t>(rows, 1, maxTileRows), [&](int64_t count) {
        return stepCycles(tileOfHeight(set, count, columns), rows, columns);
      });
  return tileOfHeight(set, height, columns);
}

RegisterTile RegisterTile::of(ScheduleAttr schedule) {
  return {schedule["tile_rows"], schedule["tile_vectors"], schedule["vector"]};
}

//===----------------------------------------------------------------------===//
// Blocks
//===----------------------------------------------------------------------===//

/// The time that `tasks` of `cycles` each take, in proportion to their mean
/// over machines of 1 to 16 cores, of which the small ones count most.
static double expectedTime(int64_t tasks, double cycles) {
  constexpr double handOverCycles = 300;
  double time = real(tasks);
  for (int64_t cores : {2, 4, 8, 16})
    time += real(divideCeilSigned(tasks, cores)) * 2;
  return time * (cycles + handOverCycles);
}

namespace {
/// A product that is to be cut into tasks, at its largest.
struct Workload {
  int64_t batches, rows, columns, depth;
  /// How many such products a task computes.
  int64_t repeats = 1;
  /// In cycles an element: fetching or packing each operand, and adding a
  /// block's product to the totals.
  double lhsCost = 0.05, rhsCost = 0.1, totalCost = 0.2;
  /// Of a task, so that they stay in L2.
  int64_t maxTotals = 1 << 15;
};

struct Blocks {
  int64_t rows, columns, depth;
};
} // namespace

/// Every task fetches its own operands, so large blocks waste less, but small
/// ones share out better.
static Blocks chooseBlocks(const Workload &work, const RegisterTile &tile) {
  constexpr int64_t maxRows = 512, maxColumns = 512, maxSplits = 16;
  // Two blocks of the right operand, one on its way, take a quarter of the L2
  // that is usual with vectors of this width.
  int64_t blockElements = 2048 * tile.lanes;
  Blocks best{};
  double bestTime = std::numeric_limits<double>::infinity();
  for (int64_t columns = tile.columns();
       columns < std::min(work.columns, maxColumns) + tile.columns();
       columns += tile.columns()) {
    int64_t depth = blockUpTo(work.depth, blockElements / columns, tile.lanes);
    int64_t fewest = divideCeilSigned(
        work.rows, std::min(maxRows, work.maxTotals / columns));
    for (int64_t parts : llvm::seq(fewest, fewest + maxSplits)) {
      int64_t rows = evenBlock(work.rows, parts, tile.rows);
      int64_t tasks = work.batches * divideCeilSigned(work.rows, rows) *
                      divideCeilSigned(work.columns, columns);
      double area = real(rows * columns);
      double step = area / real(2 * tile.lanes) + real(rows) * work.lhsCost +
                    real(columns) * work.rhsCost +
                    area * work.totalCost / real(depth);
      double time = expectedTime(tasks, step * real(work.depth * work.repeats));
      if (time < bestTime) {
        bestTime = time;
        best = {rows, columns, depth};
      }
    }
  }
  return best;
}

static Schedules blockedSchedule(FusionOp fusion, const Device &target,
                                 StringRef family, const Workload &work) {
  auto tile =
      RegisterTile::choose(InstructionSet::of(target), work.rows, work.columns);
  Blocks blocks = chooseBlocks(work, tile);
  return {ScheduleAttr::get(fusion.getContext(), family,
                            {{"vector", tile.lanes},
                             {"tile_rows", tile.rows},
                             {"tile_vectors", tile.vectors},
                             {"rows", blocks.rows},
                             {"columns", blocks.columns},
                             {"depth", blocks.depth}})};
}

} // namespace atlas::cpu

//===----------------------------------------------------------------------===//
// The families
//===----------------------------------------------------------------------===//

namespace atlas {

static std::optional<cpu::Contraction> contractionOf(FusionOp fusion,
                                                     const Device &target) {
  return target.isCpu() ? cpu::Contraction::of(fusion) : std::nullopt;
}

Schedules cpuProductSchedules(FusionOp fusion, const Device &target) {
  constexpr double copying = 0.3, transposing = 0.5;
  std::optional<cpu::Contraction> product = contractionOf(fusion, target);
  if (!product)
    return {};
  cpu::Workload work{product->batches.upperBound(), product->rows.upperBound(),
                     product->columns.upperBound(),
                     product->depth.upperBound()};
  if (!product->lhsIsAsGoodAsPacked())
    work.lhsCost = product->lhsRunsAlongRows() ? transposing : copying;
  if (!product->rhsIsAsGoodAsPacked())
    work.rhsCost = product->rhsRunsAlongDepth() ? transposing : copying;
  return cpu::blockedSchedule(fusion, target, "cpu_product", work);
}

Schedules cpuWinogradSchedules(FusionOp fusion, const Device &target) {
  // With less, forming the operands costs more than the products that it saves.
  constexpr int64_t minPatches = 36, minChannels = 32;
  std::optional<cpu::Contraction> product = contractionOf(fusion, target);
  if (!product || !product->asConv() || product->batches != 1)
    return {};
  ConvOp conv = product->asConv();
  Shape filter = shapeOf(conv.getFilter());
  std::array<int64_t, 2> ones{1, 1};
  if (!llvm::equal(conv.getStrides(), ones) ||
      !llvm::equal(conv.getDilations(), ones) || filter[1] != 3 ||
      filter[2] != 3 || !filter[3].isConstant() || !product->rhsPanels() ||
      shapeOf(conv.getInput())[1].lowerBound() == 0 ||
      shapeOf(conv.getInput())[2].lowerBound() == 0)
    return {};
  cpu::Workload work{
      .batches = 1,
      .rows = atlas::product(cpu::winogradPatches(conv)).upperBound(),
      .columns = filter[0].upperBound(),
      .depth = filter[3].upperBound(),
      .repeats = 16,
      .lhsCost = 0.5,
      .rhsCost = 0.6,
      .totalCost = 0.4,
      .maxTotals = 1 << 15};
  if (work.rows < minPatches ||
      std::min(work.columns, work.depth) < minChannels)
    return {};
  return cpu::blockedSchedule(fusion, target, "cpu_winograd", work);
}

Schedules cpuDotSchedules(FusionOp fusion, const Device &target) {
  constexpr int64_t taskElements = 1 << 15, maxInTask = 256, maxDots = 8;
  std::optional<cpu::Contraction> product = contractionOf(fusion, target);
  if (!product || product->asConv())
    return {};
  const cpu::InstructionSet &set = cpu::InstructionSet::of(target);
  int64_t m = product->rows.upperBound(), n = product->columns.upperBound();
  int64_t depth = product->depth.upperBound(), thin = std::min(m, n);
  if (thin > cpu::maxDotProducts || depth < 2 * set.lanes ||
      !product->lhsRunsAlongDepth() || !product->rhsRunsAlongDepth())
    return {};
  int64_t together =
      std::min({set.registers / 2 / thin, maxDots, std::max(m, n)});
  int64_t block = cpu::evenBlock(
      std::clamp(taskElements / depth, set.lanes, maxInTask), 1, set.lanes);
  block = cpu::evenBlock(block, 1, together);
  bool isFlat = m <= n;
  return {ScheduleAttr::get(fusion.getContext(), "cpu_dot",
                            {{"vector", set.lanes},
                             {"tile_rows", isFlat ? thin : together},
                             {"tile_columns", isFlat ? together : thin},
                             {"rows", isFlat ? thin : block},
                             {"columns", isFlat ? block : thin}})};
}

Schedules cpuDepthwiseSchedules(FusionOp fusion, const Device &target) {
  constexpr int64_t taskElements = 1 << 13, maxChannels = 256;
  std::optional<cpu::Contraction> product = contractionOf(fusion, target);
  if (!product || !product->isDepthwise() ||
      shapeOf(product->lhs()).end()[-2].lowerBound() == 0)
    return {};
  const cpu::InstructionSet &set = cpu::InstructionSet::of(target);
  Shape image = shapeOf(product->result());
  int64_t channels = cpu::blockUpTo(image.pop_back_val().upperBound(),
                                    maxChannels, cpu::panelColumns);
  // A run loads about two pixels more than it computes.
  int64_t width = image.back().upperBound();
  int64_t pixels = cpu::cheapest(set.registers / 4, [&](int64_t count) {
    return cpu::real(divideCeilSigned(width, count) * (count + 2));
  });
  return {ScheduleAttr::get(
      fusion.getContext(), "cpu_depthwise",
      {{"vector", set.lanes},
       {"pixels", pixels},
       {"rows", divideCeilSigned(taskElements, pixels * channels)},
       {"columns", channels}})};
}

Schedules cpuAttentionSchedules(FusionOp fusion, const Device &target) {
  // A task packs all the keys and values, which takes many queries to pay for.
  constexpr int64_t maxQueries = 384, minQueries = 128, maxKeys = 256;
  constexpr int64_t wantedTasks = 16;
  auto attention = dyn_cast_if_present<AttentionOp>(fusion.getAnchor());
  if (!target.isCpu() || !attention)
    return {};
  const cpu::InstructionSet &set = cpu::InstructionSet::of(target);
  Shape scores = attention.getScoreShape();
  int64_t keys = scores.pop_back_val().upperBound();
  int64_t queries = scores.back().upperBound();
  int64_t width = shapeOf(attention).back().upperBound();
  int64_t depth = shapeOf(attention.getQuery()).back().upperBound();
  int64_t height = cpu::cheapest(cpu::maxTileRows, [&](int64_t count) {
    auto cycles = [&](int64_t columns, int64_t steps) {
      return cpu::real(steps) *
             stepCycles(tileOfHeight(set, count, columns), queries, columns);
    };
    return cycles(keys, depth) + cycles(width, keys);
  });
  cpu::RegisterTile tile = tileOfHeight(set, height, keys);
  int64_t most = std::clamp(product(scores).upperBound() / wantedTasks,
                            minQueries, maxQueries);
  return {ScheduleAttr::get(
      fusion.getContext(), "cpu_attention",
      {{"vector", tile.lanes},
       {"tile_rows", tile.rows},
       {"tile_vectors", tile.vectors},
       {"value_vectors", tileOfHeight(set, height, width).vectors},
       {"rows", cpu::blockUpTo(queries, most, tile.rows)},
       {"keys", cpu::blockUpTo(keys, maxKeys, tile.columns())}})};
}

} // namespace atlas
