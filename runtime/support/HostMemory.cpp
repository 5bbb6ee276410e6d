//===- HostMemory.cpp - How much memory the system can give ---------------===//

#include "runtime/support/HostMemory.h"

#include "runtime/support/System.h"

#include <algorithm>
#include <array>
#include <fstream>
#include <map>
#include <sys/mman.h>
#include <unistd.h>

namespace atlas::rt {
namespace {

/// A file whose lines start with a name and a number.
std::map<std::string, size_t> readTable(const std::string &path) {
  std::map<std::string, size_t> table;
  std::ifstream file(path);
  size_t value = 0;
  for (std::string key, unit; file >> key >> value && std::getline(file, unit);)
    table[key] = value;
  return table;
}

/// What a version of control groups calls things.
struct GroupFiles {
  const char *mount, *limit, *usage, *activeCache, *inactiveCache;
};

constexpr std::array<GroupFiles, 2> groupVersions{
    {{"/sys/fs/cgroup", "/memory.max", "/memory.current", "active_file",
      "inactive_file"},
     {"/sys/fs/cgroup/memory", "/memory.limit_in_bytes",
      "/memory.usage_in_bytes", "total_active_file", "total_inactive_file"}}};

void applyLimit(const std::string &folder, const GroupFiles &files,
                HostMemory &memory) {
  size_t limit = 0, usage = 0;
  // A group with no limit has "max", or more than the machine.
  if (!(std::ifstream(folder + files.limit) >> limit) || limit > INT64_MAX / 2)
    return;
  std::ifstream(folder + files.usage) >> usage;
  auto statistics = readTable(folder + "/memory.stat");
  usage -= std::min(usage, statistics[files.activeCache] +
                               statistics[files.inactiveCache]);
  memory.total = std::min(memory.total, limit);
  memory.available = std::min(memory.available, limit - std::min(limit, usage));
}

/// Those in pages that have not been touched, or have been swapped out.
size_t absentBytes(Bytes range) {
  auto pageBytes = static_cast<size_t>(getpagesize());
  auto start = reinterpret_cast<uintptr_t>(range.data());
  size_t absent = 0;
  std::array<unsigned char, 8192> flags{};
  for (uintptr_t at = alignUp(start, pageBytes), end = start + range.size();
       at + pageBytes <= end;) {
    size_t pages = std::min(flags.size(), (end - at) / pageBytes);
    if (mincore(reinterpret_cast<void *>(at), pages * pageBytes,
                flags.data()) != 0)
      break;
    for (unsigned char flag : std::span(flags).first(pages))
      absent += (flag & 1) != 0 ? 0 : pageBytes;
    at += pages * pageBytes;
  }
  return absent;
}

/// Whether the system can write the range's pages out to a file, and drop them.
bool isInFile(Bytes range) {
  auto address = reinterpret_cast<uintptr_t>(range.data());
  std::ifstream maps("/proc/self/maps");
  // Each line is "begin-end permissions offset device inode path".
  uintptr_t begin = 0, end = 0;
  char dash = 0;
  for (std::string permissions, rest;
       maps >> std::hex >> begin >> dash >> end >> permissions &&
       std::getline(maps, rest);)
    if (begin <= address && address < end)
      return permissions.ends_with('s') &&
             rest.find(" /dev/") == std::string::npos &&
             rest.find(" /memfd:") == std::string::npos;
  return false;
}

} // namespace

HostMemory queryHostMemory(const std::string &root) {
  auto kibibytes = readTable(root + "/proc/meminfo");
  HostMemory memory{kibibytes["MemTotal:"] << 10,
                    kibibytes["MemAvailable:"] << 10};
  for (const std::string &group : controlGroups("memory", root))
    for (const GroupFiles &files : groupVersions)
      applyLimit(concat(root, files.mount, group), files, memory);
  return memory;
}

Status checkHostRoom(size_t newBytes, std::span<const Bytes> ranges,
                     const std::string &root) {
  // Where mincore calls every page resident, as gVisor's does, the sum of the
  // ranges must still fit the machine.
  constexpr size_t hugeBytes = size_t{1} << 30;
  size_t total = newBytes, absent = newBytes;
  for (Bytes range : ranges)
    total += range.size();
  if (total < largeHostBytes)
    return {};
  for (Bytes range : ranges)
    absent += absentBytes(range);
  if (absent < largeHostBytes && total < hugeBytes)
    return {};

  HostMemory memory = queryHostMemory(root);
  auto fits = [&] {
    return absent <= memory.available && total <= memory.total;
  };
  // Without /proc, there is no telling.
  if (memory.total == 0 || fits())
    return {};
  for (Bytes range : ranges)
    if (range.size() >= largeHostBytes && isInFile(range)) {
      total -= range.size();
      absent -= std::min(absent, absentBytes(range));
    }
  if (fits())
    return {};
  return failure(Code::OutOfMemory, "the run needs ",
                 absent > memory.available ? absent : total,
                 " bytes of host memory, and ", memory.available,
                 " are available");
}

} // namespace atlas::rt
