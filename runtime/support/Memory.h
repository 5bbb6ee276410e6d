//===- Memory.h - Byte ranges and aligned host memory -----------*- C++ -*-===//

#ifndef ATLAS_RUNTIME_SUPPORT_MEMORY_H
#define ATLAS_RUNTIME_SUPPORT_MEMORY_H

#include "runtime/support/Status.h"

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <span>

namespace atlas::rt {

using Bytes = std::span<const std::byte>;

inline Bytes asBytes(std::string_view text) {
  return std::as_bytes(std::span(text));
}

inline std::string_view asText(Bytes bytes) {
  return {reinterpret_cast<const char *>(bytes.data()), bytes.size()};
}

/// The bytes that represent `object`.
template <typename T>
Bytes bytesOf(const T &object) {
  return std::as_bytes(std::span(&object, 1));
}

constexpr uint64_t alignUp(uint64_t value, uint64_t alignment) {
  return (value + alignment - 1) / alignment * alignment;
}

/// Uninitialised host memory that starts on a 256-byte boundary.
class HostBuffer {
public:
  static constexpr size_t alignment = 256;

  /// Makes room for `bytes`. Growing discards the contents.
  Status reserve(size_t bytes);

  std::byte *data() const { return memory.get(); }

  /// Hands the memory to the caller, who passes it to std::free.
  std::byte *release() { return memory.release(); }

private:
  struct Free {
    void operator()(std::byte *address) const { std::free(address); }
  };
  std::unique_ptr<std::byte, Free> memory;
  size_t capacity = 0;
};

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_SUPPORT_MEMORY_H
