//===- Memory.cpp - Byte ranges and aligned host memory -------------------===//

#include "runtime/support/Memory.h"

#include <algorithm>
#include <sys/mman.h>

namespace atlas::rt {

Status HostBuffer::reserve(size_t bytes) {
  if (memory && bytes <= capacity)
    return {};
  memory.reset();

  // Large tensors sit on huge pages, where the system has them, to spare the
  // TLB.
  constexpr size_t hugePage = size_t{2} << 20;
  bool huge = bytes >= hugePage;
  void *address = nullptr;
  if (posix_memalign(&address, huge ? hugePage : alignment,
                     std::max<size_t>(bytes, 1)) != 0)
    return failure(Code::OutOfMemory, "cannot allocate ", bytes,
                   " bytes of host memory");
  if (huge)
    madvise(address, bytes, MADV_HUGEPAGE);
  memory.reset(static_cast<std::byte *>(address));
  capacity = bytes;
  return {};
}

} // namespace atlas::rt
