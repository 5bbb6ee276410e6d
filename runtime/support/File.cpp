//===- File.cpp - Descriptors, pages and reading --------------------------===//

#include "runtime/support/File.h"

#include <cerrno>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <system_error>
#include <unistd.h>

namespace atlas::rt {

std::string lastSystemError() { return std::generic_category().message(errno); }

Status systemFailure(const std::string &path, std::string_view action) {
  return failure(Code::IoError, path, ": cannot ", action, ": ",
                 lastSystemError());
}

Result<Descriptor> Descriptor::inMemory(Bytes contents) {
  Descriptor file(memfd_create("atlas", 0));
  if (file.get() < 0 || !file.write(contents))
    return systemFailure("a file in memory", "create");
  return file;
}

bool Descriptor::write(Bytes bytes) const {
  while (!bytes.empty()) {
    ssize_t written = ::write(number, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR)
      return false;
    if (written > 0)
      bytes = bytes.subspan(written);
  }
  return true;
}

bool Descriptor::close() {
  return number < 0 || ::close(std::exchange(number, -1)) == 0;
}

void Mapping::Unmap::operator()(std::byte *address) const {
  munmap(address, size);
}

Result<Mapping> Mapping::ofFile(const std::string &path) {
  ATLAS_ASSIGN(InputFile file, InputFile::open(path));
  Result<Mapping> pages = file.readUnchanged(0, file.size());
  ATLAS_TRY(pages.status().within(path));
  return pages;
}

Result<Mapping> Mapping::anonymous(size_t bytes) {
  if (bytes == 0)
    return Mapping();
  void *address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED)
    return failure(Code::OutOfMemory, "cannot map ", bytes,
                   " bytes of host memory: ", lastSystemError());
  // Huge pages, where the system has them, take fewer faults to fill.
  madvise(address, bytes, MADV_HUGEPAGE);
  return Mapping(address, bytes);
}

static Status changed() {
  return failure(Code::IoError, "the file changed while it was being read");
}

Result<InputFile> InputFile::open(const std::string &path) {
  // O_NONBLOCK, or opening a named pipe would wait for its writer.
  Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat info{};
  if (file.get() < 0 || fstat(file.get(), &info) != 0)
    return systemFailure(path, "open");
  if (!S_ISREG(info.st_mode))
    return failure(Code::IoError, path, ": not a regular file");
  return InputFile(std::move(file), info.st_size, info.st_mtim);
}

Result<Mapping> InputFile::read(uint64_t offset, uint64_t count) const {
  ATLAS_ASSIGN(Mapping pages, Mapping::anonymous(count));
  uint64_t done = 0;
  while (done < count) {
    ssize_t more = pread(file.get(), pages.data() + done, count - done,
                         static_cast<off_t>(offset + done));
    if (more == 0)
      return changed();
    if (more > 0)
      done += more;
    else if (errno != EINTR)
      return failure(Code::IoError, "cannot read: ", lastSystemError());
  }
  return pages;
}

Result<Mapping> InputFile::readUnchanged(uint64_t offset,
                                         uint64_t count) const {
  ATLAS_ASSIGN(Mapping pages, read(offset, count));
  struct stat now{};
  if (fstat(file.get(), &now) != 0 || std::cmp_not_equal(now.st_size, bytes) ||
      now.st_mtim.tv_sec != modified.tv_sec ||
      now.st_mtim.tv_nsec != modified.tv_nsec)
    return changed();
  return pages;
}

} // namespace atlas::rt
