//===- Crops.h - Elementwise ops before a crop, not after it --------------===//
//
// An op that reads only a part of an anchor's result can't be in its epilogue.
// If the part is nearly all, as after a transposed convolution, the op is
// better done on the whole:
//
//   %c = conv ...                      %c = conv ...
//   %s = slice %c [1:-1]       =>      %r = relu %c
//   %y = relu %s                       %y = slice %r [1:-1]
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_TRANSFORMS_FUSION_CROPS_H
#define ATLAS_LIB_TRANSFORMS_FUSION_CROPS_H

#include "lib/Transforms/Passes.h"

namespace atlas {

void sinkCrops(mlir::func::FuncOp function);

} // namespace atlas

#endif // ATLAS_LIB_TRANSFORMS_FUSION_CROPS_H
