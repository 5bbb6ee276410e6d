//===- DiskCache.cpp - Compiled code on disk ------------------------------===//

#include "runtime/support/DiskCache.h"

#include "runtime/support/File.h"
#include "runtime/support/Hash.h"
#include "runtime/support/System.h"

#include <algorithm>
#include <array>
#include <filesystem>

namespace fs = std::filesystem;

namespace atlas::rt {
namespace {

/// Covers the key too, so that a file under the wrong name is a miss.
uint64_t entryChecksum(const std::string &key, Bytes code) {
  return checksum(std::array{asBytes(key), code});
}

/// The code in the file at `path`, if that is an intact entry for `key`.
std::optional<std::vector<uint8_t>> readEntry(const std::string &path,
                                              const std::string &key) {
  Result<InputFile> opened = InputFile::open(path);
  if (!opened.ok())
    return std::nullopt;
  // Other readers touch the file, so only the checksum can show a change.
  Result<Mapping> file = opened->read(0, opened->size());
  if (!file.ok() || file->bytes().size() < sizeof(uint64_t))
    return std::nullopt;
  Bytes code = file->bytes().subspan(sizeof(uint64_t));
  uint64_t expected = entryChecksum(key, code);
  if (!asText(file->bytes()).starts_with(asText(bytesOf(expected))))
    return std::nullopt;
  return std::vector<uint8_t>(asText(code).begin(), asText(code).end());
}

/// Whether a process that was killed left the file half written.
bool isAbandoned(const fs::path &path, fs::file_time_type written) {
  return PendingFile::isTemporaryName(path.filename().native()) &&
         fs::file_time_type::clock::now() - written > std::chrono::hours(1);
}

} // namespace

std::string DiskCache::defaultFolder() {
  for (auto [variable, suffix] :
       {std::pair("ATLAS_CACHE_DIR", ""), std::pair("XDG_CACHE_HOME", "/atlas"),
        std::pair("HOME", "/.cache/atlas")})
    if (std::string root = environment(variable); !root.empty())
      return root + suffix;
  return "";
}

std::string DiskCache::pathOf(const std::string &key) const {
  return concat(folder, "/", key, extension);
}

std::optional<std::vector<uint8_t>>
DiskCache::find(const std::string &key) const {
  if (folder.empty())
    return std::nullopt;
  auto code = readEntry(pathOf(key), key);
  if (std::error_code ignored; code)
    fs::last_write_time(pathOf(key), fs::file_time_type::clock::now(), ignored);
  return code;
}

void DiskCache::store(const std::string &key,
                      std::span<const uint8_t> code) const {
  if (folder.empty())
    return;
  std::error_code ignored;
  fs::create_directories(folder, ignored);
  uint64_t sum = entryChecksum(key, std::as_bytes(code));
  (void)writeFileAtomically(pathOf(key),
                            std::array{bytesOf(sum), std::as_bytes(code)});
}

void DiskCache::trim(uint64_t bytes) const {
  std::vector<std::tuple<fs::file_time_type, uint64_t, fs::path>> entries;
  std::error_code listing;
  for (fs::directory_iterator file(folder, listing), end;
       !listing && file != end; file.increment(listing)) {
    std::error_code error;
    if (!fs::is_regular_file(file->symlink_status(error)))
      continue;
    uint64_t size = file->file_size(error);
    fs::file_time_type time = file->last_write_time(error);
    if (!error && file->path().extension() == extension)
      entries.emplace_back(time, size, file->path());
    else if (!error && isAbandoned(file->path(), time))
      fs::remove(file->path(), error);
  }
  std::ranges::sort(entries, std::greater());
  uint64_t total = 0;
  for (const auto &[time, size, path] : entries) {
    total += size;
    if (std::error_code ignored; total > bytes && readEntry(path, path.stem()))
      fs::remove(path, ignored);
  }
}

} // namespace atlas::rt
