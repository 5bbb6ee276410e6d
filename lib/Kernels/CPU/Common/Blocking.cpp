//===- Blocking.cpp - Register tiles and cache blocks of a product --------===//

#include "lib/Kernels/CPU/Common/Blocking.h"

#include "llvm/Support/MathExtras.h"

using namespace mlir;
using llvm::divideCeilSigned;

namespace atlas::cpu {

int64_t evenBlock(int64_t extent, int64_t parts, int64_t unit) {
  return divideCeilSigned(extent, parts * unit) * unit;
}

int64_t blockUpTo(int64_t extent, int64_t maxSize, int64_t unit) {
  return evenBlock(extent, divideCeilSigned(extent, maxSize), unit);
}

int64_t cheapest(int64_t limit, function_ref<double(int64_t)> cost) {
  int64_t best = limit;
  for (int64_t value = limit - 1; value > 0; --value)
    if (cost(value) < cost(best))
      best = value;
  return best;
}

//===----------------------------------------------------------------------===//
// Register tiles
//===----------------------------------------------------------------------===//

double RegisterTile::stepCycles(int64_t resultRows,
                                int64_t resultColumns) const {
  // Loads also compete with the FMAs for issue slots, a little.
  constexpr double fmaLatency = 4, loadsPerCycle = 2, issueCyclesPerLoad = 0.1;
  auto loads = double(rows + vectors);
  double cycles =
      std::max({double(rows * vectors) / fmasPerCycle, loads / loadsPerCycle,
                fmaLatency, double(columns()) / l2ElementsPerCycle});
  return (cycles + issueCyclesPerLoad * loads) *
         double(divideCeilSigned(resultRows, rows)) *
         double(divideCeilSigned(resultColumns, columns()));
}

RegisterTile RegisterTile::ofHeight(const Device &device, int64_t height,
                                    int64_t resultColumns) {
  // Registers also hold a row of the right operand, an element of the left one,
  // and without an FMA, a product.
  int64_t lanes = device.vectorLanes();
  int64_t fitting =
      (device.vectorRegisters - (device.hasFma ? 1 : 2)) / (height + 1);
  int64_t limit =
      std::min({fitting, maxVectors, divideCeilSigned(resultColumns, lanes)});
  int64_t vectors = cheapest(std::max<int64_t>(limit, 1), [&](int64_t count) {
    return RegisterTile{height, count, lanes}.stepCycles(height, resultColumns);
  });
  return {height, vectors, lanes};
}

RegisterTile RegisterTile::choose(const Device &device, int64_t resultRows,
                                  int64_t resultColumns) {
  int64_t height = cheapest(std::min(resultRows, maxRows), [&](int64_t count) {
    return ofHeight(device, count, resultColumns)
        .stepCycles(resultRows, resultColumns);
  });
  return ofHeight(device, height, resultColumns);
}

//===----------------------------------------------------------------------===//
// Cache blocks
//===----------------------------------------------------------------------===//

/// The time that `tasks` of `cycles` each take, in proportion to their mean
/// over machines of 1 to 16 cores, of which the small ones count most.
static double expectedTime(int64_t tasks, double cycles) {
  constexpr double handOverCycles = 300;
  auto time = double(tasks);
  for (int64_t cores : {2, 4, 8, 16})
    time += double(divideCeilSigned(tasks, cores)) * 2;
  return time * (cycles + handOverCycles);
}

/// Every task fetches its own operands, so large blocks waste less, but small
/// ones balance better across threads.
BlockedSchedule BlockedWork::chooseSchedule(const Device &device) const {
  constexpr int64_t maxRows = 512, maxColumns = 512, rowSplitsTried = 16;
  // A task's accumulators stay in L2.
  constexpr int64_t maxAccumulators = 1 << 15;
  RegisterTile tile = RegisterTile::choose(device, rows, columns);
  // Two blocks of the right operand, one being prefetched, take a quarter of
  // the L2 that is usual with vectors of this width.
  int64_t blockElements = 2048 * tile.lanes;
  BlockedSchedule best;
  double bestTime = std::numeric_limits<double>::infinity();
  for (int64_t width = tile.columns();
       width < std::min(columns, maxColumns) + tile.columns();
       width += tile.columns()) {
    int64_t length = blockUpTo(depth, blockElements / width, tile.lanes);
    int64_t minParts =
        divideCeilSigned(rows, std::min(maxRows, maxAccumulators / width));
    for (int64_t parts : llvm::seq(minParts, minParts + rowSplitsTried)) {
      int64_t height = evenBlock(rows, parts, tile.rows);
      int64_t tasks = batches * divideCeilSigned(rows, height) *
                      divideCeilSigned(columns, width);
      auto area = double(height * width);
      double step = area / (fmasPerCycle * double(tile.lanes)) +
                    double(height) * lhsCycles + double(width) * rhsCycles +
                    area * accumulateCycles / double(length);
      double time = expectedTime(tasks, step * double(depth * repeats));
      if (time < bestTime) {
        bestTime = time;
        best = {tile.lanes, tile.rows, tile.vectors, height, width, length};
      }
    }
  }
  return best;
}

double BlockedWork::cycles(const RegisterTile &tile) const {
  double step = tile.stepCycles(rows, columns) + double(rows) * lhsCycles +
                double(columns) * rhsCycles;
  return step * double(batches) * double(depth * repeats);
}

} // namespace atlas::cpu
