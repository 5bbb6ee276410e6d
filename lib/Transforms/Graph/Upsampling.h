//===- Upsampling.h - Convolutions of images whose pixels repeat ----------===//
//
// After a nearest-neighbour upsampling, several taps of a window read the same
// pixel, and their weights can be added first. For a factor of 2:
//
//   input    a a b b     y0 = a (f0 + f1) + b f2
//   filter   f0 f1 f2    y1 = a f0 + b (f1 + f2)
//
// That is a transposed convolution of the bare image, by the filter
// (f0, f0 + f1, f1 + f2, f2). Of a 3x3 filter's products, 4 in 9 remain.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_TRANSFORMS_GRAPH_UPSAMPLING_H
#define ATLAS_LIB_TRANSFORMS_GRAPH_UPSAMPLING_H

#include "lib/Dialect/Ops.h"

namespace atlas {

/// Sends the users of `conv` to that form, and returns it, if `conv` is such a
/// convolution and has enough pixels to gain. Else returns `conv`.
ConvOp absorbUpsampling(ConvOp conv);

} // namespace atlas

#endif // ATLAS_LIB_TRANSFORMS_GRAPH_UPSAMPLING_H
