//===- FlagValues.h - The small languages of atlas-compile's flags --------===//
//
// Each function throws flags::UsageError for a value that it cannot read.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_TOOLS_COMPILE_FLAGVALUES_H
#define ATLAS_TOOLS_COMPILE_FLAGVALUES_H

#include "lib/Artifact/Variant.h"
#include "lib/Import/Onnx.h"

namespace atlas {

/// Returns the position of `value` among `choices`.
size_t parseChoice(std::string_view value, llvm::ArrayRef<std::string> choices);
/// A whole number from 1 to `max`.
int64_t parseCount(std::string_view value, int64_t max);
/// `cuda:0,cuda:2`, as ordinals.
std::vector<int> parseGpus(std::string_view value);
/// `batch=1,seq=128`
Limits parseLimits(llvm::StringRef value);

/// `INPUT=1x3x224x224`
void addShape(ImportOptions &import, llvm::StringRef value);
/// `NAME=8`, `NAME=1:512`, `NAME=1:512@128` or `NAME=past+seq`
void addDimension(ImportOptions &import, llvm::StringRef value);
/// `INPUT=FILE`
void addBinding(ImportOptions &import, llvm::StringRef value);
/// `INPUT=OUTPUT`, where each side may have wildcards.
void addState(ImportOptions &import, llvm::StringRef value);
void setSeed(ImportOptions &import, llvm::StringRef value);

} // namespace atlas

#endif // ATLAS_TOOLS_COMPILE_FLAGVALUES_H
