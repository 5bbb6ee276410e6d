//===- Outputs.h - The files that a compile writes ------------------------===//

#ifndef ATLAS_LIB_COMPILER_OUTPUTS_H
#define ATLAS_LIB_COMPILER_OUTPUTS_H

#include "lib/Compiler/CompileRequest.h"
#include "runtime/support/Status.h"

#include <absl/status/status.h>

namespace atlas {

/// Fails if an output has no folder to go in, or would replace the model or
/// another output. It is quick, so that a mistyped path costs no compile.
absl::Status checkOutputs(const CompileRequest &request);
/// Fails if an output would replace one of `inputs`.
absl::Status checkOutputsSpare(const CompileRequest &request,
                               llvm::ArrayRef<std::string> inputs);

/// Readers of `path` see the old file or the whole new one.
absl::Status writeText(const std::string &path, std::string_view text);

/// The runtime has its own Status, since it links no shared library.
absl::Status toAbsl(const rt::Status &status);

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_OUTPUTS_H
