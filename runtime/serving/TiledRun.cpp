//===- TiledRun.cpp - Runs a model a tile at a time -----------------------===//

#include "runtime/serving/TiledRun.h"

#include "runtime/support/Floats.h"

#include <algorithm>
#include <cstring>

namespace atlas::rt {
namespace {

/// A tile's row and column in the grid.
using Position = std::array<size_t, 2>;

Result<int64_t> countBytes(atlas_type type, std::span<const int64_t> shape) {
  auto bytes = static_cast<int64_t>(atlas_type_size(type));
  for (int64_t extent : shape)
    if (extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes))
      return failure(Code::InvalidArgument, "an image is too large");
  return bytes;
}

template <typename Body>
void withFloatType(atlas_type type, Body body) {
  if (type == ATLAS_FLOAT16)
    body(std::type_identity<Float16>());
  else if (type == ATLAS_BFLOAT16)
    body(std::type_identity<BFloat16>());
  else if (type == ATLAS_FLOAT64)
    body(std::type_identity<double>());
  else
    body(std::type_identity<float>());
}

/// Calls `body` for each row of a tile with the row's height in the tile, and
/// the index of its first element in the tile and in the image.
template <typename Body>
void forEachRow(const TiledImage &image, Position position, Body body) {
  const auto &[down, across] = image.axes;
  int64_t top = down.origins[position[0]];
  int64_t left = across.origins[position[1]];
  for (int64_t plane = 0; plane < image.planes; ++plane)
    for (int64_t y = 0; y < down.tile; ++y)
      body(y, (plane * down.tile + y) * across.tile * image.channels,
           ((plane * down.extent + top + y) * across.extent + left) *
               image.channels);
}

/// An image, and two tiles of it: one for the device, and one for the host.
class Tiles {
public:
  explicit Tiles(const TiledImage &image) : image(image) {}

  Status reserveTiles() {
    ATLAS_ASSIGN(tileBytes, countBytes(image.type, image.tileShape));
    ATLAS_ASSIGN(imageBytes, countBytes(image.type, image.shape()));
    for (HostBuffer &tile : tiles)
      ATLAS_TRY(tile.reserve(tileBytes));
    return {};
  }

  atlas_buffer tile(size_t turn) const {
    return {tiles[turn % 2].data(), ATLAS_HOST_MEMORY, tileBytes};
  }

protected:
  const TiledImage &image;
  size_t imageBytes = 0;

private:
  size_t tileBytes = 0;
  std::array<HostBuffer, 2> tiles;
};

class Cutter : public Tiles {
public:
  using Tiles::Tiles;

  Status open(const atlas_tensor &input, Executor &executor) {
    ATLAS_TRY(reserveTiles());
    pixels = static_cast<const std::byte *>(input.data);
    if (input.memory == ATLAS_HOST_MEMORY || executor.sharesHostMemory() ||
        imageBytes == 0)
      return {};
    ATLAS_TRY(copy.reserve(imageBytes));
    pixels = copy.data();
    ATLAS_TRY(
        executor.download(copy.data(), addressOf(input.data), imageBytes));
    return executor.synchronize();
  }

  void cut(Position position, size_t turn) const {
    size_t width = atlas_type_size(image.type);
    size_t rowBytes = image.axes[1].tile * image.channels * width;
    auto *to = static_cast<std::byte *>(tile(turn).data);
    forEachRow(image, position, [&](int64_t, int64_t inTile, int64_t inImage) {
      std::copy_n(pixels + inImage * width, rowBytes, to + inTile * width);
    });
  }

private:
  const std::byte *pixels = nullptr;
  HostBuffer copy;
};

class Blender : public Tiles {
public:
  Blender(const TiledImage &image, atlas_window window)
      : Tiles(image),
        weights{image.axes[0].weights(window), image.axes[1].weights(window)} {}

  Status open(const atlas_buffer &output) {
    ATLAS_TRY(reserveTiles());
    count = imageBytes / atlas_type_size(image.type);
    if (image.type == ATLAS_FLOAT32 && output.memory == ATLAS_HOST_MEMORY &&
        addressOf(output.data) % alignof(float) == 0) {
      sums = static_cast<float *>(output.data);
    } else {
      ATLAS_TRY(ownSums.reserve(count * sizeof(float)));
      sums = reinterpret_cast<float *>(ownSums.data());
    }
    std::fill_n(sums, count, 0.0F);
    return {};
  }

  void add(Position position, size_t turn) const {
    const std::vector<float> &down = weights[0][position[0]];
    std::vector<float> across;
    for (float weight : weights[1][position[1]])
      across.insert(across.end(), image.channels, weight);
    withFloatType(image.type, [&]<typename T>(std::type_identity<T>) {
      const auto *values = static_cast<const T *>(tile(turn).data);
      forEachRow(image, position, [&](int64_t y, int64_t from, int64_t to) {
        for (size_t x = 0; x < across.size(); ++x)
          sums[to + x] +=
              down[y] * across[x] * static_cast<float>(values[from + x]);
      });
    });
  }

  Status close(const atlas_buffer &output, Executor &executor) const {
    if (sums == output.data || count == 0)
      return {};
    HostBuffer converted;
    auto *to = static_cast<std::byte *>(output.data);
    if (output.memory != ATLAS_HOST_MEMORY) {
      ATLAS_TRY(converted.reserve(imageBytes));
      to = converted.data();
    }
    withFloatType(image.type, [&]<typename T>(std::type_identity<T>) {
      for (size_t i = 0; i < count; ++i) {
        auto value = static_cast<T>(sums[i]);
        std::memcpy(to + i * sizeof value, &value, sizeof value);
      }
    });
    if (to == output.data)
      return {};
    Status outcome = executor.upload(addressOf(output.data), to, imageBytes);
    outcome.update(executor.synchronize());
    return outcome;
  }

private:
  std::array<std::vector<std::vector<float>>, 2> weights;
  size_t count = 0;
  float *sums = nullptr;
  HostBuffer ownSums;
};

class TiledRun {
public:
  TiledRun(Context &context, const TilePlan &plan, const Request &request)
      : module(context.model()->module()), executor(context.executor()),
        plan(plan), request(request) {}

  /// The device may still be using the tiles after a failure.
  ~TiledRun() {
    if (!finished)
      executor.abandon();
  }

  Status run(const EnqueueTile &enqueue) {
    ATLAS_TRY(checkBuffers());
    // An earlier run may have yet to deliver the image.
    ATLAS_TRY(executor.synchronize());
    ATLAS_TRY(open());
    std::vector<atlas_tensor> inputs = plan.tileInputs(request.inputs);
    std::vector<atlas_buffer> outputs(blenders.size());
    for (size_t turn = 0; turn < plan.countTiles(); ++turn) {
      for (const auto &[index, cutter] : cutters) {
        cutter.cut(positionOf(turn), turn);
        inputs[index].data = cutter.tile(turn).data;
      }
      for (size_t i = 0; i < blenders.size(); ++i)
        outputs[i] = blenders[i].tile(turn);
      ATLAS_TRY(executor.synchronize());
      ATLAS_TRY(enqueue({inputs, outputs}));
      if (turn > 0)
        blend(turn - 1);
    }
    ATLAS_TRY(executor.synchronize());
    blend(plan.countTiles() - 1);
    for (size_t i = 0; i < blenders.size(); ++i)
      ATLAS_TRY(blenders[i].close(request.outputs[i], executor));
    finished = true;
    return {};
  }

private:
  Status checkBuffers() const {
    TensorBytes bytes;
    for (const atlas_tensor &input : request.inputs) {
      ATLAS_ASSIGN(bytes.inputs.emplace_back(),
                   countBytes(input.type, {input.shape, input.rank}));
    }
    for (const TiledImage &output : plan.outputs) {
      ATLAS_ASSIGN(bytes.outputs.emplace_back(),
                   countBytes(output.type, output.shape()));
    }
    return BufferChecker().check(module, request, bytes.inputs, bytes.outputs);
  }

  Status open() {
    for (size_t i = 0; i < plan.inputs.size(); ++i)
      if (plan.inputs[i])
        ATLAS_TRY(cutters.emplace_back(i, Cutter(*plan.inputs[i]))
                      .second.open(request.inputs[i], executor));
    for (size_t i = 0; i < plan.outputs.size(); ++i)
      ATLAS_TRY(blenders.emplace_back(plan.outputs[i], plan.window)
                    .open(request.outputs[i]));
    return {};
  }

  Position positionOf(size_t turn) const {
    size_t columns = plan.axes[1].origins.size();
    return {turn / columns, turn % columns};
  }

  void blend(size_t turn) const {
    for (const Blender &blender : blenders)
      blender.add(positionOf(turn), turn);
  }

  const fb::ModuleT &module;
  Executor &executor;
  const TilePlan &plan;
  const Request &request;
  /// Each with its input's index.
  std::vector<std::pair<size_t, Cutter>> cutters;
  std::vector<Blender> blenders;
  bool finished = false;
};

} // namespace

Status runTiled(Context &context, const TilePlan &plan, const Request &request,
                const EnqueueTile &enqueue) {
  return TiledRun(context, plan, request).run(enqueue);
}

} // namespace atlas::rt
