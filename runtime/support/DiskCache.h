//===- DiskCache.h - Compiled code on disk ----------------------*- C++ -*-===//
//
// An entry is one file, named after its key, that holds a checksum and the
// code. It appears by a rename, so processes share the folder without locks.
// The cache only ever saves time: an entry that is damaged is a miss, and one
// that cannot be written is forgotten.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_SUPPORT_DISKCACHE_H
#define ATLAS_RUNTIME_SUPPORT_DISKCACHE_H

#include "runtime/support/Memory.h"

#include <vector>

namespace atlas::rt {

class DiskCache {
public:
  /// An empty path keeps nothing. `extension` ends the entries' names, and so
  /// lets caches with limits of their own share a folder.
  explicit DiskCache(std::string folder,
                     std::string extension = ".atlas-kernel")
      : folder(std::move(folder)), extension(std::move(extension)) {}

  /// ATLAS_CACHE_DIR, else XDG_CACHE_HOME/atlas, else HOME/.cache/atlas. Empty
  /// if none of them is set.
  static std::string defaultFolder();

  std::optional<std::vector<uint8_t>> find(const std::string &key) const;
  void store(const std::string &key, std::span<const uint8_t> code) const;

  /// Deletes the least recently used entries until the rest fit in `bytes`, and
  /// what killed writers left long ago. The folder may hold the user's files
  /// too, so an entry is known by its checksum, not by its name.
  void trim(uint64_t bytes) const;

private:
  std::string pathOf(const std::string &key) const;

  std::string folder, extension;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_SUPPORT_DISKCACHE_H
