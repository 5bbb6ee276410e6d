//===- Compile.h - From a model's file to an artifact or a listing --------===//

#ifndef ATLAS_LIB_COMPILER_COMPILE_H
#define ATLAS_LIB_COMPILER_COMPILE_H

#include "lib/Compiler/Options.h"

namespace atlas {

/// Does what `options` ask. Listings and the summary go to `out`, and
/// diagnostics to `errors`.
mlir::LogicalResult compile(const Options &options, llvm::raw_ostream &out,
                            llvm::raw_ostream &errors);

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_COMPILE_H
