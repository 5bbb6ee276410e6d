//===- File.h - Reading and writing, all or nothing -------------*- C++ -*-===//
//
// No file is ever mapped: another process could then change what has been
// checked, or end this one with SIGBUS. Failures start with the file's path.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_SUPPORT_FILE_H
#define ATLAS_RUNTIME_SUPPORT_FILE_H

#include "runtime/support/Memory.h"

#include <ctime>
#include <functional>

namespace atlas::rt {

/// The system's words for `errno`.
std::string lastSystemError();

/// "PATH: cannot ACTION: " and those words.
Status systemFailure(const std::string &path, std::string_view action);

/// Owns a file descriptor, or a negative number.
class Descriptor {
public:
  explicit Descriptor(int number) : number(number) {}
  Descriptor(Descriptor &&other) noexcept
      : number(std::exchange(other.number, -1)) {}
  ~Descriptor() { close(); }

  /// A file in memory, which child processes inherit. It has no name, so it
  /// cannot be left behind.
  static Result<Descriptor> inMemory(Bytes contents = {});

  int get() const { return number; }
  /// Opens the same file, here or in a child that has inherited it.
  std::string path() const { return concat("/proc/self/fd/", number); }

  /// These set `errno` if they fail.
  bool write(Bytes bytes) const;
  bool close();

private:
  int number;
};

/// Owns a range of pages from mmap.
class Mapping {
public:
  Mapping() = default;
  Mapping(void *address, size_t bytes)
      : pages(static_cast<std::byte *>(address), Unmap{bytes}) {}

  /// Reads a regular file. Fails if it changes meanwhile.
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

/// A regular file that is open for reading.
class InputFile {
public:
  static Result<InputFile> open(const std::string &path);

  uint64_t size() const { return bytes; }
  /// These leave the file's name out of a failure.
  Result<Mapping> read(uint64_t offset, uint64_t count) const;
  /// Also fails if the file's size or time of modification has changed.
  Result<Mapping> readUnchanged(uint64_t offset, uint64_t count) const;

private:
  InputFile(Descriptor file, uint64_t bytes, timespec modified)
      : file(std::move(file)), bytes(bytes), modified(modified) {}

  Descriptor file;
  uint64_t bytes;
  timespec modified;
};

/// A complete file under a temporary name. It replaces its destination in one
/// step on publish(), and otherwise disappears.
///
/// It takes the owner and the permissions of the file that it replaces. If the
/// path is a symbolic link, the link stays and its target is replaced. A
/// device, a pipe or an open descriptor, such as /dev/stdout, is written at
/// once.
class PendingFile {
public:
  /// Writes `pieces` end to end, beside `path`.
  static Result<PendingFile> write(const std::string &path,
                                   std::span<const Bytes> pieces);
  /// The same, for pieces that `produce` hands to its argument one at a time.
  using Append = std::function<Status(Bytes)>;
  static Result<PendingFile>
  stream(const std::string &path,
         const std::function<Status(const Append &)> &produce);

  PendingFile(PendingFile &&other) noexcept
      : destination(std::move(other.destination)),
        temporary(std::exchange(other.temporary, {})) {}
  ~PendingFile();

  /// Where it can be read until it is published.
  const std::string &temporaryPath() const { return temporary; }
  Status publish();

  /// Whether a file's name is of the form that pending files have.
  static bool isTemporaryName(const std::string &name);

private:
  explicit PendingFile(std::string path) : destination(std::move(path)) {}

  std::string destination;
  std::string temporary;
};

/// Writes `pieces` end to end. Readers of `path` see the old file or the new.
Status writeFileAtomically(const std::string &path,
                           std::span<const Bytes> pieces);

/// Refuses an output that is one of `others`, under any name or link.
Status checkReplacesNone(const std::string &output,
                         std::span<const std::string> others);

/// For a tool's main(). SIGINT, SIGTERM and SIGHUP then remove every pending
/// file, and end the process with a message and the status 1.
void exitOnInterrupt(const char *tool);

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_SUPPORT_FILE_H
