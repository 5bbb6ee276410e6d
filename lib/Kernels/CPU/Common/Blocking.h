//===- Blocking.h - Register tiles and cache blocks of a product ----------===//

#ifndef ATLAS_LIB_KERNELS_CPU_COMMON_BLOCKING_H
#define ATLAS_LIB_KERNELS_CPU_COMMON_BLOCKING_H

#include "lib/Kernels/CPU/Common/Cost.h"

namespace atlas::cpu {

/// The least multiple of `unit` that covers `extent` in `parts` blocks.
int64_t evenBlock(int64_t extent, int64_t parts, int64_t unit);
/// The same, in as few blocks as keep each at about `maxSize` or less.
int64_t blockUpTo(int64_t extent, int64_t maxSize, int64_t unit);
/// The value in [1, limit] with the least `cost`; on a tie, the greatest.
int64_t cheapest(int64_t limit, llvm::function_ref<double(int64_t)> cost);

/// The accumulators that a product keeps in registers: `rows` rows of `vectors`
/// vectors.
struct RegisterTile {
  int64_t rows, vectors, lanes;

  /// Each row and each vector may need an address register.
  static constexpr int64_t maxRows = 8, maxVectors = 8;

  int64_t columns() const { return vectors * lanes; }
  /// The cycles for one step of the depth, over all tiles of such a result.
  double stepCycles(int64_t resultRows, int64_t resultColumns) const;

  /// The best of `height` rows, for a result of so many columns.
  static RegisterTile ofHeight(const Device &device, int64_t height,
                               int64_t resultColumns);
  /// The best of any height.
  static RegisterTile choose(const Device &device, int64_t resultRows,
                             int64_t resultColumns);
};

/// The schedule of a kernel that multiplies a block at a time.
struct BlockedSchedule {
  /// The RegisterTile: the elements in a vector, and its extents.
  int64_t vector = 0, tileRows = 0, tileVectors = 0;
  /// The block of one batch's result that a task computes.
  int64_t rows = 0, columns = 0;
  /// The length along k of the operands' blocks.
  int64_t depth = 0;

  RegisterTile tile() const { return {tileRows, tileVectors, vector}; }

  static constexpr auto fields() {
    using S = BlockedSchedule;
    return std::array{Field("vector", &S::vector),
                      Field("tile_rows", &S::tileRows),
                      Field("tile_vectors", &S::tileVectors),
                      Field("rows", &S::rows),
                      Field("columns", &S::columns),
                      Field("depth", &S::depth)};
  }
};

/// A product that is to be cut into tasks, at its hinted sizes.
struct BlockedWork {
  int64_t batches, rows, columns, depth;
  /// How many such products a task computes.
  int64_t repeats = 1;
  /// For each element: fetching or packing either operand, and adding a block's
  /// product to the accumulators in memory.
  double lhsCycles = 0.05, rhsCycles = 0.1, accumulateCycles = 0.2;

  BlockedSchedule chooseSchedule(const Device &device) const;
  /// Those of the products, and of packing each operand once.
  double cycles(const RegisterTile &tile) const;
};

} // namespace atlas::cpu

#endif // ATLAS_LIB_KERNELS_CPU_COMMON_BLOCKING_H
