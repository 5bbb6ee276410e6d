//===- Container.h - The layout of an .atlas file ---------------*- C++ -*-===//
//
//   0            Header
//   64           the metadata: a FlatBuffer whose root is fb::Module
//                zeros, up to a multiple of dataAlignment
//   dataOffset   the blobs, each on a multiple of blobAlignment
//
// Integers are little-endian. One of three checksums covers every byte. The
// weights can be used where they lie in a copy of the file.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_FORMAT_CONTAINER_H
#define ATLAS_RUNTIME_FORMAT_CONTAINER_H

#include "runtime/support/Hash.h"

#include <array>
#include <bit>

namespace atlas::rt {

inline constexpr uint32_t formatVersion = 3;
inline constexpr uint64_t dataAlignment = 4096;
inline constexpr uint64_t blobAlignment = 256;

/// As in PNG, the first and last bytes expose a transfer in text mode.
inline constexpr std::array<char, 8> fileMagic = {'\x89', 'A', 'T',  'L',
                                                  'A',    'S', '\r', '\n'};

struct Header {
  /// These two fields keep their places in every version.
  std::array<char, 8> magic = fileMagic;
  uint32_t version = formatVersion;

  uint32_t reserved = 0;
  uint64_t metadataBytes = 0;
  uint64_t dataOffset = 0;
  uint64_t dataBytes = 0;
  /// Of the metadata and the padding after it.
  uint64_t metadataChecksum = 0;
  uint64_t dataChecksum = 0;
  /// Of the fields above.
  uint64_t headerChecksum = 0;

  uint64_t computeChecksum() const {
    return checksum(bytesOf(*this).first(offsetof(Header, headerChecksum)));
  }
};

static_assert(sizeof(Header) == 64);
static_assert(std::endian::native == std::endian::little);

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_FORMAT_CONTAINER_H
