//===- WeightsFile.h - Parameters that stay outside the artifact ----------===//
//
// `request.weights` is a safetensors file. It is read and written a tensor at a
// time, so it may be larger than memory.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_LIB_COMPILER_WEIGHTSFILE_H
#define ATLAS_LIB_COMPILER_WEIGHTSFILE_H

#include "lib/Analysis/Preparation.h"
#include "lib/Compiler/CompileRequest.h"
#include "runtime/support/File.h"

namespace atlas {

/// Writes every parameter to it: the `values` that an MLIR file has given, or
/// an ONNX model's initializers. Their external files are added to `filesRead`.
rt::Result<rt::PendingFile>
saveWeightsFile(const Preparation &preparation,
                const llvm::StringMap<mlir::ElementsAttr> &values,
                const CompileRequest &request,
                std::vector<std::string> &filesRead);

/// Checks that the file has just the parameters, and lets passes read it.
rt::Status useWeightsFile(Preparation &preparation, const std::string &path);

/// What the artifact calls it: its bare name if it lies beside the artifact, so
/// that the two can move together, and else its absolute path.
std::string weightsReference(const CompileRequest &request);

} // namespace atlas

#endif // ATLAS_LIB_COMPILER_WEIGHTSFILE_H
