//===- CustomHeaders.h - The files that custom CUDA includes --------------===//
//
// NVRTC would read them itself, also on the machine that loads the artifact,
// and tell nobody. So their text takes the place of each #include: the artifact
// then stands alone, and the caches see every change.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_COMPILER_CUSTOMHEADERS_H
#define ATLAS_LIB_COMPILER_CUSTOMHEADERS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace atlas {

/// Rewrites the CUDA source of each custom op in `function`. Adds to `files`
/// every path that was tried, whether or not there is such a file.
mlir::LogicalResult inlineCudaHeaders(mlir::func::FuncOp function,
                                      std::vector<std::string> &files);

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_CUSTOMHEADERS_H
