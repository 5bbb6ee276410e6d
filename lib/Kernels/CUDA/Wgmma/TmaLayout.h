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
// A step is one stage of the kernel's pipeline: 128 bytes of k.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_CUDA_WGMMA_TMALAYOUT_H
#define ATLAS_LIB_KERNELS_CUDA_WGMMA_TMALAYOUT_H

#include "lib/Analysis/Contraction.h"

#include <array>

namespace atlas {

/// The bytes of k in one step.
constexpr int64_t wgmmaStepBytes = 128;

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

/// A convolution's input as TMA's im2col mode reads it, or rows
/// that are not evenly spaced, as the pixels of a 1x1 filter. Pairs are {width,
/// height}. Where a window's row is contiguous and has no padding, its pixels
/// may count as the channels of a single, wider pixel.
struct PixelLayout {
  using Pair = std::array<int64_t, 2>;

  Expr offset;
  /// Channels, width, height and images, and the strides of the last three.
  Shape extents, strides;
  /// The result's width and height.
  std::array<Expr, 2> outputs;
  Pair taps{1, 1}, steps{1, 1}, dilations{1, 1};
  Pair lowerCorner{}, upperCorner{};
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

  /// None if TMA can't feed wgmma with both.
  static std::optional<TmaOperands> of(const Contraction &contraction);

  Expr steps() const;
};

/// The stage's result, with m for rows and n for depth, if it has just one
/// and TMA can write it.
std::optional<MatrixLayout> outputLayout(const Contraction &contraction);

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_CUDA_WGMMA_TMALAYOUT_H
