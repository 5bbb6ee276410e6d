//===- Loading.h - Reads a model of either kind ---------------------------===//

#ifndef ATLAS_LIB_COMPILER_LOADING_H
#define ATLAS_LIB_COMPILER_LOADING_H

#include "lib/Compiler/CompileRequest.h"
#include "lib/Compiler/Remedy.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "runtime/support/File.h"

namespace atlas {

struct LoadedModel {
  mlir::OwningOpRef<mlir::func::FuncOp> function;
  int64_t nodes = 0;
  /// The files that it names or was given, such as external data.
  std::vector<std::string> files;
  /// The file of --save-weights, which is published with the artifact.
  std::optional<rt::PendingFile> savedWeights;
};

/// Whether a model's file is ONNX, and not MLIR or an exported program.
bool isOnnx(llvm::StringRef path);

/// Refuses what MLIR's verifier allows, but the passes don't take.
mlir::LogicalResult checkFunction(mlir::func::FuncOp function);

/// Sets `remedy` if the importer refuses the model.
mlir::FailureOr<LoadedModel> loadModel(mlir::MLIRContext &context,
                                       const CompileRequest &request,
                                       Remedy &remedy);

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_LOADING_H
