//===- ChannelScales.h - A tensor as scale * x + shift --------------------===//
//
// Global response normalisation computes `x + (gamma * (x * n) + beta)`, where
// n has an element for each image and channel. That is `scale * x + shift`, for
// `scale = 1 + gamma * n` and `shift = beta`, which are far smaller than x.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_TRANSFORMS_GRAPH_CHANNELSCALES_H
#define ATLAS_LIB_TRANSFORMS_GRAPH_CHANNELSCALES_H

#include "lib/Dialect/Builders.h"

namespace atlas {

struct ChannelScales {
  /// None unless `value` is made from one tensor by sums and products that
  /// nothing else needs, with factors and terms that vary along the first and
  /// the last axis alone. It may leave unused ops behind.
  static std::optional<ChannelScales> of(TensorBuilder &b, mlir::Value value);

  mlir::Value x;
  /// In f32, with the rank of x and extents of 1 where they don't vary. The
  /// shift is null if there is none.
  mlir::Value scale, shift;
  /// Whether each is made of weights alone.
  bool isScaleOfWeights = true, isShiftOfWeights = true;
  /// Whether x is itself a term of the sum.
  bool hasBareTerm = false;
};

} // namespace atlas

#endif // ATLAS_LIB_TRANSFORMS_GRAPH_CHANNELSCALES_H
