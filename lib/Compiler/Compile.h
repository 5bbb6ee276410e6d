//===- Compile.h - The compiler's entry point -----------------------------===//
//
//   CompileRequest request{.model = "model.onnx", .output = "model.atlas"};
//   request.targets = *resolveTargets({"h100", "cpu"});
//   absl::StatusOr<CompileResult> result = compile(request);
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_COMPILER_COMPILE_H
#define ATLAS_LIB_COMPILER_COMPILE_H

#include "lib/Compiler/Comparison/Comparison.h"
#include "lib/Compiler/CompileRequest.h"

#include <absl/status/statusor.h>

namespace atlas {

struct CompileResult {
  /// Owns all the IR below, and the weights.
  std::unique_ptr<mlir::MLIRContext> context;
  /// The model as it was imported, and the nodes that its file has.
  mlir::OwningOpRef<mlir::func::FuncOp> model;
  int64_t nodes = 0;
  /// Each part's variants, in the order of the targets. There is one part
  /// unless the model is split between devices, and none for a comparison.
  std::vector<std::vector<Variant>> parts;
  std::optional<Comparison> comparison;
  /// Every file besides the model's own that the result depends on, sorted. A
  /// cache of results must key on their contents.
  std::vector<std::string> filesRead;
};

/// Compiles a model. It prints nothing and keeps no state between calls. The
/// only files that it writes are the artifact, the tuning file and the tuner's
/// log, each whole or not at all, and never over a file that it read.
///
/// A failure's message has the errors as a C compiler words them:
///
///   model.onnx: error: node 'projection': the inner extents differ
///     note: ...
///
/// If flags would mend it, the last notes name them, as does detailsOf().
absl::StatusOr<CompileResult> compile(const CompileRequest &request);

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_COMPILE_H
