//===- Tiles.cpp - Where tiles fall, and how they blend -------------------===//

#include "runtime/serving/Tiles.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace atlas::rt {
namespace {

/// Positive, since `position` is a pixel's centre, strictly between 0 and 1.
double windowAt(atlas_window window, double position) {
  switch (window) {
  case ATLAS_HANN_WINDOW:
    return 0.5 * (1 - std::cos(2 * std::numbers::pi * position));
  case ATLAS_LINEAR_WINDOW:
    return 2 * std::min(position, 1 - position);
  default:
    return 1;
  }
}

} // namespace

TileAxis TileAxis::cover(int64_t extent, int64_t tile, double overlap,
                         int64_t granule) {
  int64_t stride = tile - std::llround(overlap * static_cast<double>(tile));
  stride = std::max(stride - stride % granule, granule);
  TileAxis axis{extent, tile};
  for (int64_t origin = 0; origin + tile < extent; origin += stride)
    axis.origins.push_back(origin);
  axis.origins.push_back(extent - tile);
  return axis;
}

TileAxis TileAxis::scaledTo(int64_t newTile) const {
  TileAxis scaled{extent * newTile / tile, newTile};
  for (int64_t origin : origins)
    scaled.origins.push_back(origin * newTile / tile);
  return scaled;
}

std::vector<std::vector<float>> TileAxis::weights(atlas_window window) const {
  std::vector<double> shape(tile);
  for (int64_t i = 0; i < tile; ++i)
    shape[i] = windowAt(window, (static_cast<double>(i) + 0.5) /
                                    static_cast<double>(tile));
  std::vector<double> sums(extent);
  for (int64_t origin : origins)
    for (int64_t i = 0; i < tile; ++i)
      sums[origin + i] += shape[i];

  std::vector<std::vector<float>> normalised;
  for (int64_t origin : origins) {
    std::vector<float> &row = normalised.emplace_back(tile);
    for (int64_t i = 0; i < tile; ++i)
      row[i] = static_cast<float>(shape[i] / sums[origin + i]);
  }
  return normalised;
}

} // namespace atlas::rt
