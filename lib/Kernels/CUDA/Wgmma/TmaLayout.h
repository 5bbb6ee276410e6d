//===- TmaLayout.h - The operands as TMA sees them ------------------------===//
//
// A tensor map has extents and strides: one stride is an element, and the
// others are multiples of 16 bytes. These functions read such a description off
// a chain of views, or say that there is none. For the input of a 1x1
// convolution, a [4, 256, 50, 76] tensor transposed to channels-last:
//
//   batch axes 0:  none: the rows are not evenly spaced across images
//   batch axes 1:  an M-major matrix of 3800 rows, with K = 256 at a pitch of
//                  3800, in a batch of 4 with a stride of 972800
//
// A step is one stage of the kernel's pipeline: as a rule, 128 bytes of k. TMA
// fills what a step has beyond the end of k with zeros, but takes several times
// as long over such a row. So a short k may take steps of 64 or 32 bytes.
//
// im2col mode loads a pixel again for every tap. But at stride 1, the taps
// along the width read the same run of pixels, shifted. So a step may load that
// run once, with a halo of pixels after it, and serve a whole row of the
// window. The run then includes the padding, whose results are dropped. For 3
// taps, on rows of 4 pixels:
//
//   loaded   0 a b c d 0 e f g h 0     the halo is the last two
//   tap 0    0 a b c d 0 e f g
//   tap 1    a b c d 0 e f g h
//   tap 2    b c d 0 e f g h 0
//   result   0 1 2 3 - 4 5 6 7
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_WGMMA_TMALAYOUT_H
#define ATLAS_LIB_KERNELS_CUDA_WGMMA_TMALAYOUT_H

#include "lib/Analysis/Contraction.h"

namespace atlas {

/// The bytes of k in the longest step.
constexpr int64_t wgmmaStepBytes = 128;

/// What a step holds: a tile of B for each of `taps`, and one of A that has
/// `halo` more rows. Every row has `bytes` of k.
struct StepShape {
  int64_t bytes = wgmmaStepBytes, taps = 1, halo = 0;

  bool operator==(const StepShape &) const = default;
};

/// A batch of matrices of `rows` by `depth`. Distances are in elements.
struct MatrixLayout {
  /// Matrix b is at coordinate `b / divisor % extent` of each of these.
  struct BatchAxis {
    Expr extent, stride, divisor;
  };

  Expr offset, rows, depth;
  /// Whether neighbouring rows are contiguous, and not a row's elements.
  bool isTransposed = false;
  /// The stride of the axis that is not contiguous.
  Expr pitch;
  llvm::SmallVector<BatchAxis, 3> batch;
};

/// A convolution's input as TMA's im2col mode reads it, or rows that are not
/// evenly spaced, as the pixels of a 1x1 filter. Where a window's row is
/// contiguous and has no padding, its pixels may count as the channels of a
/// single, wider pixel.
struct PixelLayout {
  struct SpatialAxis {
    Expr extent = 1, stride = 0;
    /// The windows that TMA visits along it.
    Expr windows = 1;
    int64_t taps = 1, step = 1, dilation = 1;
    int64_t lowerCorner = 0, upperCorner = 0;
  };

  Expr offset, channels, images, imageStride;
  /// The width, the height, and perhaps the depth.
  llvm::SmallVector<SpatialAxis, 3> axes;
};

/// A stored tensor that holds all of A, or some of its k.
struct SourceOfA {
  mlir::Value view;
  /// One or the other.
  std::optional<MatrixLayout> matrix;
  std::optional<PixelLayout> pixels;
  /// The steps that one tap of a convolution takes, and all its taps.
  Expr stepsPerTap, steps;

  bool isTransposed() const { return matrix && matrix->isTransposed; }
};

/// Both operands, with the contraction's axes grouped so that they fit.
struct TmaOperands {
  Contraction contraction;
  /// Several if A is a concatenation along k. They are all transposed or none.
  llvm::SmallVector<SourceOfA, 1> a;
  /// For a convolution whose taps end inside a step, the batch is the taps.
  MatrixLayout b;
  StepShape step = {};

  /// None if TMA can't feed wgmma with both.
  static std::optional<TmaOperands> of(const Contraction &contraction,
                                       int64_t stepBytes = wgmmaStepBytes);
  /// The ways to load a convolution with a halo: one for each size of step. It
  /// must have no batch axes.
  static llvm::SmallVector<TmaOperands, 0> withHalo(const Contraction &conv);

  Expr steps() const;
  /// The bytes of k in one tap of A's last source, which may end inside a step.
  Expr bytesPerTap() const;
  /// The rows of A that the tiles cover. With a halo, some are padding.
  Expr rows() const;
};

/// The stage's result, with m for rows and n for depth, if it has just one
/// and TMA can write it.
std::optional<MatrixLayout> outputLayout(const Contraction &contraction);

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_WGMMA_TMALAYOUT_H
