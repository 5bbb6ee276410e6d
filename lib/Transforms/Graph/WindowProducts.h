//===- WindowProducts.h - Convolutions as a matmul and an overlap-add -----===//
//
// A matmul gives each input pixel's product with the whole filter, and those
// windows are added where they overlap. For a transposed convolution, that
// multiplies none of the zeros between its inputs, whatever its strides, groups
// and dilations. It does store the products, which phases (Phases.h) need not.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_TRANSFORMS_GRAPH_WINDOWPRODUCTS_H
#define ATLAS_LIB_TRANSFORMS_GRAPH_WINDOWPRODUCTS_H

#include "lib/Dialect/Builders.h"
#include "lib/Dialect/OverlapAdd.h"

namespace atlas {

/// The result of `conv`, for which `pixels` is its input less the zeros that
/// were put around and between them, and `axes` says where their taps land.
mlir::Value addWindowProducts(ConvOp conv, mlir::Value pixels,
                              llvm::ArrayRef<Overlap> axes);

} // namespace atlas

#endif // ATLAS_LIB_TRANSFORMS_GRAPH_WINDOWPRODUCTS_H
