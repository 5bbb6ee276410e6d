//===- File.h - Reading by mapping, writing all or nothing ------*- C++ -*-===//
//
// Failures here start with the file's path.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_SUPPORT_FILE_H
#define ATLAS_RUNTIME_SUPPORT_FILE_H

#include "runtime/support/Memory.h"

namespace atlas::rt {

/// The system's words for `errno`.
std::string lastSystemError();

/// Owns a range of pages from mmap.
class Mapping {
public:
  Mapping() = default;
  Mapping(void *address, size_t bytes)
      : pages(static_cast<std::byte *>(address), Unmap{bytes}) {}

  /// Maps a regular file, read-only.
  static Result<Mapping> ofFile(const std::string &path);
  /// Maps zeroed, writable pages.
  static Result<Mapping> anonymous(size_t bytes);

  std::byte *data() const { return pages.get(); }
  Bytes bytes() const { return {data(), pages ? pages.get_deleter().size : 0}; }

private:
  struct Unmap {
    size_t size;
    void operator()(std::byte *address) const;
  };
  std::unique_ptr<std::byte, Unmap> pages;
};

/// A complete file under a temporary name. It replaces its destination in one
/// step on publish(), and otherwise disappears.
class PendingFile {
public:
  /// Writes `pieces` end to end, beside `path`.
  static Result<PendingFile> write(const std::string &path,
                                   std::span<const Bytes> pieces);

  PendingFile(PendingFile &&other) noexcept
      : destination(std::move(other.destination)),
        temporary(std::exchange(other.temporary, {})) {}
  ~PendingFile();

  Status publish();

private:
  explicit PendingFile(std::string path) : destination(std::move(path)) {}

  std::string destination;
  std::string temporary;
};

/// Writes `pieces` end to end. Readers of `path` see the old file or the new.
Status writeFileAtomically(const std::string &path,
                           std::span<const Bytes> pieces);

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_SUPPORT_FILE_H
