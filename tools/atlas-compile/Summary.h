//===- Summary.h - What atlas-compile says of an artifact -----------------===//

#ifndef ATLAS_TOOLS_COMPILE_SUMMARY_H
#define ATLAS_TOOLS_COMPILE_SUMMARY_H

#include "lib/Compiler/Compile.h"
#include "llvm/Support/JSON.h"

#include <absl/time/time.h>

namespace atlas {

/// Of a model that is split between devices, it has the last part's variants.
struct Summary {
  const CompileRequest &request;
  const CompileResult &result;
  absl::Duration elapsed;

  void print(llvm::raw_ostream &os) const;
  llvm::json::Object toJson() const;
};

/// What takes the place of the JSON summary if the compile fails.
llvm::json::Object describeFailure(const absl::Status &failure);

} // namespace atlas

#endif // ATLAS_TOOLS_COMPILE_SUMMARY_H
