//===- Problem.h - Depthwise convolutions, tile by tile -------------------===//
//
// tiled_depthwise.cuh describes the kernel. A convolution along one axis is one
// of an image that has one row.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_TILEDDEPTHWISE_PROBLEM_H
#define ATLAS_LIB_KERNELS_CUDA_TILEDDEPTHWISE_PROBLEM_H

#include "lib/Kernels/CUDA/Common/EpilogueStage.h"
#include "lib/Kernels/CUDA/Common/Roofline.h"
#include "lib/Kernels/CUDA/CudaFamily.h"

namespace atlas {

struct TiledDepthwiseSchedule {
  /// The channels and the pixels that a thread computes at once.
  int64_t vector = 0, patchHeight = 0, patchWidth = 0;
  /// The same for a block.
  int64_t tileChannels = 0, tileHeight = 0, tileWidth = 0;
  /// The blocks that share out the tiles of those channels of an image.
  int64_t parts = 0;

  static constexpr auto fields() {
    using S = TiledDepthwiseSchedule;
    return std::array{Field("vector", &S::vector),
                      Field("patch_height", &S::patchHeight),
                      Field("patch_width", &S::patchWidth),
                      Field("tile_channels", &S::tileChannels),
                      Field("tile_height", &S::tileHeight),
                      Field("tile_width", &S::tileWidth),
                      Field("parts", &S::parts)};
  }

  int64_t threads() const {
    return llvm::alignTo(tileChannels / vector *
                             llvm::divideCeil(tileHeight, patchHeight) *
                             llvm::divideCeil(tileWidth, patchWidth),
                         warpSize);
  }
};

struct TiledDepthwiseProblem : Problem {
  using Schedule = TiledDepthwiseSchedule;

  struct SpatialAxis {
    /// The pixels of the input and of the result.
    int64_t input = 1, extent = 1;
    int64_t taps = 1, stride = 1, dilation = 1, padding = 0;

    /// The input's pixels from the first of that many windows to the last.
    int64_t span(int64_t windows) const {
      return (windows - 1) * stride + (taps - 1) * dilation + 1;
    }
    /// Those of them that the windows read.
    int64_t reads(int64_t windows) const {
      return std::min(span(windows), windows * taps);
    }
  };

  TiledDepthwiseProblem(const StageGraph &graph, const Device &device);
  static Match match(const StageGraph &graph, const Device &device);

  ConvOp conv() const { return llvm::cast<ConvOp>(contraction.op()); }

  /// Those of one image's channels.
  int64_t tiles(const Schedule &schedule) const;
  int64_t blocksPerImage(const Schedule &schedule) const {
    return channels / schedule.tileChannels * schedule.parts;
  }
  /// The input of one tile.
  int64_t bufferBytes(const Schedule &schedule) const;
  int64_t sharedBytes(const Schedule &schedule) const;
  int64_t registers(const Schedule &schedule) const;
  /// The blocks that an SM has room for.
  int64_t residentBlocks(const Schedule &schedule) const;

  /// It has the images for a batch.
  Contraction contraction;
  /// The stage that sums each channel of each image, if there is one.
  std::optional<EpilogueStage> pool;
  SpatialAxis y, x;
  /// The images are at their hint.
  int64_t images, channels, elementBytes;
  /// What the epilogue loads for each element of the result.
  int64_t sideBytes = 0;
  StreamingWork work;
};

Estimate estimateTiledDepthwise(const TiledDepthwiseProblem &problem,
                                const TiledDepthwiseSchedule &schedule);

Launch emitTiledDepthwise(const TiledDepthwiseProblem &problem,
                          const TiledDepthwiseSchedule &schedule,
                          KernelWriter &writer);

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_TILEDDEPTHWISE_PROBLEM_H
