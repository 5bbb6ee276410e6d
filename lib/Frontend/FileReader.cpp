//===- FileReader.cpp - The files that a model is built from --------------===//

#include "lib/Frontend/FileReader.h"

#include "lib/Frontend/Refusal.h"
#include "runtime/support/File.h"

using llvm::StringRef;
namespace fs = std::filesystem;

namespace atlas::importer {

std::shared_ptr<const rt::Mapping> readWholeFile(const fs::path &path) {
  std::error_code error;
  bool isRegular = fs::is_regular_file(path, error);
  require(isRegular, "cannot read '{0}': {1}", path.string(),
          error ? error.message() : "it is not a regular file");
  rt::Result<rt::Mapping> file = rt::Mapping::ofFile(path);
  if (!file.ok())
    refuse("{0}", file.status().message());
  return std::make_shared<const rt::Mapping>(std::move(*file));
}

StringRef textOf(const rt::Mapping &file) { return rt::asText(file.bytes()); }

std::shared_ptr<const rt::Mapping> FileReader::open(const fs::path &path) {
  std::shared_ptr<const rt::Mapping> file = readWholeFile(path);
  paths.insert(path);
  return file;
}

std::shared_ptr<const rt::Mapping>
FileReader::open(const fs::path &path, uint64_t offset, uint64_t count) {
  rt::Result<rt::InputFile> file = rt::InputFile::open(path);
  require(file.ok(), "{0}", file.status().message());
  require(offset <= file->size() && count <= file->size() - offset,
          "it needs {0} bytes at offset {1} of '{2}', which has only {3}",
          count, offset, path.string(), file->size());
  rt::Result<rt::Mapping> part = file->readUnchanged(offset, count);
  require(part.ok(), "'{0}': {1}", path.string(), part.status().message());
  paths.insert(path);
  return std::make_shared<const rt::Mapping>(std::move(*part));
}

} // namespace atlas::importer
