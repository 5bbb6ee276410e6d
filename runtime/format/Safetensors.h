//===- Safetensors.h - The .safetensors format ------------------*- C++ -*-===//
//
// Such a file is the length of a JSON header in 8 bytes, the header, and the
// tensors' bytes. Opening it reads the header alone.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_FORMAT_SAFETENSORS_H
#define ATLAS_RUNTIME_FORMAT_SAFETENSORS_H

#include "runtime/format/artifact_generated.h"
#include "runtime/support/File.h"

#include <map>

namespace atlas::rt {

/// Failures start with the file's path.
class Safetensors {
public:
  struct Entry {
    /// Undefined for a type that ATLAS lacks.
    fb::ElementType type;
    /// NumPy's name, or else the file's.
    std::string typeName;
    std::vector<int64_t> shape;
    /// Its place in the file.
    uint64_t offset, bytes;
  };
  using Entries = std::map<std::string, Entry, std::less<>>;

  static Result<Safetensors> open(const std::string &path);
  /// The entries of a file of `size` bytes that begins with `start`, which
  /// holds at least its header. Failures do not name the file.
  static Result<Entries> parseHeader(Bytes start, uint64_t size);
  /// The header of a file whose tensors follow it in the order of their names.
  /// It reads the entries' types, shapes and sizes alone.
  static Result<std::string> makeHeader(const Entries &entries);

  const Entries &entries() const { return all; }
  /// Null if there is none.
  const Entry *find(std::string_view name) const;
  /// Fails if the file has changed since it was opened.
  Result<Mapping> read(const Entry &entry) const;

private:
  Safetensors(std::string path, InputFile file, Entries entries)
      : path(std::move(path)), file(std::move(file)), all(std::move(entries)) {}

  std::string path;
  InputFile file;
  Entries all;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_FORMAT_SAFETENSORS_H
