//===- AxisLinks.h - Follows an image's axes to the outputs ---------------===//
//
// Tiling must know where a tile's result belongs. Shapes cannot say: 32 pixels
// become 24 by a crop or by a scale, and a square looks the same transposed. So
// this analysis asks how far each tensor moves, and along which axis, when the
// image moves by one pixel. For the height:
//
//   %x = ...                      [1, 3, 32, 32]        axis 2, by 1
//   %c = conv, 9x9, no padding    [1, 24, 24, 4]        axis 1, by 1
//   %r = reshape, transpose %c    [1, 24, 2, 24, 2]     axis 1, by 1
//   %y = reshape %r               [1, 1, 48, 48]        axis 2, by 2
//
// A scale of 2 would make 64 pixels of 32, so %y is cropped. What sums over an
// axis, as a normalisation does, no longer moves with it, and has no link.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_ANALYSIS_AXISLINKS_H
#define ATLAS_LIB_ANALYSIS_AXISLINKS_H

#include "lib/Dialect/Ops.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace atlas {

/// See AxisLink in runtime/format/artifact.fbs.
struct AxisLink {
  static constexpr int64_t unknownAxis = -1;
  static constexpr double unknownScale = 0;

  unsigned input;
  int64_t inputAxis, axis;
  double scale = 1;
  /// How much of the axis the image covers. Less than all, if a reshape has
  /// merged an outer axis into it.
  double span;
  /// The op that left the axis or the scale unknown.
  mlir::Operation *culprit = nullptr;
};

using AxisLinks = llvm::SmallVector<AxisLink, 0>;

/// The elements of a tensor of integers that depends on no input; none if they
/// cannot be computed.
using EvaluateIndices =
    llvm::function_ref<std::optional<std::vector<int64_t>>(mlir::Value)>;

/// The links of each result, from the last three axes of the image, which is
/// the first input of rank 3 or more, and of the inputs that may be of its
/// size. For a function that has not been fused. Dimensions count as their
/// upper bounds, or if they are open, as their hints.
std::vector<AxisLinks> linkAxes(mlir::func::FuncOp function,
                                EvaluateIndices evaluate);

} // namespace atlas

#endif // ATLAS_LIB_ANALYSIS_AXISLINKS_H
