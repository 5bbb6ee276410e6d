//===- PendingFile.cpp - Writing a file all or nothing --------------------===//
//
// The bytes go to a file that has no name (O_TMPFILE), so a process that dies
// while writing leaves nothing. The complete file gets a temporary name, since
// only a rename can replace another. Where the file system lacks O_TMPFILE, it
// has that name from the start.
//
//===----------------------------------------------------------------------===//

#include "runtime/support/File.h"

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <fcntl.h>
#include <filesystem>
#include <linux/limits.h>
#include <linux/magic.h>
#include <mutex>
#include <semaphore.h>
#include <set>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <thread>
#include <unistd.h>
#include <vector>

namespace fs = std::filesystem;

namespace atlas::rt {
namespace {

/// The temporary names in use, for an interrupted tool to remove.
struct Temporaries {
  std::mutex mutex;
  std::set<std::string> names;
  sem_t interrupted{};
};

/// Null except in the tools. A library's host may fork while a lock is held.
Temporaries *temporaries = nullptr;

/// Calls `create` with names in `folder` until one is free, and returns that
/// one. Returns an empty name, and leaves `errno` set, on any other failure.
template <typename Create>
std::string claimName(const fs::path &folder, Create create) {
  static std::atomic<unsigned> counter;
  std::unique_lock<std::mutex> lock;
  if (temporaries)
    lock = std::unique_lock(temporaries->mutex);
  while (true) {
    std::string name =
        folder / concat(".atlas-", getpid(), "-", counter++, ".tmp");
    if (create(name.c_str())) {
      if (temporaries)
        temporaries->names.insert(name);
      return name;
    }
    if (errno != EEXIST)
      return {};
  }
}

fs::path folderOf(const fs::path &path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

/// The name that a chain of symbolic links ends in, which need not exist. None
/// if the chain passes through /proc, whose links stand for open descriptors.
std::optional<fs::path> followLinks(fs::path path) {
  constexpr int maxLinks = 40; // as in Linux
  for (int links = 0; links < maxLinks; ++links) {
    std::error_code notALink;
    fs::path target = fs::read_symlink(path, notALink);
    if (notALink)
      break;
    struct statfs system{};
    if (statfs(folderOf(path).c_str(), &system) == 0 &&
        system.f_type == PROC_SUPER_MAGIC)
      return std::nullopt;
    path = folderOf(path) / target;
  }
  return path;
}

/// Lets nobody read `file` who could not read `old`, the file at `path`.
bool copyPermissions(const std::string &path, const struct stat &old,
                     const Descriptor &file) {
  // Only root can give a file away, and others only to a group of their own.
  if (fchown(file.get(), old.st_uid, old.st_gid) != 0 &&
      fchown(file.get(), -1, old.st_gid) != 0)
    return fchmod(file.get(), old.st_mode & (S_IRWXU | S_IRWXO)) == 0;

  constexpr const char *acl = "system.posix_acl_access";
  std::vector<char> entries(XATTR_SIZE_MAX);
  ssize_t size = getxattr(path.c_str(), acl, entries.data(), entries.size());
  if (size > 0)
    return fsetxattr(file.get(), acl, entries.data(), size, 0) == 0;
  fremovexattr(file.get(), acl); // The folder may have supplied one.
  // A file system that has no modes refuses, and has nothing to keep.
  fchmod(file.get(), old.st_mode & ACCESSPERMS);
  return true;
}

/// Sets `name` if the file has one.
Descriptor createIn(const fs::path &folder, mode_t mode, std::string &name) {
  constexpr int flags = O_WRONLY | O_CLOEXEC;
  // Naming the file later takes /proc.
  if (Descriptor unnamed(open(folder.c_str(), flags | O_TMPFILE, mode));
      unnamed.get() >= 0 && access(unnamed.path().c_str(), F_OK) == 0)
    return unnamed;
  int number = -1;
  name = claimName(folder, [&](const char *candidate) {
    number = open(candidate, flags | O_CREAT | O_EXCL, mode);
    return number >= 0;
  });
  return Descriptor(number);
}

bool isSameFile(const std::string &a, const std::string &b) {
  std::error_code error;
  if (fs::exists(a, error))
    return fs::is_regular_file(a, error) && fs::equivalent(a, b, error);
  // Neither may exist yet.
  fs::path first = followLinks(a).value_or(a);
  fs::path second = followLinks(b).value_or(b);
  return first.filename() == second.filename() &&
         fs::equivalent(folderOf(first), folderOf(second), error);
}

} // namespace

Result<PendingFile> PendingFile::write(const std::string &path,
                                       std::span<const Bytes> pieces) {
  return stream(path, [&](const Append &append) -> Status {
    for (Bytes piece : pieces)
      ATLAS_TRY(append(piece));
    return {};
  });
}

Result<PendingFile>
PendingFile::stream(const std::string &path,
                    const std::function<Status(const Append &)> &produce) {
  struct stat old{};
  bool exists = stat(path.c_str(), &old) == 0;
  if (!exists && errno != ENOENT)
    return systemFailure(path, "create");
  std::optional<fs::path> target = followLinks(path);
  bool isStream = !target || (exists && !S_ISREG(old.st_mode));

  PendingFile pending(target.value_or(path));
  fs::path folder = folderOf(pending.destination);
  Descriptor file =
      isStream ? Descriptor(open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC))
               : createIn(folder, exists ? 0600 : 0666, pending.temporary);
  if (file.get() < 0 ||
      (exists && !isStream && !copyPermissions(path, old, file)))
    return systemFailure(path, "create");
  ATLAS_TRY(produce([&](Bytes piece) {
    return file.write(piece) ? Status() : systemFailure(path, "write");
  }));

  if (!isStream && pending.temporary.empty()) {
    pending.temporary = claimName(folder, [&](const char *name) {
      return linkat(AT_FDCWD, file.path().c_str(), AT_FDCWD, name,
                    AT_SYMLINK_FOLLOW) == 0;
    });
    if (pending.temporary.empty())
      return systemFailure(path, "create");
  }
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

bool PendingFile::isTemporaryName(const std::string &name) {
  int length = 0;
  return std::sscanf(name.c_str(), ".atlas-%*[0-9]-%*[0-9].tmp%n", &length) ==
             0 &&
         length == std::ssize(name);
}

Status writeFileAtomically(const std::string &path,
                           std::span<const Bytes> pieces) {
  ATLAS_ASSIGN(PendingFile pending, PendingFile::write(path, pieces));
  return pending.publish();
}

Status checkReplacesNone(const std::string &output,
                         std::span<const std::string> others) {
  for (const std::string &other : others)
    if (!output.empty() && isSameFile(output, other))
      return failure(Code::InvalidArgument, "the output ", output,
                     " would replace ", other, ", which this job needs");
  return {};
}

void exitOnInterrupt(const char *tool) {
  if (temporaries)
    return;
  temporaries = new Temporaries;
  sem_init(&temporaries->interrupted, 0, 0);
  // A handler may take no lock, so a thread does the work.
  std::thread([message = concat(tool, ": error: interrupted\n")] {
    while (sem_wait(&temporaries->interrupted) != 0) {
    }
    std::scoped_lock lock(temporaries->mutex);
    for (const std::string &name : temporaries->names)
      unlink(name.c_str());
    Descriptor(STDERR_FILENO).write(asBytes(message));
    _exit(1);
  }).detach();

  // A signal that the parent ignores, as under nohup, stays ignored.
  auto wake = [](int) { sem_post(&temporaries->interrupted); };
  for (int signal : {SIGINT, SIGTERM, SIGHUP})
    if (std::signal(signal, wake) == SIG_IGN)
      std::signal(signal, SIG_IGN);
}

} // namespace atlas::rt
