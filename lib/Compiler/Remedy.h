//===- Remedy.h - The flags that would mend a refusal ---------------------===//
//
// A model that cannot be compiled for all of its inputs at once may still be
// for those of one run. The importer stops at the first node that needs more to
// be known. To list what later nodes need as well, and to tell such a model
// from one that no flag helps, this imports it again with stand-ins: each
// dimension at its hint, and each frozen input full of ones.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_COMPILER_REMEDY_H
#define ATLAS_LIB_COMPILER_REMEDY_H

#include "lib/Compiler/CompileRequest.h"
#include "llvm/Support/JSON.h"

#include <absl/status/status.h>

namespace atlas {

/// Empty if no flag would help.
struct Remedy {
  Needs needs;
  /// Has at least the dimensions of `needs`.
  std::map<std::string, InputAxis> axes;

  /// A note for each flag, as lines to follow an error.
  std::string notes() const;
  /// docs/command-line.md has the form.
  llvm::json::Value toJson() const;
};

/// For a model that the importer refused.
Remedy findRemedy(mlir::MLIRContext &context, const CompileRequest &request,
                  const ImportFailure &failure);
/// For a model that was imported, and that a pass then refused at some node: to
/// fix the dimensions that have no upper bound.
Remedy fixOpenDimensions(mlir::func::FuncOp model);

/// Records in a failure of compile() the node that it is at, if any, and its
/// remedy.
void attachDetails(absl::Status &failure, llvm::StringRef node,
                   const Remedy &remedy);
/// Those details, as "node" and "needs".
llvm::json::Object detailsOf(const absl::Status &failure);

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_REMEDY_H
