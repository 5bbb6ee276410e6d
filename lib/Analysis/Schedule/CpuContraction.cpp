//===- CpuContraction.cpp - Schedules for contractions on the CPU ---------===//
//
// In all of them `vector` is the elements in a register, and a task computes
// `rows` x `columns` of one batch.
//
// `cpu_product` is the general matmul and convolution.
//
//   tile_rows, tile_vectors   the RegisterTile
//   depth                     of the blocks that are packed and multiplied
//
// `cpu_dot` is for a matmul with few rows or few columns, whose operands both
// run along the depth. Nothing is packed.
//
//   tile_rows, tile_columns   dot products that are taken together
//
// `cpu_depthwise` is for a convolution whose filters read one channel each.
// Its rows are pixels, and its columns all the channels.
//
//   unroll                    registers of channels that are filled at once
//
// `cpu_attention` has a RegisterTile too. A task takes `rows` queries.
//
//   keys                      whose scores are held at once
//
//===----------------------------------------------------------------------===//

#include "atlas/Analysis/Schedule/Cpu.h"
#include "atlas/Analysis/Schedule/Family.h"

#include "llvm/Support/MathExtras.h"

using namespace mlir;
using llvm::divideCeilSigned;

namespace atlas::cpu {

//===----------------------------------------------------------------------===//
// Contractions as matrices
//===----------------------------------------------------------------------===//

std::optional<Contraction> Contraction::of(FusionOp fusion) {
  Contraction self;
  self.op = fusion.getAnchor();
  if (!isa_and_present<MatmulOp, ConvOp>(self.op) ||
      !fusion.getOps<ReduceOp>().empty())
    return std::nullopt;
  Type element = elementTypeOf(self.lhs());
  Shape result = shapeOf(self.result()), rhs = shapeOf(self.rhs());
  self.columns = result.pop_back_val();
  if (ConvOp conv = self.asConv()) {
    self.batchShape = {conv.getGroupsAttr().getInt()};
    self.rowShape = result;
    self.columns = floorDiv(self.columns, self.batchShape.front());
    self.depth = product(ArrayRef(rhs).drop_front());
  } else {
    self.batchShape.assign(rhs.begin(), rhs.end() - 2);
    self.rowShape.assign(result.begin() + self.batchShape.size(), result.end());
    self.depth = rhs.end()[-2];
  }
  self.batches = product(self.batchShape);
  self.rows = product(self.rowShape);
  if (!(element.isF32() || isNarrow(element)) || self.depth.upperBound() == 0 ||
      elementCount(self.result()).upperBound() == 0)
    return std::nullopt;
  return self;
}

Index Contraction::lhsIndex(const Expr &batch, const Expr &row,
                            const Expr &k) const {
  return resultIndex(batch, row, k);
}

Index Contraction::rhsIndex(const Expr &batch, const Expr &k,
                            const Expr &column) const {
  if (asConv()) {
    Index index = delinearize(k, ArrayRef<Expr>(shapeOf(rhs())).drop_front());
    index.insert(index.begin(), batch * columns + column);
    return index;
  }
  Index index = delinearize(batch, batchShape);
  index.append({k, column});
  return index;
}

Index Contraction::resultIndex(const Expr &batch, const Expr &row,
                               const Expr &column) const {
  Index index = asConv() ? Index() : delinearize(batch, batchShape);
  llvm::append_range(index, delinearize(row, rowShape));
  index.push_back(asConv() ? batch * columns + column : column);
  return index;
}

bool Contraction::lhsRunsAlongDepth() const {
  Index at = identityIndex({batches, rows, depth});
  return runsAlong(lhs(), lhsIndex(at[0], at[1], at[2]), at[2]);
}

bool Contraction::rhsRunsAlongDepth() const {
  Index at = identityIndex({batches, depth, columns});
  return runsAlong(rhs(), rhsIndex(at[0], at[1], at[2]), at[1]);
}

/// The least multiple of `unit` that covers `extent` in `parts` blocks.
static int64_t evenBlock(int64_t extent, int64_t parts, int64_t unit) {
  return divideCeilSigned(extent, parts * unit) * unit;
}

/// The same, in as few blocks as keep each at about `most` or less.
static int64_t blockUpTo(int64_t extent, int64_t most, int64_t unit) {
  extent = std::max<int64_t>(extent, 1);
  return evenBlock(extent, divideCeilSigned(extent, most), unit);
}

RegisterTile RegisterTile::choose(int64_t rows, int64_t columns) {
  // Three quarters of the registers accumulate; the operands take the rest.
  const InstructionSet &set = InstructionSet::standard();
  int64_t accumulators = set.registers * 3 / 4;
  int64_t vectors = rows <= accumulators / 4 ? 4 : 2;
  while (vectors > 1 && columns <= vectors / 2 * set.lanes)
    vectors /= 2;
  return {blockUpTo(rows, accumulators / vectors, 1), vectors, set.lanes};
}

RegisterTile RegisterTile::of(ScheduleAttr schedule) {
  return {schedule["tile_rows"], schedule["tile_vectors"], schedule["vector"]};
}

//===----------------------------------------------------------------------===//
// Blocks
//===----------------------------------------------------------------------===//

/// The time that `tasks` of `cycles` each take, in proportion to their mean
/// over machines of 2 to 16 cores, each weighted so as to count alike.
static double expectedTime(int64_t tasks, double cycles) {
  constexpr double handOverCycles = 4000;
  double rounds = 0;
  for (int64_t cores : {2, 4, 8, 16})
    rounds += static_cast<double>(divideCeilSigned(tasks, cores) * cores);
  return rounds * (cycles + handOverCycles);
}

/// The rows and columns of a task. Every task packs its own operands, so large
/// blocks waste less, but small ones share out better.
static std::pair<int64_t, int64_t> chooseBlock(const Contraction &product,
                                               const RegisterTile &tile) {
  // The packed rows and the totals stay in a 512 KiB L2.
  constexpr int64_t mostRows = 256, mostColumns = 256, mostSplits = 16;
  // In cycles an element, with its trip from memory.
  constexpr double lhsPacking = 0.4, rhsPacking = 0.8;
  int64_t m = product.rows.upperBound(), n = product.columns.upperBound();
  auto depth = static_cast<double>(product.depth.upperBound());

  std::pair<int64_t, int64_t> best;
  double bestTime = std::numeric_limits<double>::infinity();
  for (int64_t down : llvm::seq(mostSplits)) {
    int64_t rows =
        evenBlock(m, divideCeilSigned(m, mostRows) + down, tile.rows);
    for (int64_t along : llvm::seq(mostSplits)) {
      int64_t columns = evenBlock(n, divideCeilSigned(n, mostColumns) + along,
                                  tile.columns());
      auto height = static_cast<double>(rows);
      auto width = static_cast<double>(columns);
      double time = expectedTime(
          product.batches.upperBound() * divideCeilSigned(m, rows) *
              divideCeilSigned(n, columns),
          depth * (height * width / static_cast<double>(2 * tile.lanes) +
                   height * lhsPacking + width * rhsPacking));
      if (time < bestTime)
        bestTime = time, best = {rows, columns};
    }
  }
  return best;
}

} // namespace atlas::cpu

namespace atlas {

static std::optional<cpu::Contraction> contractionOf(FusionOp fusion,
                                                     const Target &target) {
  return target.isCpu() ? cpu::Contraction::of(fusion) : std::nullopt;
}

Schedules cpuProductSchedules(FusionOp fusion, const Target &target) {
  // A packed panel of the right operand takes half of a 32 KiB L1.
  constexpr int64_t panelElements = 4096;
  std::optional<cpu::Contraction> product = contractionOf(fusion, target);
  if (!product)
    return {};
  auto tile = cpu::RegisterTile::choose(product->rows.upperBound(),
                                        product->columns.upperBound());
  auto [rows, columns] = cpu::chooseBlock(*product, tile);
  int64_t depth = cpu::blockUpTo(
      product->depth.upperBound(),
      panelElements / std::max(tile.columns(), 2 * tile.lanes), tile.lanes);
  return {ScheduleAttr::get(fusion.getContext(), "cpu_product",
                            {{"vector", tile.lanes},
                             {"tile_rows", tile.rows},
                             {"tile_vectors", tile.vectors},
                             {"rows", rows},
                             {"columns", columns},
                             {"depth", depth}})};
}

Schedules cpuDotSchedules(FusionOp fusion, const Target &target) {
  constexpr int64_t mostThin = 4, taskElements = 1 << 15, mostInTask = 256;
  const cpu::InstructionSet &set = cpu::InstructionSet::standard();
  std::optional<cpu::Contraction> product = contractionOf(fusion, target);
  if (!product || product->asConv())
    return {};
  int64_t m = product->rows.upperBound(), n = product->columns.upperBound();
  int64_t depth = product->depth.upperBound(), thin = std::min(m, n);
  if (thin > mostThin || depth < 2 * set.lanes ||
      !product->lhsRunsAlongDepth() || !product->rhsRunsAlongDepth())
    return {};
  int64_t together = std::min(set.registers / 2 / thin, std::max(m, n));
  int64_t block = llvm::alignTo(
      std::clamp(taskElements / depth, set.lanes, mostInTask), set.lanes);
  block = static_cast<int64_t>(llvm::alignTo(block, together));
  bool isFlat = m <= n;
  return {ScheduleAttr::get(fusion.getContext(), "cpu_dot",
                            {{"vector", set.lanes},
                             {"tile_rows", isFlat ? thin : together},
                             {"tile_columns", isFlat ? together : thin},
                             {"rows", isFlat ? thin : block},
                             {"columns", isFlat ? block : thin}})};
}

Schedules cpuDepthwiseSchedules(FusionOp fusion, const Target &target) {
  // A task packs its filters, and needs this many pixels to earn that back.
  constexpr int64_t mostPixels = 512, unroll = 4;
  std::optional<cpu::Contraction> product = contractionOf(fusion, target);
  int64_t lanes = cpu::InstructionSet::standard().lanes;
  if (!product || !product->asConv() || product->batches == 1 ||
      shapeOf(product->rhs()).back() != 1 ||
      product->columns.upperBound() > lanes)
    return {};
  return {ScheduleAttr::get(
      fusion.getContext(), "cpu_depthwise",
      {{"vector", lanes},
       {"unroll", unroll},
       {"rows", cpu::blockUpTo(product->rows.upperBound(), mostPixels, 1)},
       {"columns", 2 * unroll * lanes}})};
}

Schedules cpuAttentionSchedules(FusionOp fusion, const Target &target) {
  constexpr int64_t mostQueries = 144, fewestQueries = 48, mostKeys = 256;
  constexpr int64_t wantedTasks = 16;
  auto attention = dyn_cast_if_present<AttentionOp>(fusion.getAnchor());
  if (!target.isCpu() || !attention)
    return {};
  Shape scores = attention.getScoreShape();
  int64_t keys = scores.pop_back_val().upperBound();
  int64_t queries = scores.back().upperBound();
  int64_t most = std::clamp(product(scores).upperBound() / wantedTasks,
                            fewestQueries, mostQueries);
  auto tile = cpu::RegisterTile::choose(
      queries, std::max(keys, shapeOf(attention).back().upperBound()));
  return {ScheduleAttr::get(
      fusion.getContext(), "cpu_attention",
      {{"vector", tile.lanes},
       {"tile_rows", tile.rows},
       {"tile_vectors", tile.vectors},
       {"rows", cpu::blockUpTo(queries, most, tile.rows)},
       {"keys", cpu::blockUpTo(keys, mostKeys, tile.columns())}})};
}

} // namespace atlas
