//===- Sharing.h - Lets the steps of an unrolled loop share kernels -------===//
//
// Scalars and the starts of slices are part of a kernel's code. A loop that was
// unrolled has other ones in each step, and so would need thousands of kernels,
// at a good part of a second each. Where there are that many, they become data:
//
//   %x = slice %all [417:418, :]       %i = add (iota 1), (stored 417)
//   %y = mul %x, 0.25             =>   %x = gather %all, %i
//                                      %y = mul %x, (stored 0.25)
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_TRANSFORMS_FUSION_SHARING_H
#define ATLAS_LIB_TRANSFORMS_FUSION_SHARING_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace atlas {

/// Leaves the ops that it replaces unused.
void storeVaryingNumbers(mlir::func::FuncOp function);

} // namespace atlas

#endif // ATLAS_LIB_TRANSFORMS_FUSION_SHARING_H
