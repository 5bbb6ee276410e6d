//===- Hash.h - XXH3 checksums and digests ----------------------*- C++ -*-===//
//
// These detect accidents, such as damage or a stale cache. They authenticate
// nothing.
//
//===----------------------------------------------------------------------===//

#ifndef ATLAS_RUNTIME_SUPPORT_HASH_H
#define ATLAS_RUNTIME_SUPPORT_HASH_H

#include "runtime/support/Memory.h"

namespace atlas::rt {

uint64_t checksum(Bytes bytes);

/// The checksum of `pieces` laid end to end.
uint64_t checksum(std::span<const Bytes> pieces);

/// 32 hexadecimal digits that identify a list of strings, boundaries included.
std::string digest(std::span<const std::string_view> fields);

} // namespace atlas::rt

#endif // ATLAS_RUNTIME_SUPPORT_HASH_H
