//===- Hash.cpp - XXH3 checksums and digests ------------------------------===//

#include "runtime/support/Hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace atlas::rt {

uint64_t checksum(Bytes bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

uint64_t checksum(std::span<const Bytes> pieces) {
  XXH3_state_t state{};
  XXH3_64bits_reset(&state);
  for (Bytes piece : pieces)
    XXH3_64bits_update(&state, piece.data(), piece.size());
  return XXH3_64bits_digest(&state);
}

std::string digest(std::span<const std::string_view> fields) {
  XXH3_state_t state{};
  XXH3_128bits_reset(&state);
  for (std::string_view field : fields) {
    uint64_t size = field.size();
    XXH3_128bits_update(&state, &size, sizeof size);
    XXH3_128bits_update(&state, field.data(), field.size());
  }
  XXH128_hash_t hash = XXH3_128bits_digest(&state);
  std::string text;
  for (uint64_t half : {hash.high64, hash.low64})
    for (int shift = 60; shift >= 0; shift -= 4)
      text += "0123456789abcdef"[half >> shift & 15];
  return text;
}

} // namespace atlas::rt
