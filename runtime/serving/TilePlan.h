//===- TilePlan.h - How a request is cut into tiles -------------*- C++ -*-===//

#ifndef ATLAS_RUNTIME_SERVING_TILEPLAN_H
#define ATLAS_RUNTIME_SERVING_TILEPLAN_H

#include "runtime/core/Model.h"
#include "runtime/serving/Tiles.h"

namespace atlas::rt {

Status checkTiling(const atlas_tiling &tiling);

/// A tensor seen as [planes, height, width, channels], and the tiles over it.
struct TiledImage {
  std::vector<int64_t> shape() const;

  atlas_type type;
  std::vector<int64_t> tileShape;
  size_t heightAxis = 0;
  int64_t planes = 1;
  /// Height, then width.
  std::array<TileAxis, 2> axes;
  int64_t channels = 1;
};

struct TilePlan {
  /// Looks only at the inputs' types and shapes.
  static Result<TilePlan> make(const Model &model, const atlas_tiling &tiling,
                               std::span<const atlas_tensor> inputs);

  /// The inputs of one tile's run, but for the images' data.
  std::vector<atlas_tensor>
  tileInputs(std::span<const atlas_tensor> whole) const;

  size_t countTiles() const {
    return axes[0].origins.size() * axes[1].origins.size();
  }

  std::array<TileAxis, 2> axes;
  atlas_window window;
  /// None for an input that is passed whole.
  std::vector<std::optional<TiledImage>> inputs;
  std::vector<TiledImage> outputs;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_SERVING_TILEPLAN_H
