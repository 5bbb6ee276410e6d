//===- Parameters.h - The driver's share of parameters --------------------===//

#ifndef ATLAS_LIB_COMPILER_PARAMETERS_H
#define ATLAS_LIB_COMPILER_PARAMETERS_H

#include "lib/Compiler/Loading.h"

namespace atlas {

/// Makes the model's parameters known to its Preparation, and refuses a request
/// that cannot have them. A comparison gets constants in their place. `prepare`
/// is null unless the model's file has such a function.
mlir::LogicalResult declareParameters(LoadedModel &loaded,
                                      mlir::func::FuncOp prepare,
                                      const CompileRequest &request);

/// Gives a variant its `prepare`, as it is before any phase.
void addPrepare(Variant &variant, llvm::StringRef precision);
/// Takes that to machine code.
mlir::LogicalResult compilePrepare(Variant &prepare,
                                   const CompileRequest &request);

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_PARAMETERS_H
