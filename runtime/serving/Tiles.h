//===- Tiles.h - Where tiles fall, and how they blend -----------*- C++ -*-===//
//
// Along one axis, tiles start a stride apart, and the last is shifted inward to
// end with the image. For 1000 pixels, tiles of 512 and an overlap of 1/8:
//
//   [0, 512)  [448, 960)  [488, 1000)
//
// A pixel of the result is sum(w * tile) / sum(w), where w is the product of a
// window along each axis. The tiles form a grid, so the denominator is such a
// product too, and each axis can normalise its windows alone.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_SERVING_TILES_H
#define ATLAS_RUNTIME_SERVING_TILES_H

#include "atlas/runtime.h"

#include <vector>

namespace atlas::rt {

struct TileAxis {
  /// The stride is rounded down to a multiple of `granule`, but not to 0.
  static TileAxis cover(int64_t extent, int64_t tile, double overlap,
                        int64_t granule);

  /// The same tiles, in an image where each has become `newTile` long.
  TileAxis scaledTo(int64_t newTile) const;

  /// For each tile, the weight of each of its positions. Over the tiles that
  /// cover a pixel, they add up to 1.
  std::vector<std::vector<float>> weights(atlas_window window) const;

  int64_t extent = 0;
  int64_t tile = 0;
  std::vector<int64_t> origins;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_SERVING_TILES_H
