//===- Onnx.h - The ONNX importer -----------------------------------------===//

#ifndef ATLAS_LIB_IMPORT_ONNX_H
#define ATLAS_LIB_IMPORT_ONNX_H

#include "lib/Frontend/DimensionRange.h"
#include "lib/Frontend/Needs.h"
#include "lib/Support/Expr.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "runtime/support/Status.h"

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace atlas {

struct ImportOptions {
  /// Shapes, by input name. A negative extent stays as the model has it.
  std::map<std::string, std::vector<int64_t>> shapes;
  /// Bounds, by dimension name. Equal bounds fix the dimension.
  std::map<std::string, DimensionRange> dimensions;
  /// Dimensions that are functions of others, whose bounds here mean nothing.
  std::map<std::string, Expr> formulas;
  /// .npy or .pb files that freeze inputs as constants, by input name.
  std::map<std::string, std::string> bindings;
  /// Inputs to freeze as ones, in order to see what else the model needs.
  std::set<std::string> standIns;
  /// Patterns for inputs that are state, and for the outputs that replace them.
  std::vector<std::pair<std::string, std::string>> states;
  /// Patterns for the initializers that become parameters.
  std::vector<std::string> parameters;
  /// Whether those get no first values, which are then not even read.
  bool leavesParametersUnset = false;
  /// Files that define custom ops.
  std::vector<std::string> customOps;
  /// If not empty, the file that holds all external data, whichever files the
  /// model names.
  std::string externalData;
  /// Without it, each context draws random numbers of its own.
  std::optional<uint64_t> seed;
};

/// What a caller can learn of a refusal, beside its diagnostics.
struct ImportFailure {
  /// In terms of the inputs alone.
  Needs needs;
  std::map<std::string, InputAxis> axes;
  /// The node that the import got to, in each body that it was in.
  std::vector<int> progress;
};

/// Reads a model into a module with one function, `@main`. On failure it
/// reports diagnostics and returns null. They are located at a node's NameLoc,
/// or at an unknown location where they concern the whole model; the driver
/// adds the file's name.
mlir::OwningOpRef<mlir::ModuleOp> importOnnx(mlir::MLIRContext &context,
                                             llvm::StringRef path,
                                             const ImportOptions &options,
                                             ImportFailure *failure = nullptr);

/// Reads the initializers that importOnnx has left unread, one at a time, and
/// gives `visit` their elements. Returns the external files that it has opened,
/// or else the first failure.
rt::Result<std::set<std::string>>
readInitializers(mlir::MLIRContext &context, llvm::StringRef path,
                 const ImportOptions &options,
                 llvm::ArrayRef<llvm::StringRef> names,
                 llvm::function_ref<rt::Status(llvm::ArrayRef<char>)> visit);

/// The operators that the importer has in some opset, each with its domain, as
/// in "Relu" and "com.microsoft.Gelu".
std::set<std::string> supportedOperators();

} // namespace atlas

#endif // ATLAS_LIB_IMPORT_ONNX_H
