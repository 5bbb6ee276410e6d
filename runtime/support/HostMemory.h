//===- HostMemory.h - How much memory the system can give -------*- C++ -*-===//
//
// Linux overcommits: an allocation succeeds whether or not there is memory
// behind it, and the process is killed when it touches one page too many. So a
// run asks here before it writes to large buffers.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_SUPPORT_HOSTMEMORY_H
#define ATLAS_RUNTIME_SUPPORT_HOSTMEMORY_H

#include "runtime/support/Memory.h"

namespace atlas::rt {

struct HostMemory {
  size_t total = 0;
  /// Free, or held by caches that the system would drop.
  size_t available = 0;
};

/// Within the limits of the process's control groups. /proc and /sys are under
/// `root`.
HostMemory queryHostMemory(const std::string &root = "");

/// Fewer bytes than this are not worth asking the system about.
inline constexpr size_t largeHostBytes = size_t{16} << 20;

/// Fails unless there is room for `newBytes`, and for the pages of `ranges`
/// that are not yet in memory. Those of a mapped file need none.
Status checkHostRoom(size_t newBytes, std::span<const Bytes> ranges = {},
                     const std::string &root = "");

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_SUPPORT_HOSTMEMORY_H
