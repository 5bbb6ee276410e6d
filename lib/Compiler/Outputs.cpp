//===- Outputs.cpp - The files that a compile writes ----------------------===//

#include "lib/Compiler/Outputs.h"

#include "runtime/support/File.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <absl/strings/str_cat.h>

namespace atlas {

absl::Status toAbsl(const rt::Status &status) {
  switch (status.code()) {
  case rt::Code::Ok:
    return absl::OkStatus();
  case rt::Code::InvalidArgument:
    return absl::InvalidArgumentError(status.message());
  case rt::Code::OutOfMemory:
    return absl::ResourceExhaustedError(status.message());
  case rt::Code::Unavailable:
  case rt::Code::IoError:
    return absl::UnavailableError(status.message());
  default:
    return absl::InternalError(status.message());
  }
}

static std::vector<std::string> outputsOf(const CompileRequest &request) {
  std::vector<std::string> outputs{request.output};
  if (request.tune)
    outputs.insert(outputs.end(), {request.tuning, request.tuneLog});
  if (request.savesWeights)
    outputs.push_back(request.weights);
  std::erase(outputs, "");
  return outputs;
}

absl::Status checkOutputs(const CompileRequest &request) {
  if (llvm::sys::fs::equivalent(request.model, request.output))
    return absl::InvalidArgumentError("the output would replace the model");
  std::vector<std::string> taken{request.model};
  if (!request.tune && !request.tuning.empty())
    taken.push_back(request.tuning);
  for (const std::string &output : outputsOf(request)) {
    if (std::string folder = llvm::sys::path::parent_path(output).str();
        !folder.empty() && !llvm::sys::fs::is_directory(folder))
      return absl::NotFoundError(absl::StrCat("cannot write ", output,
                                              ": there is no folder ", folder));
    if (rt::Status status = rt::checkReplacesNone(output, taken); !status.ok())
      return toAbsl(status);
    taken.push_back(output);
  }
  return absl::OkStatus();
}

absl::Status checkOutputsSpare(const CompileRequest &request,
                               llvm::ArrayRef<std::string> inputs) {
  absl::Status status;
  for (const std::string &output : outputsOf(request))
    status.Update(toAbsl(rt::checkReplacesNone(output, inputs)));
  return status;
}

absl::Status writeText(const std::string &path, std::string_view text) {
  rt::Bytes bytes = rt::asBytes(text);
  return toAbsl(rt::writeFileAtomically(path, {&bytes, 1}));
}

} // namespace atlas
