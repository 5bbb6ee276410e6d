//===- Layout.cpp - A row chain's threads and shared memory ---------------===//

#include "lib/Kernels/CUDA/RowChain/Layout.h"

using namespace mlir;
using llvm::divideCeilSigned;

namespace atlas {

constexpr int64_t tileColumns = PackedWeights::tileColumns,
                  kTileBytes = PackedWeights::kTileBytes;

static bool suitsTensorCores(MatmulOp op, const RowChainSchedule &schedule,
                             const Device &device) {
  Type element = elementTypeOf(op.getLhs());
  if (is16BitFloat(element))
    return element.isF16() ? device.hasF16Mma : device.hasBf16Mma;
  // Rounding to TF32 takes longer than the plain products for a row or two.
  return device.hasTf32Mma && op.getTf32() && schedule.rows > 2;
}

/// Gives each warp the least of the weights, and then of the operand and the
/// partial sums.
static ProductLayout layOutProduct(const PackedWeights &weights,
                                   int64_t blockColumns, int64_t warps) {
  int64_t tiles = divideCeilSigned(blockColumns, tileColumns),
          kTiles = weights.kTiles();
  auto cost = [](const ProductLayout &layout) {
    return std::pair(layout.registers, layout.kTiles + 2 * layout.tiles);
  };
  ProductLayout best;
  for (int64_t across = 1; across <= std::min(warps, tiles); ++across) {
    ProductLayout layout{.tiles = divideCeilSigned(tiles, across),
                         .kTiles = divideCeilSigned(kTiles, warps / across)};
    layout.registers = layout.tiles * layout.kTiles * weights.loads() * 4;
    layout.columnWarps = divideCeilSigned(tiles, layout.tiles);
    layout.kWarps = divideCeilSigned(kTiles, layout.kTiles);
    if (across == 1 || cost(layout) < cost(best))
      best = layout;
  }
  return best;
}

static void layOutThreads(const Step &step, int64_t threads,
                          StepLayout &layout) {
  int64_t bytes = byteWidth(elementTypeOf(step.computed));
  layout.lanes = std::min<int64_t>(16 / bytes, 8);
  while (step.columns % layout.lanes != 0)
    layout.lanes /= 2;
  // Latency matters, so idle threads are worth more than the widest vectors.
  if (layout.lanes == 8 && step.reductions.empty() &&
      layout.blockRows * layout.blockColumns <= 4 * threads)
    layout.lanes = 4;

  int64_t vectors = divideCeilSigned(layout.blockColumns, layout.lanes);
  if (step.reductions.empty()) {
    layout.threadsPerRow = std::min(vectors, threads);
  } else {
    int64_t widest = std::max<int64_t>(
        vectors > 64 ? threads / llvm::PowerOf2Ceil(layout.blockRows) : 0, 32);
    layout.threadsPerRow =
        std::min<int64_t>(llvm::PowerOf2Ceil(vectors), widest);
  }
  layout.rowsPerPass =
      std::min(threads / layout.threadsPerRow, layout.blockRows);
  // Rows of several warps meet at the block's barrier.
  if (!step.reductions.empty() && layout.threadsPerRow > 32)
    layout.rowsPerPass = threads / layout.threadsPerRow;
}

/// Decides which rows and columns of `step` a block computes, once the later
/// steps have said which they need.
static void divideStep(const Step &step, const RowChainSchedule &schedule,
                       StepLayout &layout) {
  // The bytes that a block loads if it computes all the columns.
  int64_t bytes = 0;
  if (step.product)
    bytes = step.weights.depth * step.columns * byteWidth(step.weights.stored);
  else if (step.depthwise)
    bytes = schedule.rows * step.columns * step.loadedBytes;
  layout.isSplit = schedule.cluster > 1 && step.columns > tileColumns &&
                   bytes > schedule.replicatedKib * 1024;
  layout.blockColumns = step.columns;
  if (layout.isSplit)
    layout.blockColumns =
        tileColumns *
        divideCeilSigned(step.columns, tileColumns * schedule.cluster);
  layout.computesAllRows = layout.isSplit || layout.needsAllRows;
  layout.blockRows = divideCeilSigned(
      schedule.rows, layout.computesAllRows ? 1 : schedule.cluster);
}

std::optional<RowChainLayout>
RowChainLayout::of(const RowChain &chain, const RowChainSchedule &schedule,
                   const Device &device) {
  RowChainLayout block;
  block.steps.resize(chain.steps.size());
  auto allocate = [&](int64_t bytes) {
    return std::exchange(block.sharedBytes,
                         llvm::alignTo(block.sharedBytes + bytes, 16));
  };
  allocate(8 * std::ssize(chain.steps));

  for (auto [step, layout] : llvm::zip_equal(llvm::reverse(chain.steps),
                                             llvm::reverse(block.steps))) {
    divideStep(step, schedule, layout);
    layOutThreads(step, schedule.threads(), layout);
    SmallVector<size_t> reads(step.reads);
    for (size_t read : reads)
      block.steps[read].isTF32 = false;
    if (step.product) {
      reads.push_back(step.operand);
      ProductLayout &product = layout.product =
          layOutProduct(step.weights, layout.blockColumns, schedule.warps);
      product.onTensorCores = suitsTensorCores(step.product, schedule, device);
      block.steps[step.operand].isTF32 &=
          product.onTensorCores && step.weights.element.isF32();
      int64_t pitch = product.columnWarps * product.tiles * tileColumns + 4;
      product.partsOffset =
          allocate(product.kWarps * schedule.rows * pitch * 4);
    }
    for (size_t read : reads) {
      block.steps[read].isHeld = true;
      block.steps[read].needsAllRows |= layout.computesAllRows;
    }
    if (!layout.isHeld)
      continue;
    // Blocks exchange whole words.
    int64_t bytes = byteWidth(elementTypeOf(step.computed));
    if (layout.isSplit && layout.lanes * bytes < 4)
      return std::nullopt;
    // An odd number of k-tiles puts neighbouring rows in different banks.
    layout.pitch = (divideCeilSigned(step.columns * bytes, kTileBytes) | 1) *
                   kTileBytes / bytes;
    layout.offset = allocate(schedule.rows * layout.pitch * bytes);
  }
  return block;
}

} // namespace atlas
