//===- FileReader.h - The files that a model is built from ----------------===//

#ifndef ATLAS_LIB_FRONTEND_FILEREADER_H
#define ATLAS_LIB_FRONTEND_FILEREADER_H

#include "llvm/ADT/StringRef.h"

#include <filesystem>
#include <memory>
#include <set>

namespace atlas::rt {
class Mapping;
} // namespace atlas::rt

namespace atlas::importer {

/// Reads a regular file, or refuses it.
std::shared_ptr<const rt::Mapping>
readWholeFile(const std::filesystem::path &path);
llvm::StringRef textOf(const rt::Mapping &file);

/// Remembers what it has read, so that no output replaces one of those files.
class FileReader {
public:
  /// As readWholeFile, and adds `path` to filesRead().
  std::shared_ptr<const rt::Mapping> open(const std::filesystem::path &path);
  /// The same for `count` bytes at `offset`.
  std::shared_ptr<const rt::Mapping> open(const std::filesystem::path &path,
                                          uint64_t offset, uint64_t count);
  const std::set<std::string> &filesRead() const { return paths; }

private:
  std::set<std::string> paths;
};

} // namespace atlas::importer

#endif // ATLAS_LIB_FRONTEND_FILEREADER_H
