//===- TiledRun.h - Runs a model a tile at a time ---------------*- C++ -*-===//
//
// Cutting and blending happen on the host, where there is room for the whole
// image, while the device works on the next tile.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_SERVING_TILEDRUN_H
#define ATLAS_RUNTIME_SERVING_TILEDRUN_H

#include "runtime/core/Context.h"
#include "runtime/serving/TilePlan.h"

namespace atlas::rt {

/// Enqueues one tile's request on the context.
using EnqueueTile = std::function<Status(const Request &)>;

/// Waits for the last tile.
Status runTiled(Context &context, const TilePlan &plan, const Request &request,
                const EnqueueTile &enqueue);

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_SERVING_TILEDRUN_H
