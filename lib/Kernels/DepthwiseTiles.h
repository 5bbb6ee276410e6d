//===- DepthwiseTiles.h - The depthwise convolutions that can be tiled ----===//
//
// What the family `tiled_depthwise` needs of a convolution. The passes before
// fusion ask too, to leave it the sums that it can compute.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_KERNELS_DEPTHWISETILES_H
#define ATLAS_LIB_KERNELS_DEPTHWISETILES_H

#include "lib/Device/Device.h"
#include "lib/Dialect/Ops.h"

namespace atlas {

/// Whether `op` is a depthwise convolution of floats, along one or two axes of
/// fixed extents, whose input the device can copy 16 bytes at a time.
bool suitsDepthwiseTiles(mlir::Operation *op, const Device &device);

/// Whether `op` sums each channel of each image that such a convolution makes,
/// and is all that its stage will do with the pixels.
bool poolsDepthwiseTiles(ReduceOp op, const Device &device);

} // namespace atlas

#endif // ATLAS_LIB_KERNELS_DEPTHWISETILES_H
