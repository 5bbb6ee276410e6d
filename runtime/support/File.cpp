//===- File.cpp - Reading by mapping, writing all or nothing --------------===//

#include "runtime/support/File.h"

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <system_error>
#include <unistd.h>

namespace atlas::rt {
namespace {

class Descriptor {
public:
  explicit Descriptor(int number) : number(number) {}
  Descriptor(const Descriptor &) = delete;
  ~Descriptor() { close(); }

  int get() const { return number; }
  bool close() { return number < 0 || ::close(std::exchange(number, -1)) == 0; }

private:
  int number;
};

Status systemFailure(const std::string &path, std::string_view action) {
  return failure(Code::IoError, path, ": cannot ", action, ": ",
                 lastSystemError());
}

bool writeAll(int descriptor, Bytes bytes) {
  while (!bytes.empty()) {
    ssize_t written = ::write(descriptor, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR)
      return false;
    if (written > 0)
      bytes = bytes.subspan(written);
  }
  return true;
}

/// Creates a file beside `path` that no other thread or process is using.
int createTemporary(const std::string &path, std::string &name) {
  static std::atomic<unsigned> counter;
  std::string folder = path.substr(0, path.rfind('/') + 1);
  while (true) {
    std::string candidate =
        concat(folder, ".atlas-", getpid(), "-", counter++, ".tmp");
    int descriptor =
        open(candidate.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (descriptor >= 0)
      name = std::move(candidate);
    if (descriptor >= 0 || errno != EEXIST)
      return descriptor;
  }
}

/// Whether `path` is a device or a pipe, which a rename would destroy.
bool isStream(const std::string &path) {
  struct stat info{};
  return stat(path.c_str(), &info) == 0 && !S_ISREG(info.st_mode);
}

} // namespace

std::string lastSystemError() { return std::generic_category().message(errno); }

void Mapping::Unmap::operator()(std::byte *address) const {
  munmap(address, size);
}

Result<Mapping> Mapping::ofFile(const std::string &path) {
  // O_NONBLOCK, or opening a named pipe would wait for its writer.
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat info{};
  if (file.get() < 0 || fstat(file.get(), &info) != 0)
    return systemFailure(path, "open");
  if (!S_ISREG(info.st_mode))
    return failure(Code::IoError, path, ": not a regular file");
  if (info.st_size == 0)
    return Mapping();
  void *address =
      mmap(nullptr, info.st_size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (address == MAP_FAILED)
    return systemFailure(path, "map");
  return Mapping(address, info.st_size);
}

Result<Mapping> Mapping::anonymous(size_t bytes) {
  if (bytes == 0)
    return Mapping();
  void *address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED)
    return failure(Code::OutOfMemory, "cannot map ", bytes,
                   " bytes of host memory: ", lastSystemError());
  return Mapping(address, bytes);
}

Result<PendingFile> PendingFile::write(const std::string &path,
                                       std::span<const Bytes> pieces) {
  PendingFile pending(path);
  Descriptor file(isStream(path) ? open(path.c_str(), O_WRONLY | O_CLOEXEC)
                                 : createTemporary(path, pending.temporary));
  if (file.get() < 0)
    return systemFailure(path, "create");
  for (Bytes piece : pieces)
    if (!writeAll(file.get(), piece))
      return systemFailure(path, "write");
  if (!file.close())
    return systemFailure(path, "write");
  return pending;
}

PendingFile::~PendingFile() {
  if (!temporary.empty())
    unlink(temporary.c_str());
}

Status PendingFile::publish() {
  if (!temporary.empty() &&
      std::rename(temporary.c_str(), destination.c_str()) != 0)
    return systemFailure(destination, "create");
  temporary.clear();
  return {};
}

Status writeFileAtomically(const std::string &path,
                           std::span<const Bytes> pieces) {
  ATLAS_ASSIGN(PendingFile pending, PendingFile::write(path, pieces));
  return pending.publish();
}

} // namespace atlas::rt
