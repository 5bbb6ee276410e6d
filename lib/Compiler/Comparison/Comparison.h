//===- Comparison.h - Finds where a compiled model goes wrong -------------===//
//
// The outputs are compared with those of the model as it was imported, run node
// by node on the CPU in strict fp32. Each kernel is compared with its shadow
// (Probes.h), so that the first to stray can be named.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_COMPILER_COMPARISON_COMPARISON_H
#define ATLAS_LIB_COMPILER_COMPARISON_COMPARISON_H

#include "lib/Artifact/Variant.h"
#include "lib/Compiler/Options.h"
#include "lib/Compiler/Progress.h"

namespace atlas {

/// The first target that this machine runs; null if there is none.
const Device *chooseComparedTarget(const Options &options);

/// Prints a report on `compiled`, which has its kernels but needs no binaries.
/// Fails if an output differs.
mlir::LogicalResult compare(mlir::func::FuncOp imported, Variant compiled,
                            const Options &options, Progress &progress,
                            llvm::raw_ostream &out);

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_COMPARISON_COMPARISON_H
