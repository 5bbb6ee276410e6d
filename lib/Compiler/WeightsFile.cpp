//===- WeightsFile.cpp - Parameters that stay outside the artifact --------===//

#include "lib/Compiler/WeightsFile.h"

#include "lib/Artifact/Artifact.h"
#include "lib/Compiler/Loading.h"
#include "runtime/format/ElementType.h"
#include "runtime/format/Safetensors.h"
#include "runtime/support/Json.h"

#include <filesystem>

using namespace mlir;
namespace fs = std::filesystem;

namespace atlas {

using rt::Safetensors;

template <typename... Parts>
static rt::Status refuse(const Parts &...reason) {
  return rt::failure(rt::Code::InvalidArgument, reason...);
}

static Safetensors::Entries entriesOf(const Preparation &preparation) {
  Safetensors::Entries entries;
  for (ParameterOp parameter : preparation.parameters()) {
    fb::ElementType type = artifactType(elementTypeOf(parameter));
    entries[parameter.getName().str()] = {
        .type = type,
        .typeName = rt::traitsOf(type).name,
        .shape = parameter.getType().getShape(),
        .offset = 0,
        .bytes = static_cast<uint64_t>(byteCount(parameter).constantTerm())};
  }
  return entries;
}

rt::Result<rt::PendingFile> saveWeightsFile(
    const Preparation &preparation, const llvm::StringMap<ElementsAttr> &values,
    const CompileRequest &request, std::vector<std::string> &filesRead) {
  Safetensors::Entries entries = entriesOf(preparation);
  auto names = llvm::to_vector_of<StringRef>(llvm::make_first_range(entries));
  ATLAS_ASSIGN(std::string header, Safetensors::makeHeader(entries));
  auto produce = [&](const rt::PendingFile::Append &append) -> rt::Status {
    auto add = [&](ArrayRef<char> bytes) {
      return append(std::as_bytes(std::span(bytes.data(), bytes.size())));
    };
    ATLAS_TRY(append(rt::asBytes(header)));
    if (isOnnx(request.model)) {
      ATLAS_ASSIGN(std::set<std::string> files,
                   readInitializers(*preparation.getContext(), request.model,
                                    request.import, names, add));
      llvm::append_range(filesRead, files);
      return {};
    }
    for (StringRef name : names) {
      if (!values.contains(name))
        return refuse("the parameter '", name.str(), "' has no value to save");
      ATLAS_TRY(add(dataOf(values.at(name)).bytes()));
    }
    return {};
  };
  return rt::PendingFile::stream(request.weights, produce);
}

rt::Status useWeightsFile(Preparation &preparation, const std::string &path) {
  ATLAS_ASSIGN(Safetensors opened, Safetensors::open(path));
  auto file = std::make_shared<Safetensors>(std::move(opened));
  auto spell = [](const Safetensors::Entry &entry) {
    return entry.typeName + rt::json::array(entry.shape, std::identity());
  };
  Safetensors::Entries parameters = entriesOf(preparation);
  for (const auto &[name, wanted] : parameters) {
    const Safetensors::Entry *found = file->find(name);
    if (!found)
      return refuse(path, " lacks the parameter '", name, "'");
    if (found->type != wanted.type || found->shape != wanted.shape)
      return refuse(path, " has '", name, "' as ", spell(*found),
                    ", but the model takes ", spell(wanted));
  }
  for (const std::string &name : llvm::make_first_range(file->entries()))
    if (!parameters.contains(name))
      return refuse(path, " has '", name,
                    "', which is no parameter; give that name in full to "
                    "--parameter, or leave it out of the file");
  preparation.readValue =
      [=](ParameterOp parameter) -> std::shared_ptr<const rt::Mapping> {
    rt::Result<rt::Mapping> bytes =
        file->read(*file->find(parameter.getName()));
    if (bytes.ok())
      return std::make_shared<const rt::Mapping>(std::move(*bytes));
    emitError(UnknownLoc::get(parameter.getContext()),
              bytes.status().message());
    return nullptr;
  };
  return {};
}

std::string weightsReference(const CompileRequest &request) {
  if (request.weights.empty())
    return "";
  std::error_code error;
  fs::path file = fs::absolute(request.weights, error);
  fs::path folder = fs::absolute(request.output, error).parent_path();
  return fs::equivalent(file.parent_path(), folder, error) ? file.filename()
                                                           : file;
}

} // namespace atlas
